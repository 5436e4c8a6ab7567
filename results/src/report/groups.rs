//! A run's trajectories, by group. The page filters a small index of them, and unpacks only the block that it shows.

use std::path::Path;

use forage_common::failure::Failure;
use forage_core::trajectory::{Author, NonPersonalized};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::page::Page;
use crate::read::for_each_line;

const TRAJECTORIES_PER_BLOCK: usize = 200;

/// What the page shows of a line. Older runs lack some of it.
#[derive(Deserialize, Serialize)]
struct Episode {
    step: u32,
    example_id: String,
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
    fn key(&self) -> (u32, &str, Option<usize>) {
        (self.step, &self.example_id, self.group)
    }
}

/// A group's step, example and rewards, its block, and its place there.
#[derive(Serialize)]
struct Entry(u32, String, Vec<Option<f32>>, usize, usize);

/// Adds every `stride`th group of a file to the page. Returns the block of their index, if there are any.
pub fn pack(path: &Path, stride: usize, page: &mut Page) -> Result<Option<usize>, Failure> {
    let mut packer = Packer { page, stride, seen: 0, group: Vec::new(), block: Vec::new(), index: Vec::new() };
    for_each_line(path, |episode: Episode| {
        if packer.group.last().is_some_and(|last| last.key() != episode.key()) {
            packer.end_group()?;
        }
        packer.group.push(episode);
        Ok(())
    })?;
    packer.end_group()?;
    packer.end_block()?;
    (!packer.index.is_empty()).then(|| packer.page.add(&packer.index)).transpose()
}

struct Packer<'a> {
    page: &'a mut Page,
    stride: usize,
    seen: usize,
    group: Vec<Episode>,
    block: Vec<Vec<Episode>>,
    index: Vec<Entry>,
}

impl Packer<'_> {
    fn end_group(&mut self) -> Result<(), Failure> {
        let group = std::mem::take(&mut self.group);
        if !group.is_empty() && self.seen.is_multiple_of(self.stride) {
            self.block.push(group);
        }
        self.seen += 1;
        if self.block.iter().map(Vec::len).sum::<usize>() < TRAJECTORIES_PER_BLOCK { Ok(()) } else { self.end_block() }
    }

    fn end_block(&mut self) -> Result<(), Failure> {
        let number = self.page.add(&self.block)?;
        for (place, group) in self.block.drain(..).enumerate() {
            let rewards = group.iter().map(|each| each.reward.map(|reward| reward as f32)).collect();
            self.index.push(Entry(group[0].step, group[0].example_id.clone(), rewards, number, place));
        }
        Ok(())
    }
}
