//! The settings for building an index.

use std::str::FromStr;

use crate::graph::Precision;
use crate::method::Method;

/// How an index is built, and which share of it this process builds.
pub struct BuildSettings {
    pub method: Method,
    /// The number type of the stored vectors. BM25 ignores it.
    pub precision: Precision,
    /// The number of passages in each part but the last.
    pub part_passages: u64,
    pub shard: Shard,
}

/// One process's share of a build, written `I/N`. It is every `N`th part, starting with the `I`th.
#[derive(Clone, Copy, Debug)]
pub struct Shard {
    /// `I`, counted from 1.
    number: u64,
    /// `N`.
    count: u64,
}

impl Shard {
    /// The shard that has every part.
    pub const WHOLE: Self = Self { number: 1, count: 1 };

    /// Whether this shard builds `part`. Parts are counted from 0.
    pub(super) fn owns(self, part: u64) -> bool {
        part % self.count == self.number - 1
    }
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "expected I/N, with I from 1 to N";
        let (number, count) = text.split_once('/').ok_or(EXPECTED)?;
        let number = number.parse().map_err(|_| EXPECTED)?;
        let count = count.parse().map_err(|_| EXPECTED)?;
        if !(1..=count).contains(&number) {
            return Err(EXPECTED);
        }
        Ok(Self { number, count })
    }
}
