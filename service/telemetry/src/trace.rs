//! Carries a trace from one process to the next, in W3C's `traceparent` header.

use std::collections::HashMap;

use opentelemetry::Context;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{Status, TraceContextExt};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

/// The header that names the trace and the span that a call belongs to.
pub const HEADER: &str = "traceparent";

/// The value of [`HEADER`] for the current span, or `None` if the span is not part of a trace.
pub fn current() -> Option<String> {
    let mut headers = HashMap::new();
    TraceContextPropagator::new().inject_context(&Span::current().context(), &mut headers);
    headers.remove(HEADER)
}

/// Makes `span` a child of the remote span that `header` names.
pub fn set_parent(span: &Span, header: &str) {
    // This fails when tracing is off, and then there is no trace to join.
    let _ = span.set_parent(parse(header));
}

/// Links `span` to the remote span that `header` names. An empty or malformed header is ignored.
pub fn link(span: &Span, header: &str) {
    let linked = parse(header).span().span_context().clone();
    span.add_link(linked);
}

/// Marks `span` as failed. Give an error's code and not its message, since a message may quote users' text.
pub fn mark_failed(span: &Span, code: &str) {
    span.set_status(Status::error(code.to_owned()));
}

fn parse(header: &str) -> Context {
    let headers = HashMap::from([(HEADER.to_owned(), header.to_owned())]);
    TraceContextPropagator::new().extract_with_context(&Context::new(), &headers)
}
