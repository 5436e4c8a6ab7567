//! The seeded order in which a job uses its training rows.

use std::collections::HashMap;

use forage_core::seed::Seed;
use rand::seq::SliceRandom;

/// A few are enough, because only the epochs of open rounds are ever asked for.
const SHUFFLES_KEPT: usize = 8;

/// Shuffles the rows anew for each epoch, and caches the recent shuffles.
#[derive(Default)]
pub struct Order {
    /// The shuffled rows, by stream and epoch.
    shuffles: HashMap<(&'static str, u64), Vec<usize>>,
}

impl Order {
    /// Returns the row and the epoch at position `pick` of an endless stream over `rows` rows. Streams with different
    /// names are shuffled independently.
    pub fn pick(&mut self, seed: u64, stream: &'static str, rows: usize, pick: u64) -> (usize, u64) {
        let epoch = pick / rows as u64;
        let position = pick % rows as u64;
        if self.shuffles.len() > SHUFFLES_KEPT {
            self.shuffles.clear();
        }
        let shuffle = self.shuffles.entry((stream, epoch)).or_insert_with(|| shuffled_rows(seed, stream, epoch, rows));
        (shuffle[position as usize], epoch)
    }
}

fn shuffled_rows(seed: u64, stream: &'static str, epoch: u64, count: usize) -> Vec<usize> {
    let mut rng = Seed::new(seed).with("order").with(stream).at(epoch).rng();
    let mut rows: Vec<usize> = (0..count).collect();
    rows.shuffle(&mut rng);
    rows
}
