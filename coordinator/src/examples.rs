//! A job's examples, and the seeded order in which they are used.

use std::collections::HashMap;
use std::io;
use std::sync::{Mutex, PoisonError};

use forage_core::example::Example;
use forage_core::seed::Seed;
use forage_core::task::Purpose;
use forage_data::Shelf;
use rand::seq::SliceRandom;

/// Shuffles worth remembering: only the epochs of open rounds are ever asked for.
const ORDERS_KEPT: usize = 8;

pub struct Examples {
    /// For training, and held out.
    shelves: [Shelf; 2],
    seed: Seed,
    orders: Mutex<HashMap<(&'static str, u64), Vec<usize>>>,
}

const TRAIN: usize = 0;
const EVAL: usize = 1;

/// A shelf, and a place on it.
type Place = (usize, usize);

/// An example that has been chosen but not yet read, so that choosing needs no I/O.
#[derive(Clone, Debug, PartialEq)]
pub struct Pick {
    pub id: String,
    place: Place,
    /// Whose profile it is asked with. `None` is nobody's.
    profile: Option<Place>,
}

impl Examples {
    /// `train` may be empty only for a job that makes no update.
    pub fn new(train: Shelf, eval: Shelf, seed: u64) -> Self {
        Self { shelves: [train, eval], seed: Seed::new(seed).with("order"), orders: Mutex::default() }
    }

    pub fn held_out(&self) -> &Shelf {
        &self.shelves[EVAL]
    }

    pub fn eval_count(&self) -> usize {
        self.held_out().len()
    }

    /// The example at this place in the order, and its epoch. Evaluation picks past the last example go round again
    /// with someone else's profile.
    pub fn pick(&self, purpose: Purpose, pick: u64) -> (Pick, u64) {
        let (place, epoch) = match purpose {
            Purpose::Demonstrate => self.shuffled("demonstrate", pick),
            Purpose::Train => self.shuffled("train", pick),
            Purpose::Evaluate => ((EVAL, pick as usize % self.eval_count()), 0),
        };
        let swapped = purpose == Purpose::Evaluate && pick as usize >= self.eval_count();
        let profile = if swapped { self.other_profile(place.1) } else { Some(place) };
        (Pick { id: self.shelves[place.0].id(place.1).to_owned(), place, profile }, epoch)
    }

    pub fn read(&self, pick: &Pick) -> io::Result<Example> {
        let read = |(shelf, index): Place| self.shelves[shelf].get(index);
        let mut example = read(pick.place)?;
        if pick.profile != Some(pick.place) {
            example.profile = pick.profile.map(read).transpose()?.unwrap_or_default().profile;
        }
        Ok(example)
    }

    fn shuffled(&self, stream: &'static str, pick: u64) -> (Place, u64) {
        let count = self.shelves[TRAIN].len();
        let (epoch, place) = (pick / count as u64, pick % count as u64);
        let mut orders = self.orders.lock().unwrap_or_else(PoisonError::into_inner);
        if orders.len() > ORDERS_KEPT {
            orders.clear();
        }
        let order = orders.entry((stream, epoch)).or_insert_with(|| {
            let mut order: Vec<usize> = (0..count).collect();
            order.shuffle(&mut self.seed.with(stream).at(epoch).rng());
            order
        });
        ((TRAIN, order[place as usize]), epoch)
    }

    fn other_profile(&self, index: usize) -> Option<Place> {
        let held_out = (index..self.eval_count()).chain(0..index).map(|index| (EVAL, index));
        let mut others = held_out.chain((0..self.shelves[TRAIN].len()).map(|index| (TRAIN, index)));
        others.find(|&(shelf, other)| self.shelves[shelf].profile_key(other) != self.held_out().profile_key(index))
    }
}
