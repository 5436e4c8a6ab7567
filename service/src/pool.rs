//! A channel to every address behind some names. A plain tonic channel would stick to the first.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use http::{HeaderValue, Request, Response, Uri};
use tonic::body::Body;
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};
use tonic::{Code, Status};
use tower::{BoxError, Service, ServiceExt};

use crate::telemetry;

/// How long a look-up is trusted, and how long an address that failed is avoided.
const MEMORY: Duration = Duration::from_secs(2);

/// How a client proves who it is, and how long it waits for a sign of life.
#[derive(Clone)]
pub struct Access {
    pub token: Option<String>,
    /// For https addresses.
    pub tls: ClientTlsConfig,
    pub patience: Duration,
}

impl Default for Access {
    /// For a server in this process, which cannot die alone.
    fn default() -> Self {
        Self { token: None, tls: ClientTlsConfig::new(), patience: Duration::from_secs(3600) }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Spread {
    /// Each request goes to the next address.
    Evenly,
    /// Requests stay with one address until it fails or says that it is unavailable.
    ToLeader,
}

/// In a request's extensions, it sends equal values to the same address, for the sake of that server's cache.
#[derive(Clone, Copy)]
pub struct Affinity(pub u64);

#[derive(Clone)]
pub struct Pool(Arc<Shared>);

struct Shared {
    urls: Vec<Uri>,
    access: Access,
    authorization: Option<HeaderValue>,
    spread: Spread,
    looked_up: tokio::sync::Mutex<Option<Instant>>,
    peers: Mutex<Peers>,
}

#[derive(Default)]
struct Peers {
    all: BTreeMap<SocketAddr, Peer>,
    requests: u64,
}

struct Peer {
    channel: Channel,
    failed: Option<Instant>,
}

pub fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

fn parse_url(text: &str) -> Result<Uri, String> {
    let url = if text.contains("://") { text.parse() } else { format!("http://{text}").parse() };
    let is_whole = |url: &Uri| {
        matches!(url.scheme_str(), Some("http" | "https")) && url.host().is_some_and(|host| !host.is_empty())
    };
    url.ok().filter(is_whole).ok_or_else(|| format!("{text:?} is not an address such as https://host:50051"))
}

fn host(url: &Uri) -> &str {
    url.host().unwrap_or_default().trim_matches(['[', ']'])
}

impl Pool {
    /// `urls` are separated by commas. Nothing is looked up or connected until the first request.
    pub fn new(urls: &str, access: Access, spread: Spread) -> Result<Self, String> {
        let urls = urls.split(',').map(str::trim).map(parse_url).collect::<Result<_, _>>()?;
        let bearer = access.token.as_ref().map(|token| HeaderValue::try_from(format!("Bearer {token}")));
        let mut authorization = bearer.transpose().map_err(|_| "the token holds a character that a header cannot")?;
        authorization.iter_mut().for_each(|value| value.set_sensitive(true));
        Ok(Self(Arc::new(Shared {
            urls,
            access,
            authorization,
            spread,
            looked_up: None.into(),
            peers: Mutex::default(),
        })))
    }
}

impl Shared {
    fn peers(&self) -> MutexGuard<'_, Peers> {
        self.peers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn connect(&self, url: &Uri, address: SocketAddr) -> Result<Channel, BoxError> {
        let (scheme, patience) = (url.scheme_str().unwrap_or_default(), self.access.patience);
        let mut endpoint =
            Endpoint::from_shared(format!("{scheme}://{address}"))?.origin(url.clone()).connect_timeout(patience);
        if scheme == "https" {
            endpoint = endpoint.tls_config(self.access.tls.clone().domain_name(host(url)).timeout(patience))?;
        }
        // Pings find a server that is frozen or cut off, which would otherwise hold its calls for ever.
        Ok(endpoint.http2_keep_alive_interval(patience / 4).keep_alive_timeout(patience).connect_lazy())
    }

    /// While no name resolves, the addresses that were last known stay in use.
    async fn look_up(&self) -> Result<(), BoxError> {
        let mut looked_up = match self.looked_up.try_lock() {
            Ok(turn) => turn,
            Err(_) if self.peers().all.is_empty() => self.looked_up.lock().await,
            Err(_) => return Ok(()),
        };
        if looked_up.is_some_and(|at| at.elapsed() < MEMORY) {
            return Ok(());
        }
        let mut found = BTreeMap::new();
        for url in &self.urls {
            let port = url.port_u16().unwrap_or(if url.scheme_str() == Some("https") { 443 } else { 80 });
            found.extend(
                tokio::net::lookup_host((host(url), port)).await.into_iter().flatten().map(|address| (address, url)),
            );
        }
        let mut peers = self.peers();
        peers.all.retain(|address, _| found.is_empty() || found.contains_key(address));
        for (address, url) in found {
            if let std::collections::btree_map::Entry::Vacant(slot) = peers.all.entry(address) {
                slot.insert(Peer { channel: self.connect(url, address)?, failed: None });
            }
        }
        *looked_up = (!peers.all.is_empty()).then(Instant::now);
        Ok(())
    }

    fn choose(&self, affinity: Option<Affinity>) -> Option<(SocketAddr, Channel)> {
        let mut peers = self.peers();
        peers.requests += 1;
        let is_well = |peer: &Peer| self.spread == Spread::Evenly && peer.failed.is_none_or(|at| at.elapsed() > MEMORY);
        let well: Vec<_> = peers.all.iter().filter(|(_, peer)| is_well(peer)).collect();
        let chosen = match affinity {
            _ if well.is_empty() => peers.all.iter().min_by_key(|(_, peer)| peer.failed),
            Some(Affinity(key)) => well.into_iter().max_by_key(|(address, _)| hash((key, address))),
            None => Some(well[peers.requests as usize % well.len()]),
        };
        chosen.map(|(address, peer)| (*address, peer.channel.clone()))
    }

    async fn send(self: Arc<Self>, mut request: Request<Body>) -> Result<Response<Body>, BoxError> {
        self.look_up().await?;
        let unknown = || Status::unavailable(format!("the name {} has no address", host(&self.urls[0])));
        let (address, channel) = self.choose(request.extensions().get().copied()).ok_or_else(unknown)?;
        request.headers_mut().extend(self.authorization.clone().map(|value| (http::header::AUTHORIZATION, value)));
        let response = channel.oneshot(request).await;
        let refused = |response: &Response<Body>| {
            Status::from_header_map(response.headers()).is_some_and(|status| status.code() == Code::Unavailable)
        };
        if response.as_ref().map_or(true, refused) {
            self.peers().all.entry(address).and_modify(|peer| peer.failed = Some(Instant::now()));
        }
        response.map_err(|error| Status::unavailable(format!("{address}: {}", forage_core::root_cause(&error))).into())
    }
}

impl Service<Request<Body>> for Pool {
    type Response = Response<Body>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Response<Body>, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        if let Some(parent) = telemetry::current().and_then(|parent| HeaderValue::try_from(parent).ok()) {
            request.headers_mut().insert(telemetry::HEADER, parent);
        }
        Box::pin(self.0.clone().send(request))
    }
}
