use std::io::Write;

use forage_core::example::{Aspect, Example, Passage, Role, Utterance};
use forage_data::{read_corpus, read_examples, read_responses};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::saved;

/// In any script, with control characters, and never blank.
fn text() -> impl Strategy<Value = String> {
    vec(any::<char>(), 0..8).prop_map(|characters| characters.into_iter().chain(['x']).collect())
}

fn examples() -> impl Strategy<Value = Vec<Example>> {
    let example =
        (text(), vec(text(), 0..3), proptest::option::of(text())).prop_map(|(question, texts, rewrite)| Example {
            history: texts.iter().map(|text| Utterance { role: Role::User, text: text.clone() }).collect(),
            profile: texts.iter().map(|text| Passage { id: "1".into(), text: text.clone() }).collect(),
            rubric: texts.iter().map(|text| Aspect { aspect: text.clone(), ..Aspect::default() }).collect(),
            answers: texts,
            question,
            rewrite,
            ..Example::default()
        });
    vec(example, 1..5).prop_map(|all| {
        all.into_iter().zip(0..).map(|(example, id)| Example { id: id.to_string(), ..example }).collect()
    })
}

fn upper_case_keys(value: Value) -> Value {
    match value {
        Value::Object(fields) => {
            fields.into_iter().map(|(key, value)| (key.to_uppercase(), upper_case_keys(value))).collect()
        }
        Value::Array(items) => items.into_iter().map(upper_case_keys).collect(),
        leaf => leaf,
    }
}

fn save(examples: &[Example], [array, upper, numeric, sparse, crlf, gzip]: [bool; 6], encoding: u8) -> Vec<u8> {
    let rows = examples.iter().zip(0..).map(|(example, id)| {
        let mut row = json!(example);
        (row["id"], row["extra"]) = (if numeric { json!(id) } else { json!(example.id) }, json!({"a": [1]}));
        row.as_object_mut().unwrap().retain(|_, value| !(sparse && (value.is_null() || *value == json!([]))));
        if upper { upper_case_keys(row) } else { row }
    });
    let text =
        if array { format!("{:#}", rows.collect::<Value>()) } else { rows.map(|row| format!("\n{row}\n")).collect() };
    let text = text.replace('\n', if crlf { "\r\n" } else { "\n" });
    let marked = format!("\u{feff}{text}");
    let bytes: Vec<u8> = match encoding {
        0 => text.into(),
        1 => marked.into(),
        2 => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        _ => marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    };
    let mut zipped = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    zipped.write_all(&bytes).unwrap();
    if gzip { zipped.finish().unwrap() } else { bytes }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn examples_survive_every_way_of_saving_them(examples in examples(), ways: [bool; 6], encoding in 0..4_u8) {
        prop_assert_eq!(read_examples(&saved("data", save(&examples, ways, encoding)).1).unwrap(), examples);
    }

    #[test]
    fn a_cut_array_or_archive_is_refused(examples in examples(), gzip: bool, encoding in 0..2_u8, cut: Index) {
        let whole = save(&examples, [!gzip, false, false, false, false, gzip], encoding);
        prop_assert!(read_examples(&saved("data", &whole[..cut.index(whole.len())]).1).is_err());
    }

    #[test]
    fn damage_gives_an_error_that_names_the_file_or_keeps_every_row(examples in examples(), ways: [bool; 6], place: Index, byte: u8) {
        let mut bytes = save(&examples, ways, 0);
        *place.get_mut(&mut bytes) = byte;
        let (_folder, path) = saved("data", bytes);
        match read_examples(&path) {
            Ok(read) => prop_assert_eq!(read.len(), examples.len()),
            Err(error) => prop_assert_eq!(&error.path, &path),
        }
        prop_assert!(read_corpus(&path).is_err() && read_responses(&path).is_err());
    }
}
