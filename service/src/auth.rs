//! Who is calling, and whether they may. Every request passes here before its body is read.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::task::{Context, Poll};

use forage_core::task::sha256;
use futures::TryFutureExt;
use futures::future::{BoxFuture, ready};
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use http::{Request, Response};
use http_body_util::BodyExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::Status;
use tonic::body::Body;
use tower::Service;

const SHORTEST_TOKEN: usize = 16;
/// For one token. Each stream holds buffers, and maybe a file.
const CALLS_AT_ONCE: usize = 32;
/// How many seconds' worth of requests may come at once.
const BURST_SECONDS: NonZeroU32 = NonZeroU32::new(4).unwrap();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Submits jobs, and sees and controls their own.
    Researcher,
    /// Sees and controls every job.
    Admin,
    /// One of the five services.
    Worker,
}

/// Handlers find it in their request's extensions.
#[derive(Clone, Debug)]
pub struct Caller {
    pub name: String,
    pub role: Role,
}

impl Caller {
    pub fn of<T>(request: &tonic::Request<T>) -> Result<Self, Status> {
        request.extensions().get().cloned().ok_or_else(|| Status::unauthenticated("the caller is unknown"))
    }

    pub fn may_see(&self, owner: &str) -> bool {
        self.role == Role::Admin || self.name == owner
    }
}

/// Callers by the SHA-256 of their token, so that a look-up's timing says nothing of any token.
pub struct Tokens(HashMap<String, (Caller, DefaultDirectRateLimiter, Arc<Semaphore>)>);

impl Tokens {
    /// Reads lines of `NAME ROLE TOKEN`, where the token may be given as `sha256:HEX`. An error never quotes a line.
    pub fn parse(text: &str, requests_per_second: NonZeroU32) -> Result<Self, String> {
        let quota =
            Quota::per_second(requests_per_second).allow_burst(requests_per_second.saturating_mul(BURST_SECONDS));
        let mut tokens = HashMap::new();
        for (line, number) in
            text.lines().map(str::trim).zip(1..).filter(|(line, _)| !line.is_empty() && !line.starts_with('#'))
        {
            let (hash, caller) = parse_line(line).map_err(|cause| format!("line {number}: {cause}"))?;
            if tokens.insert(hash, (caller, RateLimiter::direct(quota), Semaphore::new(CALLS_AT_ONCE).into())).is_some()
            {
                return Err(format!("line {number}: an earlier line has the same token"));
            }
        }
        if tokens.is_empty() { Err("it holds no token".into()) } else { Ok(Self(tokens)) }
    }

    /// A researcher's or admin's call takes up one of their places until it ends.
    fn admit(&self, request: &Request<Body>) -> Result<(Caller, Option<OwnedSemaphorePermit>), Status> {
        let header = request.headers().get(http::header::AUTHORIZATION).and_then(|value| value.to_str().ok());
        let token =
            header.and_then(|value| value.split_once(' ')).filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let (_, token) =
            token.ok_or_else(|| Status::unauthenticated("a token is needed: set FORAGE_TOKEN or --token-file"))?;
        let (caller, rate, calls) =
            self.0.get(&sha256(token.as_bytes())).ok_or_else(|| Status::unauthenticated("the token is not known"))?;
        let service = request.uri().path().split('/').nth(1).unwrap_or_default();
        let (allowed, needed) = match service {
            "forage.v1.JobService" => (caller.role != Role::Worker, "a researcher's or an admin's"),
            _ => (caller.role == Role::Worker || service.starts_with("grpc.reflection."), "a worker's"),
        };
        if !allowed {
            return Err(Status::permission_denied(format!("this call needs {needed} token")));
        }
        if caller.role == Role::Worker {
            return Ok((caller.clone(), None));
        }
        let place = rate.check().ok().and_then(|()| calls.clone().try_acquire_owned().ok());
        Ok((caller.clone(), Some(place.ok_or_else(|| Status::resource_exhausted("too many requests: slow down"))?)))
    }
}

fn parse_line(line: &str) -> Result<(String, Caller), String> {
    let [name, role, token] = line.split_whitespace().collect::<Vec<_>>()[..] else {
        return Err("expected NAME ROLE TOKEN".into());
    };
    let role = match role.to_lowercase().as_str() {
        "researcher" => Role::Researcher,
        "admin" => Role::Admin,
        "worker" => Role::Worker,
        _ => return Err("the role must be researcher, admin or worker".into()),
    };
    let hash = match token.strip_prefix("sha256:") {
        Some(hash) if hex::decode(hash).is_ok_and(|bytes| bytes.len() == 32) => hash.to_lowercase(),
        Some(_) => return Err("sha256: must be followed by 64 hexadecimal digits".into()),
        None if token.len() < SHORTEST_TOKEN => {
            return Err(format!("a token needs at least {SHORTEST_TOKEN} characters"));
        }
        None => sha256(token.as_bytes()),
    };
    Ok((hash, Caller { name: name.to_owned(), role }))
}

/// Without tokens, everyone is an admin and a worker. Health checks need none, since probes have none.
#[derive(Clone)]
pub(crate) struct Guard<Inner> {
    pub tokens: Option<Arc<Tokens>>,
    pub inner: Inner,
}

impl<Inner: Service<Request<Body>, Response = Response<Body>, Error: Send + 'static, Future: Send + 'static>>
    Service<Request<Body>> for Guard<Inner>
{
    type Response = Response<Body>;
    type Error = Inner::Error;
    type Future = BoxFuture<'static, Result<Response<Body>, Inner::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        let tokens = self.tokens.as_ref().filter(|_| !request.uri().path().starts_with("/grpc.health.v1.Health/"));
        let anyone = || Ok((Caller { name: "anonymous".into(), role: Role::Admin }, None));
        let (caller, place) = match tokens.map_or_else(anyone, |tokens| tokens.admit(&request)) {
            Ok(admitted) => admitted,
            Err(refusal) => return Box::pin(ready(Ok(refusal.into_http()))),
        };
        request.extensions_mut().insert(caller);
        let until_sent = move |frame| {
            let _held = &place;
            frame
        };
        Box::pin(self.inner.call(request).map_ok(|response| response.map(|body| Body::new(body.map_frame(until_sent)))))
    }
}
