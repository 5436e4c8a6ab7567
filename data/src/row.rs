//! A JSON object's fields, found in any letter case. A null field is a missing one.

use serde_json::{Map, Value};

pub(crate) type Parsed<T> = Result<T, String>;

pub(crate) struct Row(Map<String, Value>);

impl Row {
    pub fn new(value: Value) -> Parsed<Self> {
        match value {
            Value::Object(fields) => Ok(Self(fields)),
            other => Err(format!("expected an object, but found {}", kind(&other))),
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.keys().any(|key| key.eq_ignore_ascii_case(name))
    }

    /// The first of `names` that the row has.
    fn take(&mut self, names: &[&str]) -> Parsed<Option<(String, Value)>> {
        for name in names {
            let mut found = self.0.iter_mut().filter(|(key, value)| key.eq_ignore_ascii_case(name) && !value.is_null());
            match (found.next(), found.next()) {
                (Some((first, one)), Some((second, other))) if one != other => {
                    return Err(format!("`{first}` and `{second}` differ, and either could be meant"));
                }
                (Some((key, value)), _) => return Ok(Some((key.clone(), value.take()))),
                (None, _) => {}
            }
        }
        Ok(None)
    }

    /// `None` if missing or blank.
    pub fn optional(&mut self, names: &[&str]) -> Parsed<Option<String>> {
        let Some((key, value)) = self.take(names)? else { return Ok(None) };
        let text = text(value).map_err(|cause| format!("`{key}`: {cause}"))?;
        Ok(Some(text).filter(|text| !text.trim().is_empty()))
    }

    pub fn required(&mut self, names: &[&str]) -> Parsed<String> {
        self.optional(names)?.ok_or_else(|| format!("`{}` is missing or blank", names[0]))
    }

    /// May be blank, but must be there.
    pub fn present(&mut self, names: &[&str]) -> Parsed<String> {
        let there = names.iter().any(|name| self.has(name));
        self.optional(names)?.or(there.then(String::new)).ok_or_else(|| format!("`{}` is missing", names[0]))
    }

    /// Empty if missing.
    pub fn list<T>(&mut self, names: &[&str], read: impl Fn(Value, usize) -> Parsed<T>) -> Parsed<Vec<T>> {
        match self.take(names)? {
            None => Ok(Vec::new()),
            Some((key, Value::Array(items))) => {
                let read =
                    |(index, item)| read(item, index).map_err(|cause| format!("`{key}` item {}: {cause}", index + 1));
                items.into_iter().enumerate().map(read).collect()
            }
            Some((key, other)) => Err(format!("`{key}`: expected a list, but found {}", kind(&other))),
        }
    }
}

/// Numbers count as text, since ids and short answers are saved either way.
pub(crate) fn text(value: Value) -> Parsed<String> {
    match value {
        Value::String(text) => Ok(text),
        // Data frames write a column of whole numbers as 7.0.
        Value::Number(number) => Ok(number
            .as_f64()
            .filter(|_| number.is_f64())
            .map_or_else(|| number.to_string(), |float| float.to_string())),
        other => Err(format!("expected text, but found {}", kind(&other))),
    }
}

fn kind(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "true or false",
        Value::Number(_) => "a number",
        Value::String(_) => "text",
        Value::Array(_) => "a list",
        Value::Object(_) => "an object",
    }
}
