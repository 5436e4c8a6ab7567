//! Turns a comparison's `set` tables and its methods' recipes into `KEY=VALUE` overrides, as `--set` takes them.

use std::path::Path;

use forage_data::{DataError, LONGEST_ANCESTRY, dotted_keys, resolve_path};
use serde_json::Value;

use super::file::{Settings, read_toml};

/// The overrides for a table of settings. Relative paths in it start from `base`.
pub fn of_settings(settings: &Settings, base: &Path) -> Vec<String> {
    let mut overrides = Vec::new();
    for (key, value) in dotted_keys(Value::Object(settings.clone())) {
        if value.as_str() == Some("") {
            // An override with no value restores the key's default.
            overrides.push(format!("{key}="));
        } else {
            let value = resolve_path(&key.to_lowercase(), value, base);
            overrides.push(format!("{key}={}", inline_toml(&value)));
        }
    }
    overrides
}

/// The overrides for a method's recipe and the recipes that it extends, ancestors first.
///
/// The root of that chain is left out, because the comparison's own recipe takes its place. A recipe that extends
/// nothing is used whole.
pub fn of_recipe(recipe: &Path) -> Result<Vec<String>, DataError> {
    let mut layers: Vec<Vec<String>> = Vec::new();
    let mut next = Some(recipe.to_owned());
    while let Some(path) = next {
        if layers.len() > LONGEST_ANCESTRY {
            return Err(DataError::in_file(&path, "extends goes in a circle, or over too many recipes"));
        }
        let folder = path.parent().unwrap_or(Path::new(""));
        let mut settings: Settings = read_toml(&path)?;
        let parent = take_extends(&mut settings);

        let is_root_ancestor = parent.is_none() && !layers.is_empty();
        if !is_root_ancestor {
            layers.push(of_settings(&settings, folder));
        }
        next = parent.map(|parent| folder.join(parent));
    }
    layers.reverse();
    Ok(layers.concat())
}

/// Removes a recipe's `extends` key, in upper or lower case, and returns the path that it names.
fn take_extends(settings: &mut Settings) -> Option<String> {
    let is_extends = |key: &str| key.eq_ignore_ascii_case("extends");
    let parent = settings.iter().filter(|(key, _)| is_extends(key)).find_map(|(_, value)| value.as_str());
    let parent = parent.map(str::to_owned);
    settings.retain(|key, _| !is_extends(key));
    parent
}

/// Writes a value as TOML on one line.
fn inline_toml(value: &Value) -> String {
    match value {
        Value::Array(items) => {
            let items: Vec<String> = items.iter().map(inline_toml).collect();
            format!("[{}]", items.join(", "))
        }
        Value::Object(table) => {
            let mut entries = Vec::new();
            for (key, value) in table {
                let quoted_key = Value::from(key.as_str());
                entries.push(format!("{quoted_key} = {}", inline_toml(value)));
            }
            format!("{{{}}}", entries.join(", "))
        }
        // TOML writes strings, numbers and booleans as JSON does.
        scalar => scalar.to_string(),
    }
}
