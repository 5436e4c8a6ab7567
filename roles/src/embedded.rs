//! A cluster of one job in this process: the same five services, talking gRPC over loopback.

use std::num::NonZeroU32;
use std::path::Path;
use std::time::Duration;

use forage_actor::Peers;
use forage_common::failure::Failure;
use forage_common::progress::Progress;
use forage_coordinator::admission::Prepared;
use forage_coordinator::journal::FileJournal;
use forage_coordinator::state::Record;
use forage_coordinator::store::Store;
use forage_coordinator::{Coordinator, Leader, Settings};
use forage_core::job::JobSpec;
use forage_job_client::Client;
use forage_job_client::state::require_finished;
use forage_job_client::watch::Watch;
use forage_judge_svc::JudgeHost;
use forage_model::decoder::SharedDecoder;
use forage_model::ranks::Ranks;
use forage_proto::v1::WorkerRole;
use forage_results::{History, RunFolder};
use forage_retriever_svc::RetrieverHost;
use forage_service::auth::Tokens;
use forage_service::member::Member;
use forage_service::server::{Builder, Listening};
use forage_service::{client, random_id};
use futures::future::try_join_all;
use tokio_util::sync::CancellationToken;

use crate::identity::check_same_run;
use crate::intake;
use crate::worker::{Role, Worker};

const REQUESTS_PER_SECOND: NonZeroU32 = NonZeroU32::new(1000).unwrap();
const JOB: &str = "run";
/// No role can die alone here.
const SILENCE: Duration = Duration::from_secs(3600);

/// Runs the job, or resumes it, and writes its results to `out`.
pub async fn run(prepared: Prepared, out: &Path, progress: &Progress) -> Result<History, Failure> {
    forage_model::shim::keep_freed_memory();
    // Other users of this machine can reach the port too.
    let (socket, [worker_token, own_token]) = (Listening::on_loopback()?, [(); 2].map(|()| random_id(16)));
    let workers = workers(&socket, &worker_token);
    progress.status("loading the models");
    for worker in &workers {
        worker.preload(&prepared.spec).await?;
    }

    let folder = RunFolder::claim(out)?;
    let (journal, history) = FileJournal::open(&folder.state().join("journal"))?;
    let store = Store::in_folder(&folder.state()).map_err(Failure::run)?;
    let settings = Settings {
        store,
        intake: intake::for_coordinator(),
        allowed: Default::default(),
        silence: SILENCE,
        largest_upload: 0,
        most_jobs: 1,
    };
    let coordinator = Coordinator::new(settings);
    let leading = coordinator.lead(journal, history, Duration::ZERO)?;

    let mut builder = workers
        .iter()
        .fold(coordinator.add_services(Builder::on_loopback()), |server, worker| worker.add_service(server));
    let tokens = format!("worker worker {worker_token}\nuser admin {own_token}");
    builder.tokens = Some(Tokens::parse(&tokens, REQUESTS_PER_SECOND).map_err(Failure::run)?);
    let client = Client { jobs: client::jobs(socket.pool(Some(own_token))), patience: SILENCE };
    let mut server = builder.start_on(socket).await?;

    let job = async {
        let leader = coordinator.leader()?;
        let spec = open_job(&leader, prepared, out, progress).await?;
        let watch = async {
            wait_for_workers(&leader).await?;
            let job = client.get(JOB).await?;
            let (job, history) = Watch { client: &client, progress, job, spec, waits: true }.run(Some(&folder)).await?;
            require_finished(&job).map_err(Failure::run)?;
            leader.tidy().await?;
            Ok(history)
        };
        tokio::select! {
            history = watch => history,
            Err(failure) = try_join_all(workers.into_iter().map(Worker::work)) => Err(failure),
        }
    };
    tokio::select! {
        biased;
        failure = leading => Err(failure.into()),
        failure = server.failure() => Err(failure.into()),
        history = job => history,
    }
}

fn workers(socket: &Listening, token: &str) -> [Worker; 4] {
    let (pool, decoder) = (|| socket.pool(Some(token.to_owned())), SharedDecoder::default());
    let member = |role| Member::new(role, client::coordinator(pool()), CancellationToken::new());
    let peers = Peers { retriever: client::retriever(pool()), judge: client::judge(pool()) };
    [
        Worker::new(member(WorkerRole::Actor), |_| Role::Actor(decoder.clone(), peers)),
        Worker::new(member(WorkerRole::Learner), |_| Role::Learner(decoder, Ranks::ALONE)),
        Worker::new(member(WorkerRole::Judge), |member| Role::Judge(JudgeHost::new(member))),
        Worker::new(member(WorkerRole::Retriever), |member| Role::Retriever(RetrieverHost::new(member))),
    ]
}

/// So that the user is not told of a wait that lasts a moment.
async fn wait_for_workers(leader: &Leader) -> Result<(), Failure> {
    while leader.read(|cluster| cluster.workers().len() < 4).await? {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    Ok(())
}

async fn open_job(leader: &Leader, prepared: Prepared, out: &Path, progress: &Progress) -> Result<JobSpec, Failure> {
    let mut spec = prepared.spec.clone();
    match leader.read(|cluster| cluster.job(JOB).ok().map(|job| (job.spec.clone(), job.version()))).await? {
        None => leader.admit(JOB, Record::default(), prepared).await?,
        Some((before, version)) => {
            check_same_run(&before, &mut spec, version)
                .map_err(|cause| Failure::input(format!("{}: {cause}", out.display())))?;
            progress.say(&format!("Resuming {}", out.display()));
            leader.carry_on(JOB, spec.clone().into()).await?;
        }
    }
    leader.sweep_blobs(JOB).await?;
    Ok(spec)
}
