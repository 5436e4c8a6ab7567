use std::{env, fs, process};

use forage_learner::head::Head;
use forage_learner::pack::{Prediction, Target};
use tch::Kind;

use crate::support::*;

const TOKENS: usize = 512;
const CHUNK_VARIABLE: &str = "FORAGE_TEST_HEAD_CHUNK";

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
    let backward = |predictions| drop(head.backward(&hidden, predictions, |scored| scored.logprob.sum(Kind::Float)));
    // The first backward packs the weights' transpose, once and for all.
    backward(&predictions[..1]);
    // This resets the peak.
    fs::write("/proc/self/clear_refs", "5").unwrap();
    let before = megabytes("VmRSS:");
    backward(&predictions);
    megabytes("VmHWM:") - before
}

/// Each measurement runs this test again in a process of its own, where no other test allocates.
#[test]
fn peak_memory_through_backward_follows_the_chunk_size() {
    if let Ok(chunk) = env::var(CHUNK_VARIABLE) {
        return println!("\npeak {}", measure(chunk.parse().unwrap()));
    }
    from_hub(SMOL);
    let [small, whole] = [TOKENS / 16, TOKENS].map(|chunk| {
        let mut alone = process::Command::new(env::current_exe().unwrap());
        alone.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]);
        // A fixed threshold makes the allocator return large blocks at once.
        let output =
            alone.env(CHUNK_VARIABLE, chunk.to_string()).env("MALLOC_MMAP_THRESHOLD_", "1000000").output().unwrap();
        String::from_utf8_lossy(&output.stdout)
            .lines()
            .find_map(|line| line.strip_prefix("peak ")?.parse::<f64>().ok())
            .unwrap()
    });
    let all_logits = (TOKENS * 49_152 * 4) as f64 / f64::from(1 << 20);
    assert!(whole > 2.0 * all_logits && small < whole / 5.0, "{small} MB in chunks, {whole} MB whole");
}
