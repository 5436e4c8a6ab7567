//! Prints records as JSON Lines.

use std::io::{self, BufWriter, ErrorKind, Stdout, Write};

use forage_common::failure::Failure;
use forage_common::output::write_line;
use serde::Serialize;

/// Writes JSON Lines to standard output, and remembers why a write failed.
pub struct Printer {
    out: BufWriter<Stdout>,
    write_error: Option<io::Error>,
}

impl Printer {
    pub fn new() -> Self {
        Self { out: BufWriter::new(io::stdout()), write_error: None }
    }

    /// Prints one record. Fails once nothing more can be printed, so that the caller stops.
    pub fn push(&mut self, record: &impl Serialize) -> Result<(), String> {
        if let Err(error) = write_line(&mut self.out, record) {
            let message = error.to_string();
            self.write_error = Some(error);
            return Err(message);
        }
        Ok(())
    }

    /// Flushes the output and returns the caller's `outcome`. If printing failed, that decides the result instead.
    pub fn finish(mut self, outcome: Result<(), Failure>) -> Result<(), Failure> {
        let printed = match self.write_error.take() {
            Some(error) => Err(error),
            None => self.out.flush(),
        };
        match printed {
            Ok(()) => outcome,
            // The reader, such as `head`, has seen enough.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            Err(error) => Err(Failure::run(format!("standard output: {error}"))),
        }
    }
}
