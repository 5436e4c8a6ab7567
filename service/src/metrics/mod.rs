//! The process's metrics. Each is a constant beside the code that sets it, and docs/monitoring.md lists them all.
//!
//! Label values are job ids and names from a recipe, never users' text.

mod activity;
mod endpoint;

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use prometheus_client::metrics::histogram::{self, exponential_buckets};

pub use self::activity::Busy;
pub(crate) use self::endpoint::READY;
pub use self::endpoint::{memory_bytes, serve};

type Labels = Vec<(&'static str, String)>;
type Table<Value> = Mutex<BTreeMap<Name, BTreeMap<Labels, Value>>>;

static GAUGES: Table<f64> = Mutex::new(BTreeMap::new());
static COUNTERS: Table<f64> = Mutex::new(BTreeMap::new());
static HISTOGRAMS: Table<histogram::Histogram> = Mutex::new(BTreeMap::new());

/// Without the prefix, and with its help text.
type Name = (&'static str, &'static str);

pub struct Gauge(pub &'static str, pub &'static str);

/// Its name gets `_total`.
pub struct Counter(pub &'static str, pub &'static str);

/// Of seconds, from 2 ms to 9 minutes.
pub struct Histogram(pub &'static str, pub &'static str);

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn owned(labels: &[(&'static str, &str)]) -> Labels {
    labels.iter().map(|&(name, value)| (name, value.to_owned())).collect()
}

impl Gauge {
    pub fn set(&self, labels: &[(&'static str, &str)], value: f64) {
        lock(&GAUGES).entry((self.0, self.1)).or_default().insert(owned(labels), value);
    }

    /// Sets every series at once, and ends the others.
    pub fn replace<'a, const N: usize>(&self, series: impl IntoIterator<Item = ([(&'static str, &'a str); N], f64)>) {
        let series = series.into_iter().map(|(labels, value)| (owned(&labels), value)).collect();
        lock(&GAUGES).insert((self.0, self.1), series);
    }

    pub fn clear(&self) {
        lock(&GAUGES).remove(&(self.0, self.1));
    }
}

impl Counter {
    /// Adding 0 starts a series, so that a rate can see its first rise.
    pub fn add(&self, labels: &[(&'static str, &str)], amount: f64) {
        *lock(&COUNTERS).entry((self.0, self.1)).or_default().entry(owned(labels)).or_default() += amount;
    }

    /// For a total that is kept elsewhere.
    pub fn follow(&self, labels: &[(&'static str, &str)], total: f64) {
        lock(&COUNTERS).entry((self.0, self.1)).or_default().insert(owned(labels), total);
    }
}

impl Histogram {
    pub fn observe(&self, labels: &[(&'static str, &str)], time: Duration) {
        let new = || histogram::Histogram::new(exponential_buckets(0.002, 2.0, 19));
        lock(&HISTOGRAMS)
            .entry((self.0, self.1))
            .or_default()
            .entry(owned(labels))
            .or_insert_with(new)
            .observe(time.as_secs_f64());
    }
}

/// Ends every series of a job that this process no longer works on.
pub fn forget_job(id: &str) {
    let label = ("job_id", id.to_owned());
    for table in [&GAUGES, &COUNTERS] {
        lock(table).values_mut().for_each(|series| series.retain(|labels, _| !labels.contains(&label)));
    }
}

/// Reports a version of the weights that this process has sent or received.
pub fn weights_synced(time: Duration, bytes: u64) {
    Histogram("weight_sync_seconds", "Time for a learner to publish a version, or an actor to load one")
        .observe(&[], time);
    Counter("weight_sync_bytes", "What a version takes to catch up with, or what an actor downloaded")
        .add(&[], bytes as f64);
}
