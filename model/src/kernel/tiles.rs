//! Plans attention for a batch: groups the queries that see nearly the same keys into tiles.
//!
//! A *lane* is one head of one query, and takes one position in a vector. A *tile* is a set of lanes together with all
//! the keys that any of them sees. The kernel reads each key once for a whole tile, so sequences that share a prefix
//! share the cost of reading it.

use std::ops::Range;
use std::sync::Arc;

use super::lanes::KEYS;
use super::simd;
use crate::attention::Segment;

/// The most lanes in a tile that a segment with fewer queries than this will join. In a wider tile, too many lanes of
/// other sequences would go over keys that only this segment sees.
const NARROW_TILE: usize = 16;

/// A batch's tiles. The same plan serves every layer and every KV head.
#[derive(Clone)]
pub(crate) struct Tiles {
    pub(super) tiles: Arc<[Tile]>,
    /// The number of query heads for each KV head.
    pub(super) group: usize,
    /// The number of queries in the batch.
    pub(super) rows: usize,
    /// The highest slot that any query sees.
    pub(super) last_slot: usize,
}

#[derive(Default)]
pub(super) struct Tile {
    pub lanes: Vec<Lane>,
    /// Where the tile's keys and values are. Their number is a multiple of [`KEYS`].
    pub slots: Vec<u32>,
    /// For each of the slots, a bit for each lane that sees it.
    pub masks: Vec<u64>,
}

pub(super) struct Lane {
    /// The query's row in the batch.
    pub row: usize,
    /// The query head, counted within those that share a KV head.
    pub head: usize,
}

impl Tiles {
    /// `window` is the length of a sliding window, and `group` is the number of query heads for each KV head.
    pub fn new(segments: &[Segment], window: Option<usize>, group: usize) -> Self {
        let mut rows = 0;
        let mut with_first_rows = Vec::with_capacity(segments.len());
        for segment in segments {
            with_first_rows.push((segment, rows));
            rows += segment.queries;
        }
        // Sorting by slots makes neighbours of the sequences that share a prefix.
        with_first_rows.sort_by_key(|(segment, _)| &segment.slots);

        let mut builder = TileBuilder { window, group, ..TileBuilder::default() };
        for (segment, first_row) in with_first_rows {
            let most_lanes = if segment.queries < NARROW_TILE { NARROW_TILE } else { simd::widest() };
            for (position, row) in segment.positions().zip(first_row..) {
                builder.add_query(row, &segment.slots[..=position], most_lanes);
            }
        }
        let mut tiles = builder.tiles;
        for tile in &mut tiles {
            tile.pad();
        }

        let last_slot = segments.iter().flat_map(|segment| &segment.slots).max().map_or(0, |&slot| slot as usize);
        Self { tiles: tiles.into(), group, rows, last_slot }
    }
}

/// Fills tiles one query at a time.
#[derive(Default)]
struct TileBuilder<'a> {
    window: Option<usize>,
    group: usize,
    tiles: Vec<Tile>,
    /// The slots of the query that was added last.
    previous_slots: &'a [u32],
    /// For each of `previous_slots`, its index in the newest tile's slots, if it is there.
    columns: Vec<Option<usize>>,
}

impl<'a> TileBuilder<'a> {
    /// Gives a lane to each head of a query. `slots` go from its sequence's first token to the query's own.
    fn add_query(&mut self, row: usize, slots: &'a [u32], most_lanes: usize) {
        let position = slots.len() - 1;
        let shared = self.previous_slots.iter().zip(slots).take_while(|(previous, own)| previous == own).count();
        // Joining the previous query's tile pays only if they have at least half of the earlier keys in common.
        let shares_enough = 2 * shared >= position;
        let first_visible = self.window.map_or(0, |window| slots.len().saturating_sub(window));

        // The heads may not all fit in one tile.
        let mut head = 0;
        while head < self.group {
            let tile = match self.tiles.last_mut() {
                Some(tile) if tile.lanes.len() < most_lanes && shares_enough => tile,
                _ => self.tiles.push_mut(Tile::default()),
            };
            // Only the slots shared with the previous query can be in the tile already, and a new tile has none.
            self.columns.truncate(if tile.lanes.is_empty() { 0 } else { shared });
            self.columns.resize(slots.len(), None);

            let fitting = (self.group - head).min(most_lanes - tile.lanes.len());
            tile.add_lanes(row, head..head + fitting, &slots[first_visible..], &mut self.columns[first_visible..]);
            head += fitting;
        }
        self.previous_slots = slots;
    }
}

impl Tile {
    /// The mask of a key that every lane sees.
    pub fn all_lanes(&self) -> u64 {
        low_bits(self.lanes.len())
    }

    /// Adds lanes that see `slots`. `columns` has the index of each slot that is in the tile, and gains the others.
    fn add_lanes(&mut self, row: usize, heads: Range<usize>, slots: &[u32], columns: &mut [Option<usize>]) {
        let new_lanes = low_bits(heads.len()) << self.lanes.len();
        self.lanes.extend(heads.map(|head| Lane { row, head }));
        for (&slot, known_column) in slots.iter().zip(columns) {
            let column = match *known_column {
                Some(column) => column,
                None => *known_column.insert(self.add_slot(slot)),
            };
            self.masks[column] |= new_lanes;
        }
    }

    /// Adds a slot that no lane sees yet, and returns its index.
    fn add_slot(&mut self, slot: u32) -> usize {
        self.slots.push(slot);
        self.masks.push(0);
        self.slots.len() - 1
    }

    /// The kernel takes [`KEYS`] keys at a time. The padding repeats a real slot, and no lane sees it.
    fn pad(&mut self) {
        let padded = self.slots.len().next_multiple_of(KEYS);
        self.slots.resize(padded, self.slots[0]);
        self.masks.resize(padded, 0);
    }
}

/// A mask with its lowest `count` bits set. The shift is in 128 bits because `count` may be 64.
fn low_bits(count: usize) -> u64 {
    ((1_u128 << count) - 1) as u64
}
