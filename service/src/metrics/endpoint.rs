//! Serves the metrics to Prometheus, and liveness and readiness to probes that cannot speak gRPC over TLS.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Router;
use axum::routing::get;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;

use super::{COUNTERS, GAUGES, Gauge, HISTOGRAMS, Table, activity, lock};

const MEMORY: Gauge = Gauge("memory_bytes", "The process's resident memory");
/// Every scraper and promtool read this one. It differs from OpenMetrics in that a counter's whole name is its family's.
const TEXT_FORMAT: &str = "text/plain; version=0.0.4; charset=utf-8";

pub(crate) static READY: AtomicBool = AtomicBool::new(false);

#[derive(Debug)]
struct Tables;

impl Collector for Tables {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        encode(&GAUGES, MetricType::Gauge, &mut encoder, |value| ConstGauge::new(*value))?;
        encode(&COUNTERS, MetricType::Counter, &mut encoder, |value| ConstGauge::new(*value))?;
        encode(&HISTOGRAMS, MetricType::Histogram, &mut encoder, Clone::clone)
    }
}

fn encode<Value, Metric: EncodeMetric>(
    table: &Table<Value>,
    kind: MetricType,
    encoder: &mut DescriptorEncoder,
    metric: impl Fn(&Value) -> Metric,
) -> fmt::Result {
    for ((name, help), series) in lock(table).iter().filter(|(_, series)| !series.is_empty()) {
        let name = format!("{name}{}", if matches!(kind, MetricType::Counter) { "_total" } else { "" });
        let mut family = encoder.encode_descriptor(&name, help, None, kind)?;
        for (labels, value) in series {
            metric(value).encode(family.encode_family(labels)?)?;
        }
    }
    Ok(())
}

/// `field` is one of /proc's, such as `VmRSS`.
pub fn memory_bytes(process: u32, field: &str) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let kibibytes: u64 = status.split_once(&format!("{field}:"))?.1.split_whitespace().next()?.parse().ok()?;
    Some(kibibytes * 1024)
}

/// Serves /metrics, /ready and /live until the process ends. `refresh` runs before each scrape.
pub async fn serve(address: SocketAddr, role: &'static str, refresh: fn()) -> std::io::Result<SocketAddr> {
    let mut registry = Registry::with_prefix_and_labels("forage", [("role".into(), role.into())].into_iter());
    registry.register_collector(Box::new(Tables));
    let (registry, listener) = (Arc::new(registry), TcpListener::bind(address).await?);
    let scrape = move || async move {
        refresh();
        activity::count_time(0);
        MEMORY.replace(memory_bytes(std::process::id(), "VmRSS").map(|bytes| ([], bytes as f64)));
        let mut page = String::new();
        text::encode(&mut page, &registry)
            .map(|()| ([(CONTENT_TYPE, TEXT_FORMAT)], page))
            .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
    };
    let bound = listener.local_addr()?;
    let ready = async || if READY.load(Ordering::Relaxed) { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    let routes = Router::new().route("/metrics", get(scrape)).route("/ready", get(ready)).route("/live", get(()));
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(bound)
}
