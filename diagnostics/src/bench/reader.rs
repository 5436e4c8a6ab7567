//! The `reader` workload: loads a LaMP-QA array whose rows are the size of the real ones.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use forage_common::failure::Failure;
use forage_data::{ExampleFile, for_each_example};
use serde_json::{Value, json};

use super::measuring::timed;
use super::words::Words;

const PROFILE_POSTS: usize = 130;
const POST_WORDS: usize = 50;
const RUBRIC_ASPECTS: usize = 5;

pub fn measure(folder: &Path, megabytes: usize) -> Result<Value, Failure> {
    let path = folder.join("train.json");
    let bytes = write_array(&path, megabytes * 1_000_000).map_err(|cause| Failure::in_file(&path, cause))?;
    let mut examples = ExampleFile::new().map_err(Failure::run)?;
    let load = || for_each_example(&path, |example| examples.push(&example).map_err(|cause| cause.to_string()));
    let (loaded, seconds) = timed(load);
    loaded?;
    Ok(json!({"megabytes": bytes / 1_000_000, "rows": examples.len(), "seconds": seconds}))
}

/// Writes rows until the file has at least `min_bytes`, and returns its size.
fn write_array(path: &Path, min_bytes: usize) -> io::Result<usize> {
    let mut file = BufWriter::new(File::create(path)?);
    let mut words = Words::new("rows");
    let mut written = 0;
    while written < min_bytes {
        let separator = if written == 0 { '[' } else { ',' };
        // A row's offset in the file is its id.
        let text = format!("{separator}{}", random_row(written, &mut words));
        file.write_all(text.as_bytes())?;
        written += text.len();
    }
    file.write_all(b"]")?;
    file.flush()?;
    Ok(written + 1)
}

fn random_row(id: usize, words: &mut Words) -> Value {
    let profile: Vec<Value> =
        (0..PROFILE_POSTS).map(|post| json!({"id": post, "text": words.text(POST_WORDS)})).collect();
    let aspects: Vec<Value> = (0..RUBRIC_ASPECTS)
        .map(|_| json!({"aspect": words.text(5), "reason": words.text(20), "evidence": words.text(20)}))
        .collect();
    json!({
        "id": id,
        "question": words.text(12),
        "narrative": words.text(100),
        "profile": profile,
        "rubric_aspects": aspects,
    })
}
