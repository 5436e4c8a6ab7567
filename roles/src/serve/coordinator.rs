//! `forage serve coordinator`.

use std::path::PathBuf;
use std::time::Duration;

use forage_common::failure::Failure;
use forage_coordinator::allow::Allowed;
use forage_coordinator::journal::{FileJournal, Redis};
use forage_coordinator::store::Store;
use forage_coordinator::{Coordinator, Settings};
use tokio_util::sync::CancellationToken;

use super::listener::Listener;
use crate::intake;

const PORT: u16 = 50051;
/// The models of the recipes that ship with Forage.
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

pub async fn run(name: &'static str, arguments: Arguments, draining: CancellationToken) -> Result<(), Failure> {
    let Arguments {
        store,
        redis,
        cluster_name,
        allow_path,
        allow_hub,
        allow_url,
        allow_prompts,
        upload_mb,
        jobs_per_researcher,
        listener,
    } = arguments;
    let (builder, silence) = (listener.builder(PORT)?, listener.connection.silence());
    let paths = allow_path.iter().filter(|path| !path.as_os_str().is_empty()).map(std::path::absolute);
    let allowed = Allowed {
        paths: paths.collect::<Result<_, _>>().map_err(Failure::input)?,
        hub: allow_hub,
        urls: allow_url,
        prompts: allow_prompts,
    };
    let coordinator = Coordinator::new(Settings {
        store: Store::open(&store).map_err(|cause| Failure::input(format!("--store: {cause}")))?,
        intake: intake::for_coordinator(),
        allowed,
        silence,
        largest_upload: u64::from(upload_mb) * 1_000_000,
        most_jobs: jobs_per_researcher,
    });
    let redis = redis.map(|url| Redis::new(&url, &cluster_name, silence)).transpose();
    let redis = redis.map_err(|cause| Failure::input(format!("--redis: {cause}")))?;
    if redis.is_none() && store.contains("://") {
        return Err(Failure::input("a store on S3 needs --redis for the journal"));
    }

    let server = coordinator.add_services(builder).start().await?;
    let health = server.health.clone();
    let work = async {
        if let Some(redis) = &redis {
            return Ok(coordinator.campaign(redis, &health, &draining).await?);
        }
        let (journal, history) = FileJournal::open(&PathBuf::from(&store).join("journal"))?;
        let leading = coordinator.lead(journal, history, Duration::ZERO)?;
        health.set(true, true).await;
        draining.run_until_cancelled(leading).await.map_or(Ok(()), |failure| Err(failure.into()))
    };
    listener.serve(name, server, &draining, work).await
}
