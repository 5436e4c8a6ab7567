//! One real coordinator process, with simulated actors and a simulated learner that never keep it waiting.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use forage_common::failure::Failure;
use forage_core::task::{Artifact, UpdateStats, Weights};
use forage_proto::v1::finish_task_request::Outcome;
use forage_proto::v1::*;
use forage_service::client;
use forage_service::member::{Duty, Member};
use forage_service::pool::{Access, Pool, Spread};
use forage_service::retry::within;
use forage_service::wire::Wire;
use futures::TryStreamExt;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::measuring::memory_mb;
use super::words::Words;

const ACTORS: usize = 256;
const TRAJECTORIES: usize = 5;
const TOKENS: u32 = 1000;
const WARM_UP: Duration = Duration::from_secs(10);
const SAMPLES: u32 = 6;

struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        drop(self.0.kill().and_then(|()| self.0.wait()));
    }
}

pub async fn measure(folder: &Path, redis_url: &str, seconds: usize) -> Result<Value, Failure> {
    let name = format!("bench-{}", forage_service::random_id(4));
    let (coordinator, address) = start(folder, redis_url, &name).map_err(Failure::run)?;
    let pool = || Pool::new(&address, Access::default(), Spread::ToLeader).map_err(Failure::run);
    submit(folder, pool()?).await?;
    let mut redis = redis::Client::open(redis_url).and_then(|client| client.get_connection()).map_err(Failure::run)?;

    let (trained, group, mut workers) = (Arc::new(AtomicUsize::new(0)), Arc::new(group()), JoinSet::new());
    for role in [WorkerRole::Learner].into_iter().chain([WorkerRole::Actor; ACTORS]) {
        let (member, trained, group) =
            (Member::new(role, client::coordinator(pool()?), CancellationToken::new()), trained.clone(), group.clone());
        workers.spawn(async move {
            let work = |duty| async {
                let worked = if role == WorkerRole::Actor {
                    act(&member, duty, &group).await
                } else {
                    learn(&member, duty, &trained).await
                };
                worked.map_err(|status| status.to_string())
            };
            member.during(member.serve_jobs(work)).await
        });
    }
    tokio::time::sleep(WARM_UP).await;
    let (started, before, mut own_memory, mut redis_memory) =
        (Instant::now(), trained.load(Ordering::Relaxed), Vec::new(), Vec::new());
    for _ in 0..SAMPLES {
        tokio::time::sleep(Duration::from_secs(seconds as u64) / SAMPLES).await;
        own_memory.push(memory_mb(coordinator.0.id(), "VmRSS"));
        let info: redis::InfoDict = redis::cmd("INFO").arg("memory").query(&mut redis).map_err(Failure::run)?;
        redis_memory.push(info.get::<u64>("used_memory").map(|bytes| bytes / 1000));
    }
    let (groups, elapsed) = (trained.load(Ordering::Relaxed) - before, started.elapsed().as_secs_f64());
    drop((workers, coordinator));
    redis::cmd("DEL").arg(&forage_coordinator::journal::Redis::keys(&name)).exec(&mut redis).map_err(Failure::run)?;
    Ok(json!({
        "actors": ACTORS,
        "group_kb": prost::Message::encoded_len(&*group) / 1000,
        "groups_per_second": groups as f64 / elapsed,
        "coordinator_memory_mb": own_memory,
        "redis_memory_kb": redis_memory,
    }))
}

fn start(folder: &Path, redis_url: &str, name: &str) -> std::io::Result<(Process, String)> {
    let mut command = Command::new(std::env::current_exe()?);
    std::env::vars().filter(|(name, _)| name.starts_with("FORAGE_")).for_each(|(name, _)| _ = command.env_remove(name));
    command
        .args(["serve", "coordinator", "--listen", "127.0.0.1:0", "--cluster-name", name])
        .env("FORAGE_REDIS", redis_url);
    let mut process = Process(
        command
            .arg("--store")
            .arg(folder.join("store"))
            .arg("--allow-path")
            .arg(folder)
            .stdout(Stdio::piped())
            .spawn()?,
    );
    let line = process.0.stdout.take().and_then(|out| BufReader::new(out).lines().next()).transpose()?;
    let address = line.and_then(|line| Some(line.strip_prefix("Listening on ")?.to_owned()));
    Ok((process, address.ok_or_else(|| std::io::Error::other("the coordinator did not start"))?))
}

/// The papers' batch size, with a lag so that the actors never wait for the learner.
async fn submit(folder: &Path, pool: Pool) -> Result<(), Failure> {
    let (data, rows) = (folder.join("train.jsonl"), forage_data::synthetic::generate("train", 5000, 1));
    std::fs::write(&data, rows.iter().map(|row| format!("{row}\n")).collect::<String>()).map_err(Failure::run)?;
    let recipe = json!({
        "model": {"name": "HuggingFaceTB/SmolLM2-135M-Instruct"},
        "data": {"train": data},
        "rewards": [{"kind": "format"}],
        "train": {"steps": 1_000_000, "groups_per_step": 512, "max_lag": 2},
    });
    let request = SubmitJobRequest { recipe: recipe.to_string(), ..Default::default() };
    Ok(within(WARM_UP, || async { client::jobs(pool.clone()).submit_job(request.clone()).await }).await.map(drop)?)
}

/// Every token is the policy's, which is the most that a group of this length can weigh.
fn group() -> Group {
    let draws = (0..TOKENS).map(|position| Draw { token: 20_000 + position, logprob: -1.5, allowed: Vec::new() });
    let trajectory = Trajectory {
        prompt: vec![1],
        spans: vec![Span { policy: draws.collect(), environment: Vec::new() }],
        texts: vec![Words::new("text").text(TOKENS as usize * 3 / 4)],
        score: Some(Score::default()),
        ..Default::default()
    };
    Group { trajectories: vec![trajectory; TRAJECTORIES], ..Default::default() }
}

async fn act(member: &Member, duty: Duty, group: &Group) -> Result<(), Status> {
    let mut coordinator = member.coordinator.clone();
    loop {
        let request = LeaseTaskRequest { job_id: duty.job_id.clone(), worker_id: member.id.clone() };
        let LeaseTaskResponse { lease_id, task } = coordinator.lease_task(request).await?.into_inner();
        let (lease, policy) = (member.hold(lease_id), task.and_then(|task| task.policy));
        // The id makes each group's content, and so its file, new.
        let group = Group {
            example_id: lease.id.clone(),
            policy_version: policy.map_or(0, |weights| weights.version),
            ..group.clone()
        };
        coordinator
            .finish_task(FinishTaskRequest { lease_id: lease.id.clone(), outcome: Some(Outcome::Group(group)) })
            .await?;
    }
}

async fn learn(member: &Member, Duty { job_id, artifacts, .. }: Duty, trained: &AtomicUsize) -> Result<(), Status> {
    let mut coordinator = member.coordinator.clone();
    for version in 1_u32.. {
        let mut groups = coordinator.get_batch(GetBatchRequest { job_id: job_id.clone(), version }).await?.into_inner();
        while groups.try_next().await?.is_some() {
            trained.fetch_add(1, Ordering::Relaxed);
        }
        let content = Bytes::from(version.to_string());
        let artifact = Artifact::of(&content);
        artifacts.upload(&artifact, content).await?;
        let (weights, stats) = (Some(Weights { version, artifact }.to_wire()), Some(UpdateStats::default().to_wire()));
        coordinator
            .commit_update(CommitUpdateRequest {
                job_id: job_id.clone(),
                worker_id: member.id.clone(),
                weights,
                stats,
                ..Default::default()
            })
            .await?;
    }
    Ok(())
}
