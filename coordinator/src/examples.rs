//! A job's examples, and the seeded order in which they are used.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use forage_core::example::Example;
use forage_core::seed::Seed;
use forage_core::task::Purpose;
use rand::seq::SliceRandom;

/// Shuffles worth remembering: only the epochs of open rounds are ever asked for.
const ORDERS_KEPT: usize = 8;

pub struct Examples {
    train: Vec<Example>,
    eval: Vec<Example>,
    seed: Seed,
    orders: Mutex<HashMap<(&'static str, u64), Vec<usize>>>,
}

impl Examples {
    /// `None` if there is nothing to train on.
    pub fn new(train: Vec<Example>, eval: Vec<Example>, seed: u64) -> Option<Self> {
        (!train.is_empty()).then(|| Self { train, eval, seed: Seed::new(seed).with("order"), orders: Mutex::default() })
    }

    pub fn eval_count(&self) -> usize {
        self.eval.len()
    }

    /// The example at this place in the order, and its epoch. Evaluation picks past the last example go round again
    /// with someone else's profile.
    pub fn pick(&self, purpose: Purpose, pick: u64) -> (Example, u64) {
        match purpose {
            Purpose::Demonstrate => self.shuffled("demonstrate", pick),
            Purpose::Train => self.shuffled("train", pick),
            Purpose::Evaluate => match (pick as usize).checked_sub(self.eval.len()) {
                Some(index) => (self.with_other_profile(index), 0),
                None => (self.eval[pick as usize].clone(), 0),
            },
        }
    }

    fn shuffled(&self, stream: &'static str, pick: u64) -> (Example, u64) {
        let (epoch, place) = (pick / self.train.len() as u64, pick % self.train.len() as u64);
        let mut orders = self.orders.lock().unwrap_or_else(PoisonError::into_inner);
        if orders.len() > ORDERS_KEPT {
            orders.clear();
        }
        let order = orders.entry((stream, epoch)).or_insert_with(|| {
            let mut order: Vec<usize> = (0..self.train.len()).collect();
            order.shuffle(&mut self.seed.with(stream).at(epoch).rng());
            order
        });
        (self.train[order[place as usize]].clone(), epoch)
    }

    fn with_other_profile(&self, index: usize) -> Example {
        let own = &self.eval[index];
        let mut others = self.eval[index..].iter().chain(&self.eval[..index]).chain(&self.train);
        let profile = others.find(|other| other.profile != own.profile).map(|other| other.profile.clone());
        Example { profile: profile.unwrap_or_default(), ..own.clone() }
    }
}
