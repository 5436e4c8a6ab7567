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

    /// Whether the row has `name`, as a list.
    pub fn has_list(&self, name: &str) -> bool {
        self.0.iter().any(|(key, value)| key.eq_ignore_ascii_case(name) && value.is_array())
    }

    /// The first of `names` that the row has.
    pub fn take(&mut self, names: &[&str]) -> Parsed<Option<(String, Value)>> {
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
        let Some((key, value)) = self.take(names)? else { return Ok(Vec::new()) };
        let read = |(index, item)| read(item, index).map_err(|cause| format!("`{key}` item {}: {cause}", index + 1));
        items(value).map_err(|cause| format!("`{key}`: {cause}"))?.into_iter().enumerate().map(read).collect()
    }

    /// A list of objects.
    pub fn rows<T>(&mut self, names: &[&str], read: impl Fn(Row, usize) -> Parsed<T>) -> Parsed<Vec<T>> {
        self.list(names, |value, index| read(Row::new(value)?, index))
    }

    /// One text or a list of them, without the blank ones.
    pub fn texts(&mut self, names: &[&str]) -> Parsed<Vec<String>> {
        let Some((key, value)) = self.take(names)? else { return Ok(Vec::new()) };
        let values = if let Value::Array(values) = value { values } else { vec![value] };
        let texts = values.into_iter().filter(|value| !value.is_null()).map(text);
        let kept = texts.filter(|text| !text.as_ref().is_ok_and(|text| text.trim().is_empty()));
        kept.collect::<Parsed<_>>().map_err(|cause| format!("`{key}`: {cause}"))
    }

    /// Reads the object called `name`, as an empty one if it is missing.
    pub fn within<T>(&mut self, name: &str, read: impl FnOnce(Row) -> Parsed<T>) -> Parsed<T> {
        let inner = self.take(&[name])?.map_or(Ok(Self(Map::new())), |(_, value)| Self::new(value));
        inner.and_then(read).map_err(|cause| format!("`{name}`: {cause}"))
    }

    pub fn into_entries(self) -> impl Iterator<Item = (String, Value)> {
        self.0.into_iter()
    }
}

/// The hub stores a list of objects as an object of equally long lists, so that counts as a list too.
fn items(value: Value) -> Parsed<Vec<Value>> {
    match value {
        Value::Array(items) => Ok(items),
        Value::Object(mut columns) => {
            let lengths: Vec<Option<usize>> = columns.values().map(|column| column.as_array().map(Vec::len)).collect();
            let length = lengths.first().copied().flatten().filter(|_| lengths.iter().all(|each| *each == lengths[0]));
            let item = |index| columns.iter_mut().map(|(key, column)| (key.clone(), column[index].take())).collect();
            Ok((0..length.ok_or("expected a list, but found an object")?).map(item).collect())
        }
        other => Err(format!("expected a list, but found {}", kind(&other))),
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
