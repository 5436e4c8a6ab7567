//! Loads a TOML recipe with its overrides, and reports all of its mistakes at once.

use std::path::{self, Path, PathBuf};

use figment::Figment;
use figment::error::Kind;
use figment::providers::{Format, Serialized, Toml};
use forage_core::recipe::Recipe;
use serde_json::Value;

use crate::{DataError, read_text};

/// `overrides` are `KEY=VALUE`. Paths in the file are relative to it, and paths in overrides to the working directory.
pub fn load_recipe(path: &Path, overrides: &[String]) -> Result<Recipe, DataError> {
    let error = |cause: String| DataError::in_file(path, cause);
    let known = dotted_keys(serde_json::to_value(Recipe::default()).map_err(|cause| error(cause.to_string()))?);
    let file = Toml::from_str(&read_text(path)?).map_err(|cause| error(cause.to_string().trim_end().to_owned()))?;

    let mut mistakes = Vec::new();
    let mut settings = dotted_keys(file);
    let mut overridden = Vec::new();
    for text in overrides {
        match text.split_once('=') {
            Some((key, value)) => overridden.extend(parse_override(key.trim(), value, &known)),
            None => mistakes.push(format!("--set {text}: expected KEY=VALUE")),
        }
    }
    settings.retain(|(key, _)| overridden.iter().all(|(other, _)| other != key));

    let mut figment = Figment::new();
    let folder = path.parent().unwrap_or(Path::new(""));
    let from_file = settings.into_iter().map(|setting| (setting, folder, ""));
    for ((key, value), base, origin) in
        from_file.chain(overridden.into_iter().map(|setting| (setting, Path::new(""), "--set ")))
    {
        let setting = Serialized::default(&key, resolve_path(&key, value, base));
        match check(&key, &setting, &known) {
            Ok(()) => figment = figment.merge(setting),
            Err(mistake) => mistakes.push(format!("{origin}{mistake}")),
        }
    }
    let recipe: Recipe = figment.extract().map_err(|cause| error(cause.to_string()))?;
    // A key that was refused above is not also reported as missing.
    let unread = !mistakes.is_empty();
    mistakes.extend(recipe.mistakes().into_iter().filter(|mistake| !(unread && mistake.contains(" is missing"))));
    match mistakes.as_slice() {
        [] => Ok(recipe),
        [one] => Err(error(one.clone())),
        several => Err(error(format!("{} mistakes\n  {}", several.len(), several.join("\n  ")))),
    }
}

type Setting = (String, Value);

/// Nested tables as dotted keys.
pub fn dotted_keys(value: Value) -> Vec<Setting> {
    let Value::Object(table) = value else { return Vec::new() };
    let flatten = |(key, value): Setting| match value {
        Value::Object(_) => {
            dotted_keys(value).into_iter().map(|(inner, value)| (format!("{key}.{inner}"), value)).collect()
        }
        leaf => vec![(key, leaf)],
    };
    table.into_iter().flat_map(flatten).collect()
}

/// The value is TOML, except that text needs no quotes.
fn parse_override(key: &str, value: &str, known: &[Setting]) -> Vec<Setting> {
    let wants_text = is_path(key) || known.iter().any(|(name, default)| name == key && default.is_string());
    let parsed = Toml::from_str::<Value>(&format!("value = {value}")).ok().map(|mut table| table["value"].take());
    let value = parsed.filter(|parsed| parsed.is_string() || !wants_text).unwrap_or_else(|| value.into());
    dotted_keys(Value::Object([(key.to_owned(), value)].into_iter().collect()))
}

fn is_path(key: &str) -> bool {
    key.starts_with("data.") || key.starts_with("prompts.") || key == "retrieval.corpus"
}

fn resolve_path(key: &str, value: Value, base: &Path) -> Value {
    let Some(text) = value.as_str() else { return value };
    let joined: PathBuf = base.join(text);
    let is_model_folder =
        ["model.name", "judge.model", "retrieval.encoder"].contains(&key) && !text.is_empty() && joined.is_dir();
    if is_path(key) || is_model_folder {
        return path::absolute(&joined).unwrap_or(joined).to_string_lossy().into();
    }
    value
}

fn check(key: &str, setting: &Serialized<Value>, known: &[Setting]) -> Result<(), String> {
    let names = || known.iter().map(|(name, _)| name.as_str());
    if let Some(inner) = names().find(|name| name.strip_prefix(key).is_some_and(|rest| rest.starts_with('.'))) {
        return Err(format!("{key} is a table, with keys such as {inner}"));
    }
    if !names().any(|name| name == key) {
        return Err(format!("unknown key {key}{}", suggestion(key, names())));
    }
    Figment::from(setting).extract::<Recipe>().map(drop).map_err(|error| match &error.kind {
        Kind::UnknownField(field, fields) => {
            format!("unknown key {key}.{field}{}", suggestion(field, fields.iter().copied()))
        }
        Kind::UnknownVariant(found, choices) => {
            format!("{key} cannot be {found:?}: choose from {}", choices.join(", "))
        }
        other => format!("{key}: {other}"),
    })
}

/// The nearest name. A key in the wrong table counts as near.
fn suggestion<'a>(wrong: &str, names: impl Iterator<Item = &'a str>) -> String {
    let wrong = wrong.to_lowercase();
    let last = |key: &str| key.rsplit('.').next().unwrap_or_default().to_owned();
    let distance = |name: &&str| {
        strsim::damerau_levenshtein(&wrong, name) + 3 * strsim::damerau_levenshtein(&last(&wrong), &last(name))
    };
    names.min_by_key(distance).map(|nearest| format!("; did you mean {nearest}?")).unwrap_or_default()
}
