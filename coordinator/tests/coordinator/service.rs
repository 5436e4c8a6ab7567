use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use forage_coordinator::admission::Prepared;
use forage_coordinator::journal::{FileJournal, JournalError};
use forage_coordinator::state::Record;
use forage_coordinator::store::Store;
use forage_coordinator::{Coordinator, Settings};
use forage_core::example::{Example, Passage};
use forage_core::task::{Artifact, Task, UpdateStats, Weights};
use forage_core::trajectory::{Group, Trajectory, Transcript};
use forage_data::Shelf;
use forage_proto::v1::finish_task_request::Outcome;
use forage_proto::v1::{CommitUpdateRequest, FinishTaskRequest, GetBatchRequest, LeaseTaskRequest};
use forage_service::artifacts::Artifacts;
use forage_service::client;
use forage_service::server::{Builder, Server};
use forage_service::wire::{Wire, required};
use tokio::task::JoinHandle;
use tonic::Code;

struct Served {
    coordinator: Coordinator,
    artifacts: Artifacts,
    leading: JoinHandle<JournalError>,
    _server: Server,
}

fn shelf(name: &str, count: usize) -> Shelf {
    let mut shelf = Shelf::new().unwrap();
    for id in (0..count).map(|index| format!("{name}{index}")) {
        shelf
            .push(&Example { profile: vec![Passage { id: "0".into(), text: id.clone() }], id, ..Example::default() })
            .unwrap();
    }
    shelf
}

/// One job of three steps with a group each, and this many held-out rows.
async fn serve(folder: &Path, held_out: usize) -> Served {
    let (store, intake) = (Store::in_folder(folder).unwrap(), Arc::new(|_| unreachable!()));
    let coordinator = Coordinator::new(Settings {
        store,
        intake,
        allowed: Default::default(),
        silence: Duration::from_secs(60),
        largest_upload: 0,
        most_jobs: 1,
    });
    let (journal, history) = FileJournal::open(&folder.join("journal")).unwrap();
    let leading = tokio::spawn(coordinator.lead(journal, history, Duration::ZERO).unwrap());
    let spec = crate::spec(|recipe| {
        (recipe.train.steps, recipe.train.groups_per_step, recipe.eval.swap_profiles) = (3, 1, true);
        recipe.data.eval = (held_out > 0).then(|| "rows".into());
    });
    let prepared = Prepared { spec, train: shelf("train", 4), eval: shelf("eval", held_out), adapter: None };
    coordinator.leader().unwrap().admit("job", Record::default(), prepared).await.unwrap();
    let server = coordinator.add_services(Builder::on_loopback()).start().await.unwrap();
    Served {
        coordinator,
        artifacts: Artifacts { coordinator: client::coordinator(server.pool()), job_id: "job".into() },
        leading,
        _server: server,
    }
}

async fn lease(artifacts: &Artifacts) -> (String, Task) {
    let request = LeaseTaskRequest { job_id: "job".into(), worker_id: "actor".into() };
    let lease = artifacts.coordinator.clone().lease_task(request).await.unwrap().into_inner();
    (lease.lease_id, required(lease.task, "task").unwrap())
}

#[tokio::test]
async fn a_large_artifact_round_trips_and_damage_is_detected() {
    let folder = tempfile::tempdir().unwrap();
    let Served { artifacts, .. } = &serve(folder.path(), 0).await;
    let mut content: Vec<u8> = (0..12_000_001_u32).map(|index| (index % 251) as u8).collect();
    let artifact = Artifact::of(&content);
    artifacts.upload(&artifact, content.clone().into()).await.unwrap();
    assert!(artifacts.download(&artifact).await.unwrap() == content);

    content[7_000_000] ^= 1;
    fs::write(folder.path().join("jobs/job/blobs").join(&artifact.sha256), content).unwrap();
    assert_eq!(artifacts.download(&artifact).await.unwrap_err().code(), Code::DataLoss);
}

