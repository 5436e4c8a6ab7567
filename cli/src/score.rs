//! `forage score`: prints the metrics of saved answers, or of the retriever.

use forage_common::failure::Failure;
use forage_common::output::print;
use forage_common::progress::Progress;
pub use forage_standalone::score::Arguments;
use forage_standalone::score::{self, Scores};
use serde_json::json;

use crate::summary::metrics_table;

pub async fn run(arguments: Arguments, progress: &Progress) -> Result<(), Failure> {
    let Scores { summary, left_out } = score::measure(&arguments, progress).await?;
    if !arguments.json {
        print(metrics_table(&summary));
        return Ok(());
    }
    let mut object = json!(summary);
    if let Some(left_out) = left_out {
        object["missing"] = left_out.missing.into();
        object["without_reference"] = left_out.without_reference.into();
    }
    print(object);
    Ok(())
}
