//! The peak memory of the output head, which computes its logits in chunks.

use std::{env, fs, process};

use forage_learner::head::Head;
use forage_learner::pack::{Prediction, Target};
use tch::Kind;

use crate::support::*;

const TOKENS: usize = 512;
const CHUNK_VARIABLE: &str = "FORAGE_TEST_HEAD_CHUNK";

/// A figure of this process's memory, from /proc/self/status.
fn megabytes(field: &str) -> f64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.trim().trim_end_matches(" kB").parse::<f64>().unwrap() / 1024.0
}

/// How far resident memory rises during the head's forward and backward.
fn measure(chunk: usize) -> f64 {
    let decoder = smol();
    let hidden = decoder.embed(&random_tokens(1, TOKENS));
    let target = Target { token: 5, index: 0 };
    let predictions: Vec<_> = (0..TOKENS).map(|row| Prediction { row, allowed: None, targets: vec![target] }).collect();
    let head = Head { decoder: &decoder, temperature: 1.0, chunk };
    let backward = |predictions| {
        let _gradient = head.backward(&hidden, predictions, |scored| scored.logprob.sum(Kind::Float));
    };
    // The first backward packs the weights' transpose, which is kept and should not be measured.
    backward(&predictions[..1]);
    // This resets the peak.
    fs::write("/proc/self/clear_refs", "5").unwrap();
    let before = megabytes("VmRSS:");
    backward(&predictions);
    megabytes("VmHWM:") - before
}

/// Runs the current test again in a new process, and reads the peak that it prints.
fn measure_in_own_process(chunk: usize) -> f64 {
    let mut command = process::Command::new(env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]);
    command.env(CHUNK_VARIABLE, chunk.to_string());
    // A fixed threshold makes the allocator return large blocks at once.
    command.env("MALLOC_MMAP_THRESHOLD_", "1000000");
    let output = command.output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    printed.lines().find_map(|line| line.strip_prefix("peak ")?.parse().ok()).unwrap()
}

/// Each measurement runs this test again in a process of its own, where no other test allocates.
#[test]
fn peak_memory_through_backward_follows_the_chunk_size() {
    if let Ok(chunk) = env::var(CHUNK_VARIABLE) {
        println!("\npeak {}", measure(chunk.parse().unwrap()));
        return;
    }
    from_hub(SMOL);
    let small = measure_in_own_process(TOKENS / 16);
    let whole = measure_in_own_process(TOKENS);
    let all_logits_mb = (TOKENS * 49_152 * 4) as f64 / f64::from(1 << 20);
    assert!(whole > 2.0 * all_logits_mb, "{small} MB in chunks, {whole} MB whole");
    assert!(small < whole / 5.0, "{small} MB in chunks, {whole} MB whole");
}
