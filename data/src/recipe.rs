//! Loads a TOML recipe with its overrides, and reports all of its mistakes at once.

use std::collections::HashSet;
use std::path::{self, Path, PathBuf};

use figment::Figment;
use figment::error::Kind;
use figment::providers::{Format, Serialized, Toml};
use forage_core::recipe::{Recipe, Use};
use serde_json::Value;

use crate::{DataError, read_text};

const MODEL_KEYS: [&str; 5] =
    ["model.name", "judge.model", "eval.judge.model", "eval.bertscore_model", "retrieval.encoder"];

/// Names a recipe whose values stand wherever this one gives none.
const EXTENDS: &str = "extends";
pub const LONGEST_ANCESTRY: usize = 8;

/// Where a recipe's values come from, before any overrides.
#[derive(Clone, Copy)]
pub enum RecipeSource<'a> {
    Toml(&'a Path),
    /// A run's manifest.json.
    Manifest(&'a Path),
    /// TOML or JSON from another machine. Its paths stay as they are, and no file is touched.
    Text(&'a str),
    Defaults,
}

/// A training recipe from a TOML file.
pub fn load_recipe(path: &Path, overrides: &[String]) -> Result<Recipe, DataError> {
    RecipeSource::Toml(path).load(overrides, Use::Training)
}

impl RecipeSource<'_> {
    /// `overrides` are `KEY=VALUE`. Paths in a file are relative to it, and paths in overrides to the working directory.
    pub fn load(self, overrides: &[String], purpose: Use) -> Result<Recipe, DataError> {
        let (path, file) = match self {
            Self::Toml(path) => (path, parse_toml(&read_text(path)?)),
            Self::Manifest(path) => (path, parse_json(&read_text(path)?).map(|manifest| manifest["recipe"].clone())),
            Self::Text(text) if text.trim_start().starts_with('{') => (Path::new("the recipe"), parse_json(text)),
            Self::Text(text) => (Path::new("the recipe"), parse_toml(text)),
            Self::Defaults => (Path::new("the settings"), Ok(Value::Null)),
        };
        let file = file.map_err(|cause| DataError::in_file(path, cause))?;
        resolve(path, file, overrides, purpose, !matches!(self, Self::Text(_)))
    }
}

pub fn parse_toml(text: &str) -> Result<Value, String> {
    Toml::from_str(text).map(without_nulls).map_err(|cause| cause.to_string().trim_end().to_owned())
}

fn parse_json(text: &str) -> Result<Value, String> {
    serde_json::from_str(text).map_err(|cause| cause.to_string())
}

fn resolve(path: &Path, file: Value, overrides: &[String], purpose: Use, is_local: bool) -> Result<Recipe, DataError> {
    let error = |cause: String| DataError::in_file(path, cause);
    let known = dotted_keys(serde_json::json!(Recipe::with_every_table()));
    let mut mistakes = Vec::new();
    let mut overridden = Vec::new();
    for text in overrides {
        match text.split_once('=') {
            Some((key, value)) => {
                overridden.extend(parse_override(&key.trim().to_lowercase(), value, &known, &mut mistakes))
            }
            None => mistakes.push(format!("--set {text}: expected KEY=VALUE")),
        }
    }
    let mut layers = vec![
        Layer { settings: overridden, folder: PathBuf::new(), origin: "--set ".into() },
        Layer::of_file(path, file, String::new(), &mut mistakes),
    ];
    if is_local {
        add_ancestors(path, &mut layers, &mut mistakes)?;
    }
    drop_overridden(&mut layers, &known);

    let mut figment = Figment::new();
    for Layer { settings, folder, origin } in layers.into_iter().rev() {
        for (key, value) in settings {
            let setting = Serialized::default(&key, if is_local { resolve_path(&key, value, &folder) } else { value });
            match check(&key, &setting, &known) {
                Ok(()) => figment = figment.merge(setting),
                Err(mistake) => mistakes.push(format!("{origin}{mistake}")),
            }
        }
    }
    let recipe: Recipe = figment.extract().map_err(|cause| error(cause.to_string()))?;
    // A key that was refused above is not also reported as missing.
    let unread = !mistakes.is_empty();
    mistakes
        .extend(recipe.mistakes(purpose).into_iter().filter(|mistake| !(unread && mistake.contains(" is missing"))));
    match mistakes.as_slice() {
        [] => Ok(recipe),
        [one] => Err(error(one.clone())),
        several => Err(error(format!("{} mistakes\n  {}", several.len(), several.join("\n  ")))),
    }
}

type Setting = (String, Value);

/// The settings of one file, or the overrides.
struct Layer {
    settings: Vec<Setting>,
    /// What its paths are relative to.
    folder: PathBuf,
    /// Put before its mistakes.
    origin: String,
}

impl Layer {
    fn of_file(path: &Path, file: Value, origin: String, mistakes: &mut Vec<String>) -> Self {
        let folder = path.parent().unwrap_or(Path::new("")).to_owned();
        Self { settings: dotted_keys(lower_case_keys(file, mistakes)), folder, origin }
    }

    fn take_parent(&mut self) -> Option<Result<PathBuf, &'static str>> {
        let (_, name) = self.settings.extract_if(.., |(key, _)| key == EXTENDS).last()?;
        Some(name.as_str().map(|name| self.folder.join(name)).ok_or("extends must be the path of a recipe"))
    }
}

