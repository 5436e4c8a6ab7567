//! Reads a PEFT adapter's folder, and writes the settings that PEFT needs to read ours.

use std::fmt::Display;
use std::path::Path;

use forage_core::recipe::{ADAPTER_FILES, Lora};
use serde_json::{Value, json};

use super::config::DecoderConfig;
use super::lora::Adapter;
use crate::Result;
use crate::hub::ModelFolder;
use crate::placement::Placement;
use crate::tensors::{from_bytes, to_bytes};

const SETTINGS: &str = ADAPTER_FILES[0];
const WEIGHTS: &str = ADAPTER_FILES[1];
const UNSUPPORTED_KEYS: [&str; 4] = ["use_rslora", "use_dora", "rank_pattern", "alpha_pattern"];

/// A PEFT adapter's rank and scale, and its weights as Forage publishes them.
pub fn read_peft(folder: &Path, config: &DecoderConfig) -> Result<(Lora, Vec<u8>)> {
    let folder = ModelFolder::local(folder);
    let lora = read_settings(&folder)?;
    let refuse = |cause: &dyn Display| folder.error(WEIGHTS, cause);
    let bytes = std::fs::read(folder.path.join(WEIGHTS)).map_err(|cause| refuse(&cause))?;
    let stored = from_bytes(&bytes).map_err(|cause| refuse(&cause))?;
    let adapter = Adapter::from_tensors(config, Placement::CPU, &lora, &stored).map_err(|cause| refuse(&cause))?;
    if let Some(name) = stored.keys().find(|name| !adapter.tensors().contains_key(*name)) {
        return Err(refuse(&format!("{name} is not part of an adapter for this model")));
    }
    Ok((lora, to_bytes(adapter.tensors())?))
}

fn read_settings(folder: &ModelFolder) -> Result<Lora> {
    let settings: Value = folder.json(SETTINGS)?;
    for key in UNSUPPORTED_KEYS {
        let is_set = settings[key] == true || settings[key].as_object().is_some_and(|table| !table.is_empty());
        if is_set {
            return Err(folder.error(SETTINGS, format!("{key} is not supported")));
        }
    }
    match (settings["r"].as_u64(), settings["lora_alpha"].as_f64()) {
        (Some(rank @ 1..=1024), Some(alpha)) => Ok(Lora { rank: rank as usize, alpha }),
        _ => Err(folder.error(SETTINGS, "it needs lora_alpha, and r from 1 to 1024")),
    }
}

/// The adapter_config.json that PEFT needs beside an adapter's tensors.
pub fn peft_config(config: &DecoderConfig, lora: &Lora, base: &str, revision: Option<&str>) -> Value {
    let projections = config.projections();
    let modules: Vec<&str> = projections.iter().flatten().filter_map(|each| each.name.rsplit('.').next()).collect();
    let target_modules = if config.modules == "model" {
        json!(modules)
    } else {
        // A multimodal model's vision tower has projections of the same names, so a pattern must leave them out.
        json!(format!(r"{}\.layers\..*\.({})", config.modules, modules.join("|")))
    };
    json!({
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": base,
        "revision": revision,
        "r": lora.rank,
        "lora_alpha": lora.alpha,
        "lora_dropout": 0.0,
        "bias": "none",
        "target_modules": target_modules,
        "inference_mode": true,
    })
}
