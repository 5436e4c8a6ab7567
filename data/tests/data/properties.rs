//! Property tests: random examples are saved in every supported way, and then read back whole, cut or damaged.

use forage_core::example::{Aspect, Example, Passage, Role, Utterance};
use forage_data::{read_corpus, read_examples, read_responses};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::files::{BYTE_ORDER_MARK, TestFile, gzip, utf16_be, utf16_le};

/// The ways in which files with the same examples can differ, apart from their encoding.
#[derive(Clone, Copy, Debug, Default)]
struct Style {
    /// The rows are in one JSON array, and not in JSON Lines.
    array: bool,
    upper_case_keys: bool,
    numeric_ids: bool,
    omit_empty_fields: bool,
    crlf: bool,
    gzip: bool,
}

#[derive(Clone, Copy, Debug)]
enum Encoding {
    Utf8,
    Utf8WithMark,
    Utf16Le,
    Utf16Be,
}

const ENCODINGS: [Encoding; 4] = [Encoding::Utf8, Encoding::Utf8WithMark, Encoding::Utf16Le, Encoding::Utf16Be];

fn any_encoding() -> impl Strategy<Value = Encoding> {
    (0..4_u8).prop_map(|index| ENCODINGS[usize::from(index)])
}

fn any_utf8_encoding() -> impl Strategy<Value = Encoding> {
    (0..2_u8).prop_map(|index| ENCODINGS[usize::from(index)])
}

prop_compose! {
    fn any_style()(
        array in any::<bool>(),
        upper_case_keys in any::<bool>(),
        numeric_ids in any::<bool>(),
        omit_empty_fields in any::<bool>(),
        crlf in any::<bool>(),
        gzip in any::<bool>(),
    ) -> Style {
        Style { array, upper_case_keys, numeric_ids, omit_empty_fields, crlf, gzip }
    }
}

/// Text in any script, with control characters. It ends in a letter, so that it is never blank.
fn any_text() -> impl Strategy<Value = String> {
    vec(any::<char>(), 0..8).prop_map(|characters| characters.into_iter().chain(['x']).collect())
}

prop_compose! {
    fn any_example_without_id()(
        question in any_text(),
        texts in vec(any_text(), 0..3),
        rewrite in proptest::option::of(any_text()),
    ) -> Example {
        Example {
            history: texts.iter().map(|text| Utterance { role: Role::User, text: text.clone() }).collect(),
            profile: texts.iter().map(|text| Passage { id: "1".into(), text: text.clone() }).collect(),
            rubric: texts.iter().map(|text| Aspect { aspect: text.clone(), ..Aspect::default() }).collect(),
            answers: texts,
            question,
            rewrite,
            ..Example::default()
        }
    }
}

/// One to four examples, whose ids are their positions.
fn any_examples() -> impl Strategy<Value = Vec<Example>> {
    vec(any_example_without_id(), 1..5).prop_map(|mut examples| {
        for (position, example) in examples.iter_mut().enumerate() {
            example.id = position.to_string();
        }
        examples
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

fn to_row(example: &Example, style: Style) -> Value {
    let mut row = json!(example);
    // Readers must ignore a field that they do not know.
    row["extra"] = json!({"a": [1]});
    if style.numeric_ids {
        row["id"] = json!(example.id.parse::<u32>().unwrap());
    }
    if style.omit_empty_fields {
        row.as_object_mut().unwrap().retain(|_, value| !value.is_null() && *value != json!([]));
    }
    if style.upper_case_keys { upper_case_keys(row) } else { row }
}

/// The content of a file that holds the examples.
fn serialize(examples: &[Example], style: Style, encoding: Encoding) -> Vec<u8> {
    let rows: Vec<Value> = examples.iter().map(|example| to_row(example, style)).collect();
    let mut text: String = if style.array {
        format!("{:#}", Value::Array(rows))
    } else {
        rows.iter().map(|row| format!("\n{row}\n")).collect()
    };
    if style.crlf {
        text = text.replace('\n', "\r\n");
    }
    let bytes = match encoding {
        Encoding::Utf8 => text.into_bytes(),
        Encoding::Utf8WithMark => format!("{BYTE_ORDER_MARK}{text}").into_bytes(),
        Encoding::Utf16Le => utf16_le(&text),
        Encoding::Utf16Be => utf16_be(&text),
    };
    if style.gzip { gzip(&bytes) } else { bytes }
}

/// Every run tries the same cases.
fn fixed_seed() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

proptest! {
    #![proptest_config(fixed_seed())]

    #[test]
    fn examples_survive_every_way_of_saving_them(
        examples in any_examples(),
        style in any_style(),
        encoding in any_encoding(),
    ) {
        let file = TestFile::new("data", serialize(&examples, style, encoding));
        prop_assert_eq!(read_examples(file.path()).unwrap(), examples);
    }

    #[test]
    fn a_cut_array_or_archive_is_refused(
        examples in any_examples(),
        gzip in any::<bool>(),
        encoding in any_utf8_encoding(),
        cut in any::<Index>(),
    ) {
        // Plain JSON Lines are left out, because a cut between two lines leaves a valid file.
        let style = Style { array: !gzip, gzip, ..Style::default() };
        let whole = serialize(&examples, style, encoding);
        let file = TestFile::new("data", &whole[..cut.index(whole.len())]);
        prop_assert!(read_examples(file.path()).is_err());
    }

    #[test]
    fn damage_gives_an_error_that_names_the_file_or_keeps_every_row(
        examples in any_examples(),
        style in any_style(),
        position in any::<Index>(),
        byte in any::<u8>(),
    ) {
        let mut bytes = serialize(&examples, style, Encoding::Utf8);
        *position.get_mut(&mut bytes) = byte;
        let file = TestFile::new("data", bytes);
        match read_examples(file.path()) {
            Ok(read) => prop_assert_eq!(read.len(), examples.len()),
            Err(error) => prop_assert_eq!(error.path.as_path(), file.path()),
        }
        prop_assert!(read_corpus(file.path()).is_err());
        prop_assert!(read_responses(file.path()).is_err());
    }
}
