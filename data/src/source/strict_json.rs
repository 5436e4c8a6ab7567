//! Parses a JSON value as serde_json does, but refuses deep nesting and a key that has two different values.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::limits::{DEEPEST_NESTING, too_deep_message};
use crate::error::ParseResult;

/// The parser of one value. The default is the parser of a whole row.
#[derive(Clone, Copy, Default)]
pub(super) struct StrictValue {
    /// The number of lists and objects around the value.
    depth: usize,
}

impl StrictValue {
    /// The parser for the values inside this one. It fails if they would lie too deep.
    pub fn nested<E: Error>(self) -> Result<Self, E> {
        if self.depth == DEEPEST_NESTING {
            return Err(E::custom(too_deep_message()));
        }
        Ok(Self { depth: self.depth + 1 })
    }
}

/// Adds a field to an object. A key may appear again only with the same value.
pub(super) fn insert_once(fields: &mut Map<String, Value>, key: String, value: Value) -> ParseResult<()> {
    if fields.get(&key).is_some_and(|earlier| *earlier != value) {
        return Err(format!("the key `{key}` appears twice, with different values"));
    }
    fields.insert(key, value);
    Ok(())
}

impl<'de> DeserializeSeed<'de> for StrictValue {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for StrictValue {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        let item_parser = self.nested()?;
        let mut items = Vec::new();
        while let Some(item) = list.next_element_seed(item_parser)? {
            items.push(item);
        }
        Ok(Value::Array(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Value, A::Error> {
        let value_parser = self.nested()?;
        let mut fields = Map::new();
        while let Some(key) = object.next_key()? {
            let value = object.next_value_seed(value_parser)?;
            insert_once(&mut fields, key, value).map_err(A::Error::custom)?;
        }
        Ok(Value::Object(fields))
    }
}
