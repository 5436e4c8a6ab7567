//! Whether each role of a recipe fits, and what would make it fit.

use std::collections::BTreeMap;

use forage_common::failure::Failure;
use forage_core::recipe::{Dtype, JudgeBackend, Recipe, Tuning};
use forage_model::decoder::{DecoderConfig, known_config};
use forage_model::hub::ModelFolder;
use serde::Serialize;

use super::memory::{self, Need, Policy};
use crate::stage::Stage;

const GB: f64 = 1e9;
/// An allocator cannot use all of a card.
const USABLE: f64 = 0.95;

/// In gigabytes.
#[derive(Clone, Copy)]
pub struct Room {
    pub card: f64,
    /// `None` when planning for other machines.
    pub host: Option<f64>,
}

#[derive(Serialize)]
pub struct Line {
    pub role: &'static str,
    pub processes: usize,
    pub gpu_gb: f64,
    pub host_gb: f64,
    pub scratch_disk_gb: f64,
    pub fits: bool,
    /// Each of these is enough by itself.
    pub remedies: Vec<String>,
}

pub struct Planner {
    configs: BTreeMap<String, DecoderConfig>,
    room: Room,
}

/// A change to a recipe and to the number of ranks, which names itself.
type Remedy = fn(&mut Recipe, &mut usize) -> String;

const REMEDIES: [Remedy; 7] = [
    |_, ranks| {
        *ranks *= 2;
        format!("run {ranks} ranks")
    },
    |recipe, _| {
        recipe.learner.offload = recipe.tunes_fully();
        "set learner.offload = true".into()
    },
    |recipe, _| {
        (recipe.learner.activations_mb, recipe.learner.micro_batch_tokens) =
            (recipe.learner.activations_mb / 2, recipe.learner.micro_batch_tokens.div_ceil(2));
        let learner = &recipe.learner;
        format!(
            "set learner.activations_mb = {} and learner.micro_batch_tokens = {}",
            learner.activations_mb, learner.micro_batch_tokens
        )
    },
    |recipe, _| format!("set actor.kv_cache_mb = {}", halve(&mut recipe.actor.kv_cache_mb)),
    |recipe, _| format!("set judge.kv_cache_mb = {}", halve(&mut recipe.judge.kv_cache_mb)),
    |recipe, _| {
        (recipe.model.dtype, recipe.judge.dtype) = (Dtype::Bf16, Dtype::Bf16);
        "set the dtype to \"bf16\"".into()
    },
    |recipe, _| {
        (recipe.train.tuning, recipe.learner.offload) = (Tuning::Lora, false);
        "set train.tuning = \"lora\"".into()
    },
];
/// How often a remedy is repeated before it is given up.
const MOST_DOSES: usize = 4;

fn halve(value: &mut usize) -> usize {
    *value = value.div_ceil(2);
    *value
}

async fn config_of(name: &str, revision: &str) -> Result<DecoderConfig, Failure> {
    match known_config(name) {
        Some(config) => Ok(Stage::of_shape(config)?.config),
        None => Ok(DecoderConfig::load(&ModelFolder::find_settings(name, revision).await?)?),
    }
}

impl Planner {
    pub async fn new(recipe: &Recipe, room: Room) -> Result<Self, Failure> {
        let judges = recipe.judges().filter(|(_, judge)| judge.backend == JudgeBackend::Model);
        let mut configs = BTreeMap::new();
        for (name, revision) in
            judges.map(|(_, judge)| (&judge.model, "main")).chain([(&recipe.model.name, &*recipe.model.revision)])
        {
            configs.insert(name.clone(), config_of(name, revision).await?);
        }
        Ok(Self { configs, room })
    }

    fn needs(&self, recipe: &Recipe, ranks: usize) -> Vec<(&'static str, Need)> {
        let policy = Policy::new(recipe, &self.configs[&recipe.model.name]);
        let mut needs = vec![("actor", policy.actor()), ("learner", policy.learner(ranks))];
        needs.extend(recipe.retrieval.needs_encoder().then(|| ("retriever", Need::encoder(&recipe.retrieval.device))));
        needs.extend(recipe.judges().filter_map(|(role, judge)| match judge.backend {
            JudgeBackend::Model => Some((role, memory::judge(recipe, judge, &self.configs[&judge.model]))),
            JudgeBackend::Similarity => Some((role, Need::encoder(&judge.device))),
            JudgeBackend::Openai => None,
        }));
        needs
    }

    fn fits(&self, need: Need) -> bool {
        need.gpu <= USABLE * self.room.card * GB && self.room.host.is_none_or(|host| need.host <= host * GB)
    }

    fn line(&self, role: &'static str, processes: usize, need: Need, remedies: Vec<String>) -> Line {
        let [gpu_gb, host_gb, scratch_disk_gb] =
            [need.gpu, need.host, need.disk].map(|bytes| (bytes / GB * 10.0).ceil() / 10.0);
        Line { role, processes, gpu_gb, host_gb, scratch_disk_gb, fits: self.fits(need), remedies }
    }

    pub fn roles(&self, recipe: &Recipe, ranks: usize) -> Vec<Line> {
        let line = |(index, (role, need)): (usize, (&'static str, Need))| {
            let works = |remedy: &Remedy| {
                let (mut recipe, mut ranks) = (recipe.clone(), ranks);
                (0..MOST_DOSES).find_map(|_| {
                    Some(remedy(&mut recipe, &mut ranks)).filter(|_| self.fits(self.needs(&recipe, ranks)[index].1))
                })
            };
            let remedies = REMEDIES.iter().filter(|_| !self.fits(need)).filter_map(works).collect();
            self.line(role, if role == "learner" { ranks } else { 1 }, need, remedies)
        };
        self.needs(recipe, ranks).into_iter().enumerate().map(line).collect()
    }

    /// The actor and the learner under `forage train`.
    pub fn embedded(&self, recipe: &Recipe) -> Line {
        self.line("train", 1, Policy::new(recipe, &self.configs[&recipe.model.name]).embedded(), Vec::new())
    }
}
