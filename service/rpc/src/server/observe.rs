//! The middleware that counts and times a server's calls, and joins each call to its caller's trace.

use std::sync::LazyLock;
use std::time::Instant;

use forage_telemetry::metrics::{Busy, Counter, Histogram};
use forage_telemetry::trace;
use http::{HeaderMap, Request, Response};
use prost::Message;
use prost_types::FileDescriptorSet;
use tonic::body::Body;
use tonic::{Code, Status};
use tracing::{Instrument, Span};

const CALLS: Counter = Counter("rpc", "Calls answered, by how they began to be answered");
const LATENCY: Histogram = Histogram("rpc_duration_seconds", "Time until a call's reply, or the start of its stream");

/// These calls mostly wait for something to happen, so they do not count as busy time.
const LONG_POLLS: [&str; 3] = ["Heartbeat", "LeaseTask", "GetBatch"];

/// The methods in Forage's protos. A caller can send any path, so only these names may become label values.
static KNOWN_METHODS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let files = FileDescriptorSet::decode(forage_proto::DESCRIPTORS).unwrap_or_default().file;
    let services = files.into_iter().flat_map(|file| file.service);
    let methods = services.flat_map(|service| service.method);
    methods.filter_map(|method| method.name).collect()
});

/// Has `handle` answer the request, and records the call if it is to one of Forage's methods.
pub(super) async fn observe<Reply>(
    request: Request<Body>,
    handle: impl FnOnce(Request<Body>) -> Reply,
) -> Response<Body>
where
    Reply: Future<Output = Response<Body>>,
{
    let Some(method) = known_method(request.uri().path()) else {
        return handle(request).await;
    };
    let span = call_span(method, request.headers());
    let started = Instant::now();
    let _busy = if LONG_POLLS.contains(&method) { None } else { Some(Busy::start()) };

    let response = handle(request).instrument(span.clone()).await;

    // A call that fails before it sends any message has its status in the headers. Later failures are not seen here.
    let code = Status::from_header_map(response.headers()).map_or(Code::Ok, |status| status.code());
    let code_name = format!("{code:?}");
    if code != Code::Ok {
        trace::mark_failed(&span, &code_name);
    }
    CALLS.add(&[("method", method), ("code", &code_name)], 1.0);
    LATENCY.observe(&[("method", method)], started.elapsed());
    response
}

fn known_method(path: &str) -> Option<&'static str> {
    let name = path.rsplit('/').next()?;
    KNOWN_METHODS.iter().map(String::as_str).find(|method| *method == name)
}

/// A call gets a span only if its caller is part of a trace.
fn call_span(method: &str, headers: &HeaderMap) -> Span {
    let Some(parent) = headers.get(trace::HEADER).and_then(|header| header.to_str().ok()) else {
        return Span::none();
    };
    let span = tracing::info_span!("call", otel.name = method, otel.kind = "server", rpc.system = "grpc");
    trace::set_parent(&span, parent);
    span
}
