//! Renders a chat template as `transformers` does.

use std::fmt::Write;
use std::io;

use minijinja::{Environment, Error, ErrorKind, context};
use serde::Serialize;
use serde_json::Value;
use serde_json::ser::{Formatter, Serializer};

use crate::Result;
use crate::hub::{CHAT_TEMPLATE, ModelFolder, TOKENIZER_CONFIG};

/// The name under which the environment holds its one template.
const TEMPLATE_NAME: &str = "chat";

pub(super) struct ChatTemplate(Environment<'static>);

impl ChatTemplate {
    /// Compiles the folder's chat_template.jinja or, if there is none, the template in the tokenizer's config.
    pub fn load(folder: &ModelFolder, tokenizer_config: &Value) -> Result<Self> {
        if folder.has(CHAT_TEMPLATE) {
            let source = folder.text(CHAT_TEMPLATE)?;
            return Self::compile(source, tokenizer_config).map_err(|cause| folder.error(CHAT_TEMPLATE, cause));
        }
        let Some(source) = default_template(&tokenizer_config["chat_template"]) else {
            return Err(folder.error(TOKENIZER_CONFIG, "no chat_template: use an instruction-tuned model"));
        };
        Self::compile(source.to_owned(), tokenizer_config).map_err(|cause| folder.error(TOKENIZER_CONFIG, cause))
    }

    /// Gives the template the settings, functions and variables that it would have in `transformers`.
    fn compile(source: String, tokenizer_config: &Value) -> std::result::Result<Self, Error> {
        let mut environment = Environment::new();
        environment.set_trim_blocks(true);
        environment.set_lstrip_blocks(true);
        // Templates call Python's methods, such as `strip` and `startswith`.
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_function("raise_exception", raise_exception);
        environment.add_function("strftime_now", strftime_now);
        environment.add_filter("tojson", to_json);
        for name in ["bos_token", "eos_token", "pad_token", "unk_token"] {
            if let Some(text) = token_text(&tokenizer_config[name]) {
                environment.add_global(name, text);
            }
        }
        environment.add_template_owned(TEMPLATE_NAME, source)?;
        Ok(Self(environment))
    }

    /// Renders `(role, content)` messages, and the start of the assistant's reply after them.
    pub fn render<'a>(&self, messages: impl Iterator<Item = (&'a str, String)>) -> std::result::Result<String, Error> {
        let messages: Vec<_> = messages.map(|(role, content)| context! { role, content }).collect();
        self.0.get_template(TEMPLATE_NAME)?.render(context! { messages, add_generation_prompt => true })
    }
}

/// A config's `chat_template` is either one template or a list of named ones.
fn default_template(chat_template: &Value) -> Option<&str> {
    match chat_template {
        Value::String(template) => Some(template),
        Value::Array(named_templates) => {
            let default = named_templates.iter().find(|named| named["name"] == "default")?;
            default["template"].as_str()
        }
        _ => None,
    }
}

/// The text of a special token in the tokenizer's config, where it is either a string or an object with `content`.
pub(super) fn token_text(token: &Value) -> Option<&str> {
    token.as_str().or(token["content"].as_str())
}

/// The `tojson` filter. It replaces minijinja's own, which escapes for HTML and is spaced differently from Python's.
fn to_json(value: minijinja::Value) -> std::result::Result<String, Error> {
    let mut json = Vec::new();
    value.serialize(&mut Serializer::with_formatter(&mut json, PythonSpacing)).map_err(template_error)?;
    String::from_utf8(json).map_err(template_error)
}

/// Puts a space after each comma and colon, as Python's `json.dumps` does.
struct PythonSpacing;

impl Formatter for PythonSpacing {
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

/// A template calls this to refuse a chat, such as one whose roles are out of order.
fn raise_exception(message: String) -> std::result::Result<(), Error> {
    Err(template_error(message))
}

/// The local date and time, which some templates put in the system prompt.
fn strftime_now(format: &str) -> std::result::Result<String, Error> {
    // `to_string` would panic on a bad format, where `write!` returns an error.
    let mut text = String::new();
    write!(text, "{}", chrono::Local::now().format(format)).map_err(template_error)?;
    Ok(text)
}

fn template_error(cause: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, cause.to_string())
}
