//! `forage bench`.

use forage_common::failure::Failure;
use forage_common::output::{print, table};
use forage_common::progress::Progress;
use forage_diagnostics::bench;
pub use forage_diagnostics::bench::Arguments;
use serde_json::Value;

pub async fn run(arguments: Arguments, progress: &Progress) -> Result<(), Failure> {
    let figures = bench::measure(&arguments, progress).await?;
    let row = |(name, value): (&String, &Value)| match value.as_f64().filter(|_| value.is_f64()) {
        Some(number) => vec![name.clone(), format!("{number:.3}")],
        None => vec![name.clone(), value.to_string()],
    };
    let rows = figures.as_object().into_iter().flatten().filter(|(_, value)| !value.is_object()).map(row);
    print(if arguments.json { figures.to_string() } else { table(&["FIGURE", "VALUE"], rows) });
    Ok(())
}
