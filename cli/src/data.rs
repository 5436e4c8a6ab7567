//! `forage data`.

use std::path::PathBuf;

use clap::Subcommand;
use forage_common::failure::Failure;
use forage_common::progress::Progress;
use forage_common::settings::locate;
use forage_data::{for_each_example, for_each_passage, synthetic};
#[cfg(feature = "engine")]
use forage_standalone::rewrite;

use crate::printer::Printer;

#[derive(Subcommand)]
pub enum Command {
    /// Detect a data set's format, and print one JSON line per example
    Show {
        /// Paths, or hf://datasets/OWNER/NAME/FILE. Several are printed one after the other
        #[arg(required = true)]
        files: Vec<PathBuf>,
        /// Read the files as corpora, and print one line per passage
        #[arg(long)]
        corpus: bool,
    },
    /// Print a data set with a model's rewrite of each question that has none
    #[cfg(feature = "engine")]
    Rewrite(rewrite::Arguments),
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

#[cfg_attr(not(feature = "engine"), allow(unused_variables))]
pub async fn run(command: Command, progress: &Progress) -> Result<(), Failure> {
    let mut out = Printer::new();
    let outcome = match command {
        Command::Show { files, corpus } => show(&files, corpus, &mut out).await,
        #[cfg(feature = "engine")]
        Command::Rewrite(arguments) => rewrite::run(arguments, progress, |example| out.push(example)).await,
        Command::Synthesize { split, rows, seed } => synthetic::generate(&split, rows as usize, seed)
            .iter()
            .try_for_each(|row| out.push(row))
            .map_err(Failure::run),
    };
    out.finish(outcome)
}

async fn show(files: &[PathBuf], corpus: bool, out: &mut Printer) -> Result<(), Failure> {
    for file in files {
        let path = locate(file).await?;
        if corpus {
            for_each_passage(&path, |passage| out.push(&passage))?;
        } else {
            for_each_example(&path, |example| out.push(&example))?;
        }
    }
    Ok(())
}
