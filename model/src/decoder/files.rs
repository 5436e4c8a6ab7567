//! Writes a model as a Hugging Face folder. One shard is in memory at a time.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use forage_core::recipe::Dtype;
use serde_json::{Map, Value, json};
use tch::Kind;

use super::config::{RANDOM_WEIGHTS, with_gemma_defaults};
use super::lora::names;
use super::{Adapter, Decoder, DecoderConfig, stored_body};
use crate::hub::{
    CHAT_TEMPLATE, CONFIG, GENERATION_CONFIG, ModelFolder, SHARD_INDEX, TOKENIZER, TOKENIZER_CONFIG, WEIGHTS,
};
use crate::placement::kind_of;
use crate::tensors::{NamedTensors, Shards, Source, to_bytes_as};
use crate::{ModelError, Result};

/// A file's name and content.
type File = (String, Vec<u8>);

fn write(out: &Path, (name, content): File) -> Result<()> {
    let path = out.join(name);
    fs::write(&path, content).map_err(|cause| ModelError::Failed(format!("{}: {cause}", path.display())))
}

fn json_file(name: &str, content: &Value) -> File {
    (name.to_owned(), format!("{content:#}\n").into())
}

fn shard_name(index: usize, count: usize) -> String {
    if count == 1 { WEIGHTS.to_owned() } else { format!("model-{:05}-of-{count:05}.safetensors", index + 1) }
}

fn shard_index(weight_map: &Map<String, Value>, values: usize, dtype: Dtype) -> File {
    let total_size = values * kind_of(dtype).elt_size_in_bytes();
    json_file(SHARD_INDEX, &json!({"metadata": {"total_size": total_size}, "weight_map": weight_map}))
}

fn text_files(base: &ModelFolder) -> Result<Vec<File>> {
    let files = [TOKENIZER, TOKENIZER_CONFIG, CHAT_TEMPLATE, GENERATION_CONFIG];
    files.into_iter().filter(|file| base.has(file)).map(|file| Ok((file.to_owned(), base.text(file)?.into()))).collect()
}

/// The tokenizer, the chat template and the settings for generation.
pub fn copy_text_files(base: &ModelFolder, out: &Path) -> Result<()> {
    text_files(base)?.into_iter().try_for_each(|file| write(out, file))
}

/// What makes a whole folder with [`Decoder::weight_files`]. Of a multimodal model, that is the text model alone.
pub fn settings_files(base: &ModelFolder, config: &DecoderConfig, dtype: Dtype) -> Result<Vec<File>> {
    let mut settings: Value = base.json(CONFIG)?;
    if settings["model_type"] == "gemma3" {
        let end_tokens = settings.get("eos_token_id").cloned();
        settings = with_gemma_defaults(&settings);
        (settings["model_type"], settings["architectures"]) = ("gemma3_text".into(), json!(["Gemma3ForCausalLM"]));
        end_tokens.into_iter().for_each(|tokens| settings["eos_token_id"] = tokens);
    }
    settings.as_object_mut().and_then(|settings| settings.shift_remove(RANDOM_WEIGHTS));
    let (units, mut weight_map) = (config.unit_shapes(), Map::new());
    for (index, shapes) in units.iter().enumerate() {
        weight_map.extend(shapes.iter().map(|(name, _)| (name.clone(), shard_name(index, units.len()).into())));
    }
    Ok([text_files(base)?, vec![config_file(settings, dtype), shard_index(&weight_map, config.parameters(), dtype)]]
        .concat())
}

impl Decoder {
    /// A safetensors file for each of its units. Equal weights give equal bytes.
    pub fn weight_files(&self) -> impl Iterator<Item = Result<File>> {
        let (count, kind) = (self.config.unit_shapes().len(), self.placement.kind);
        self.units()
            .enumerate()
            .map(move |(index, unit)| Ok((shard_name(index, count), to_bytes_as(&unit.views(), kind)?)))
    }
}

/// Writes the weights, with any adapter added in, and config.json. The sums are made in f32 and rounded once.
pub fn write_merged(base: &ModelFolder, adapter: Option<&Adapter>, dtype: Dtype, out: &Path) -> Result<()> {
    let (_no_grad, shards, kind) = (tch::no_grad_guard(), Shards::open(base)?, kind_of(dtype));
    let mut changes = HashMap::new();
    if let Some(adapter @ Adapter { config, .. }) = adapter {
        for layer in 0..config.layers {
            for projection in config.projections().iter().flatten() {
                let name = format!("{}.layers.{layer}.{}.weight", stored_body(&shards), projection.name);
                let [down, up] = names(config, layer, projection).map(|half| &adapter.tensors()[&half]);
                changes.insert(name, move || up.mm(down) * adapter.scale);
            }
        }
    }
    let (count, mut weight_map, mut values) = (shards.contents().count(), Map::new(), 0);
    for (index, contents) in shards.contents().enumerate() {
        let (file, mut tensors) = (shard_name(index, count), NamedTensors::new());
        for (name, shape) in contents {
            let tensor = match changes.remove(name).map(|change| change()) {
                Some(change) => shards.read(name, &change.size())?.to_kind(Kind::Float) + change,
                None => shards.read(name, &shape)?,
            };
            values += tensor.numel();
            weight_map.insert(name.to_owned(), file.as_str().into());
            tensors.insert(name.to_owned(), tensor.to_kind(kind));
        }
        write(out, (file, to_bytes_as(&tensors, kind)?))?;
    }
    if let Some(name) = changes.keys().min() {
        return Err(ModelError::file(&base.path, format!("the weights have no tensor {name}")));
    }
    if count > 1 {
        write(out, shard_index(&weight_map, values, dtype))?;
    }
    write(out, config_file(base.json(CONFIG)?, dtype))
}

fn config_file(mut settings: Value, dtype: Dtype) -> File {
    set_dtype(&mut settings, if dtype == Dtype::F32 { "float32" } else { "bfloat16" });
    json_file(CONFIG, &settings)
}

/// In a multimodal model's parts too.
fn set_dtype(settings: &mut Value, dtype: &str) {
    for (key, value) in settings.as_object_mut().into_iter().flatten() {
        if key == "dtype" || key == "torch_dtype" { *value = dtype.into() } else { set_dtype(value, dtype) }
    }
}
