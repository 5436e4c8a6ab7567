use std::path::Path;

use forage_core::example::{Example, is_gold};
use forage_data::{read_corpus, read_examples, read_responses};
use serde_json::{Value, json};

use crate::saved;

/// Each example's id, history, question, answers and gold passages.
fn summary(examples: Vec<Example>) -> Value {
    let history =
        |each: &Example| each.history.iter().map(|said| format!("{:?}: {}", said.role, said.text)).collect::<Vec<_>>();
    examples
        .iter()
        .map(|each| json!([each.id, history(each), each.question, each.answers, each.gold_passages]))
        .collect()
}

fn examples(content: &Value) -> Value {
    summary(read_examples(&saved("data", content.to_string()).1).unwrap())
}

fn corpus(content: impl ToString) -> Result<Value, String> {
    let passages = read_corpus(&saved("corpus", content.to_string()).1).map_err(|error| error.to_string())?;
    Ok(passages.into_iter().map(|passage| json!([passage.id, passage.text])).collect())
}

#[test]
fn topiocqa() {
    let rows = json!([{
        "Conversation_no": 1, "Turn_no": 2, "Question": "q", "Answer": "UNANSWERABLE", "Context": ["a", "b"], "Topic": "t",
        "Additional_answers": [{"Answer": "x"}, {"Answer": "x"}], "Gold_passage": {"id": "wiki:5", "title": "T", "text": "…"},
    }]);
    assert_eq!(examples(&rows), json!([["1_2", ["User: a", "Assistant: b"], "q", ["UNANSWERABLE", "x"], ["wiki:5"]]]));
    assert_eq!(
        corpus("id\ttext\ttitle\r\n5\t\"say \"\"hi\"\"\tnow\"\tT\r\n\r\n"),
        Ok(json!([["5", "T\nsay \"hi\"\tnow"]]))
    );
    assert!(is_gold("5", "wiki:5") && !is_gold("55", "wiki:5"));
}

#[test]
fn a_table_never_loses_rows_to_a_stray_quote_or_a_cut() {
    assert!(
        corpus("id\ttext\n1\tfine\n2\t\"open\n3\tlost\n")
            .unwrap_err()
            .ends_with("row 2: a quote opened on line 3 is never closed")
    );
    assert!(
        corpus("id\ttext\ttitle\n1\tfine\tT\n2\tcut")
            .unwrap_err()
            .ends_with("row 2: line 3 has 2 fields, but the header has 3")
    );
    assert!(corpus("id\ttext\n1\ta\n1\tb").unwrap_err().ends_with("row 2: the id \"1\" is also that of row 1"));
}

#[test]
fn inscit() {
    let passage = json!({"passage_id": "Tea:1", "passage_text": "Leaves.", "passage_titles": ["Tea", "Kinds"]});
    let label = |response: &str| json!({"responseType": "directAnswer", "response": response, "evidence": [passage]});
    let turns = json!([{"context": ["q1"], "labels": [label("a"), label("b")]}, {"context": ["q1", "a", "q2"], "labels": [{"response": "c"}]}]);
    let file = json!({"food_1": {"seedArticle": {}, "turns": turns}});
    let expected = json!([
        ["food_1_1", [], "q1", ["a", "b"], ["Tea:1"]],
        ["food_1_2", ["User: q1", "Assistant: a"], "q2", ["c"], []]
    ]);
    assert_eq!((examples(&file), corpus(&file)), (expected, Ok(json!([["Tea:1", "Tea / Kinds\nLeaves."]]))));
}

