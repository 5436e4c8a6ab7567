//! Tests of reading a file's rows: its encodings, the errors for bad rows, and the sample data.

use std::collections::{BTreeSet, HashSet};

use forage_core::example::Example;
use forage_data::{read_corpus, read_examples, read_text, synthetic};
use serde_json::{Value, json};

use crate::files::{BYTE_ORDER_MARK, TestFile, gzip, in_repository, utf16_le};

const LAMP_QA_ROW: &str = concat!(
    r#"{"id": "7", "question": "Où?", "narrative": "N", "profile": [{"id": "p", "text": "T"}], "#,
    r#""rubric_aspects": [{"aspect": "A", "reason": "R", "evidence": "E"}]}"#,
);

/// Reads `content` as a data set. In an error, the file's temporary path is replaced by "FILE".
fn read(content: impl AsRef<[u8]>) -> Result<Vec<Example>, String> {
    let file = TestFile::new("data.json", content);
    let path = file.path();
    read_examples(path).map_err(|error| error.to_string().replace(path.to_str().unwrap(), "FILE"))
}

#[test]
fn reads_lamp_qa() {
    let expected = json!([{
        "id": "7",
        "question": "Où?",
        "history": [],
        "answers": [],
        "rewrite": null,
        "gold_passages": [],
        "profile": [{"id": "p", "text": "T"}],
        "narrative": "N",
        "rubric": [{"aspect": "A", "reason": "R", "evidence": "E"}],
    }]);
    assert_eq!(json!(read(LAMP_QA_ROW).unwrap()), expected);
}

#[test]
fn reads_qrecc_and_its_scai_variant() {
    fn summarize(example: &Example) -> Value {
        json!([example.id, example.question, example.answers, example.rewrite, example.gold_passages])
    }

    let qrecc_row = json!({
        "Context": ["q1", "a1"],
        "Question": "q2",
        "Rewrite": "r",
        "Answer": "",
        "Conversation_no": 3,
        "Turn_no": 2,
    });
    let scai_row = json!({
        "Question": "q",
        "Truth_answer": "a",
        "Truth_rewrite": "r",
        "Truth_passages": [9],
        "Conversation_no": 4.0,
        "Turn_no": "1",
    });
    let examples = read(json!([qrecc_row, scai_row]).to_string()).unwrap();

    let expected_history = json!([{"role": "user", "text": "q1"}, {"role": "assistant", "text": "a1"}]);
    assert_eq!(json!(examples[0].history), expected_history);
    assert_eq!(summarize(&examples[0]), json!(["3_2", "q2", [], "r", []]));
    assert_eq!(summarize(&examples[1]), json!(["4_1", "q", ["a"], "r", ["9"]]));
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let variants: [Vec<u8>; 7] = [
        format!("\n [{LAMP_QA_ROW}]\n").into(),
        format!("{BYTE_ORDER_MARK}{LAMP_QA_ROW}\r\n\r\n").into(),
        utf16_le(&format!("[{LAMP_QA_ROW}]")),
        gzip(LAMP_QA_ROW.as_bytes()),
        LAMP_QA_ROW.replace("\"7\"", "7").replace("question", "Question").into(),
        LAMP_QA_ROW.replace("narrative", "details").replace("rubric_aspects", "aspects").into(),
        LAMP_QA_ROW.replacen('{', r#"{"extra": [1], "details": null, "#, 1).into(),
    ];
    for variant in variants {
        assert_eq!(read(&variant), read(LAMP_QA_ROW), "{}", String::from_utf8_lossy(&variant));
    }
}

#[test]
fn a_bad_file_names_the_row_and_the_cause() {
    // Makes a file whose first row is good, and whose second row has `from` replaced by `to`.
    let edit_second_row = |from: &str, to: &str| {
        let second_row = LAMP_QA_ROW.replace("\"7\"", "\"8\"").replace(from, to);
        format!("[{LAMP_QA_ROW},\n{second_row}]")
    };
    let cases = [
        (edit_second_row("\"Où?\"", "\" \""), "FILE: row 2: `question` is missing or blank"),
        (edit_second_row("\"T\"", "[]"), "FILE: row 2: `profile` item 1: `text`: expected text, but found a list"),
        (edit_second_row("\"8\"", "7"), "FILE: row 2: the id \"7\" is also that of row 1"),
        (edit_second_row("\"narrative\"", "\"ID\""), "FILE: row 2: `id` and `ID` differ, and either could be meant"),
        (format!("[{LAMP_QA_ROW},\n{{\"id\": "), "FILE: row 2: the file ends too soon, at line 2"),
        (format!("\n{LAMP_QA_ROW}\nnonsense"), "FILE: row 2: not valid JSON: expected ident at line 3 column 2"),
        ("[3]".into(), "FILE: row 1: expected an object, but found a number"),
        ("{\"a\": 1}".into(), "FILE: row 1: unknown layout: expected LaMP-QA"),
        ("[".repeat(100_000), "FILE: row 1: it nests deeper than the limit of 64 levels"),
        (format!("[{LAMP_QA_ROW}, \"{}", "x".repeat(33 << 20)), "FILE: row 2: it is larger than the limit of 32 MiB"),
        (edit_second_row("\"narrative\"", "\"id\""), "FILE: row 2: the key `id` appears twice"),
        (" \n".into(), "FILE: the file has no rows"),
    ];
    for (content, expected) in cases {
        let message = read(content).unwrap_err();
        assert!(message.starts_with(expected), "{message}");
    }
}

#[test]
fn no_truncation_of_an_array_is_taken_for_a_whole_file() {
    let whole = format!("[{LAMP_QA_ROW}]");
    for length in 0..whole.len() {
        assert!(read(&whole.as_bytes()[..length]).is_err(), "{length} bytes");
    }
}

#[test]
fn reads_a_corpus() {
    let content = "{\"id\": 1, \"contents\": \"c\"}\n{\"id\": 2, \"title\": \"T\", \"text\": \"t\"}";
    let file = TestFile::new("corpus.jsonl", content);
    let passages = read_corpus(file.path()).unwrap();
    assert_eq!(json!(passages), json!([{"id": "1", "text": "c"}, {"id": "2", "text": "T\nt"}]));
}

#[test]
fn the_sample_data_is_what_the_generator_makes() {
    let train = check_sample_split("train");
    let eval = check_sample_split("eval");
    assert!(distinct_profiles(&train).is_disjoint(&distinct_profiles(&eval)));
}

/// Checks that a shipped split is up to date and has each kind of question, and returns its examples.
fn check_sample_split(split: &str) -> Vec<Example> {
    let path = in_repository(&format!("recipes/data/synthetic-{split}.jsonl"));
    let examples = read_examples(&path).unwrap();

    let rows = synthetic::generate(split, examples.len(), 1);
    let generated: String = rows.iter().map(|row| format!("{row}\n")).collect();
    assert!(read_text(&path).unwrap() == generated, "{split} is out of date");

    let fact_counts: HashSet<usize> = examples.iter().map(facts_needed).collect();
    assert_eq!(fact_counts, [0, 1, 2].into());
    examples
}

/// The number of the rubric's aspects whose evidence is a note in the profile.
fn facts_needed(example: &Example) -> usize {
    let is_in_profile = |evidence: &str| example.profile.iter().any(|note| note.text == evidence);
    example.rubric.iter().filter(|aspect| is_in_profile(&aspect.evidence)).count()
}

/// Each profile as the set of its notes.
fn distinct_profiles(examples: &[Example]) -> HashSet<BTreeSet<&str>> {
    examples.iter().map(|example| example.profile.iter().map(|note| note.text.as_str()).collect()).collect()
}
