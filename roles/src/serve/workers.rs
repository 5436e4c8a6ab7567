//! `forage serve` for the four roles that work for a coordinator.

use std::path::PathBuf;

use forage_actor::Peers;
use forage_common::failure::Failure;
use forage_core::recipe::{Dtype, Use};
use forage_data::RecipeSource;
use forage_judge_svc::JudgeHost;
use forage_model::decoder::SharedDecoder;
use forage_model::placement::{Placement, cuda_devices};
use forage_model::ranks::{Ranks, Seat};
use forage_proto::v1::WorkerRole;
use forage_retriever_svc::RetrieverHost;
use forage_service::client;
use forage_service::member::Member;
use forage_service::pool::Spread;
use forage_service::server::Health;
use tokio_util::sync::CancellationToken;

use super::listener::Listener;
use super::ranks;
use crate::intake;
use crate::worker::{Role, Worker};

#[derive(clap::Args)]
pub struct Arguments {
    /// Compute on this device, whatever a recipe says: cpu, cuda or cuda:N
    #[arg(long, env = "FORAGE_DEVICE")]
    pub device: Option<String>,
    /// Load this recipe's models before reporting ready, and keep them between jobs
    #[arg(long, env = "FORAGE_PRELOAD", value_name = "RECIPE")]
    preload: Option<PathBuf>,
    /// For an actor: the retrievers' addresses. A name stands for all of its addresses
    #[arg(
        long,
        env = "FORAGE_RETRIEVER",
        value_name = "URLS",
        default_value = "http://127.0.0.1:50052",
        value_delimiter = ','
    )]
    retriever: Vec<String>,
    /// For an actor: the judges' addresses
    #[arg(
        long,
        env = "FORAGE_JUDGE",
        value_name = "URLS",
        default_value = "http://127.0.0.1:50053",
        value_delimiter = ','
    )]
    judge: Vec<String>,
    #[command(flatten)]
    listener: Listener,
}

pub async fn run(
    name: &'static str,
    role: WorkerRole,
    arguments: Arguments,
    seat: Option<Seat>,
    draining: CancellationToken,
) -> Result<(), Failure> {
    let (Arguments { device, preload, retriever, judge, listener }, decoder) = (arguments, SharedDecoder::default());
    let connection = &listener.connection;
    forage_model::shim::keep_freed_memory();
    match &device {
        Some(device) => _ = Placement::new(device, Dtype::F32)?,
        // A later job may want a GPU, and libtorch settles which devices exist when it first computes.
        None => drop(cuda_devices()),
    }
    let mut member = Member::new(role, client::coordinator(connection.leader()?), draining.child_token());
    member.device = device;
    let peers = Peers {
        retriever: client::retriever(connection.pool(&retriever, Spread::Evenly)?),
        judge: client::judge(connection.pool(&judge, Spread::Evenly)?),
    };
    let (mut worker, port) = match role {
        WorkerRole::Retriever => (Worker::new(member, |member| Role::Retriever(RetrieverHost::new(member))), 50052),
        WorkerRole::Judge => (Worker::new(member, |member| Role::Judge(JudgeHost::new(member))), 50053),
        WorkerRole::Learner => (Worker::new(member, |_| Role::Learner(decoder, Ranks::ALONE)), 0),
        _ => (Worker::new(member, |_| Role::Actor(decoder, peers)), 0),
    };
    let server = worker.add_service(listener.builder(port)?).start().await?;
    let (health, member) = (server.health.clone(), worker.member.clone());
    let work = async {
        if let Some(path) = preload {
            let spec =
                member.localize(intake::spec_without_data(RecipeSource::Toml(&path).load(&[], Use::Settings)?).await?);
            draining.run_until_cancelled(worker.preload(&spec)).await.transpose()?;
        }
        if let (Some(seat), Role::Learner(decoder, ranks)) = (seat, &mut worker.role) {
            let joining = ranks::join(seat, connection.silence(), draining.clone(), member.draining.clone());
            let Some(joined) = draining.run_until_cancelled(joining).await else { return Ok(()) };
            *ranks = joined?;
            if !ranks.is_first() {
                health.set(true, true).await;
                return ranks::follow(ranks.clone(), decoder.clone(), member.device.clone()).await;
            }
        }
        tokio::select! {
            outcome = worker.work() => outcome?,
            never = report_readiness(&member, role, &health) => match never {},
        }
        if !draining.is_cancelled() {
            ranks::start_again("another rank was told to stop");
        }
        Ok(())
    };
    listener.serve(name, server, &draining, work).await
}

/// An actor or a learner is ready while it can reach the leader. The others stay ready once they have, since they can
/// go on with the jobs that they know.
async fn report_readiness(member: &Member, role: WorkerRole, health: &Health) -> std::convert::Infallible {
    let (mut connected, mut ready) = (member.connected(), false);
    loop {
        ready = *connected.borrow_and_update() || (ready && matches!(role, WorkerRole::Retriever | WorkerRole::Judge));
        let well = ready && !member.draining.is_cancelled();
        health.set(well, well).await;
        // The member holds the sender.
        let _ = connected.changed().await;
    }
}
