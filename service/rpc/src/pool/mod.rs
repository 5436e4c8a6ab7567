//! Client-side load balancing over all the addresses behind some URLs. A plain tonic channel would use only the first.

mod options;
mod peers;
mod url;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use forage_core::root_cause;
use forage_telemetry::trace;
use futures::future::BoxFuture;
use http::{HeaderValue, Request, Response, Uri};
use parking_lot::Mutex;
use tonic::body::Body;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status};
use tower::{BoxError, Service, ServiceExt};

pub use self::options::{ConnectOptions, Routing};
use self::peers::Peers;
pub use self::peers::{Affinity, hash};

/// How long the result of a DNS look-up is used.
const DNS_TTL: Duration = Duration::from_secs(2);

/// The transport of a gRPC client. It adds the token and the trace to each request. Clones share their connections.
#[derive(Clone)]
pub struct Pool(Arc<Inner>);

struct Inner {
    urls: Vec<Uri>,
    options: ConnectOptions,
    authorization: Option<HeaderValue>,
    routing: Routing,
    /// This lock is held during a look-up, so that only one runs at a time.
    last_lookup: tokio::sync::Mutex<Option<Instant>>,
    peers: Mutex<Peers>,
}

impl Pool {
    /// `urls` are separated by commas. Nothing is looked up or connected until the first request.
    pub fn new(urls: &str, options: ConnectOptions, routing: Routing) -> Result<Self, String> {
        let urls = urls.split(',').map(str::trim).map(url::parse).collect::<Result<_, _>>()?;
        let authorization = options.token.as_deref().map(authorization_header).transpose()?;
        let inner =
            Inner { urls, options, authorization, routing, last_lookup: Default::default(), peers: Mutex::default() };
        Ok(Self(Arc::new(inner)))
    }
}

fn authorization_header(token: &str) -> Result<HeaderValue, String> {
    let Ok(mut header) = HeaderValue::try_from(format!("Bearer {token}")) else {
        return Err("the token holds a character that a header cannot".into());
    };
    header.set_sensitive(true);
    Ok(header)
}

impl Service<Request<Body>> for Pool {
    type Response = Response<Body>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Response<Body>, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        if let Some(parent) = trace::current()
            && let Ok(header) = HeaderValue::try_from(parent)
        {
            request.headers_mut().insert(trace::HEADER, header);
        }
        Box::pin(self.0.clone().send(request))
    }
}

impl Inner {
    async fn send(self: Arc<Self>, mut request: Request<Body>) -> Result<Response<Body>, BoxError> {
        self.refresh_peers().await?;
        let affinity = request.extensions().get::<Affinity>().copied();
        let Some(peer) = self.peers.lock().choose(self.routing, affinity) else {
            return Err(Status::unavailable(format!("the name {} has no address", url::host(&self.urls[0]))).into());
        };
        if let Some(authorization) = &self.authorization {
            request.headers_mut().insert(http::header::AUTHORIZATION, authorization.clone());
        }
        match peer.channel.oneshot(request).await {
            Ok(response) => {
                if is_unavailable(&response) {
                    self.peers.lock().record_failure(peer.address);
                }
                Ok(response)
            }
            Err(error) => {
                self.peers.lock().record_failure(peer.address);
                Err(Status::unavailable(format!("{}: {}", peer.address, root_cause(&error))).into())
            }
        }
    }

    /// Looks the URLs up again, if the last look-up is too old.
    async fn refresh_peers(&self) -> Result<(), BoxError> {
        let mut last_lookup = match self.last_lookup.try_lock() {
            Ok(guard) => guard,
            // Another request is doing the look-up. This one waits for it only if there is no address to use.
            Err(_) if self.peers.lock().is_empty() => self.last_lookup.lock().await,
            Err(_) => return Ok(()),
        };
        if last_lookup.is_some_and(|time| time.elapsed() < DNS_TTL) {
            return Ok(());
        }

        let mut resolved = BTreeMap::new();
        for url in &self.urls {
            for address in url::resolve(url).await {
                resolved.insert(address, url);
            }
        }

        let mut peers = self.peers.lock();
        // If no name resolves, the addresses that were last known stay in use.
        if !resolved.is_empty() {
            peers.retain(|address| resolved.contains_key(address));
        }
        for (address, url) in resolved {
            if !peers.contains(address) {
                peers.add(address, self.connect_lazily(url, address)?);
            }
        }
        *last_lookup = if peers.is_empty() { None } else { Some(Instant::now()) };
        Ok(())
    }

    fn connect_lazily(&self, url: &Uri, address: SocketAddr) -> Result<Channel, BoxError> {
        let scheme = url.scheme_str().unwrap_or_default();
        let timeout = self.options.patience;
        let mut endpoint = Endpoint::from_shared(format!("{scheme}://{address}"))?
            .origin(url.clone())
            .connect_timeout(timeout)
            // Pings detect a server that is frozen or cut off. Without them, its calls would wait for ever.
            .http2_keep_alive_interval(timeout / 4)
            .keep_alive_timeout(timeout);
        if url::is_https(url) {
            let tls = self.options.tls.clone().domain_name(url::host(url)).timeout(timeout);
            endpoint = endpoint.tls_config(tls)?;
        }
        Ok(endpoint.connect_lazy())
    }
}

fn is_unavailable(response: &Response<Body>) -> bool {
    Status::from_header_map(response.headers()).is_some_and(|status| status.code() == Code::Unavailable)
}
