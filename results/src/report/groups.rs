//! Packs a run's trajectories into the report's blocks, group by group.
//!
//! A small index lists the groups. The page filters and sorts the index, and unpacks only the block that it shows.

use std::mem;
use std::path::Path;

use forage_common::failure::Failure;
use forage_core::trajectory::{Author, NonPersonalized};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Map, Value};

use super::page::Page;
use crate::jsonl::for_each_line;

/// A block ends with the group that brings it to this size. A group is never split.
const TRAJECTORIES_PER_BLOCK: usize = 200;

/// What the page shows of a line of trajectories.jsonl or responses.jsonl.
///
/// Many fields are optional, because only one of the two files has them or because older runs lack them.
#[derive(Deserialize, Serialize)]
struct Episode {
    step: u32,
    example_id: String,
    /// The position of the trajectory's group in its step. Held-out trajectories have none.
    group: Option<usize>,
    queries: Vec<String>,
    answer: Option<String>,
    reward: Option<f64>,
    reward_parts: Option<Map<String, Value>>,
    metrics: Option<Map<String, Value>>,
    advantage: Option<f64>,
    aspects: Option<Vec<String>>,
    verdicts: Option<Vec<f64>>,
    non_personalized: Option<NonPersonalized>,
    spans: Option<Vec<(Author, String)>>,
}

impl Episode {
    fn is_in_same_group(&self, other: &Self) -> bool {
        self.step == other.step && self.example_id == other.example_id && self.group == other.group
    }
}

/// What the page needs to filter and sort a group, and to find its trajectories.
struct IndexEntry {
    step: u32,
    example_id: String,
    /// Single precision keeps the index small.
    rewards: Vec<Option<f32>>,
    /// The number of the block that holds the group.
    block: usize,
    /// The group's position in that block.
    position: usize,
}

/// An entry is written as an array, to keep the index small. `readIndex` in browser.js relies on this order.
impl Serialize for IndexEntry {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.step, &self.example_id, &self.rewards, self.block, self.position).serialize(serializer)
    }
}

/// Adds every `stride`th group in the file at `path` to the page.
///
/// Returns the number of the block that holds their index, or `None` if the file has no groups.
pub fn pack(path: &Path, stride: usize, page: &mut Page) -> Result<Option<usize>, Failure> {
    let mut packer = Packer {
        page,
        stride,
        groups_seen: 0,
        current_group: Vec::new(),
        current_block: Vec::new(),
        index: Vec::new(),
    };
    for_each_line(path, |episode| packer.push(episode))?;
    packer.finish()
}

/// Gathers consecutive lines into groups and groups into blocks, so that a large file is never in memory whole.
struct Packer<'a> {
    page: &'a mut Page,
    stride: usize,
    /// How many groups have ended, whether they were kept or skipped.
    groups_seen: usize,
    current_group: Vec<Episode>,
    current_block: Vec<Vec<Episode>>,
    index: Vec<IndexEntry>,
}

impl Packer<'_> {
    fn push(&mut self, episode: Episode) -> Result<(), Failure> {
        if let Some(previous) = self.current_group.last()
            && !previous.is_in_same_group(&episode)
        {
            self.end_group()?;
        }
        self.current_group.push(episode);
        Ok(())
    }

    fn finish(mut self) -> Result<Option<usize>, Failure> {
        self.end_group()?;
        self.end_block()?;
        if self.index.is_empty() {
            return Ok(None);
        }
        let index_block = self.page.add_block(&self.index)?;
        Ok(Some(index_block))
    }

    fn end_group(&mut self) -> Result<(), Failure> {
        let group = mem::take(&mut self.current_group);
        if !group.is_empty() && self.groups_seen.is_multiple_of(self.stride) {
            self.current_block.push(group);
        }
        self.groups_seen += 1;

        let trajectories_in_block: usize = self.current_block.iter().map(Vec::len).sum();
        if trajectories_in_block >= TRAJECTORIES_PER_BLOCK {
            self.end_block()?;
        }
        Ok(())
    }

    fn end_block(&mut self) -> Result<(), Failure> {
        let groups = mem::take(&mut self.current_block);
        let block = self.page.add_block(&groups)?;
        for (position, group) in groups.iter().enumerate() {
            let first = &group[0];
            let rewards = group.iter().map(|episode| episode.reward.map(|reward| reward as f32)).collect();
            self.index.push(IndexEntry {
                step: first.step,
                example_id: first.example_id.clone(),
                rewards,
                block,
                position,
            });
        }
        Ok(())
    }
}
