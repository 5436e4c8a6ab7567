//! Prints records as JSON Lines.

use std::io::{self, BufWriter, ErrorKind, Stdout, Write};

use forage_common::failure::Failure;
use forage_common::output::write_line;
use serde::Serialize;

/// JSON Lines on standard output.
pub struct Printer {
    out: BufWriter<Stdout>,
    failure: Option<io::Error>,
}

impl Printer {
    pub fn new() -> Self {
        Self { out: BufWriter::new(io::stdout()), failure: None }
    }

    /// Fails once nothing more can be printed, so that the caller stops.
    pub fn push(&mut self, record: &impl Serialize) -> Result<(), String> {
        write_line(&mut self.out, record).map_err(|error| self.failure.insert(error).to_string())
    }

    /// `outcome` is the caller's own, which does not count if printing stopped it.
    pub fn finish(mut self, outcome: Result<(), Failure>) -> Result<(), Failure> {
        match self.failure.take().or_else(|| self.out.flush().err()) {
            // The reader, such as `head`, has seen enough.
            Some(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            Some(error) => Err(Failure::run(format!("standard output: {error}"))),
            None => outcome,
        }
    }
}
