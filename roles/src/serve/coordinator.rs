//! Runs a coordinator as a server, for `forage serve coordinator`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use forage_common::failure::Failure;
use forage_coordinator::allow::Allowed;
use forage_coordinator::journal::{FileJournal, Redis};
use forage_coordinator::store::Store;
use forage_coordinator::{Coordinator, Settings};
use forage_rpc::server::Health;
use tokio_util::sync::CancellationToken;

use super::listener::Listener;
use crate::intake;

const DEFAULT_PORT: u16 = 50051;
/// The default of `--allow-hub`: the models of the recipes that ship with Forage.
const SHIPPED_MODELS: &str = "HuggingFaceTB/SmolLM2-*,Qwen/Qwen2.5-*,intfloat/e5-*,facebook/contriever-msmarco,sentence-transformers/all-MiniLM-L6-v2";

#[derive(clap::Args)]
pub struct Arguments {
    /// Where data, groups, weights and results go: a folder, or s3://BUCKET/PREFIX with the AWS_* variables
    #[arg(long, env = "FORAGE_STORE", value_name = "PLACE", default_value = "forage-store")]
    store: String,
    /// Holds the journal and the leader's lease. Without it, the journal is a file in the store's folder
    #[arg(long, env = "FORAGE_REDIS", value_name = "URL", hide_env_values = true)]
    redis: Option<String>,
    /// Starts this cluster's keys, so that several can share one Redis
    #[arg(long, env = "FORAGE_CLUSTER_NAME", value_name = "NAME", default_value = "forage")]
    cluster_name: String,
    /// A folder of the cluster's that recipes may read from
    #[arg(long, env = "FORAGE_ALLOW_PATH", value_name = "DIR", value_delimiter = ',')]
    allow_path: Vec<PathBuf>,
    /// A model, or datasets/OWNER/NAME, that recipes may fetch from the hub. A last * matches any ending
    #[arg(long, env = "FORAGE_ALLOW_HUB", value_name = "ID", value_delimiter = ',', default_value = SHIPPED_MODELS)]
    allow_hub: Vec<String>,
    /// A reward, retrieval or judge server that recipes may call
    #[arg(long, env = "FORAGE_ALLOW_URL", value_name = "URL", value_delimiter = ',')]
    allow_url: Vec<String>,
    /// Accept prompt templates that researchers upload. A template can exhaust this process's memory
    #[arg(long, env = "FORAGE_ALLOW_PROMPTS")]
    allow_prompts: bool,
    /// The largest file that a researcher may upload
    #[arg(long, env = "FORAGE_UPLOAD_MB", value_name = "N", default_value_t = 4000)]
    upload_mb: u32,
    /// How many jobs one researcher may have that are neither finished nor cancelled
    #[arg(long, env = "FORAGE_JOBS_PER_RESEARCHER", value_name = "N", default_value_t = 100)]
    jobs_per_researcher: usize,
    #[command(flatten)]
    listener: Listener,
}

/// Serves until `draining` is cancelled. `name` is the role's name in metrics.
pub async fn run(name: &'static str, arguments: Arguments, draining: CancellationToken) -> Result<(), Failure> {
    let builder = arguments.listener.builder(DEFAULT_PORT)?;
    let coordinator = Coordinator::new(arguments.settings()?);
    let redis = arguments.redis_client()?;

    let server = coordinator.add_services(builder).start().await?;
    let health = server.health.clone();
    let work = async {
        match &redis {
            Some(redis) => Ok(coordinator.campaign(redis, &health, &draining).await?),
            None => lead_alone(&coordinator, Path::new(&arguments.store), &health, &draining).await,
        }
    };
    arguments.listener.serve(name, server, &draining, work).await
}

/// Without Redis there is no election. The only coordinator leads at once, with its journal in the store's folder.
async fn lead_alone(
    coordinator: &Coordinator,
    store_folder: &Path,
    health: &Health,
    draining: &CancellationToken,
) -> Result<(), Failure> {
    let (journal, past_events) = FileJournal::open(&store_folder.join("journal"))?;
    let leading = coordinator.lead(journal, past_events, Duration::ZERO)?;
    health.set(true, true).await;
    match draining.run_until_cancelled(leading).await {
        Some(failure) => Err(failure.into()),
        None => Ok(()),
    }
}

impl Arguments {
    fn settings(&self) -> Result<Settings, Failure> {
        let allowed = self.allowed()?;
        let store = Store::open(&self.store).map_err(|cause| Failure::input(format!("--store: {cause}")))?;
        Ok(Settings {
            store,
            intake: intake::for_coordinator(),
            allowed,
            silence: self.listener.connection.silence(),
            largest_upload: u64::from(self.upload_mb) * 1_000_000,
            most_jobs: self.jobs_per_researcher,
        })
    }

    fn allowed(&self) -> Result<Allowed, Failure> {
        let mut paths = Vec::new();
        for path in &self.allow_path {
            if !path.as_os_str().is_empty() {
                paths.push(std::path::absolute(path).map_err(Failure::input)?);
            }
        }
        Ok(Allowed { paths, hub: self.allow_hub.clone(), urls: self.allow_url.clone(), prompts: self.allow_prompts })
    }

    /// `None` means that the journal is a file.
    fn redis_client(&self) -> Result<Option<Redis>, Failure> {
        let Some(url) = &self.redis else {
            if self.store.contains("://") {
                return Err(Failure::input("a store on S3 needs --redis for the journal"));
            }
            return Ok(None);
        };
        match Redis::new(url, &self.cluster_name, self.listener.connection.silence()) {
            Ok(redis) => Ok(Some(redis)),
            Err(cause) => Err(Failure::input(format!("--redis: {cause}"))),
        }
    }
}
