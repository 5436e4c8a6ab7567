//! Finds repeated ids in 16 bytes each, so that a corpus of tens of millions can be checked.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use sha2::{Digest, Sha256};

use crate::row::Parsed;

pub(crate) type Fingerprint = [u8; 12];

pub(crate) fn fingerprint(text: &str) -> Fingerprint {
    let digest = Sha256::digest(text);
    std::array::from_fn(|index| digest[index])
}

#[derive(Default)]
pub(crate) struct Ids(HashMap<Fingerprint, u32>);

impl Ids {
    pub fn claim(&mut self, id: &str, row: usize) -> Parsed<()> {
        match self.0.entry(fingerprint(id)) {
            Entry::Occupied(first) => Err(format!("the id {id:?} is also that of row {}", first.get())),
            Entry::Vacant(slot) => {
                slot.insert(row.try_into().unwrap_or(u32::MAX));
                Ok(())
            }
        }
    }
}
