//! Reads environment variables. As OpenTelemetry specifies, an empty variable counts as unset.

pub(crate) fn get(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

pub(crate) fn is_set(name: &str) -> bool {
    get(name).is_some()
}

pub(crate) fn equals_ignoring_case(name: &str, expected: &str) -> bool {
    get(name).is_some_and(|value| value.eq_ignore_ascii_case(expected))
}
