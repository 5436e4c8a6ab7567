//! Tests that each published format gives the right examples, passages and responses.

use forage_core::example::{Example, is_gold};
use forage_data::{read_corpus, read_examples, read_responses};
use serde_json::{Value, json};

use crate::files::{TestFile, in_repository};

/// `[id, history, question, answers, gold passages]` for each example.
fn summarize(examples: &[Example]) -> Value {
    let mut summaries = Vec::new();
    for example in examples {
        let history: Vec<String> =
            example.history.iter().map(|utterance| format!("{:?}: {}", utterance.role, utterance.text)).collect();
        summaries.push(json!([example.id, history, example.question, example.answers, example.gold_passages]));
    }
    Value::Array(summaries)
}

/// Reads `content` as a data set, and summarizes its examples.
fn examples_in(content: &Value) -> Value {
    let file = TestFile::new("data", content.to_string());
    summarize(&read_examples(file.path()).unwrap())
}

/// Reads `content` as a corpus, and gives `[id, text]` for each passage.
fn passages_in(content: impl ToString) -> Result<Value, String> {
    let file = TestFile::new("corpus", content.to_string());
    let passages = read_corpus(file.path()).map_err(|error| error.to_string())?;
    Ok(passages.into_iter().map(|passage| json!([passage.id, passage.text])).collect())
}

/// Reads `content` as saved responses.
fn responses_in(content: &str) -> Result<Value, String> {
    let file = TestFile::new("responses", content);
    let responses = read_responses(file.path()).map_err(|error| error.cause)?;
    Ok(json!(responses))
}

#[test]
fn topiocqa() {
    let rows = json!([{
        "Conversation_no": 1,
        "Turn_no": 2,
        "Question": "q",
        "Answer": "UNANSWERABLE",
        "Context": ["a", "b"],
        "Topic": "t",
        "Additional_answers": [{"Answer": "x"}, {"Answer": "x"}],
        "Gold_passage": {"id": "wiki:5", "title": "T", "text": "…"},
    }]);
    let expected = json!([["1_2", ["User: a", "Assistant: b"], "q", ["UNANSWERABLE", "x"], ["wiki:5"]]]);
    assert_eq!(examples_in(&rows), expected);

    let corpus_tsv = "id\ttext\ttitle\r\n5\t\"say \"\"hi\"\"\tnow\"\tT\r\n\r\n";
    assert_eq!(passages_in(corpus_tsv), Ok(json!([["5", "T\nsay \"hi\"\tnow"]])));

    assert!(is_gold("5", "wiki:5"));
    assert!(!is_gold("55", "wiki:5"));
}

#[test]
fn a_table_never_loses_rows_to_a_stray_quote_or_a_cut() {
    let cases = [
        ("id\ttext\n1\tfine\n2\t\"open\n3\tlost\n", "row 2: a quote opened on line 3 is never closed"),
        ("id\ttext\ttitle\n1\tfine\tT\n2\tcut", "row 2: line 3 has 2 fields, but the header has 3"),
        ("id\ttext\n1\ta\n1\tb", "row 2: the id \"1\" is also that of row 1"),
    ];
    for (table, expected) in cases {
        let message = passages_in(table).unwrap_err();
        assert!(message.ends_with(expected), "{message}");
    }
}

#[test]
fn inscit() {
    let passage = json!({"passage_id": "Tea:1", "passage_text": "Leaves.", "passage_titles": ["Tea", "Kinds"]});
    let label = |response: &str| json!({"responseType": "directAnswer", "response": response, "evidence": [passage]});
    let turns = json!([
        {"context": ["q1"], "labels": [label("a"), label("b")]},
        {"context": ["q1", "a", "q2"], "labels": [{"response": "c"}]},
    ]);
    let conversations = json!({"food_1": {"seedArticle": {}, "turns": turns}});

    let expected = json!([
        ["food_1_1", [], "q1", ["a", "b"], ["Tea:1"]],
        ["food_1_2", ["User: q1", "Assistant: a"], "q2", ["c"], []],
    ]);
    assert_eq!(examples_in(&conversations), expected);
    assert_eq!(passages_in(&conversations), Ok(json!([["Tea:1", "Tea / Kinds\nLeaves."]])));
}

