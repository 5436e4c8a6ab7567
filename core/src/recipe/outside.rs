//! Everything outside itself that a recipe names. Uploads and a cluster's allow-list rely on these being complete.

use std::path::PathBuf;

use super::{Data, PromptFiles, Recipe};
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

    /// The hub id or folder of each model that a job would load, by role.
    pub fn models(&self) -> Vec<(&'static str, &str)> {
        let (judged, eval_judge) = (self.uses(RewardKind::Rubric), self.eval.judge.as_ref());
        let all = [
            ("policy", Some(&self.model.name)),
            ("encoder", Some(&self.retrieval.encoder).filter(|_| self.retrieval.needs_encoder())),
            ("judge", Some(&self.judge.model).filter(|_| judged && (self.train.steps > 0 || eval_judge.is_none()))),
            ("eval_judge", eval_judge.map(|judge| &judge.model).filter(|_| judged && self.evaluates())),
            ("bertscore", self.eval.bertscore_model.as_ref()),
        ];
        all.into_iter().filter_map(|(role, name)| Some((role, name?.as_str()))).collect()
    }

    pub fn urls(&self) -> impl Iterator<Item = &str> {
        self.rewards.iter().flat_map(|term| &term.url).chain(&self.retrieval.url).map(String::as_str)
    }

    /// Puts every model on one device.
    pub fn set_device(&mut self, device: &str) {
        let eval_judge = self.eval.judge.as_mut().map(|judge| &mut judge.device);
        let devices = [&mut self.model.device, &mut self.retrieval.device, &mut self.judge.device];
        devices.into_iter().chain(eval_judge).for_each(|own| device.clone_into(own));
    }
}
