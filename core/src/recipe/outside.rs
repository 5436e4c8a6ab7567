//! Everything outside itself that a recipe names. Uploads and a cluster's allow-list rely on these being complete.

use std::path::PathBuf;

use super::{Data, Judge, JudgeBackend, PromptFiles, Recipe};
use crate::reward::RewardKind;

/// The files of `model.adapter`.
pub const ADAPTER_FILES: [&str; 2] = ["adapter_config.json", "adapter_model.safetensors"];

impl Recipe {
    /// Each path that is set, by key.
    pub fn paths_mut(&mut self) -> Vec<(&'static str, &mut PathBuf)> {
        let Data { train, eval } = &mut self.data;
        let PromptFiles { search, direct, reminder, last_turn, judge, rewrite } = &mut self.prompts;
        let all = [
            ("data.train", train),
            ("data.eval", eval),
            ("model.adapter", &mut self.model.adapter),
            ("retrieval.corpus", &mut self.retrieval.corpus),
            ("retrieval.index", &mut self.retrieval.index),
            ("prompts.search", search),
            ("prompts.direct", direct),
            ("prompts.reminder", reminder),
            ("prompts.last_turn", last_turn),
            ("prompts.judge", judge),
            ("prompts.rewrite", rewrite),
        ];
        all.into_iter().filter_map(|(key, path)| Some((key, path.as_mut()?))).collect()
    }

    pub fn paths(&self) -> Vec<(&'static str, PathBuf)> {
        self.clone().paths_mut().into_iter().map(|(key, path)| (key, path.clone())).collect()
    }

    /// The judges that a job would ask, by role.
    pub fn judges(&self) -> impl Iterator<Item = (&'static str, &Judge)> {
        let of_training = Some(("judge", &self.judge)).filter(|_| self.train.steps > 0 || self.eval.judge.is_none());
        let of_evaluation = self.eval.judge.as_ref().filter(|_| self.evaluates()).map(|judge| ("eval_judge", judge));
        of_training.into_iter().chain(of_evaluation).filter(|_| self.uses(RewardKind::Rubric))
    }

    /// The hub id or folder of each model that a job would load, by role.
    pub fn models(&self) -> Vec<(&'static str, &str)> {
        let encoder = Some(&self.retrieval.encoder).filter(|_| self.retrieval.needs_encoder());
        let others = [
            ("policy", Some(&self.model.name)),
            ("encoder", encoder),
            ("bertscore", self.eval.bertscore_model.as_ref()),
        ];
        let judges = self
            .judges()
            .filter(|(_, judge)| judge.backend != JudgeBackend::Openai)
            .map(|(role, judge)| (role, judge.model.as_str()));
        others.into_iter().filter_map(|(role, name)| Some((role, name?.as_str()))).chain(judges).collect()
    }

    pub fn urls(&self) -> impl Iterator<Item = &str> {
        let of_judges = self.eval.judge.iter().chain([&self.judge]).flat_map(|judge| &judge.url);
        self.rewards.iter().flat_map(|term| &term.url).chain(&self.retrieval.url).chain(of_judges).map(String::as_str)
    }

    /// Puts every model on one device.
    pub fn set_device(&mut self, device: &str) {
        let eval_judge = self.eval.judge.as_mut().map(|judge| &mut judge.device);
        let devices = [&mut self.model.device, &mut self.retrieval.device, &mut self.judge.device];
        devices.into_iter().chain(eval_judge).for_each(|own| device.clone_into(own));
    }
}