/// The last value of a key wins, and no value at all restores the default of a key or of a whole table.
fn drop_overridden(layers: &mut [Layer], known: &[Setting]) {
    let (mut given, mut restored) = (HashSet::new(), Vec::<String>::new());
    for Layer { settings, .. } in layers {
        settings.reverse();
        settings.retain(|(key, value)| {
            let restores = value.is_null() && is_known(key, known);
            restored.extend(restores.then(|| key.clone()));
            !restored.iter().any(|table| is_within(key, table)) && given.insert(key.clone())
        });
        settings.reverse();
    }
}

/// `layers` has the strongest first, so an override replaces the file's own `extends`.
fn add_ancestors(path: &Path, layers: &mut Vec<Layer>, mistakes: &mut Vec<String>) -> Result<(), DataError> {
    for _ in 0..=LONGEST_ANCESTRY {
        let Some(parent) = Vec::from_iter(layers.iter_mut().filter_map(Layer::take_parent)).into_iter().next() else {
            return Ok(());
        };
        let parent = parent.map_err(|cause| DataError::in_file(path, cause))?;
        let file = parse_toml(&read_text(&parent)?).map_err(|cause| DataError::in_file(&parent, cause))?;
        layers.push(Layer::of_file(&parent, file, format!("{}: ", parent.display()), mistakes));
    }
    Err(DataError::in_file(path, format!("extends goes in a circle, or over more than {LONGEST_ANCESTRY} recipes")))
}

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
fn parse_override(key: &str, value: &str, known: &[Setting], mistakes: &mut Vec<String>) -> Vec<Setting> {
    if value.is_empty() {
        return vec![(key.to_owned(), Value::Null)];
    }
    let wants_text =
        is_path(key) || key == EXTENDS || known.iter().any(|(name, default)| name == key && default.is_string());
    let parsed =
        Toml::from_str::<Value>(&format!("value = {value}")).ok().map(|mut table| without_nulls(table["value"].take()));
    let value = parsed.filter(|parsed| parsed.is_string() || !wants_text).unwrap_or_else(|| value.into());
    dotted_keys(lower_case_keys(Value::Object([(key.to_owned(), value)].into_iter().collect()), mistakes))
}

/// TOML's nan and inf arrive as null, which must not pass for an unset key.
fn without_nulls(value: Value) -> Value {
    match value {
        Value::Null => "not a finite number".into(),
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        Value::Object(table) => table.into_iter().map(|(key, value)| (key, without_nulls(value))).collect(),
        leaf => leaf,
    }
}

fn lower_case_keys(value: Value, mistakes: &mut Vec<String>) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(|item| lower_case_keys(item, mistakes)).collect(),
        Value::Object(table) => {
            let mut lowered = serde_json::Map::new();
            for (key, value) in table {
                if lowered.insert(key.to_lowercase(), lower_case_keys(value, mistakes)).is_some() {
                    mistakes.push(format!("{key} is given twice, in different letter cases"));
                }
            }
            lowered.into()
        }
        leaf => leaf,
    }
}

/// Whether `key` names a value or a table.
fn is_known(key: &str, known: &[Setting]) -> bool {
    known.iter().any(|(name, _)| is_within(name, key))
}

fn is_within(key: &str, table: &str) -> bool {
    key.strip_prefix(table).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

fn is_path(key: &str) -> bool {
    key.starts_with("data.")
        || key.starts_with("prompts.")
        || ["retrieval.corpus", "retrieval.index", "model.adapter"].contains(&key)
}

/// Makes a relative path absolute, if `key` takes one.
pub fn resolve_path(key: &str, value: Value, base: &Path) -> Value {
    let Some(text) = value.as_str().filter(|text| !text.starts_with("hf://")) else { return value };
    let joined: PathBuf = base.join(text);
    let is_model_folder = MODEL_KEYS.contains(&key) && !text.is_empty() && joined.is_dir();
    if is_path(key) || key == EXTENDS || is_model_folder {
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
pub fn suggestion<'a>(wrong: &str, names: impl Iterator<Item = &'a str>) -> String {
    let wrong = wrong.to_lowercase();
    let last = |key: &str| key.rsplit('.').next().unwrap_or_default().to_owned();
    let distance = |name: &&str| {
        strsim::damerau_levenshtein(&wrong, name) + 3 * strsim::damerau_levenshtein(&last(&wrong), &last(name))
    };
    names.min_by_key(distance).map(|nearest| format!("; did you mean {nearest}?")).unwrap_or_default()
}
