//! The three types of metric. Each holds only a name and a help text, so that it can be a constant.
//!
//! Names are given without the `forage_` prefix. Labels are pairs of a name and a value.

use std::time::Duration;

use super::families::{COUNTERS, GAUGES, HISTOGRAMS};

/// A value that goes up and down: `Gauge(name, help)`.
pub struct Gauge(pub &'static str, pub &'static str);

impl Gauge {
    /// Sets the series that has these labels.
    pub fn set(&self, labels: &[(&'static str, &str)], value: f64) {
        let Self(name, help) = *self;
        GAUGES.update(name, help, |metric| {
            metric.series(labels).set(value);
        });
    }

    /// Sets the given series, and removes all the others.
    pub fn replace<'a, const N: usize>(&self, series: impl IntoIterator<Item = ([(&'static str, &'a str); N], f64)>) {
        let Self(name, help) = *self;
        // The caller's iterator must not run while the gauges are locked.
        let series: Vec<_> = series.into_iter().collect();
        GAUGES.update(name, help, |metric| {
            metric.clear();
            for (labels, value) in series {
                metric.series(&labels).set(value);
            }
        });
    }

    /// Removes every series.
    pub fn clear(&self) {
        let Self(name, help) = *self;
        GAUGES.update(name, help, |metric| metric.clear());
    }
}

/// A total that only grows: `Counter(name, help)`. Prometheus sees the name with `_total` at its end.
pub struct Counter(pub &'static str, pub &'static str);

impl Counter {
    /// Adds to the series that has these labels. Adding 0 creates the series, so that `rate()` sees its first rise.
    pub fn add(&self, labels: &[(&'static str, &str)], amount: f64) {
        let Self(name, help) = *self;
        COUNTERS.update(name, help, |metric| {
            metric.series(labels).inc_by(amount);
        });
    }

    /// Brings the series that has these labels to a total that is counted elsewhere.
    pub fn follow(&self, labels: &[(&'static str, &str)], total: f64) {
        let Self(name, help) = *self;
        COUNTERS.update(name, help, |metric| {
            let counter = metric.series(labels);
            counter.inc_by(total - counter.get());
        });
    }
}

/// A distribution of durations, in seconds: `Histogram(name, help)`.
pub struct Histogram(pub &'static str, pub &'static str);

impl Histogram {
    /// Records one duration in the series that has these labels.
    pub fn observe(&self, labels: &[(&'static str, &str)], time: Duration) {
        let Self(name, help) = *self;
        HISTOGRAMS.update(name, help, |metric| metric.series(labels).observe(time.as_secs_f64()));
    }
}
