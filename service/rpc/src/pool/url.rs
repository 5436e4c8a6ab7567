//! Parses a server's URL, and finds the addresses behind it.

use std::net::SocketAddr;

use http::Uri;

/// Parses an http or https URL. One that has no scheme is taken to be http.
pub(super) fn parse(text: &str) -> Result<Uri, String> {
    let parsed = if text.contains("://") { text.parse::<Uri>() } else { format!("http://{text}").parse() };
    match parsed {
        Ok(url) if is_http_with_host(&url) => Ok(url),
        _ => Err(format!("{text:?} is not an address such as https://host:50051")),
    }
}

fn is_http_with_host(url: &Uri) -> bool {
    let has_host = url.host().is_some_and(|host| !host.is_empty());
    has_host && matches!(url.scheme_str(), Some("http" | "https"))
}

pub(super) fn is_https(url: &Uri) -> bool {
    url.scheme_str() == Some("https")
}

/// The URL's host, without the brackets around an IPv6 address.
pub(super) fn host(url: &Uri) -> &str {
    url.host().unwrap_or_default().trim_matches(['[', ']'])
}

/// Looks the URL's host up in DNS. A look-up that fails gives no addresses.
pub(super) async fn resolve(url: &Uri) -> Vec<SocketAddr> {
    let default_port = if is_https(url) { 443 } else { 80 };
    let port = url.port_u16().unwrap_or(default_port);
    match tokio::net::lookup_host((host(url), port)).await {
        Ok(addresses) => addresses.collect(),
        Err(_) => Vec::new(),
    }
}
