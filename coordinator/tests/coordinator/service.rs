use std::fs;
use std::path::Path;
use std::sync::Arc;

use forage_coordinator::Job;
use forage_core::recipe::Recipe;
use forage_core::task::{Artifact, Task, UpdateStats, Weights};
use forage_proto::v1::finish_task_request::Outcome;
use forage_proto::v1::{CommitUpdateRequest, FinishTaskRequest, LeaseTaskRequest, UploadArtifactRequest};
use forage_service::artifacts::{download, upload};
use forage_service::client::{self, CoordinatorClient};
use forage_service::server::Server;
use forage_service::wire::{Wire, required};
use tonic::Code;

use crate::{examples, group_for};

async fn serve(folder: &Path) -> (Server, CoordinatorClient) {
    let mut recipe = Recipe::default();
    (recipe.train.steps, recipe.train.groups_per_step) = (3, 1);
    let job = Job::open(folder, &Default::default(), Arc::new(recipe), examples(4, 0)).unwrap();
    let server = Server::on_loopback(job.clone().into_server()).await.unwrap();
    tokio::spawn(async move { job.keep_time().await });
    let client = client::coordinator(server.channel());
    (server, client)
}

#[tokio::test]
async fn a_large_artifact_round_trips_and_damage_is_detected() {
    let folder = tempfile::tempdir().unwrap();
    let (_server, coordinator) = serve(folder.path()).await;
    let mut content: Vec<u8> = (0..12_000_001_u32).map(|index| (index % 251) as u8).collect();
    let artifact = upload(&coordinator, content.clone()).await.unwrap();
    assert!(download(&coordinator, &artifact).await.unwrap() == content);

    content[7_000_000] ^= 1;
    fs::write(folder.path().join("artifacts").join(&artifact.sha256), content).unwrap();
    assert_eq!(download(&coordinator, &artifact).await.unwrap_err().code(), Code::DataLoss);
}

#[tokio::test]
async fn an_upload_that_does_not_match_its_name_is_not_stored() {
    let folder = tempfile::tempdir().unwrap();
    let (_server, mut coordinator) = serve(folder.path()).await;
    let claimed = Artifact::of(b"right");
    let message = UploadArtifactRequest { artifact: Some(claimed.clone().to_wire()), chunk: "wrong".into() };
    assert_eq!(coordinator.upload_artifact(futures::stream::iter([message])).await.unwrap_err().code(), Code::DataLoss);
    assert_eq!(download(&coordinator, &claimed).await.unwrap_err().code(), Code::NotFound);
    let outside = Artifact { sha256: "../journal".into(), bytes: 1 };
    assert_eq!(download(&coordinator, &outside).await.unwrap_err().code(), Code::InvalidArgument);
}

#[tokio::test]
async fn each_lease_names_the_newest_weights_and_older_ones_are_deleted() {
    let folder = tempfile::tempdir().unwrap();
    let (_server, mut coordinator) = serve(folder.path()).await;
    let mut published: Vec<Weights> = Vec::new();
    for version in 1..=3 {
        let lease = coordinator.lease_task(LeaseTaskRequest {}).await.unwrap().into_inner();
        let task: Task = required(lease.task, "task").unwrap();
        assert_eq!(task.policy.as_ref(), published.last());

        let weights = Weights { version, artifact: upload(&coordinator, vec![version as u8]).await.unwrap() };
        let commit = CommitUpdateRequest {
            weights: Some(weights.clone().to_wire()),
            checkpoint: None,
            stats: Some(UpdateStats::default().to_wire()),
        };
        assert_eq!(coordinator.commit_update(commit.clone()).await.unwrap_err().code(), Code::FailedPrecondition);
        let outcome = Some(Outcome::Group(group_for(&task).to_wire()));
        coordinator.finish_task(FinishTaskRequest { lease_id: lease.lease_id, outcome }).await.unwrap();
        coordinator.commit_update(commit).await.unwrap();
        published.push(weights);
    }
    assert_eq!(coordinator.lease_task(LeaseTaskRequest {}).await.unwrap().into_inner().task, None);
    assert_eq!(download(&coordinator, &published[1].artifact).await.unwrap_err().code(), Code::NotFound);
    assert_eq!(download(&coordinator, &published[2].artifact).await.unwrap(), [3]);
}
