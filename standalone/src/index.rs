//! Builds a corpus's index on disk.

use std::path::PathBuf;

use forage_common::failure::Failure;
use forage_common::progress::Progress;
use forage_common::settings::{Settings, locate};
use forage_core::job::JobSpec;
use forage_data::{file_sha256, for_each_passage};
use forage_retriever_svc::Method;
use forage_retriever_svc::disk::{BuildSettings, Builder, Shard};
use forage_retriever_svc::graph::Precision;

pub const PART_PASSAGES: u64 = 1_000_000;

#[derive(clap::Args)]
pub struct Arguments {
    /// A corpus: a path, or hf://datasets/OWNER/NAME/FILE
    corpus: PathBuf,
    /// The index's folder. Given again, the build resumes
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Short for --set retrieval.method=METHOD [default: bm25, or dense with --encoder]
    #[arg(long, value_parser = ["bm25", "dense"])]
    method: Option<String>,
    /// Short for --set retrieval.encoder=ENCODER
    #[arg(long)]
    encoder: Option<String>,
    /// How vectors are stored: f32, f16 or i8
    #[arg(long, default_value = "f16")]
    precision: Precision,
    /// Build only every Nth part, from the Ith, so that N machines can share the work
    #[arg(long, value_name = "I/N", default_value = "1/1")]
    shard: Shard,
    /// Passages in each part of the index. A part is built in memory
    #[arg(long, default_value_t = PART_PASSAGES, value_parser = clap::value_parser!(u64).range(1..=100_000_000))]
    part_size: u64,
    #[command(flatten)]
    settings: Settings,
}

/// An index after this machine has built its share.
pub struct Built {
    pub folder: PathBuf,
    pub passages: u64,
    pub parts: u64,
    /// How many of the parts are left to other shards.
    pub missing_parts: usize,
}

pub async fn build(arguments: Arguments, progress: &Progress) -> Result<Built, Failure> {
    let Arguments { corpus, out, method, encoder, precision, shard, part_size, settings } = arguments;
    let method = method.as_deref().or(encoder.as_ref().map(|_| "dense"));
    let flags = [("retrieval.method", method), ("retrieval.encoder", encoder.as_deref()), ("retrieval.url", Some(""))];
    let (recipe, corpus) = (settings.load(&flags)?, locate(&corpus).await?);

    // A first pass, so that a bad last row does not waste hours of embedding.
    progress.status("checking the corpus");
    let (checksum, mut passages) = (file_sha256(&corpus)?, 0);
    for_each_passage(&corpus, |_| {
        passages += 1;
        Ok(())
    })?;
    progress.finish();
    let method = Method::load(&JobSpec::of_recipe(recipe.clone()), recipe.model.threads).await?;
    let settings = BuildSettings { method, precision, part_passages: part_size, shard };
    let mut builder = Builder::open(&out, checksum, passages, settings)?;

    if builder.passages_due() > 0 {
        progress.count("indexing", builder.passages_due());
        let mut failure = None;
        let read = for_each_passage(&corpus, |passage| {
            if builder.push(passage).map_err(|error| failure.insert(error).to_string())? {
                progress.advance();
            }
            Ok(())
        });
        failure.map_or(Ok(()), Err)?;
        read?;
        progress.finish();
    }
    let parts = builder.manifest().parts();
    let missing_parts = builder.manifest().missing_parts(&out).count();
    Ok(Built { folder: out, passages, parts, missing_parts })
}
