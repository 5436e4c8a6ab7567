//! `forage report`: writes one HTML page for one or more runs.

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

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let Arguments { folders, out, max_trajectories } = arguments;
    let out = out.clone().unwrap_or_else(|| default_path(folders));
    report::write(folders, &out, *max_trajectories)?;
    print(format!("Wrote {}", out.display()));
    Ok(())
}

fn default_path(folders: &[PathBuf]) -> PathBuf {
    match folders {
        [only_folder] => only_folder.join("report.html"),
        _ => PathBuf::from("report.html"),
    }
}
