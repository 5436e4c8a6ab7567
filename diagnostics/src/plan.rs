//! Whether each role of a recipe fits in memory, and what would make it fit.

use std::collections::BTreeMap;

use forage_common::failure::Failure;
use forage_core::recipe::{JudgeBackend, Recipe};
use forage_model::decoder::{DecoderConfig, known_config};
use forage_model::hub::ModelFolder;
use serde::Serialize;

use crate::memory::{self, Need};
use crate::remedy::{Remedy, Setup};
use crate::test_model::TestModel;
use crate::units::{GB, gigabytes_rounded_up};

/// The share of a card's memory that an allocator can use.
const USABLE_SHARE: f64 = 0.95;
/// How often a remedy is applied on top of itself before it is given up.
const MAX_REPEATS: usize = 4;

/// The memory that each process may use.
#[derive(Clone, Copy)]
pub struct Capacity {
    pub card_gb: f64,
    /// `None` when planning for other machines, whose host memory is unknown.
    pub host_gb: Option<f64>,
}

/// What each process of one role needs.
#[derive(Serialize)]
pub struct RolePlan {
    pub role: &'static str,
    pub processes: usize,
    pub gpu_gb: f64,
    pub host_gb: f64,
    pub scratch_disk_gb: f64,
    pub fits: bool,
    /// Changes that would make the role fit. Each of them is enough by itself.
    pub remedies: Vec<String>,
}

/// Plans the roles of a recipe from the configs of its models. It loads no weights.
pub struct Planner {
    /// The config of each model, by the name that the recipe gives it.
    configs: BTreeMap<String, DecoderConfig>,
    capacity: Capacity,
}

impl Planner {
    /// Finds the configs of the recipe's judges and policy.
    pub async fn new(recipe: &Recipe, capacity: Capacity) -> Result<Self, Failure> {
        let mut configs = BTreeMap::new();
        for (_, judge) in recipe.judges() {
            if judge.backend == JudgeBackend::Model {
                configs.insert(judge.model.clone(), find_config(&judge.model, "main").await?);
            }
        }
        let policy = &recipe.model;
        configs.insert(policy.name.clone(), find_config(&policy.name, &policy.revision).await?);
        Ok(Self { configs, capacity })
    }

    /// The roles of a cluster, whose learner has `ranks` processes.
    pub fn roles(&self, recipe: &Recipe, ranks: usize) -> Vec<RolePlan> {
        let setup = Setup { recipe: recipe.clone(), ranks };
        let mut plans = Vec::new();
        for (role, need) in self.needs(&setup) {
            let processes = if role == "learner" { ranks } else { 1 };
            let mut plan = self.role_plan(role, processes, need);
            if !plan.fits {
                plan.remedies =
                    Remedy::ALL.iter().filter_map(|&remedy| self.try_remedy(remedy, role, &setup)).collect();
            }
            plans.push(plan);
        }
        plans
    }

    /// The actor and the learner in one process, as under `forage train`.
    pub fn embedded(&self, recipe: &Recipe) -> RolePlan {
        self.role_plan("train", 1, memory::embedded(recipe, &self.configs[&recipe.model.name]))
    }

    /// Each role's name and what it needs.
    fn needs(&self, setup: &Setup) -> Vec<(&'static str, Need)> {
        let recipe = &setup.recipe;
        let policy = &self.configs[&recipe.model.name];
        let mut needs =
            vec![("actor", memory::actor(recipe, policy)), ("learner", memory::learner(recipe, policy, setup.ranks))];
        if recipe.retrieval.needs_encoder() {
            needs.push(("retriever", memory::encoder(&recipe.retrieval.device)));
        }
        for (role, judge) in recipe.judges() {
            match judge.backend {
                JudgeBackend::Model => needs.push((role, memory::judge(recipe, judge, &self.configs[&judge.model]))),
                JudgeBackend::Similarity => needs.push((role, memory::encoder(&judge.device))),
                JudgeBackend::Openai => {}
            }
        }
        needs
    }

    /// Repeats the remedy until the role fits, and returns the advice that got it there.
    fn try_remedy(&self, remedy: Remedy, role: &str, setup: &Setup) -> Option<String> {
        let mut changed = setup.clone();
        for _ in 0..MAX_REPEATS {
            let advice = remedy.apply(&mut changed);
            if self.needs(&changed).into_iter().any(|(name, need)| name == role && self.fits(need)) {
                return Some(advice);
            }
        }
        None
    }

    fn fits(&self, need: Need) -> bool {
        let fits_card = need.gpu <= USABLE_SHARE * self.capacity.card_gb * GB;
        let fits_host = self.capacity.host_gb.is_none_or(|host_gb| need.host <= host_gb * GB);
        fits_card && fits_host
    }

    fn role_plan(&self, role: &'static str, processes: usize, need: Need) -> RolePlan {
        RolePlan {
            role,
            processes,
            gpu_gb: gigabytes_rounded_up(need.gpu),
            host_gb: gigabytes_rounded_up(need.host),
            scratch_disk_gb: gigabytes_rounded_up(need.disk),
            fits: self.fits(need),
            remedies: Vec::new(),
        }
    }
}

/// A well-known model's config needs no hub.
async fn find_config(name: &str, revision: &str) -> Result<DecoderConfig, Failure> {
    if let Some(config) = known_config(name) {
        return Ok(TestModel::of_shape(config)?.config);
    }
    let folder = ModelFolder::find_settings(name, revision).await?;
    Ok(DecoderConfig::load(&folder)?)
}
