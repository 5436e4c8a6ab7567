//! Measures how well the retriever does on the data's own queries, with no policy.

use std::path::PathBuf;

use clap::ValueEnum;
use forage_common::failure::Failure;
use forage_common::settings::locate;
use forage_core::evaluation::Measured;
use forage_core::job::JobSpec;
use forage_core::recipe::Recipe;
use forage_data::read_examples;
use forage_retriever_svc::Retriever;

#[derive(Clone, Copy, ValueEnum)]
pub enum QueryField {
    Question,
    Rewrite,
}

/// Searches with `field` of each row. Rows that lack that field, a gold passage or an answer are skipped.
pub async fn measure(files: &[PathBuf], field: QueryField, recipe: Recipe) -> Result<Vec<Measured>, Failure> {
    if recipe.retrieval.is_personal() {
        return Err(Failure::input("--search needs retrieval.corpus, retrieval.index or retrieval.url"));
    }
    let top_k = recipe.retrieval.top_k;
    let retriever = Retriever::load(&JobSpec::of_recipe(recipe)).await?;
    let mut measurements = Vec::new();
    for file in files {
        let path = locate(file).await?;
        for example in read_examples(&path)? {
            if example.gold_passages.is_empty() || example.answers.is_empty() {
                continue;
            }
            let query = match field {
                QueryField::Question => Some(example.question),
                QueryField::Rewrite => example.rewrite,
            };
            let Some(query) = query else { continue };
            let hits = retriever.search_corpus(query, top_k).await?;
            let ranking = hits.into_iter().map(|(passage, _score)| passage.id).collect();
            let mut measured = Measured { domain: example.domain, ..Measured::default() };
            measured.add_searches(&[ranking], &example.gold_passages, top_k);
            measurements.push(measured);
        }
    }
    if measurements.is_empty() {
        return Err(Failure::input("no row has such a query, a gold passage and an answer"));
    }
    Ok(measurements)
}