#[tokio::test]
async fn an_upload_that_does_not_match_its_name_is_not_stored() {
    let folder = tempfile::tempdir().unwrap();
    let Served { artifacts, .. } = &serve(folder.path(), 0).await;
    let claimed = Artifact::of(b"right");
    assert_eq!(artifacts.upload(&claimed, "wrong".into()).await.unwrap_err().code(), Code::DataLoss);
    assert_eq!(artifacts.download(&claimed).await.unwrap_err().code(), Code::NotFound);
    let outside = Artifact { sha256: "../journal".into(), bytes: 1 };
    assert_eq!(artifacts.download(&outside).await.unwrap_err().code(), Code::InvalidArgument);
}

#[tokio::test]
async fn each_lease_names_the_newest_weights_older_ones_are_deleted_and_batches_stay() {
    let folder = tempfile::tempdir().unwrap();
    let Served { artifacts, coordinator: served, .. } = &serve(folder.path(), 0).await;
    let (mut coordinator, mut published, mut groups) =
        (artifacts.coordinator.clone(), Vec::<Weights>::new(), Vec::new());
    for version in 1..=3 {
        let (lease_id, task) = lease(artifacts).await;
        assert_eq!(task.policy.as_ref(), published.last());
        let weights = Weights { version, artifact: Artifact::of(&[version as u8]) };
        artifacts.upload(&weights.artifact, vec![version as u8].into()).await.unwrap();
        let stats = Some(UpdateStats::default().to_wire());
        let commit = CommitUpdateRequest {
            job_id: "job".into(),
            weights: Some(weights.clone().to_wire()),
            stats,
            ..Default::default()
        };
        assert_eq!(coordinator.commit_update(commit.clone()).await.unwrap_err().code(), Code::FailedPrecondition);

        let trajectories = vec![Trajectory { transcript: Transcript::new(&[1]), ..Trajectory::default() }];
        groups.push(
            Group { example_id: task.example.id, policy_version: version - 1, trajectories, ..Group::default() }
                .to_wire(),
        );
        coordinator
            .finish_task(FinishTaskRequest { lease_id, outcome: groups.last().cloned().map(Outcome::Group) })
            .await
            .unwrap();
        coordinator.commit_update(commit).await.unwrap();
        published.push(weights);
    }
    let leader = served.leader().unwrap();
    leader.tidy().await.unwrap();
    assert_eq!(artifacts.download(&published[1].artifact).await.unwrap_err().code(), Code::NotFound);
    assert_eq!(artifacts.download(&published[2].artifact).await.unwrap(), [3]);
    assert!(
        leader.read(|cluster| cluster.job("job").unwrap().reports.is_empty()).await.unwrap(),
        "reports should leave memory"
    );
    let mut replay =
        coordinator.get_batch(GetBatchRequest { job_id: "job".into(), version: 2 }).await.unwrap().into_inner();
    assert_eq!(replay.message().await.unwrap().unwrap().group.as_ref(), groups.get(1));
}

#[tokio::test]
async fn a_swapped_evaluation_gets_someone_elses_profile() {
    for (held_out, expected) in
        [(2, "eval0 as eval0, eval1 as eval1, eval0 as eval1, eval1 as eval0"), (1, "eval0 as eval0, eval0 as train0")]
    {
        let (folder, mut seen) = (tempfile::tempdir().unwrap(), Vec::new());
        let served = serve(folder.path(), held_out).await;
        for _ in 0..2 * held_out {
            let Example { id, profile, .. } = lease(&served.artifacts).await.1.example;
            seen.push(format!("{id} as {}", profile[0].text));
        }
        assert_eq!(seen.join(", "), expected);
    }
}

#[tokio::test]
async fn a_panic_in_a_spawned_task_ends_the_leader() {
    let folder = tempfile::tempdir().unwrap();
    let Served { coordinator, leading, .. } = serve(folder.path(), 0).await;
    let leader = coordinator.leader().unwrap();
    assert!(tokio::spawn(async move { leader.read(|_| panic!("a bug")).await }).await.is_err());
    assert!(leading.await.unwrap().to_string().contains("crashed") && coordinator.leader().is_err());
}
