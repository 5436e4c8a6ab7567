//! `forage bench`: runs one workload and prints its figures.

use forage_common::failure::Failure;
use forage_common::output::{print, table};
use forage_common::progress::Progress;
use forage_diagnostics::bench;
pub use forage_diagnostics::bench::Arguments;
use serde_json::Value;

pub async fn run(arguments: Arguments, progress: &Progress) -> Result<(), Failure> {
    let figures = bench::measure(&arguments, progress).await?;
    if arguments.json {
        print(figures.to_string());
    } else {
        print(figures_table(&figures));
    }
    Ok(())
}

fn figures_table(figures: &Value) -> String {
    let mut rows = Vec::new();
    for (name, value) in figures.as_object().into_iter().flatten() {
        // An object, such as the model's config, is too large for a cell.
        if !value.is_object() {
            rows.push(vec![name.clone(), format_figure(value)]);
        }
    }
    table(&["FIGURE", "VALUE"], rows)
}

/// Fractions get three decimals. Counts and everything else are shown as in JSON.
fn format_figure(value: &Value) -> String {
    match value.as_f64() {
        Some(number) if value.is_f64() => format!("{number:.3}"),
        _ => value.to_string(),
    }
}
