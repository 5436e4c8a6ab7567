//! `forage index`.

use forage_common::failure::Failure;
use forage_common::output::print;
use forage_common::progress::Progress;
pub use forage_standalone::index::Arguments;
use forage_standalone::index::{self, Built};

pub async fn run(arguments: Arguments, progress: &Progress) -> Result<(), Failure> {
    let Built { folder, passages, parts, missing_parts } = index::build(arguments, progress).await?;
    let folder = folder.display();
    print(match missing_parts {
        0 => format!("Indexed {passages} passages. Search them with --set retrieval.index={folder}"),
        missing => format!("This shard is done. Copy the other shards' {missing} of {parts} parts into {folder}"),
    });
    Ok(())
}
