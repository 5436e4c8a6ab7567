//! Text with the word frequencies of English: Zipf's law over a million words, led by the stop words.

use forage_core::seed::Seed;
use rand::Rng;

const VOCABULARY: f64 = 1e6;
const COMMONEST: &str =
    "the of and to a in is that it was for on as with be at by this not are but or an they their there if will no then";

pub struct Words {
    rng: rand_chacha::ChaCha8Rng,
    commonest: Vec<&'static str>,
}

impl Words {
    pub fn new(purpose: &str) -> Self {
        Self { rng: Seed::new(1).with(purpose).rng(), commonest: COMMONEST.split(' ').collect() }
    }

    pub fn text(&mut self, words: usize) -> String {
        let mut text = String::new();
        for _ in 0..words {
            // A rank that is uniform on a log scale has a chance of about 1 / rank.
            let mut rank = VOCABULARY.powf(self.rng.random()) as usize - 1;
            match self.commonest.get(rank) {
                Some(word) => text.push_str(word),
                None => {
                    while rank > 0 {
                        text.extend([char::from(b"bcdfghjklmnprtvz"[rank % 16]), char::from(b"aiou"[rank / 16 % 4])]);
                        rank /= 64;
                    }
                    text.push('k');
                }
            }
            text.push(' ');
        }
        text
    }
}