#[test]
fn multidoc2dial() {
    let turn = |id: u8, role: &str| {
        let references = json!([{"id_sp": "2", "doc_id": "D#0"}]);
        json!({"turn_id": id, "role": role, "utterance": format!("t{id}"), "references": references})
    };
    let turns = [turn(1, "user"), turn(2, "user"), turn(3, "agent"), turn(4, "agent"), turn(5, "user")];
    let dialogues = json!({"dial_data": {"dmv": [{"dial_id": "d", "turns": turns}]}});
    assert_eq!(examples_in(&dialogues), json!([["d_2", ["User: t1"], "t2", ["t3"], ["D#0::spans=2"]]]));

    let span = |section: &str| {
        let section_text = format!("section {section}");
        json!({"text_sp": "part", "id_sec": section, "text_sec": section_text, "title": "Fees"})
    };
    let spans = json!({"1": span("a"), "2": span("a"), "12": span("b")});
    let documents = json!({"doc_data": {"dmv": {"D#0": {"title": "Cars", "spans": spans}}}});
    let expected = json!([["D#0::spans=1,2", "Cars / Fees\nsection a"], ["D#0::spans=12", "Cars / Fees\nsection b"]]);
    assert_eq!(passages_in(documents), Ok(expected));

    assert!(is_gold("D#0::spans=1,2", "D#0::spans=2"));
    assert!(!is_gold("D#0::spans=12", "D#0::spans=2"));
}

#[test]
fn faithdial_nested_or_flattened() {
    let turn = |history: &[&str]| json!({"history": history, "knowledge": "Tea is a drink.", "response": "r"});
    let turns = [turn(&["q1"]), turn(&["q1", "r", "q2"]), turn(&["hello", "q3"])];
    let nested = json!([{"utterances": turns[..2]}, {"utterances": turns[2..]}]);
    let flattened = json!(turns);

    let passages = passages_in(&nested).unwrap();
    let passage_id = &passages[0][0];
    let expected = json!([
        ["0_1", [], "q1", ["r"], [passage_id]],
        ["0_2", ["User: q1", "Assistant: r"], "q2", ["r"], [passage_id]],
        ["1_1", ["Assistant: hello"], "q3", ["r"], [passage_id]],
    ]);
    assert_eq!(examples_in(&nested), expected);
    assert_eq!(examples_in(&flattened), expected);
    assert_eq!(passages_in(&flattened), Ok(json!([[passage_id, "Tea is a drink."]])));
}

#[test]
fn search_r1s_parquet() {
    let examples = read_examples(&in_repository("tests/fixtures/search-r1.parquet")).unwrap();
    let expected = json!([
        ["rivers_1", [], "Which river crosses Vienna?", ["Danube", "Donau"], []],
        ["rivers_2", [], "And 東京?", ["Sumida"], []],
    ]);
    assert_eq!(summarize(&examples), expected);
    assert_eq!(examples[0].rewrite, None);
    assert_eq!(examples[1].rewrite, Some("Which river crosses Tokyo?".into()));

    let passages = read_corpus(&in_repository("tests/fixtures/corpus.parquet")).unwrap();
    assert_eq!(json!(passages[0]), json!({"id": "1", "text": "\"Danube\"\nIt crosses Vienna."}));
}

#[test]
fn damaged_parquet_is_refused_or_keeps_every_row() {
    let whole = std::fs::read(in_repository("tests/fixtures/search-r1.parquet")).unwrap();
    let truncated = TestFile::new("cut", &whole[..whole.len() - 1]);
    assert!(read_examples(truncated.path()).is_err());

    // The first four bytes are left alone, because they mark the file as Parquet.
    for position in (4..whole.len()).step_by(7) {
        let mut bytes = whole.clone();
        bytes[position] ^= 0x55;
        let damaged = TestFile::new("damaged", bytes);
        if let Ok(examples) = read_examples(damaged.path()) {
            assert_eq!(examples.len(), 2, "byte {position} lost rows");
        }
    }
}

#[test]
fn responses_in_each_layout() {
    for layout in [r#"{"7": [{"output": "x"}]}"#, r#"{"7": "x"}"#, r#"[{"id": 7, "Output": "x"}]"#, "id,output\n7,x"] {
        assert_eq!(responses_in(layout), Ok(json!({"7": {"output": "x"}})), "{layout}");
    }

    let two_responses = r#"{"7": [{"output": "x"}, {"output": "y"}]}"#;
    assert!(responses_in(two_responses).unwrap_err().contains("it has 2 responses"));

    let repeated_id = r#"{"7": [{"output": "x"}], "7": [{"output": "y"}]}"#;
    assert!(responses_in(repeated_id).unwrap_err().contains("is also that of row 1"));
}
