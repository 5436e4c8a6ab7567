use std::collections::HashSet;
use std::io::Write;

use forage_core::example::Example;
use forage_data::{read_corpus, read_examples, read_text, synthetic};
use serde_json::json;

use crate::{saved, shipped};

const LAMP: &str = r#"{"id": "7", "question": "Où?", "narrative": "N", "profile": [{"id": "p", "text": "T"}], "rubric_aspects": [{"aspect": "A", "reason": "R", "evidence": "E"}]}"#;

fn read(content: impl AsRef<[u8]>) -> Result<Vec<Example>, String> {
    let (_folder, path) = saved("data.json", content);
    read_examples(&path).map_err(|error| error.to_string().replace(path.to_str().unwrap(), "FILE"))
}

#[test]
fn reads_lamp_qa() {
    let expected = json!([{
        "id": "7", "question": "Où?", "history": [], "answers": [], "rewrite": null, "gold_passages": [],
        "profile": [{"id": "p", "text": "T"}], "narrative": "N",
        "rubric": [{"aspect": "A", "reason": "R", "evidence": "E"}],
    }]);
    assert_eq!(json!(read(LAMP).unwrap()), expected);
}

#[test]
fn reads_qrecc_and_its_scai_variant() {
    let rows = json!([
        {"Context": ["q1", "a1"], "Question": "q2", "Rewrite": "r", "Answer": "", "Conversation_no": 3, "Turn_no": 2},
        {"Question": "q", "Truth_answer": "a", "Truth_rewrite": "r", "Truth_passages": [9], "Conversation_no": 4.0, "Turn_no": "1"},
    ]);
    let examples = read(rows.to_string()).unwrap();
    assert_eq!(
        json!(examples[0].history),
        json!([{"role": "user", "text": "q1"}, {"role": "assistant", "text": "a1"}])
    );
    let summary = |each: &Example| json!([each.id, each.question, each.answers, each.rewrite, each.gold_passages]);
    assert_eq!(summary(&examples[0]), json!(["3_2", "q2", [], "r", []]));
    assert_eq!(summary(&examples[1]), json!(["4_1", "q", ["a"], "r", ["9"]]));
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(LAMP.as_bytes()).unwrap();
    let variants: [Vec<u8>; 7] = [
        format!("\n [{LAMP}]\n").into(),
        format!("\u{feff}{LAMP}\r\n\r\n").into(),
        format!("\u{feff}[{LAMP}]").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        gzip.finish().unwrap(),
        LAMP.replace("\"7\"", "7").replace("question", "Question").into(),
        LAMP.replace("narrative", "details").replace("rubric_aspects", "aspects").into(),
        LAMP.replacen('{', r#"{"extra": [1], "details": null, "#, 1).into(),
    ];
    for variant in variants {
        assert_eq!(read(&variant), read(LAMP), "{}", String::from_utf8_lossy(&variant));
    }
}

#[test]
fn a_bad_file_names_the_row_and_the_cause() {
    let second = |from: &str, to: &str| format!("[{LAMP},\n{}]", LAMP.replace("\"7\"", "\"8\"").replace(from, to));
    let cases = [
        (second("\"Où?\"", "\" \""), "FILE: row 2: `question` is missing or blank"),
        (second("\"T\"", "[]"), "FILE: row 2: `profile` item 1: `text`: expected text, but found a list"),
        (second("\"8\"", "7"), "FILE: row 2: the id \"7\" is also that of row 1"),
        (second("\"narrative\"", "\"ID\""), "FILE: row 2: `id` and `ID` differ, and either could be meant"),
        (format!("[{LAMP},\n{{\"id\": "), "FILE: row 2: the file ends too soon, at line 2"),
        (format!("\n{LAMP}\nnonsense"), "FILE: row 2: not valid JSON: expected ident at line 3 column 2"),
        ("[3]".into(), "FILE: row 1: expected an object, but found a number"),
        ("{\"a\": 1}".into(), "FILE: row 1: unknown layout: expected LaMP-QA"),
        ("[".repeat(100_000), "FILE: row 1: it nests deeper than the limit of 64 levels"),
        (format!("[{LAMP}, \"{}", "x".repeat(33 << 20)), "FILE: row 2: it is larger than the limit of 32 MiB"),
        (second("\"narrative\"", "\"id\""), "FILE: row 2: the key `id` appears twice"),
        (" \n".into(), "FILE: the file has no rows"),
    ];
    for (content, expected) in cases {
        let message = read(content).unwrap_err();
        assert!(message.starts_with(expected), "{message}");
    }
}

#[test]
fn no_truncation_of_an_array_is_taken_for_a_whole_file() {
    let whole = format!("[{LAMP}]");
    for length in 0..whole.len() {
        assert!(read(&whole.as_bytes()[..length]).is_err(), "{length} bytes");
    }
}

#[test]
fn reads_a_corpus() {
    let (_folder, path) =
        saved("corpus.jsonl", "{\"id\": 1, \"contents\": \"c\"}\n{\"id\": 2, \"title\": \"T\", \"text\": \"t\"}");
    assert_eq!(json!(read_corpus(&path).unwrap()), json!([{"id": "1", "text": "c"}, {"id": "2", "text": "T\nt"}]));
}

#[test]
fn the_sample_data_is_what_the_generator_makes() {
    let mut profiles = Vec::new();
    for split in ["train", "eval"] {
        let path = shipped(&format!("data/synthetic-{split}.jsonl"));
        let examples = read_examples(&path).unwrap();
        let generated: String =
            synthetic::generate(split, examples.len(), 1).iter().map(|row| format!("{row}\n")).collect();
        assert!(read_text(&path).unwrap() == generated, "{split} is out of date");

        let facts_needed = |example: &Example| {
            example
                .rubric
                .iter()
                .filter(|aspect| example.profile.iter().any(|note| note.text == aspect.evidence))
                .count()
        };
        assert_eq!(examples.iter().map(facts_needed).collect::<HashSet<_>>(), [0, 1, 2].into());
        let notes = |example: Example| {
            example.profile.into_iter().map(|note| note.text).collect::<std::collections::BTreeSet<_>>()
        };
        profiles.push(examples.into_iter().map(notes).collect::<HashSet<_>>());
    }
    assert!(profiles[0].is_disjoint(&profiles[1]));
}
