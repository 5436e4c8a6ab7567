//! `forage index`: builds a corpus's index on disk, and says what to do next.

use forage_common::failure::Failure;
use forage_common::output::print;
use forage_common::progress::Progress;
pub use forage_standalone::index::Arguments;
use forage_standalone::index::{self, BuiltIndex};

pub async fn run(arguments: Arguments, progress: &Progress) -> Result<(), Failure> {
    let BuiltIndex { folder, passages, parts, missing_parts } = index::build(arguments, progress).await?;
    let folder = folder.display();
    if missing_parts == 0 {
        print(format!("Indexed {passages} passages. Search them with --set retrieval.index={folder}"));
    } else {
        print(format!("This shard is done. Copy the other shards' {missing_parts} of {parts} parts into {folder}"));
    }
    Ok(())
}
