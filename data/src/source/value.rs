//! Parses a JSON value like serde_json does, but refuses deep nesting and a key that has two meanings.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::DEEPEST_NESTING;

#[derive(Clone, Copy, Default)]
pub(super) struct Strict {
    depth: usize,
}

impl Strict {
    pub fn deeper<E: Error>(self) -> Result<Self, E> {
        if self.depth == DEEPEST_NESTING {
            return Err(E::custom(format!("it nests deeper than the limit of {DEEPEST_NESTING} levels")));
        }
        Ok(Self { depth: self.depth + 1 })
    }
}

pub(super) fn insert_once<E: Error>(fields: &mut Map<String, Value>, key: String, value: Value) -> Result<(), E> {
    if fields.get(&key).is_some_and(|earlier| *earlier != value) {
        return Err(E::custom(format!("the key `{key}` appears twice, with different values")));
    }
    fields.insert(key, value);
    Ok(())
}

impl<'de> DeserializeSeed<'de> for Strict {
    type Value = Value;

    fn deserialize<Source: Deserializer<'de>>(self, source: Source) -> Result<Value, Source::Error> {
        source.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($method:ident: $type:ty),*) => {
        $(fn $method<E>(self, value: $type) -> Result<Value, E> {
            Ok(value.into())
        })*
    };
}

impl<'de> Visitor<'de> for Strict {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a JSON value")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<List: SeqAccess<'de>>(self, mut list: List) -> Result<Value, List::Error> {
        let inner = self.deeper()?;
        std::iter::from_fn(|| list.next_element_seed(inner).transpose()).collect()
    }

    fn visit_map<Object: MapAccess<'de>>(self, mut object: Object) -> Result<Value, Object::Error> {
        let (inner, mut fields) = (self.deeper()?, Map::new());
        while let Some(key) = object.next_key()? {
            insert_once(&mut fields, key, object.next_value_seed(inner)?)?;
        }
        Ok(fields.into())
    }
}
