//! Holds a prometheus-client `Family` for each metric that the process has used.
//!
//! The library stores and encodes the series. This file adds the two things that it lacks: a metric needs no
//! registration before its first use, and all of a job's series can be removed at once.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::sync::atomic::AtomicU64;

use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::TypedMetric;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

const JOB_LABEL: &str = "job_id";

pub(super) static GAUGES: Families<Gauge<f64, AtomicU64>> = Families::new(Gauge::default);
pub(super) static COUNTERS: Families<Counter<f64, AtomicU64>> = Families::new(Counter::default);
pub(super) static HISTOGRAMS: Families<Histogram> = Families::new(duration_histogram);

/// The buckets double from 2 ms to about 9 minutes.
fn duration_histogram() -> Histogram {
    Histogram::new(exponential_buckets(0.002, 2.0, 19))
}

/// Removes every series of a job that this process no longer works on.
pub fn forget_job(id: &str) {
    GAUGES.forget_job(id);
    COUNTERS.forget_job(id);
    HISTOGRAMS.forget_job(id);
}

/// Pairs of a label's name and its value.
type Labels = Vec<(&'static str, String)>;

/// The families of one type of metric, by name.
pub(super) struct Families<Series> {
    new_series: fn() -> Series,
    by_name: Mutex<BTreeMap<&'static str, Metric<Series>>>,
}

pub(super) struct Metric<Series> {
    help: &'static str,
    family: Family<Labels, Series>,
    /// The labels of the series that belong to a job. A `Family` cannot list its own series.
    job_series: HashSet<Labels>,
}

impl<Series> Families<Series> {
    const fn new(new_series: fn() -> Series) -> Self {
        Self { new_series, by_name: Mutex::new(BTreeMap::new()) }
    }

    /// Runs `change` on a metric, which is created on first use. A scrape never sees half of a change.
    pub(super) fn update(&self, name: &'static str, help: &'static str, change: impl FnOnce(&mut Metric<Series>)) {
        let mut by_name = self.by_name.lock();
        let metric = by_name.entry(name).or_insert_with(|| Metric {
            help,
            family: Family::new_with_constructor(self.new_series),
            job_series: HashSet::new(),
        });
        change(metric);
    }

    fn forget_job(&self, id: &str) {
        let job_label = (JOB_LABEL, id.to_owned());
        for metric in self.by_name.lock().values_mut() {
            for labels in metric.job_series.extract_if(|labels| labels.contains(&job_label)) {
                metric.family.remove(&labels);
            }
        }
    }
}

impl<Series: EncodeMetric + TypedMetric> Families<Series> {
    fn encode(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        for (name, metric) in self.by_name.lock().iter() {
            if !EncodeMetric::is_empty(&metric.family) {
                metric.family.encode(encoder.encode_descriptor(name, metric.help, None, Series::TYPE)?)?;
            }
        }
        Ok(())
    }
}

impl<Series: Clone> Metric<Series> {
    /// A handle to the series that has these labels, which is created on first use.
    pub(super) fn series(&mut self, labels: &[(&'static str, &str)]) -> Series {
        let labels: Labels = labels.iter().map(|&(name, value)| (name, value.to_owned())).collect();
        let series = self.family.get_or_create_owned(&labels);
        if labels.iter().any(|(name, _)| *name == JOB_LABEL) {
            self.job_series.insert(labels);
        }
        series
    }

    /// Removes every series.
    pub(super) fn clear(&mut self) {
        self.family.clear();
        self.job_series.clear();
    }
}

/// Shows all the families to a `Registry`. `Registry::register` is not used, since it would alter the help texts by
/// adding a full stop.
#[derive(Debug)]
pub(super) struct AllFamilies;

impl Collector for AllFamilies {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        GAUGES.encode(&mut encoder)?;
        COUNTERS.encode(&mut encoder)?;
        HISTOGRAMS.encode(&mut encoder)
    }
}
