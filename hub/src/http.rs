//! Sends HTTP requests to the hub.

use std::time::Duration;

use forage_core::root_cause;
use reqwest::redirect::Policy;
use reqwest::{Client, Method, Response, StatusCode};

use crate::environment;
use crate::error::Cause;
use crate::names::is_safe_segment;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// The longest that the hub may send nothing. A whole download may take longer.
const READ_TIMEOUT: Duration = Duration::from_secs(300);
const MAX_REDIRECTS: usize = 10;

/// Requests `url_path` from the hub. Returns `None` if the hub has no such file.
pub(crate) async fn request(method: Method, url_path: &str) -> Result<Option<Response>, Cause> {
    if environment::is_offline() {
        return Err("it is not in the cache while HF_HUB_OFFLINE is set".into());
    }
    // HEAD asks for a file's metadata. That is in the hub's own reply, and not in the reply of the storage behind it.
    let redirects = if method == Method::HEAD { same_host_redirects() } else { Policy::limited(MAX_REDIRECTS) };
    let client =
        Client::builder().redirect(redirects).connect_timeout(CONNECT_TIMEOUT).read_timeout(READ_TIMEOUT).build()?;

    let mut request = client.request(method, format!("{}/{url_path}", environment::endpoint()));
    if let Some(token) = environment::token() {
        request = request.bearer_auth(token.trim());
    }
    let response =
        request.send().await.map_err(|error| format!("the hub cannot be reached: {}", root_cause(&error)))?;

    let status = response.status();
    if status == StatusCode::NOT_FOUND {
        Ok(None)
    } else if status.is_client_error() {
        Err(format!("the hub answered {status}: check the name, and HF_TOKEN if it is gated").into())
    } else if status.is_server_error() {
        Err(format!("the hub answered {status}").into())
    } else {
        Ok(Some(response))
    }
}

/// Follows redirects only while they stay on the host of the first request.
fn same_host_redirects() -> Policy {
    Policy::custom(|attempt| match attempt.previous() {
        [first, later @ ..] if later.len() < MAX_REDIRECTS && first.host() == attempt.url().host() => attempt.follow(),
        _ => attempt.stop(),
    })
}

/// The commit that the hub served a file from.
pub(crate) fn commit(response: &Response) -> Option<String> {
    header_as_file_name(response, "x-repo-commit")
}

/// The hash of a file's content. A file in Git LFS has it in `x-linked-etag`.
pub(crate) fn etag(response: &Response) -> Option<String> {
    header_as_file_name(response, "x-linked-etag").or_else(|| header_as_file_name(response, "etag"))
}

/// A header's value without an ETag's quoting. It will name a file in the cache, so an unsafe value counts as missing.
fn header_as_file_name(response: &Response, name: &str) -> Option<String> {
    let quoted = response.headers().get(name)?.to_str().ok()?;
    let value = quoted.trim_start_matches("W/").trim_matches('"');
    if is_safe_segment(value) { Some(value.to_owned()) } else { None }
}
