//! The facts that a synthetic user can have, and the questions that they ask.

/// One kind of fact about a user, such as their home city.
pub(super) struct Topic {
    /// A profile entry, with `{}` for one of the values.
    pub note: &'static str,
    pub values: &'static [&'static str],
    /// Questions whose answer is the user's value.
    pub questions: &'static [&'static str],
}

// These are indexes into `TOPICS`.
const CITY: usize = 0;
const ALLERGY: usize = 1;
const PET: usize = 2;
const JOB: usize = 3;
const SPORT: usize = 4;
const INSTRUMENT: usize = 5;
const LANGUAGE: usize = 6;
const DISH: usize = 7;

pub(super) const TOPICS: [Topic; 8] = [
    Topic {
        note: "Home city is {}.",
        values: &["Lisbon", "Toronto", "Nairobi", "Seoul", "Denver", "Glasgow", "Mumbai", "Lima", "Sydney", "Cairo"],
        questions: &[
            "Which city's forecast do I need?",
            "What city goes on my home address?",
            "Where should I look for a dentist near home?",
        ],
    },
    Topic {
        note: "Allergic to {}.",
        values: &["peanuts", "shellfish", "pollen", "penicillin", "latex", "sesame", "dust", "wool", "nickel", "kiwi"],
        questions: &[
            "What allergy should I tell the nurse about?",
            "What goes on my allergy bracelet?",
            "What could give me an allergic rash?",
        ],
    },
    Topic {
        note: "Keeps a pet {}.",
        values: &["rabbit", "parrot", "turtle", "hamster", "goldfish", "ferret", "lizard", "poodle", "pony", "snake"],
        questions: &[
            "What will my pet sitter look after?",
            "Which animal am I taking to the vet?",
            "What kind of pet food do I need?",
        ],
    },
    Topic {
        note: "Job is {}.",
        values: &[
            "plumber",
            "nurse",
            "pilot",
            "baker",
            "lawyer",
            "librarian",
            "farmer",
            "architect",
            "tailor",
            "chemist",
        ],
        questions: &[
            "What job title goes on my card?",
            "Which job listings suit me?",
            "What do I put as my occupation?",
        ],
    },
    Topic {
        note: "Favorite sport is {}.",
        values: &["tennis", "rowing", "cricket", "skiing", "boxing", "golf", "archery", "surfing", "cycling", "hockey"],
        questions: &[
            "Which sports club should I join?",
            "What sports gear should I pack?",
            "Which Olympic event would I enjoy?",
        ],
    },
    Topic {
        note: "Plays music on the {}.",
        values: &["violin", "trumpet", "drums", "piano", "flute", "banjo", "harp", "accordion", "guitar", "saxophone"],
        questions: &[
            "What would I play in a band?",
            "Which music lessons should I book?",
            "What instrument should I insure?",
        ],
    },
    Topic {
        note: "Is learning to speak {}.",
        values: &["Japanese", "Greek", "Swahili", "Polish", "Arabic", "Dutch", "Hindi", "Turkish", "Welsh", "Korean"],
        questions: &[
            "Which language tutor do I need?",
            "What dictionary should I buy?",
            "Which language should I practise today?",
        ],
    },
    Topic {
        note: "Loves to eat {}.",
        values: &[
            "lasagna",
            "sushi",
            "tacos",
            "curry",
            "pancakes",
            "dumplings",
            "falafel",
            "chili",
            "waffles",
            "ramen",
        ],
        questions: &["What should I cook for dinner?", "Which food should I order?", "What meal would cheer me up?"],
    },
];

/// Questions that need a fact on each of two topics.
pub(super) const TWO_TOPIC_QUESTIONS: [([usize; 2], &str); 6] = [
    ([CITY, JOB], "Which job should I look for, and in which city?"),
    ([ALLERGY, DISH], "What should the chef know about what I eat and my allergies?"),
    ([SPORT, INSTRUMENT], "Which sport and music clubs should I join?"),
    ([PET, CITY], "Which pet needs a sitter, and in what city?"),
    ([LANGUAGE, JOB], "What job and language go on my resume?"),
    ([DISH, SPORT], "What food and sport would make my perfect day?"),
];

/// Questions that need no fact, each with the answer that is right for everyone.
pub(super) const GENERAL_QUESTIONS: [(&str, &str); 16] = [
    ("What is the capital of France?", "The capital of France is Paris."),
    ("What is the capital of Italy?", "The capital of Italy is Rome."),
    ("What is the capital of Spain?", "The capital of Spain is Madrid."),
    ("What is the largest planet?", "The largest planet is Jupiter."),
    ("What is the largest ocean?", "The largest ocean is the Pacific Ocean."),
    ("What is the tallest mountain?", "The tallest mountain is Mount Everest."),
    ("Who wrote Hamlet?", "Hamlet was written by William Shakespeare."),
    ("Who painted the Mona Lisa?", "The Mona Lisa was painted by Leonardo da Vinci."),
    ("What do bees make?", "Bees make honey."),
    ("What color is grass?", "Grass is green."),
    ("What color is snow?", "Snow is white."),
    ("How many days are in a week?", "There are seven days in a week."),
    ("How many legs does a spider have?", "A spider has eight legs."),
    ("What is frozen water called?", "Frozen water is called ice."),
    ("Which planet is called the red planet?", "Mars is called the red planet."),
    ("What is the fastest land animal?", "The fastest land animal is the cheetah."),
];
