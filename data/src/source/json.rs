//! Streams the rows of a JSON array, of JSON Lines, or of the objects that some data sets wrap their rows in.

use std::fmt;
use std::io::BufRead;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value, json};

use super::limit::Budget;
use super::value::{Strict, insert_once};
use super::{Nesting, Rows};
use crate::row::Parsed;

pub(super) fn read(text: impl BufRead, budget: &Budget, nesting: Nesting, rows: &mut Rows) -> Parsed<()> {
    let mut json = serde_json::Deserializer::from_reader(text);
    let mut sink = Sink { rows, budget, nesting, refusal: None };
    // `end` only looks ahead, so it can be asked after every value.
    let outcome = loop {
        match json.end() {
            Err(more) if more.is_syntax() => {}
            end => break end,
        }
        if let Err(error) = (Walk { sink: &mut sink, level: Level::Top }).deserialize(&mut json) {
            break Err(error);
        }
    };
    outcome.map_err(|error| match sink.refusal {
        Some(refusal) => refusal,
        None if error.is_eof() => format!("the file ends too soon, at line {}", error.line()),
        None if error.is_syntax() => format!("not valid JSON: {error}"),
        None => error.to_string(),
    })
}

struct Sink<'a, 'b> {
    rows: &'a mut Rows<'b>,
    budget: &'a Budget,
    nesting: Nesting,
    /// The visitor's own error, which needs no line and column.
    refusal: Option<String>,
}

impl Sink<'_, '_> {
    /// `context` is what the row's place in the file says about it.
    fn accept<E: Error>(&mut self, mut row: Value, context: &[(&str, &str)]) -> Result<(), E> {
        if let Some(fields) = row.as_object_mut() {
            for &(key, value) in context {
                fields.entry(key).or_insert_with(|| value.into());
            }
        }
        self.budget.renew();
        self.rows.accept(row).map_err(|cause| E::custom(self.refusal.insert(cause)))
    }
}

#[derive(Clone, Copy)]
enum Level<'a> {
    Top,
    /// MultiDoc2Dial's `{domain: …}`.
    Domains,
    /// One domain's list of dialogues, or its documents by id.
    Domain(&'a str),
}

struct Walk<'a, 'b, 'c> {
    sink: &'a mut Sink<'b, 'c>,
    level: Level<'a>,
}

impl<'de> DeserializeSeed<'de> for Walk<'_, '_, '_> {
    type Value = ();

    fn deserialize<Source: Deserializer<'de>>(self, source: Source) -> Result<(), Source::Error> {
        source.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Walk<'_, '_, '_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object or a list")
    }

    fn visit_seq<List: SeqAccess<'de>>(self, mut list: List) -> Result<(), List::Error> {
        let domain = if let Level::Domain(domain) = self.level { Some(("domain", domain)) } else { None };
        while let Some(row) = list.next_element_seed(Strict::default())? {
            self.sink.accept(row, domain.as_slice())?;
        }
        Ok(())
    }

    fn visit_map<Object: MapAccess<'de>>(self, mut object: Object) -> Result<(), Object::Error> {
        let Self { sink, level } = self;
        let (rows_before, mut fields) = (sink.rows.done, Map::new());
        while let Some(key) = object.next_key::<String>()? {
            let holds_domains = ["dial_data", "doc_data"].iter().any(|name| key.eq_ignore_ascii_case(name));
            match level {
                Level::Domains => object.next_value_seed(Walk { sink, level: Level::Domain(&key) })?,
                Level::Domain(domain) => {
                    sink.accept(object.next_value_seed(Strict::default())?, &[("domain", domain), ("doc_id", &key)])?;
                }
                Level::Top if holds_domains => object.next_value_seed(Walk { sink, level: Level::Domains })?,
                Level::Top => match (sink.nesting, object.next_value_seed(Strict::default().deeper()?)?) {
                    (Nesting::Conversations, value) if is_conversation(&value) => {
                        sink.accept(value, &[("conv_id", &key)])?;
                    }
                    (Nesting::ById, value) if fields.is_empty() && (value[0].is_object() || value.is_object()) => {
                        sink.accept(json!({"id": key, "entry": value}), &[])?;
                    }
                    (_, value) => insert_once(&mut fields, key, value)?,
                },
            }
        }
        let held_rows = sink.rows.done > rows_before;
        match (level, sink.nesting) {
            (Level::Domains | Level::Domain(_), _) => Ok(()),
            (_, Nesting::ById) if held_rows || !fields.keys().any(|key| key.eq_ignore_ascii_case("id")) => {
                fields.into_iter().try_for_each(|(id, entry)| sink.accept(json!({"id": id, "entry": entry}), &[]))
            }
            _ if !held_rows => sink.accept(fields.into(), &[]),
            // A version number beside the conversations is harmless, but a conversation must not be passed over.
            _ => match fields.iter().find(|(_, value)| value.is_object()) {
                Some((key, _)) => Err(Error::custom(format!("conversation {key:?} has no `turns` with a `context`"))),
                None => Ok(()),
            },
        }
    }
}

fn is_conversation(value: &Value) -> bool {
    fn field<'a>(object: &'a Value, name: &str) -> Option<&'a Value> {
        object.as_object()?.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }
    field(value, "turns").is_some_and(|turns| field(&turns[0], "context").is_some())
}
