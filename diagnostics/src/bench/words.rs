//! Generates text with the word frequencies of English: Zipf's law over a million words, led by the stop words.

use forage_core::seed::Seed;
use rand::Rng;

const VOCABULARY: f64 = 1e6;
/// The most frequent words, in order.
const STOP_WORDS: &str =
    "the of and to a in is that it was for on as with be at by this not are but or an they their there if will no then";
const CONSONANTS: &[u8] = b"bcdfghjklmnprtvz";
const VOWELS: &[u8] = b"aiou";

pub struct Words {
    rng: rand_chacha::ChaCha8Rng,
    stop_words: Vec<&'static str>,
}

impl Words {
    /// The same `purpose` always gives the same text.
    pub fn new(purpose: &str) -> Self {
        Self { rng: Seed::new(1).with(purpose).rng(), stop_words: STOP_WORDS.split(' ').collect() }
    }

    /// This many words, with a space after each.
    pub fn text(&mut self, words: usize) -> String {
        let mut text = String::new();
        for _ in 0..words {
            // A rank that is uniform on a log scale has a chance of about 1 / rank.
            let rank = VOCABULARY.powf(self.rng.random()) as usize - 1;
            match self.stop_words.get(rank) {
                Some(word) => text.push_str(word),
                None => push_invented_word(&mut text, rank),
            }
            text.push(' ');
        }
        text
    }
}

/// Spells `rank` with one syllable for each of its digits in base 64, so that each rank has a word of its own.
fn push_invented_word(text: &mut String, mut rank: usize) {
    while rank > 0 {
        text.push(char::from(CONSONANTS[rank % CONSONANTS.len()]));
        rank /= CONSONANTS.len();
        text.push(char::from(VOWELS[rank % VOWELS.len()]));
        rank /= VOWELS.len();
    }
    // A stemmer removes no ending in "k", so it merges no two of these words.
    text.push('k');
}
