//! A Hugging Face folder with an adapter added into its weights. One shard is in memory at a time.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use forage_core::recipe::Dtype;
use serde_json::{Map, Value, json};
use tch::Kind;

use super::lora::names;
use super::{Adapter, stored_body};
use crate::hub::{
    CHAT_TEMPLATE, CONFIG, GENERATION_CONFIG, ModelFolder, SHARD_INDEX, TOKENIZER, TOKENIZER_CONFIG, WEIGHTS,
};
use crate::placement::kind_of;
use crate::tensors::{NamedTensors, Shards, to_bytes_as};
use crate::{ModelError, Result};

fn write(out: &Path, name: &str, content: impl AsRef<[u8]>) -> Result<()> {
    fs::write(out.join(name), content)
        .map_err(|cause| ModelError::Failed(format!("{}: {cause}", out.join(name).display())))
}

/// The tokenizer, the chat template and the settings for generation.
pub fn copy_text_files(base: &ModelFolder, out: &Path) -> Result<()> {
    let files = [TOKENIZER, TOKENIZER_CONFIG, CHAT_TEMPLATE, GENERATION_CONFIG];
    files.into_iter().filter(|file| base.has(file)).try_for_each(|file| write(out, file, base.text(file)?))
}

/// Writes the weights and config.json. The sums are made in f32 and rounded once.
pub fn write_merged(base: &ModelFolder, adapter: &Adapter, dtype: Dtype, out: &Path) -> Result<()> {
    let (_no_grad, shards, config, kind) = (tch::no_grad_guard(), Shards::open(base)?, &adapter.config, kind_of(dtype));
    let mut changes = HashMap::new();
    for layer in 0..config.layers {
        for projection in config.projections().iter().flatten() {
            let name = format!("{}.layers.{layer}.{}.weight", stored_body(&shards), projection.name);
            changes.insert(name, ([projection.outputs, projection.inputs], names(config, layer, projection)));
        }
    }
    let (count, mut weight_map, mut total_size) = (shards.contents().count(), Map::new(), 0);
    for (contents, number) in shards.contents().zip(1..) {
        let file = if count == 1 { WEIGHTS.to_owned() } else { format!("model-{number:05}-of-{count:05}.safetensors") };
        let mut tensors = NamedTensors::new();
        for (name, shape) in contents {
            let tensor = match changes.remove(name) {
                Some((shape, [down, up])) => {
                    shards.read(name, &shape)?.to_kind(Kind::Float)
                        + adapter.tensors()[&up].mm(&adapter.tensors()[&down]) * adapter.scale
                }
                None => shards.read(name, &shape)?,
            };
            total_size += tensor.numel() * kind.elt_size_in_bytes();
            weight_map.insert(name.to_owned(), file.as_str().into());
            tensors.insert(name.to_owned(), tensor.to_kind(kind));
        }
        write(out, &file, to_bytes_as(&tensors, kind)?)?;
    }
    if let Some(name) = changes.keys().min() {
        return Err(ModelError::file(&base.path, format!("the weights have no tensor {name}")));
    }
    if count > 1 {
        write(
            out,
            SHARD_INDEX,
            format!("{:#}\n", json!({"metadata": {"total_size": total_size}, "weight_map": weight_map})),
        )?;
    }
    let mut settings: Value = base.json(CONFIG)?;
    set_dtype(&mut settings, if dtype == Dtype::F32 { "float32" } else { "bfloat16" });
    write(out, CONFIG, format!("{settings:#}\n"))
}

/// In a multimodal model's parts too.
fn set_dtype(settings: &mut Value, dtype: &str) {
    for (key, value) in settings.as_object_mut().into_iter().flatten() {
        if key == "dtype" || key == "torch_dtype" { *value = dtype.into() } else { set_dtype(value, dtype) }
    }
}
