//! A comparison's file. docs/comparisons.md explains it.

use std::path::{Path, PathBuf};

use forage_data::{DataError, dotted_keys, parse_toml, read_text, resolve_path};
use serde::Deserialize;
use serde_json::{Map, Value};

pub type Settings = Map<String, Value>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Comparison {
    pub recipe: PathBuf,
    pub metrics: Vec<String>,
    pub seeds: Option<Vec<u64>>,
    pub against: Option<String>,
    #[serde(default)]
    pub set: Settings,
    #[serde(default)]
    pub data: Vec<Variant>,
    #[serde(default)]
    pub models: Vec<Variant>,
    pub methods: Vec<Method>,
}

/// A data set or a model.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Variant {
    pub name: String,
    #[serde(default)]
    pub set: Settings,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Method {
    pub name: String,
    pub recipe: Option<PathBuf>,
    #[serde(default)]
    pub set: Settings,
    pub seeds: Option<Vec<u64>>,
    /// The data sets that it runs on, if not all.
    pub on: Option<Vec<String>>,
    /// It trains nothing, and evaluates what that method trained.
    pub trained: Option<Trained>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Trained {
    pub by: String,
    pub on: Option<String>,
}

pub fn read_toml<T: serde::de::DeserializeOwned>(path: &Path) -> Result<T, DataError> {
    let value = parse_toml(&read_text(path)?).map_err(|cause| DataError::in_file(path, cause))?;
    serde_json::from_value(value).map_err(|cause| DataError::in_file(path, cause))
}

/// As `--set` takes them, with paths that start from `folder`. An empty text restores the default.
pub fn overrides(settings: &Settings, folder: &Path) -> Vec<String> {
    let written = |(key, value): (String, Value)| match value {
        Value::String(text) if text.is_empty() => format!("{key}="),
        _ => format!("{key}={}", inline_toml(&resolve_path(&key.to_lowercase(), value, folder))),
    };
    dotted_keys(settings.clone().into()).into_iter().map(written).collect()
}

fn inline_toml(value: &Value) -> String {
    let pair = |(key, value): (&String, &Value)| format!("{} = {}", Value::from(key.as_str()), inline_toml(value));
    match value {
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(inline_toml)).join(", ")),
        Value::Object(table) => format!("{{{}}}", Vec::from_iter(table.iter().map(pair)).join(", ")),
        leaf => leaf.to_string(),
    }
}
