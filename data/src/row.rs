//! Reads the fields of a JSON object, with errors that name the field.

use serde_json::{Map, Value};

use crate::error::ParseResult;

/// A JSON object from a file.
///
/// Names match in any letter case. A method that takes several `names` reads the first that the row has, and treats a
/// null field as a missing one. Reading a field moves its value out, so each field can be read only once.
#[derive(Default)]
pub(crate) struct Row {
    fields: Map<String, Value>,
}

/// A field that was taken out of a row.
pub(crate) struct Field {
    /// The name as the file spells it.
    pub key: String,
    pub value: Value,
}

impl Row {
    pub fn new(value: Value) -> ParseResult<Self> {
        match value {
            Value::Object(fields) => Ok(Self { fields }),
            other => Err(format!("expected an object, but found {}", describe_type(&other))),
        }
    }

    /// Whether the row has a field called `name`, even a null one.
    pub fn has(&self, name: &str) -> bool {
        self.fields.keys().any(|key| key.eq_ignore_ascii_case(name))
    }

    /// Whether the row has a field with one of these names, even a null one.
    pub fn has_any(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.has(name))
    }

    /// Whether the row has a field called `name` that holds a list.
    pub fn has_list(&self, name: &str) -> bool {
        self.fields.iter().any(|(key, value)| key.eq_ignore_ascii_case(name) && value.is_array())
    }

    /// Takes out the first of `names` that the row has. Two spellings of one name must have the same value.
    pub fn take(&mut self, names: &[&str]) -> ParseResult<Option<Field>> {
        for name in names {
            let mut spellings =
                self.fields.iter_mut().filter(|(key, value)| key.eq_ignore_ascii_case(name) && !value.is_null());
            let Some((key, value)) = spellings.next() else { continue };
            if let Some((other_key, other_value)) = spellings.next()
                && other_value != value
            {
                return Err(format!("`{key}` and `{other_key}` differ, and either could be meant"));
            }
            return Ok(Some(Field { key: key.clone(), value: value.take() }));
        }
        Ok(None)
    }

    /// A text field. Returns `None` if it is missing or blank.
    pub fn optional_text(&mut self, names: &[&str]) -> ParseResult<Option<String>> {
        let Some(Field { key, value }) = self.take(names)? else { return Ok(None) };
        let text = into_text(value).map_err(|cause| format!("`{key}`: {cause}"))?;
        if is_blank(&text) { Ok(None) } else { Ok(Some(text)) }
    }

    /// A text field that must be there, and must not be blank.
    pub fn required_text(&mut self, names: &[&str]) -> ParseResult<String> {
        self.optional_text(names)?.ok_or_else(|| format!("`{}` is missing or blank", names[0]))
    }

    /// A text field that must be there, but may be blank or null.
    pub fn text_or_blank(&mut self, names: &[&str]) -> ParseResult<String> {
        if !self.has_any(names) {
            return Err(format!("`{}` is missing", names[0]));
        }
        Ok(self.optional_text(names)?.unwrap_or_default())
    }

    /// A field that holds one text or a list of texts. Blank texts are left out, and a missing field gives none.
    pub fn texts(&mut self, names: &[&str]) -> ParseResult<Vec<String>> {
        let Some(Field { key, value }) = self.take(names)? else { return Ok(Vec::new()) };
        into_texts(value).map_err(|cause| format!("`{key}`: {cause}"))
    }

    /// Reads each item of a list, given with its index. A missing field is an empty list.
    pub fn list<T>(&mut self, names: &[&str], read: impl Fn(Value, usize) -> ParseResult<T>) -> ParseResult<Vec<T>> {
        let Some(Field { key, value }) = self.take(names)? else { return Ok(Vec::new()) };
        let items = into_items(value).map_err(|cause| format!("`{key}`: {cause}"))?;
        let mut parsed = Vec::with_capacity(items.len());
        for (index, item) in items.into_iter().enumerate() {
            let item = read(item, index).map_err(|cause| format!("`{key}` item {}: {cause}", index + 1))?;
            parsed.push(item);
        }
        Ok(parsed)
    }

    /// Reads each object of a list. A missing field is an empty list.
    pub fn objects<T>(&mut self, names: &[&str], read: impl Fn(Row) -> ParseResult<T>) -> ParseResult<Vec<T>> {
        self.list(names, |item, _| read(Row::new(item)?))
    }

    /// Reads the object called `name`. A missing field is an empty object.
    pub fn object<T>(&mut self, name: &str, read: impl FnOnce(Row) -> ParseResult<T>) -> ParseResult<T> {
        let object = match self.take(&[name])? {
            Some(field) => Self::new(field.value),
            None => Ok(Self::default()),
        };
        object.and_then(read).map_err(|cause| format!("`{name}`: {cause}"))
    }

    /// Every field, for an object whose keys are ids.
    pub fn into_fields(self) -> Map<String, Value> {
        self.fields
    }
}

pub(crate) fn is_blank(text: &str) -> bool {
    text.trim().is_empty()
}

/// A value as text. Numbers count as text, since files store ids and short answers either way.
pub(crate) fn into_text(value: Value) -> ParseResult<String> {
    match value {
        Value::String(text) => Ok(text),
        Value::Number(number) => match number.as_f64() {
            // Data frames write whole numbers as 7.0. Printing the `f64` turns that into "7".
            Some(float) if number.is_f64() => Ok(float.to_string()),
            _ => Ok(number.to_string()),
        },
        other => Err(format!("expected text, but found {}", describe_type(&other))),
    }
}

/// One text or a list of texts, without those that are null or blank.
fn into_texts(value: Value) -> ParseResult<Vec<String>> {
    let items = match value {
        Value::Array(items) => items,
        single => vec![single],
    };
    let mut texts = Vec::new();
    for item in items {
        if item.is_null() {
            continue;
        }
        let text = into_text(item)?;
        if !is_blank(&text) {
            texts.push(text);
        }
    }
    Ok(texts)
}

fn into_items(value: Value) -> ParseResult<Vec<Value>> {
    match value {
        Value::Array(items) => Ok(items),
        // Hugging Face data sets store a list of objects as one object of equally long lists.
        Value::Object(columns) => columns_to_objects(columns).ok_or("expected a list, but found an object".into()),
        other => Err(format!("expected a list, but found {}", describe_type(&other))),
    }
}

/// Turns `{a: [1, 2], b: [3, 4]}` into `[{a: 1, b: 3}, {a: 2, b: 4}]`. Returns `None` for an object of another shape.
fn columns_to_objects(mut columns: Map<String, Value>) -> Option<Vec<Value>> {
    let length = columns.values().next()?.as_array()?.len();
    for column in columns.values() {
        if column.as_array()?.len() != length {
            return None;
        }
    }
    let mut objects = Vec::with_capacity(length);
    for index in 0..length {
        let fields = columns.iter_mut().map(|(key, column)| (key.clone(), column[index].take()));
        objects.push(Value::Object(fields.collect()));
    }
    Some(objects)
}

/// A value's type, in the words of an error message.
fn describe_type(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "true or false",
        Value::Number(_) => "a number",
        Value::String(_) => "text",
        Value::Array(_) => "a list",
        Value::Object(_) => "an object",
    }
}
