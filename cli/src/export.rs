//! `forage export`: writes a run's model for use outside Forage.

use forage_common::failure::Failure;
use forage_common::output::print;
use forage_common::progress::Progress;
use forage_standalone::export;
pub use forage_standalone::export::Arguments;

pub async fn run(arguments: Arguments, progress: &Progress) -> Result<(), Failure> {
    let folder = export::write(arguments, progress).await?;
    print(format!("Wrote {}", folder.display()));
    Ok(())
}
