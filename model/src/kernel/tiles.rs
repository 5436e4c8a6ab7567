//! Groups the heads of queries that see nearly the same keys, so that a shared prefix is read once for all of them.

use std::ops::Range;
use std::sync::Arc;

use super::lanes::KEYS;
use super::simd;
use crate::attention::Segment;

/// A sequence with fewer queries joins no wider tile, since all of its lanes would go over that sequence's own keys.
const NARROW: usize = 16;

/// The same for every layer, and for every head of the keys.
#[derive(Clone)]
pub(crate) struct Tiles {
    pub(super) tiles: Arc<[Tile]>,
    /// Heads of the queries for each head of the keys.
    pub(super) group: usize,
    pub(super) rows: usize,
    pub(super) last_slot: usize,
}

#[derive(Default)]
pub(super) struct Tile {
    /// Each lane's row of the queries, and its head within the group.
    pub lanes: Vec<(usize, usize)>,
    pub slots: Vec<u32>,
    /// For each slot, a bit for each lane that sees it.
    pub masks: Vec<u64>,
}

impl Tiles {
    pub fn new(segments: &[Segment], window: Option<usize>, group: usize) -> Self {
        let first_rows =
            segments.iter().scan(0, |rows, segment| Some(std::mem::replace(rows, *rows + segment.queries)));
        let mut sorted: Vec<(&Segment, usize)> = segments.iter().zip(first_rows).collect();
        sorted.sort_by_key(|(segment, _)| &segment.slots);
        // The last row's slots, and where each of them is in the newest tile.
        let (mut tiles, mut last, mut columns): (Vec<Tile>, &[u32], Vec<Option<usize>>) = Default::default();
        for (segment, first_row) in sorted {
            let width = if segment.queries < NARROW { NARROW } else { simd::widest() };
            for (position, row) in segment.positions().zip(first_row..) {
                let (slots, mut head) = (&segment.slots[..=position], 0);
                let shared = last.iter().zip(slots).take_while(|(last, own)| last == own).count();
                while head < group {
                    let tile = match tiles.last_mut() {
                        Some(tile) if tile.lanes.len() < width && 2 * shared >= position => tile,
                        _ => tiles.push_mut(Tile::default()),
                    };
                    columns.truncate(if tile.lanes.is_empty() { 0 } else { shared });
                    columns.resize(slots.len(), None);
                    let (taken, first) = (
                        (group - head).min(width - tile.lanes.len()),
                        window.map_or(0, |window| slots.len().saturating_sub(window)),
                    );
                    tile.add(row, head..head + taken, &slots[first..], &mut columns[first..]);
                    head += taken;
                }
                last = slots;
            }
        }
        for Tile { slots, masks, .. } in &mut tiles {
            slots.resize(slots.len().next_multiple_of(KEYS), slots[0]);
            masks.resize(slots.len(), 0);
        }
        let last_slot = segments.iter().flat_map(|segment| &segment.slots).max().map_or(0, |&slot| slot as usize);
        Self { tiles: tiles.into(), group, rows: segments.iter().map(|segment| segment.queries).sum(), last_slot }
    }
}

impl Tile {
    /// A bit for each lane.
    pub fn in_use(&self) -> u64 {
        low_bits(self.lanes.len())
    }

    fn add(&mut self, row: usize, heads: Range<usize>, slots: &[u32], columns: &mut [Option<usize>]) {
        let bits = low_bits(heads.len()) << self.lanes.len();
        self.lanes.extend(heads.map(|head| (row, head)));
        for (&slot, column) in slots.iter().zip(columns) {
            let column = *column.get_or_insert_with(|| {
                self.slots.push(slot);
                self.masks.push(0);
                self.slots.len() - 1
            });
            self.masks[column] |= bits;
        }
    }
}

fn low_bits(count: usize) -> u64 {
    ((1_u128 << count) - 1) as u64
}
