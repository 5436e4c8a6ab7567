//! Exports spans over OTLP, as the `OTEL_*` variables say.

use std::sync::OnceLock;
use std::time::Duration;

use opentelemetry::KeyValue;
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::SpanExporter;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{SdkTracerProvider, TracerProviderBuilder};
use tracing::Subscriber;
use tracing_subscriber::Layer;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::registry::LookupSpan;

use crate::env;

/// How long a dead collector can delay the process's exit.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);
/// A training step links to the trace of each of its groups, which can exceed the SDK's default limit.
const MAX_LINKS_PER_SPAN: u32 = 4096;

/// Kept so that [`finish`] can flush it.
static PROVIDER: OnceLock<SdkTracerProvider> = OnceLock::new();

/// Whether the environment names a collector, and does not turn tracing off.
pub(crate) fn has_collector() -> bool {
    let has_endpoint = env::is_set("OTEL_EXPORTER_OTLP_ENDPOINT") || env::is_set("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT");
    let is_disabled = env::equals_ignoring_case("OTEL_SDK_DISABLED", "true")
        || env::equals_ignoring_case("OTEL_TRACES_EXPORTER", "none");
    has_endpoint && !is_disabled
}

/// A provider that sends spans to the collector.
///
/// Spans wait in a bounded queue that has its own thread. A dead collector therefore loses spans, but slows nothing.
pub(crate) fn exporting_provider(role: &str) -> Result<SdkTracerProvider, String> {
    let exporter = SpanExporter::builder().build().map_err(|cause| format!("the OTEL_ variables: {cause}"))?;
    Ok(provider_builder(role).with_batch_exporter(exporter).build())
}

/// A provider that gives spans their ids, and sends them nowhere.
pub(crate) fn local_provider(role: &str) -> SdkTracerProvider {
    provider_builder(role).build()
}

fn provider_builder(role: &str) -> TracerProviderBuilder {
    let mut resource = Resource::builder().with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
    let attributes = env::get("OTEL_RESOURCE_ATTRIBUTES").unwrap_or_default();
    let is_named_by_user = env::is_set("OTEL_SERVICE_NAME") || attributes.contains("service.name=");
    if !is_named_by_user {
        resource = resource.with_service_name(format!("forage-{role}"));
    }
    SdkTracerProvider::builder().with_resource(resource.build()).with_max_links_per_span(MAX_LINKS_PER_SPAN)
}

/// The layer that hands Forage's own spans to `provider`. It leaves out events, and the spans of libraries.
pub(crate) fn layer<S>(provider: SdkTracerProvider) -> impl Layer<S>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
{
    let tracer = PROVIDER.get_or_init(|| provider).tracer("forage");
    let own_spans = filter_fn(|metadata| metadata.is_span() && metadata.target().starts_with("forage"));
    tracing_opentelemetry::layer().with_tracer(tracer).with_location(false).with_threads(false).with_filter(own_spans)
}

/// Sends the spans that are still queued. Call it before the process exits.
pub fn finish() {
    if let Some(provider) = PROVIDER.get() {
        // Losing the last spans is no reason to fail the command.
        let _ = provider.shutdown_with_timeout(SHUTDOWN_TIMEOUT);
    }
}
