//! A learner of several ranks is one worker. The first rank talks to the coordinator, and the others do as it does.

use forage_core::job::JobSpec;
use forage_core::task::UpdateStats;
use forage_core::trajectory::Group;
use forage_model::decoder::SharedDecoder;
use forage_model::hub::ModelFolder;
use forage_model::ranks::Ranks;
use forage_model::tensors::{NamedTensors, Source};
use forage_model::thread::{guarded, use_cores};
use forage_model::{ModelError, Result, shim};
use forage_proto::v1;
use forage_service::wire::Wire;
use prost::Message;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;

use crate::Trainer;

#[derive(Serialize, Deserialize)]
enum Order {
    Start(Box<JobSpec>),
    Load(Load),
    /// The groups follow.
    Update(u32),
    Save,
    Stop,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Load {
    Reference,
    Weights,
    Checkpoint,
}

/// One rank's trainer, for one job.
pub(crate) struct Team {
    ranks: Ranks,
    pub trainer: Trainer,
    pub base: ModelFolder,
}

fn send(ranks: &Ranks, order: &Order) {
    ranks.share_bytes(serde_json::json!(order).to_string().as_bytes());
}

fn garbled(cause: impl ToString) -> ModelError {
    ModelError::Refused(format!("rank 0 runs another version of Forage: {}", cause.to_string()))
}

impl Team {
    /// On the first rank, this starts the others too.
    pub async fn start(ranks: &Ranks, decoder: &SharedDecoder, spec: &JobSpec) -> Result<Self> {
        if ranks.is_first() {
            send(ranks, &Order::Start(spec.clone().into()));
        }
        let loaded = decoder.get_on(spec, spec.recipe.learner_base_device()).await.and_then(|(base, decoder)| {
            Ok((guarded(|| Trainer::among(ranks.clone(), spec.recipe.clone().into(), decoder))?, base))
        });
        ranks.agree(loaded).map(|(trainer, base)| Self { ranks: ranks.clone(), trainer, base })
    }

    pub fn load(&mut self, what: Load, source: &dyn Source) -> Result<()> {
        if self.ranks.is_first() {
            send(&self.ranks, &Order::Load(what));
        }
        match what {
            Load::Reference => self.trainer.load_reference(source),
            Load::Weights => self.trainer.load_weights(source),
            Load::Checkpoint => self.trainer.load_checkpoint(source),
        }
    }

    pub fn update(&mut self, version: u32, groups: &[Group]) -> Result<UpdateStats> {
        if self.ranks.size() > 1 {
            send(&self.ranks, &Order::Update(version));
            let encoded = groups.iter().flat_map(|group| group.clone().to_wire().encode_length_delimited_to_vec());
            self.ranks.share_bytes(&encoded.collect::<Vec<_>>());
        }
        self.trainer.update(version, groups)
    }

    pub fn save(&self, save: impl FnMut(NamedTensors)) {
        send(&self.ranks, &Order::Save);
        self.trainer.save(save);
    }

    fn receive_groups(&self) -> Result<Vec<Group>> {
        let (encoded, mut groups) = (self.ranks.share_bytes(&[]), Vec::new());
        let mut rest = encoded.as_slice();
        while !rest.is_empty() {
            groups.push(
                Group::from_wire(v1::Group::decode_length_delimited(&mut rest).map_err(garbled)?).map_err(garbled)?,
            );
        }
        Ok(groups)
    }
}

impl Drop for Team {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.ranks.abandon("this rank failed");
        } else if self.ranks.is_first() {
            send(&self.ranks, &Order::Stop);
        }
    }
}

/// The life of every rank but the first. It blocks its thread, and ends only if an order cannot be read.
pub fn follow(
    ranks: &Ranks,
    decoder: &SharedDecoder,
    device: Option<&str>,
    runtime: &Handle,
) -> Result<std::convert::Infallible> {
    let mut team: Option<Team> = None;
    loop {
        shim::release_threads();
        let (order, _busy) =
            (serde_json::from_slice(&ranks.share_bytes(&[])).map_err(garbled)?, forage_service::metrics::Busy::start());
        // A failure here is one on the first rank too, which reports it.
        match (order, &mut team) {
            (Order::Start(mut spec), None) => {
                device.iter().for_each(|device| spec.recipe.set_device(device));
                use_cores(spec.recipe.model.threads);
                team = runtime.block_on(Team::start(ranks, decoder, &spec)).ok();
            }
            (Order::Load(what), Some(team)) => drop(team.load(what, &NamedTensors::new())),
            (Order::Update(version), Some(team)) => {
                drop(team.receive_groups().map(|groups| team.trainer.update(version, &groups))?)
            }
            (Order::Save, Some(team)) => team.trainer.save(drop),
            (Order::Stop, Some(_)) => team = None,
            _ => return Err(garbled("its order is out of turn")),
        }
    }
}
