//! `forage export`.

use std::fs;

use forage_model::decoder::{Adapter, Decoder};
use forage_model::hub::ModelFolder;
use forage_model::placement::Placement;
use forage_model::tensors;
use forage_model::text::ChatTokenizer;

use crate::project::{Project, run};
use crate::support::*;

#[test]
fn both_exports_are_the_trained_policy_with_its_tokenizer_and_a_card() {
    let project = Project::new();
    project.train("out", &[]);
    for (folder, flags) in [("merged", &[][..]), ("half", &["--dtype", "bf16"]), ("adapter", &["--format", "peft"])] {
        project.succeed(&[&["export", "out", "--out", folder], flags].concat());
        ChatTokenizer::load(&ModelFolder::local(project.path(folder))).unwrap();
        let card = fs::read_to_string(project.path(folder).join("README.md")).unwrap();
        assert!(card.contains("with GRPO for 6 steps"), "{card}");
        assert!(card.contains("\n| 6 | 5 | "), "{card}");
        assert!(!card.contains("tiny-qwen2"), "{card}");
    }
    let base = tiny(false);
    let tokens = random_tokens(1, 20);
    let weights = tensors::from_bytes(&fs::read(project.path("adapter/adapter_model.safetensors")).unwrap()).unwrap();
    let adapter = Adapter::from_tensors(&base.config, base.placement, &LORA, &weights).unwrap();
    let trained = plain_logits(&base, Some(&adapter), &tokens);
    let untrained = plain_logits(&base, None, &tokens);
    assert!((&trained - untrained).abs().max().double_value(&[]) > 1.0);
    for (folder, dtype, tolerance) in [("merged", "float32", 1e-3), ("half", "bfloat16", 0.3)] {
        let merged = Decoder::load(&ModelFolder::local(project.path(folder)), Placement::CPU).unwrap();
        assert_close(&plain_logits(&merged, None, &tokens), &trained, tolerance);
        assert_eq!(project.json(&format!("{folder}/config.json"))["dtype"], dtype);
    }
    let refusal = run(&mut project.forage(&["export", "out", "--out", "merged"]));
    assert_eq!(refusal.status, Some(2));
    assert!(refusal.stderr.contains("not an empty folder"));
}
