//! Logs, and traces over OTLP. Neither holds users' text.

use std::collections::HashMap;
use std::sync::OnceLock;
use std::time::Duration;
use std::{env, fmt};

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{self, TraceContextExt, TracerProvider};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing::{Event, Span, Subscriber};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::filter::{FilterExt, filter_fn};
use tracing_subscriber::fmt::format::{self, FormatEvent, FormatFields, Writer};
use tracing_subscriber::fmt::{FmtContext, MakeWriter};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{EnvFilter, Layer};

/// W3C's, for the trace and the span that a call belongs to.
pub const HEADER: &str = "traceparent";
const LOG_FORMAT: &str = "FORAGE_LOG_FORMAT";
/// Bounds the wait for a dead collector at the exit.
const LAST_EXPORT: Duration = Duration::from_secs(2);
/// A step links to each of its groups.
const MOST_LINKS: u32 = 4096;

static PROVIDER: OnceLock<SdkTracerProvider> = OnceLock::new();

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

pub fn logs_json() -> bool {
    variable(LOG_FORMAT).is_some_and(|format| format == "json")
}

/// Logs warnings, or what `FORAGE_LOG` selects, and exports traces if the `OTEL_*` variables name a collector.
/// It needs a runtime.
pub fn init(
    role: &str,
    writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static,
    colour: bool,
) -> Result<(), String> {
    let is_json = logs_json();
    if let Some(other) = variable(LOG_FORMAT).filter(|format| !is_json && format != "text") {
        return Err(format!("{LOG_FORMAT} is {other:?}, but must be text or json"));
    }
    let level = EnvFilter::try_from_env("FORAGE_LOG").unwrap_or_else(|_| EnvFilter::new("warn"));
    let logs = tracing_subscriber::fmt::layer().with_writer(writer).with_ansi(colour && !is_json);
    let logs = if is_json { logs.event_format(Json).boxed() } else { logs.boxed() };
    let traces = provider(role, is_json)?.map(|provider| {
        let layer = tracing_opentelemetry::layer().with_tracer(PROVIDER.get_or_init(|| provider).tracer("forage"));
        let own_spans = filter_fn(|item| item.is_span() && item.target().starts_with("forage"));
        layer.with_location(false).with_threads(false).with_filter(own_spans)
    });
    let logs = logs.with_filter(level.and(filter_fn(|item| item.is_event())));
    tracing_subscriber::registry().with(logs).with(traces).try_init().map_err(|cause| cause.to_string())
}

/// Spans leave from a bounded queue on a thread of its own, so a dead collector only loses them.
fn provider(role: &str, for_ids_alone: bool) -> Result<Option<SdkTracerProvider>, String> {
    let is = |name, value: &str| variable(name).is_some_and(|own| own.eq_ignore_ascii_case(value));
    let has_collector =
        variable("OTEL_EXPORTER_OTLP_ENDPOINT").or(variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")).is_some();
    let mut resource = Resource::builder().with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
    let is_named = variable("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|all| all.contains("service.name="));
    if variable("OTEL_SERVICE_NAME").is_none() && !is_named {
        resource = resource.with_service_name(format!("forage-{role}"));
    }
    let builder = SdkTracerProvider::builder().with_resource(resource.build()).with_max_links_per_span(MOST_LINKS);
    if !has_collector || is("OTEL_SDK_DISABLED", "true") || is("OTEL_TRACES_EXPORTER", "none") {
        return Ok(for_ids_alone.then(|| builder.build()));
    }
    let exporter = opentelemetry_otlp::SpanExporter::builder().build();
    Ok(Some(builder.with_batch_exporter(exporter.map_err(|cause| format!("the OTEL_ variables: {cause}"))?).build()))
}

/// Sends the spans that still wait.
pub fn finish() {
    PROVIDER.get().into_iter().for_each(|provider| drop(provider.shutdown_with_timeout(LAST_EXPORT)));
}

/// The current span as a [`HEADER`], if it is part of a trace.
pub fn current() -> Option<String> {
    let mut headers = HashMap::new();
    TraceContextPropagator::new().inject_context(&Span::current().context(), &mut headers);
    headers.remove(HEADER)
}

fn context_of(header: &str) -> Context {
    TraceContextPropagator::new()
        .extract_with_context(&Context::new(), &HashMap::from([(HEADER.to_owned(), header.to_owned())]))
}

pub(crate) fn under(parent: &str, span: Span) -> Span {
    drop(span.set_parent(context_of(parent)));
    span
}

/// Does nothing for a header that is empty or malformed.
pub fn link(span: &Span, header: &str) {
    span.add_link(context_of(header).span().span_context().clone());
}

/// With the code alone, since a message may quote an answer.
pub(crate) fn mark_failed(span: &Span, code: tonic::Code) {
    span.set_status(trace::Status::error(format!("{code:?}")));
}

/// One object a line, with the id of the trace that it belongs to.
struct Json;

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static> FormatEvent<S, N> for Json {
    fn format_event(&self, context: &FmtContext<'_, S, N>, mut writer: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        let (mut line, plain) = (String::new(), format::format().json().flatten_event(true));
        plain.with_current_span(false).with_span_list(false).format_event(context, Writer::new(&mut line), event)?;
        match Context::current().span().span_context() {
            span if span.is_valid() => write!(writer, r#"{{"trace_id":"{}",{}"#, span.trace_id(), &line[1..]),
            _ => writer.write_str(&line),
        }
    }
}
