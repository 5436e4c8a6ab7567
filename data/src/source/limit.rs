//! Refuses an endless row while it is being read, before it can fill memory.

use std::cell::Cell;
use std::io::{self, Read};
use std::rc::Rc;

use super::LARGEST_ROW;

/// Parsers buffer their input, so they read this far past a row's end.
const READ_AHEAD: usize = 16 << 10;

/// The bytes read since the last row ended.
#[derive(Clone, Default)]
pub(super) struct Budget(Rc<Cell<usize>>);

impl Budget {
    pub fn renew(&self) {
        self.0.set(0);
    }
}

pub(super) struct Limited<Source> {
    source: Source,
    budget: Budget,
}

impl<Source> Limited<Source> {
    pub fn new(source: Source) -> Self {
        Self { source, budget: Budget::default() }
    }

    pub fn budget(&self) -> Budget {
        self.budget.clone()
    }
}

pub(super) fn too_large() -> String {
    format!("it is larger than the limit of {} MiB", LARGEST_ROW >> 20)
}

impl<Source: Read> Read for Limited<Source> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        let used = &self.budget.0;
        used.update(|used| used + count);
        if used.get() > LARGEST_ROW + READ_AHEAD { Err(io::Error::other(too_large())) } else { Ok(count) }
    }
}
