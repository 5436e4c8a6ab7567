//! Loading a LaMP-QA array whose rows are the size of the real ones.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use forage_common::failure::Failure;
use forage_data::{Shelf, for_each_example};
use serde_json::{Value, json};

use super::measuring::timed;
use super::words::Words;

const POSTS: usize = 130;
const POST_WORDS: usize = 50;

pub fn measure(folder: &Path, megabytes: usize) -> Result<Value, Failure> {
    let path = folder.join("train.json");
    let bytes = generate(&path, megabytes * 1_000_000).map_err(|cause| Failure::in_file(&path, cause))?;
    let mut shelf = Shelf::new().map_err(Failure::run)?;
    let (loaded, seconds) =
        timed(|| for_each_example(&path, |example| shelf.push(&example).map_err(|cause| cause.to_string())));
    loaded?;
    Ok(json!({"megabytes": bytes / 1_000_000, "rows": shelf.len(), "seconds": seconds}))
}

fn generate(path: &Path, size: usize) -> io::Result<usize> {
    let (mut file, mut words, mut written) = (BufWriter::new(File::create(path)?), Words::new("rows"), 0);
    while written < size {
        let profile: Vec<Value> = (0..POSTS).map(|id| json!({"id": id, "text": words.text(POST_WORDS)})).collect();
        let mut aspect = |_| json!({"aspect": words.text(5), "reason": words.text(20), "evidence": words.text(20)});
        let aspects: Vec<Value> = (0..5).map(&mut aspect).collect();
        let row = json!({"id": written, "question": words.text(12), "narrative": words.text(100), "profile": profile, "rubric_aspects": aspects});
        let text = format!("{}{row}", if written == 0 { '[' } else { ',' });
        file.write_all(text.as_bytes())?;
        written += text.len();
    }
    file.write_all(b"]")?;
    file.flush().map(|()| written + 1)
}