#[test]
fn multidoc2dial() {
    let turn = |id: u8, role: &str| json!({"turn_id": id, "role": role, "utterance": format!("t{id}"), "references": [{"id_sp": "2", "doc_id": "D#0"}]});
    let turns = [turn(1, "user"), turn(2, "user"), turn(3, "agent"), turn(4, "agent"), turn(5, "user")];
    let dialogues = json!({"dial_data": {"dmv": [{"dial_id": "d", "turns": turns}]}});
    assert_eq!(examples(&dialogues), json!([["d_2", ["User: t1"], "t2", ["t3"], ["D#0::spans=2"]]]));

    let span = |section: &str| json!({"text_sp": "part", "id_sec": section, "text_sec": format!("section {section}"), "title": "Fees"});
    let documents = json!({"doc_data": {"dmv": {"D#0": {"title": "Cars", "spans": {"1": span("a"), "2": span("a"), "12": span("b")}}}}});
    assert_eq!(
        corpus(documents),
        Ok(json!([["D#0::spans=1,2", "Cars / Fees\nsection a"], ["D#0::spans=12", "Cars / Fees\nsection b"]]))
    );
    assert!(is_gold("D#0::spans=1,2", "D#0::spans=2") && !is_gold("D#0::spans=12", "D#0::spans=2"));
}

#[test]
fn faithdial_nested_or_flattened() {
    let turn = |history: &[&str]| json!({"history": history, "knowledge": "Tea is a drink.", "response": "r"});
    let turns = [turn(&["q1"]), turn(&["q1", "r", "q2"]), turn(&["hello", "q3"])];
    let nested = json!([{"utterances": turns[..2]}, {"utterances": turns[2..]}]);
    let id = &corpus(&nested).unwrap()[0][0];
    let expected = json!([
        ["0_1", [], "q1", ["r"], [id]],
        ["0_2", ["User: q1", "Assistant: r"], "q2", ["r"], [id]],
        ["1_1", ["Assistant: hello"], "q3", ["r"], [id]],
    ]);
    assert_eq!([examples(&nested), examples(&json!(turns))], [expected.clone(), expected]);
    assert_eq!(corpus(json!(turns)), Ok(json!([[id, "Tea is a drink."]])));
}

#[test]
fn search_r1s_parquet() {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures");
    let rows = read_examples(&fixtures.join("search-r1.parquet")).unwrap();
    assert_eq!([&rows[0].rewrite, &rows[1].rewrite], [&None, &Some("Which river crosses Tokyo?".into())]);
    let expected = json!([
        ["rivers_1", [], "Which river crosses Vienna?", ["Danube", "Donau"], []],
        ["rivers_2", [], "And 東京?", ["Sumida"], []]
    ]);
    assert_eq!(summary(rows), expected);
    assert_eq!(
        json!(read_corpus(&fixtures.join("corpus.parquet")).unwrap()[0]),
        json!({"id": "1", "text": "\"Danube\"\nIt crosses Vienna."})
    );

    let whole = std::fs::read(fixtures.join("search-r1.parquet")).unwrap();
    assert!(read_examples(&saved("cut", &whole[..whole.len() - 1]).1).is_err());
    for place in (4..whole.len()).step_by(7) {
        let mut damaged = whole.clone();
        damaged[place] ^= 0x55;
        let outcome = read_examples(&saved("damaged", damaged).1);
        assert!(outcome.as_ref().map_or(true, |rows| rows.len() == 2), "byte {place} lost rows");
    }
}

#[test]
fn responses_in_each_layout() {
    let read = |content: &str| {
        read_responses(&saved("responses", content).1).map(|all| json!(all)).map_err(|error| error.cause)
    };
    for layout in [r#"{"7": [{"output": "x"}]}"#, r#"{"7": "x"}"#, r#"[{"id": 7, "Output": "x"}]"#, "id,output\n7,x"] {
        assert_eq!(read(layout), Ok(json!({"7": {"output": "x"}})), "{layout}");
    }
    assert!(read(r#"{"7": [{"output": "x"}, {"output": "y"}]}"#).unwrap_err().contains("it has 2 responses"));
    assert!(read(r#"{"7": [{"output": "x"}], "7": [{"output": "y"}]}"#).unwrap_err().contains("is also that of row 1"));
}
