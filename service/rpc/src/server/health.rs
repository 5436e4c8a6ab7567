//! Reports a server's health, to gRPC health checks and to the HTTP readiness probe.

use forage_telemetry::metrics;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

/// In gRPC's health protocol, the empty name stands for the server as a whole.
const WHOLE_SERVER: &str = "";

/// A handle that sets what a server's health checks answer.
#[derive(Clone)]
pub struct Health {
    pub(super) reporter: HealthReporter,
    pub(super) service_names: Vec<&'static str>,
}

impl Health {
    /// `ready` is the status of the process, and `serving` is the status of each of its services.
    ///
    /// They differ for a standby coordinator, which is ready but does not serve.
    pub async fn set(&self, ready: bool, serving: bool) {
        metrics::set_ready(ready);
        for name in &self.service_names {
            self.reporter.set_service_status(name, status(serving)).await;
        }
        self.reporter.set_service_status(WHOLE_SERVER, status(ready)).await;
    }

    pub(super) async fn set_serving(&self) {
        self.set(true, true).await;
    }

    pub(super) async fn set_not_ready(&self) {
        self.set(false, false).await;
    }
}

fn status(is_up: bool) -> ServingStatus {
    if is_up { ServingStatus::Serving } else { ServingStatus::NotServing }
}
