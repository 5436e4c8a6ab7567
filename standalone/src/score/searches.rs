//! How well the retriever does on the data's own queries, with no policy.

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
pub enum Query {
    Question,
    Rewrite,
}

/// Over the rows that have such a query, a gold passage and an answer.
pub async fn measure(files: &[PathBuf], query: Query, recipe: Recipe) -> Result<Vec<Measured>, Failure> {
    if recipe.retrieval.is_personal() {
        return Err(Failure::input("--search needs retrieval.corpus, retrieval.index or retrieval.url"));
    }
    let (top_k, mut all) = (recipe.retrieval.top_k, Vec::new());
    let retriever = Retriever::load(&JobSpec::of_recipe(recipe)).await?;
    for file in files {
        for example in read_examples(&locate(file).await?)? {
            let text = if matches!(query, Query::Question) { Some(example.question) } else { example.rewrite };
            let Some(text) = text.filter(|_| !example.gold_passages.is_empty() && !example.answers.is_empty()) else {
                continue;
            };
            let ids = retriever.search_corpus(text, top_k).await?.into_iter().map(|(passage, _)| passage.id).collect();
            let mut measured = Measured { domain: example.domain, ..Measured::default() };
            measured.add_searches(&[ids], &example.gold_passages, top_k);
            all.push(measured);
        }
    }
    if all.is_empty() { Err(Failure::input("no row has such a query, a gold passage and an answer")) } else { Ok(all) }
}
