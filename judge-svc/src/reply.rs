//! Reads what servers and small judges really send.

use serde_json::Value;

const LONGEST_MESSAGE: usize = 300;

/// The verdict in a reply that may be wrapped in fences or prose, or be a bare digit. Two that differ are none.
pub(crate) fn parse_verdict(reply: &str) -> Option<f64> {
    let reply = reply.rsplit("</think>").next()?.to_lowercase();
    let is_padding = |c: char| c.is_whitespace() || "\"'`*:=".contains(c);
    let mut values: Vec<&str> =
        reply.split("match_score").skip(1).map(|rest| rest.trim_start_matches(is_padding)).collect();
    values.retain(|rest| rest.starts_with(|c: char| c.is_ascii_digit() || c == '-'));
    for value in &mut values {
        *value = value.split(|c: char| !c.is_ascii_alphanumeric() && !".-/".contains(c)).next()?;
    }
    if values.is_empty() {
        values.push(reply.trim_matches(is_padding));
    }
    let numbers: Vec<f64> =
        values.iter().map(|value| value.trim_end_matches('.').parse().ok()).collect::<Option<_>>()?;
    Some(numbers[0].abs())
        .filter(|verdict| [0.0, 1.0, 2.0].contains(verdict) && numbers.iter().all(|other| other == verdict))
}

/// vLLM nests it under `error`, SGLang does not, and FastAPI's own refusals call it `detail`.
pub(crate) fn error_message(reply: &Value) -> String {
    let places = [
        &reply["error"]["message"],
        &reply["message"],
        &reply["error"],
        &reply["detail"],
        &reply["detail"][0]["msg"],
        reply,
    ];
    places.into_iter().find_map(Value::as_str).unwrap_or("no message").trim().chars().take(LONGEST_MESSAGE).collect()
}
