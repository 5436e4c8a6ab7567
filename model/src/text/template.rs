//! Renders a chat template as `transformers` does.

use std::fmt::Write;
use std::io;

use minijinja::{Environment, Error, ErrorKind, context};
use serde::Serialize;
use serde_json::Value;
use serde_json::ser::{Formatter, Serializer};

use crate::Result;
use crate::hub::{CHAT_TEMPLATE, ModelFolder, TOKENIZER_CONFIG};

pub(super) struct ChatTemplate(Environment<'static>);

impl ChatTemplate {
    pub fn load(folder: &ModelFolder, settings: &Value) -> Result<Self> {
        let (file, source) = if folder.has(CHAT_TEMPLATE) {
            (CHAT_TEMPLATE, folder.text(CHAT_TEMPLATE)?)
        } else {
            let missing = || folder.error(TOKENIZER_CONFIG, "no chat_template: use an instruction-tuned model");
            (TOKENIZER_CONFIG, default_template(&settings["chat_template"]).ok_or_else(missing)?.to_owned())
        };
        let mut environment = Environment::new();
        environment.set_trim_blocks(true);
        environment.set_lstrip_blocks(true);
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_function("raise_exception", |message: String| Err::<(), _>(invalid(message)));
        environment.add_function("strftime_now", strftime_now);
        environment.add_filter("tojson", to_json);
        for name in ["bos_token", "eos_token", "pad_token", "unk_token"] {
            if let Some(text) = token_text(&settings[name]) {
                environment.add_global(name, text);
            }
        }
        environment.add_template_owned("chat", source).map_err(|cause| folder.error(file, cause))?;
        Ok(Self(environment))
    }

    pub fn render<'a>(&self, messages: impl Iterator<Item = (&'a str, String)>) -> std::result::Result<String, Error> {
        let messages: Vec<_> = messages.map(|(role, content)| context! { role, content }).collect();
        self.0.get_template("chat")?.render(context! { messages, add_generation_prompt => true })
    }
}

fn default_template(value: &Value) -> Option<&str> {
    value.as_str().or_else(|| value.as_array()?.iter().find(|named| named["name"] == "default")?["template"].as_str())
}

/// A special token is stored as its text, or as an object that holds it.
pub(super) fn token_text(value: &Value) -> Option<&str> {
    value.as_str().or(value["content"].as_str())
}

/// Spaced like Python's `json.dumps`. minijinja's own filter escapes for HTML.
fn to_json(value: minijinja::Value) -> std::result::Result<String, Error> {
    let mut json = Vec::new();
    value.serialize(&mut Serializer::with_formatter(&mut json, Spaced)).map_err(invalid)?;
    String::from_utf8(json).map_err(invalid)
}

struct Spaced;

impl Formatter for Spaced {
    fn begin_array_value<Out: ?Sized + io::Write>(&mut self, out: &mut Out, first: bool) -> io::Result<()> {
        out.write_all(if first { b"" } else { b", " })
    }

    fn begin_object_key<Out: ?Sized + io::Write>(&mut self, out: &mut Out, first: bool) -> io::Result<()> {
        self.begin_array_value(out, first)
    }

    fn begin_object_value<Out: ?Sized + io::Write>(&mut self, out: &mut Out) -> io::Result<()> {
        out.write_all(b": ")
    }
}

fn strftime_now(format: &str) -> std::result::Result<String, Error> {
    let mut text = String::new();
    write!(text, "{}", chrono::Local::now().format(format)).map_err(invalid)?;
    Ok(text)
}

fn invalid(cause: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, cause.to_string())
}
