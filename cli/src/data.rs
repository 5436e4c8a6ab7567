//! `forage data`.

use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::PathBuf;

use clap::Subcommand;
use serde::Serialize;

use crate::failure::Failure;

#[derive(Subcommand)]
pub enum Command {
    /// Detect a data set's format, and print one JSON line per example
    Show { file: PathBuf },
    /// Print synthetic personalized questions, like the quick start's
    Synthesize {
        /// Names the made-up users, so that two splits share none
        split: String,
        #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
        rows: u32,
        #[arg(long, default_value_t = 1)]
        seed: u64,
    },
}

pub fn run(command: Command) -> Result<(), Failure> {
    let mut out = BufWriter::new(io::stdout().lock());
    let mut written = Ok(());
    match command {
        Command::Show { file } => forage_data::for_each_example(&file, |example| {
            if written.is_ok() {
                written = write_line(&mut out, &example);
            }
        })?,
        Command::Synthesize { split, rows, seed } => {
            written = forage_data::synthetic::generate(&split, rows as usize, seed)
                .iter()
                .try_for_each(|row| write_line(&mut out, row));
        }
    }
    match written.and_then(|()| out.flush()) {
        // The reader, such as `head`, has seen enough.
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(Failure::run(error)),
        _ => Ok(()),
    }
}

pub fn write_line(out: &mut impl Write, record: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, record)?;
    writeln!(out)
}
