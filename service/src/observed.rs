//! Counts and times the calls that a server answers, and joins each to its caller's trace.

use std::sync::LazyLock;
use std::task::{Context, Poll};
use std::time::Instant;

use futures::future::BoxFuture;
use http::{Request, Response};
use prost::Message;
use prost_types::FileDescriptorSet;
use tonic::body::Body;
use tonic::{Code, Status};
use tower::Service;
use tracing::{Instrument, Span};

use crate::metrics::{Busy, Counter, Histogram};
use crate::telemetry;

const CALLS: Counter = Counter("rpc", "Calls answered, by how they began to be answered");
const LATENCY: Histogram = Histogram("rpc_duration_seconds", "Time until a call's reply, or the start of its stream");
/// These wait for news, which is no work.
const LONG_POLLS: [&str; 3] = ["Heartbeat", "LeaseTask", "GetBatch"];

/// Only these become labels, since a caller can send any path.
static METHODS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let files = FileDescriptorSet::decode(forage_proto::DESCRIPTORS).unwrap_or_default().file;
    let services = files.into_iter().flat_map(|file| file.service);
    services.flat_map(|service| service.method).filter_map(|method| method.name).collect()
});

#[derive(Clone)]
pub(crate) struct Observed<Inner>(pub Inner);

impl<Inner: Service<Request<Body>, Response = Response<Body>, Future: Send + 'static>> Service<Request<Body>>
    for Observed<Inner>
{
    type Response = Response<Body>;
    type Error = Inner::Error;
    type Future = BoxFuture<'static, Result<Response<Body>, Inner::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let path = request.uri().path();
        let Some(method) = METHODS.iter().find(|method| path.rsplit('/').next() == Some(method)).map(String::as_str)
        else {
            return Box::pin(self.0.call(request));
        };
        let parent = request.headers().get(telemetry::HEADER).and_then(|value| value.to_str().ok());
        let span = parent.map_or_else(Span::none, |parent| {
            telemetry::under(
                parent,
                tracing::info_span!("call", otel.name = method, otel.kind = "server", rpc.system = "grpc"),
            )
        });
        let (started, busy) = (Instant::now(), (!LONG_POLLS.contains(&method)).then(Busy::start));
        let reply = self.0.call(request).instrument(span.clone());
        Box::pin(async move {
            let (response, _busy) = (reply.await?, busy);
            let code = Status::from_header_map(response.headers()).map_or(Code::Ok, |status| status.code());
            if code != Code::Ok {
                telemetry::mark_failed(&span, code);
            }
            CALLS.add(&[("method", method), ("code", &format!("{code:?}"))], 1.0);
            LATENCY.observe(&[("method", method)], started.elapsed());
            Ok(response)
        })
    }
}
