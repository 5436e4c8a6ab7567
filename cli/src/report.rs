//! `forage report`.

use std::path::PathBuf;

use forage_common::failure::Failure;
use forage_common::output::print;
use forage_results::report::{self, MOST_TRAJECTORIES};

#[derive(clap::Args)]
pub struct Arguments {
    /// Runs' folders, or folders of them
    #[arg(value_name = "DIR", required = true)]
    folders: Vec<PathBuf>,
    /// [default: report.html in the one folder, or here for several]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Beyond this many, whole groups are left out at even intervals
    #[arg(long, value_name = "N", default_value_t = MOST_TRAJECTORIES, value_parser = clap::value_parser!(u64).range(1..))]
    max_trajectories: u64,
}

pub fn run(Arguments { folders, out, max_trajectories }: &Arguments) -> Result<(), Failure> {
    let out = out.clone().unwrap_or_else(|| match &folders[..] {
        [folder] => folder.join("report.html"),
        _ => "report.html".into(),
    });
    report::write(folders, &out, *max_trajectories)?;
    print(format!("Wrote {}", out.display()));
    Ok(())
}
