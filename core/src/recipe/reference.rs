//! The manual's page of recipe keys, made from the types.

use std::fmt::Write;

use serde_json::{Value, json};

use super::keys::*;
use crate::f1::F1;
use crate::tags::Tags;

/// Each key's name, and the lines of its comment.
pub(crate) type Keys = &'static [(&'static str, &'static [&'static str])];

/// Declares a table of the recipe, with each key's meaning and default beside it.
macro_rules! table {
    ($(#[$attribute:meta])* $name:ident { $($(#[doc = $doc:literal])+ $key:ident: $type:ty = $default:expr),* $(,)? }) => {
        $(#[$attribute])*
        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct $name {
            $($(#[doc = $doc])+ pub $key: $type,)*
        }

        impl $name {
            pub(crate) const KEYS: &[(&str, &[&str])] = &[$((stringify!($key), &[$($doc),+])),*];
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($key: $default,)* }
            }
        }
    };
}
pub(crate) use table;

const TABLES: [(&str, Keys); 15] = [
    ("model", Model::KEYS),
    ("lora", Lora::KEYS),
    ("data", Data::KEYS),
    ("prompts", PromptFiles::KEYS),
    ("tags", Tags::KEYS),
    ("rollout", Rollout::KEYS),
    ("retrieval", Retrieval::KEYS),
    ("judge", Judge::KEYS),
    ("f1", F1::KEYS),
    ("warm_start", WarmStart::KEYS),
    ("train", Train::KEYS),
    ("ppo", Ppo::KEYS),
    ("eval", Eval::KEYS),
    ("actor", Actor::KEYS),
    ("learner", Learner::KEYS),
];
const INTRODUCTION: &str =
    "# Recipe keys\n\n`forage keys` prints this page. [Recipes](recipes.md) explains the files.\n";
const HEADER: &str = "\n| key | default | meaning |\n| --- | --- | --- |\n";

impl Recipe {
    /// Every key with its default and meaning, in Markdown.
    pub fn reference() -> String {
        let (defaults, mut page, mut sections) =
            (json!(Self::default()), format!("{INTRODUCTION}{HEADER}"), String::new());
        for (name, comment) in Self::KEYS {
            let Some((_, keys)) = TABLES.iter().find(|(table, _)| table == name) else {
                page += &row(name, &defaults[name], comment);
                continue;
            };
            let _ = write!(sections, "\n## {name}\n\n{}\n{HEADER}", comment.concat().trim());
            sections
                .extend(keys.iter().map(|(key, comment)| row(&format!("{name}.{key}"), &defaults[name][key], comment)));
        }
        page + &sections
    }
}

fn row(key: &str, default: &Value, comment: &[&str]) -> String {
    let default = match default {
        Value::String(text) => text.clone(),
        Value::Number(_) | Value::Bool(_) => default.to_string(),
        _ => String::new(),
    };
    format!("| `{key}` | {default} | {} |\n", comment.concat().trim())
}
