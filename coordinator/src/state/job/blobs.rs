//! Which of a job's stored weights, checkpoints and data are still needed.

use std::collections::BTreeSet;

use forage_core::task::{Artifact, Parts};

use super::Job;

impl Job {
    pub(super) fn kept_weights(&self) -> BTreeSet<Artifact> {
        let checkpoints = self.checkpoints.newest_first().chain(&self.record.initial);
        let of_checkpoints =
            checkpoints.flat_map(|checkpoint| checkpoint.state.iter().chain([&checkpoint.weights.artifact]));
        let published = self.latest.iter().chain(&self.reference).map(|weights| &weights.artifact);
        published.chain(of_checkpoints).cloned().collect()
    }

    /// Empty unless the artifact is a bundle's listing.
    pub fn parts_of(&self, artifact: &Artifact) -> &[Artifact] {
        let known = [&self.parts, &self.record.initial_parts, &self.live.retired_parts];
        known.into_iter().find_map(|parts| parts.get(&artifact.sha256)).map_or(&[], Vec::as_slice)
    }

    /// Notes a commit's bundles, and retires what it replaced. A lease may still need that.
    pub(super) fn retire(&mut self, replaced: BTreeSet<Artifact>, parts: Parts) {
        self.parts.extend(parts);
        let kept: BTreeSet<String> = self.kept_weights().into_iter().map(|artifact| artifact.sha256).collect();
        for (listing, parts) in self.parts.extract_if(.., |listing, _| !kept.contains(listing)) {
            self.live.retired.extend(parts.iter().cloned());
            self.live.retired_parts.insert(listing, parts);
        }
        self.live.retired.extend(replaced);
    }

    /// What someone may still ask for.
    pub fn blobs_in_use(&self) -> BTreeSet<Artifact> {
        let data =
            self.record.train.iter().chain(&self.record.eval).flat_map(|dataset| [&dataset.rows, &dataset.index]);
        let mut weights = self.kept_weights();
        weights.extend(self.live.leases.weights().cloned());
        let parts: Vec<_> = weights.iter().flat_map(|artifact| self.parts_of(artifact)).collect();
        weights.extend(parts.into_iter().chain(data).chain(&self.spec.corpus).cloned());
        weights
    }

    /// What nobody will ask for again. Each is returned once.
    pub(in crate::state) fn take_garbage(&mut self) -> Vec<Artifact> {
        let in_use = self.blobs_in_use();
        let garbage: Vec<_> = self.live.retired.extract_if(.., |artifact| !in_use.contains(artifact)).collect();
        garbage.iter().for_each(|artifact| drop(self.live.retired_parts.remove(&artifact.sha256)));
        garbage
    }
}
