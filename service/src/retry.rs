//! How a failed call is tried again. An outage is waited out, since it is no fault of the request.

use std::error::Error;
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder};
use tonic::{Code, Status};

pub const TRIES: u32 = 3;
/// An outage shorter than this is a restart or a change of leader, and not worth a warning.
const WORTH_A_WARNING: Duration = Duration::from_secs(10);

fn pauses() -> impl Iterator<Item = Duration> {
    let (shortest, longest) = (Duration::from_millis(25), Duration::from_millis(500));
    ExponentialBuilder::new().with_min_delay(shortest).with_max_delay(longest).with_jitter().without_max_times().build()
}

/// Whether the server was not reached, was not ready or went away. Only a status made on this side has a source.
pub fn is_outage(status: &Status) -> bool {
    matches!(status.code(), Code::Unavailable | Code::Cancelled) || status.source().is_some()
}

/// Repeats `call` until the server answers, or until an outage has lasted for `patience`.
pub async fn within<T, Call>(patience: Duration, mut call: impl FnMut() -> Call) -> Result<T, Status>
where
    Call: Future<Output = Result<T, Status>>,
{
    let (mut since, mut warned, mut pauses) = (None, false, pauses());
    loop {
        let status = match call().await {
            Err(status) if is_outage(&status) => status,
            outcome => return outcome,
        };
        let lasted = since.get_or_insert_with(Instant::now).elapsed();
        if lasted >= patience {
            return Err(status);
        }
        if lasted > WORTH_A_WARNING && !std::mem::replace(&mut warned, true) {
            tracing::warn!("still trying: {}", status.message());
        }
        tokio::time::sleep(pauses.next().unwrap_or_default()).await;
    }
}

/// Repeats `call` until the server answers.
pub async fn persist<T, Call>(call: impl FnMut() -> Call) -> Result<T, Status>
where
    Call: Future<Output = Result<T, Status>>,
{
    within(Duration::MAX, call).await
}

/// Makes up to [`TRIES`] tries of at most `limit` each. An outage uses no try, but ends as `UNAVAILABLE` once it has
/// lasted as long as all of them could. A refusal is final.
pub async fn retry<T, Call>(limit: Duration, mut call: impl FnMut() -> Call) -> Result<T, Status>
where
    Call: Future<Output = Result<T, Status>>,
{
    let (mut tries, mut pauses) = (1, pauses());
    let mut call_in_time = || {
        let reply = tokio::time::timeout(limit, call());
        async move { reply.await.map_err(|_| Status::deadline_exceeded(format!("no reply within {limit:?}"))).flatten() }
    };
    loop {
        match within(limit * TRIES, &mut call_in_time).await {
            Err(status) if is_outage(&status) => return Err(Status::unavailable(status.message())),
            Err(status) if tries < TRIES && may_pass(&status) => {
                tokio::time::sleep(pauses.next().unwrap_or_default()).await
            }
            outcome => return outcome,
        }
        tries += 1;
    }
}

fn may_pass(status: &Status) -> bool {
    use Code::{Aborted, DeadlineExceeded, Internal, ResourceExhausted, Unknown};
    matches!(status.code(), Aborted | DeadlineExceeded | Internal | ResourceExhausted | Unknown)
}

/// Whether a service failed for a reason that every other example of the job would meet too.
pub fn dooms_job(status: &Status) -> bool {
    matches!(
        status.code(),
        Code::Unavailable | Code::FailedPrecondition | Code::Unauthenticated | Code::PermissionDenied
    )
}
