//! The seeded order in which a job uses its training rows.

use std::collections::HashMap;

use forage_core::seed::Seed;
use rand::seq::SliceRandom;

/// Only the epochs of open rounds are ever asked for.
const SHUFFLES_KEPT: usize = 8;

#[derive(Default)]
pub struct Order(HashMap<(&'static str, u64), Vec<usize>>);

impl Order {
    /// The row at this place in a stream that goes through `rows` rows again and again, and the epoch.
    pub fn pick(&mut self, seed: u64, stream: &'static str, rows: usize, pick: u64) -> (usize, u64) {
        let (epoch, place) = (pick / rows as u64, pick % rows as u64);
        if self.0.len() > SHUFFLES_KEPT {
            self.0.clear();
        }
        let shuffle = self.0.entry((stream, epoch)).or_insert_with(|| {
            let mut shuffle: Vec<usize> = (0..rows).collect();
            shuffle.shuffle(&mut Seed::new(seed).with("order").with(stream).at(epoch).rng());
            shuffle
        });
        (shuffle[place as usize], epoch)
    }
}
