//! Causal attention over the KV pool, and the tables that say where each sequence's keys lie in it.

use std::cell::OnceCell;
use std::ffi::CStr;

use tch::{Kind, Tensor};

use super::launch::Launch;
use super::operation::{Operation, Output, write};
use crate::attention::{Attention, Segment};
use crate::placement::Placement;
use crate::{ModelError, Result};

/// A GPU program's rows are its tile's tokens times the query heads that share a KV head. It has this many.
const PREFILL_ROWS: usize = 64;
const DECODE_ROWS: i64 = 16;
/// Decoding splits each sequence's keys until there are about this many programs, which fills a large GPU.
const DECODE_PROGRAMS: i64 = 1024;
const MOST_SPLITS: i64 = 32;
/// A window that no sequence reaches.
const NO_WINDOW: i64 = 1 << 30;

/// Consecutive tokens of one sequence. A GPU program takes one tile.
#[derive(Clone, Copy)]
pub(crate) struct Tile {
    /// Its first token's row in the batch.
    first_row: usize,
    token_count: usize,
    /// Where its sequence starts in [`AttentionTables::slots`].
    slots_start: usize,
    /// Its last token's position plus 1. A padding tile has 0.
    key_count: usize,
}

impl Tile {
    const INTEGERS: i64 = 4;

    /// As the kernels read it.
    pub fn integers(&self) -> [i32; Self::INTEGERS as usize] {
        [self.first_row, self.token_count, self.slots_start, self.key_count].map(|value| value as i32)
    }
}

/// One step's attention, as flat tables of integers.
pub(crate) struct AttentionTables {
    /// One for each sequence that computes a single token, and then one for each padding token.
    pub decode_tiles: Vec<Tile>,
    pub prefill_tiles: Vec<Tile>,
    /// Every sequence's slots, one sequence after another.
    pub slots: Vec<u32>,
}

impl AttentionTables {
    /// `group` is the number of query heads for each KV head. `padded_tokens` counts the segments' tokens too.
    pub fn new(segments: &[Segment], group: usize, padded_tokens: usize) -> Self {
        let tokens_per_tile = (PREFILL_ROWS / group).max(1);
        let slots = Vec::with_capacity(segments.iter().map(|segment| segment.slots.len()).sum());
        let mut tables = Self { decode_tiles: Vec::new(), prefill_tiles: Vec::new(), slots };
        let mut row = 0;
        for segment in segments {
            let tiles = if segment.queries == 1 { &mut tables.decode_tiles } else { &mut tables.prefill_tiles };
            let positions = segment.positions();
            for position in positions.clone().step_by(tokens_per_tile) {
                let token_count = tokens_per_tile.min(positions.end - position);
                let key_count = position + token_count;
                tiles.push(Tile { first_row: row, token_count, slots_start: tables.slots.len(), key_count });
                row += token_count;
            }
            tables.slots.extend(&segment.slots);
        }
        for first_row in row..padded_tokens {
            tables.decode_tiles.push(Tile { first_row, token_count: 1, slots_start: 0, key_count: 0 });
        }
        tables
    }

    /// Reads the segments back. The twin and the CPU kernel attend by these, so a CPU runs on the tables that a GPU
    /// gets.
    fn segments(&self) -> Vec<Segment> {
        let mut tiles: Vec<&Tile> = self.decode_tiles.iter().chain(&self.prefill_tiles).collect();
        tiles.retain(|tile| tile.key_count > 0);
        tiles.sort_by_key(|tile| tile.first_row);

        let mut segments = Vec::new();
        for sequence in tiles.chunk_by(|left, right| left.slots_start == right.slots_start) {
            let last = sequence[sequence.len() - 1];
            segments.push(Segment {
                queries: sequence.iter().map(|tile| tile.token_count).sum(),
                slots: self.slots[last.slots_start..][..last.key_count].to_vec(),
            });
        }
        segments
    }
}

/// A step's attention, for all the layers that have one window.
pub(crate) struct StepAttention<'a> {
    pub tables: &'a AttentionTables,
    /// This and the next two are the same tables on the device.
    pub decode_tiles: &'a Tensor,
    pub prefill_tiles: &'a Tensor,
    pub slots: &'a Tensor,
    /// The most tokens that a token attends to, its own included.
    pub window: Option<usize>,
    pub placement: Placement,
    /// What the twin or the CPU kernel prepares at the first layer, and reuses at the others.
    pub prepared: OnceCell<Attention>,
}

pub(crate) struct Attend<'a> {
    /// This and `attended` have the shape `[tokens, heads, head_dim]`. A padding token's output is zero.
    pub queries: &'a Tensor,
    /// This and `value_pool` have the shape `[slots, kv_heads, head_dim]`. The kernels read them in place.
    pub key_pool: &'a Tensor,
    pub value_pool: &'a Tensor,
    pub step: &'a StepAttention<'a>,
    pub attended: &'a Tensor,
}

impl Attend<'_> {
    fn heads(&self) -> i64 {
        self.queries.size()[1]
    }

    fn kv_heads(&self) -> i64 {
        self.key_pool.size()[1]
    }

    fn head_dim(&self) -> i64 {
        self.queries.size()[2]
    }

    fn run_with(&self, placement: Placement) {
        let step = self.step;
        let group = (self.heads() / self.kv_heads()) as usize;
        let attention =
            step.prepared.get_or_init(|| Attention::new(&step.tables.segments(), step.window, group, placement));

        let padding = step.tables.decode_tiles.iter().filter(|tile| tile.key_count == 0).count() as i64;
        if padding == 0 {
            write(self.attended, &attention.apply(self.queries, self.key_pool, self.value_pool));
            return;
        }
        let real_tokens = self.queries.size()[0] - padding;
        let attended = attention.apply(&self.queries.narrow(0, 0, real_tokens), self.key_pool, self.value_pool);
        write(&self.attended.narrow(0, 0, real_tokens), &attended);
        let _ = self.attended.narrow(0, real_tokens, padding).zero_();
    }

    /// The arguments that both attention kernels start with.
    fn start_launch(&self, kernel: &str, grid: &[i64], tiles: &Tensor) -> Launch {
        Launch::new(format!("{kernel}_{}", self.head_dim()), grid)
            .tensor("queries", self.queries)
            .tensor("key_pool", self.key_pool)
            .tensor("value_pool", self.value_pool)
            .tensor("slots", self.step.slots)
            .tensor("tiles", tiles)
    }

    /// The arguments that both attention kernels end with.
    fn finish_launch(&self, launch: Launch) -> Launch {
        launch
            .int("heads", self.heads())
            .int("kv_heads", self.kv_heads())
            .int("window", self.step.window.map_or(NO_WINDOW, |window| NO_WINDOW.min(window as i64)))
            .float("scale", (self.head_dim() as f64).sqrt().recip())
    }

    fn prefill_launch(&self, tile_count: i64) -> Launch {
        let launch = self.start_launch("attend_prefill", &[tile_count, self.kv_heads()], self.step.prefill_tiles);
        self.finish_launch(launch.tensor("attended", self.attended))
    }

    /// The number of splits depends on no sequence's length, so that one graph serves every length.
    fn decode_launches(&self, tile_count: i64) -> [Launch; 2] {
        let splits = (DECODE_PROGRAMS / (tile_count * self.kv_heads())).clamp(1, MOST_SPLITS);
        let floats = (Kind::Float, self.queries.device());
        let means = Tensor::empty([tile_count, self.heads(), splits, self.head_dim()], floats);
        let log_totals = Tensor::empty([tile_count, self.heads(), splits], floats);

        let attend = self
            .start_launch("attend_decode", &[tile_count, self.kv_heads(), splits], self.step.decode_tiles)
            .tensor("split_means", &means)
            .tensor("split_log_totals", &log_totals);
        let join = Launch::new(format!("join_splits_{}", self.head_dim()), &[tile_count, self.heads()])
            .tensor("split_means", &means)
            .tensor("split_log_totals", &log_totals)
            .tensor("tiles", self.step.decode_tiles)
            .tensor("attended", self.attended)
            .int("split_count", splits);
        [self.finish_launch(attend), join]
    }
}

impl Operation for Attend<'_> {
    fn name(&self) -> &'static CStr {
        c"forage::attend"
    }

    fn outputs(&self) -> Vec<Output<'_>> {
        vec![Output::written("attended", self.attended)]
    }

    fn run_twin(&self) {
        self.run_with(self.step.placement.with_cpu_kernel(false));
    }

    fn run_on_cpu(&self) {
        self.run_with(self.step.placement);
    }

    fn launches(&self) -> Result<Vec<Launch>> {
        if self.heads() / self.kv_heads() > DECODE_ROWS {
            let limit = format!("attend_decode takes at most {DECODE_ROWS} query heads for each KV head");
            return Err(ModelError::Refused(limit));
        }
        let prefill_tiles = self.step.prefill_tiles.size()[0] / Tile::INTEGERS;
        let decode_tiles = self.step.decode_tiles.size()[0] / Tile::INTEGERS;
        let mut launches = Vec::new();
        if prefill_tiles > 0 {
            launches.push(self.prefill_launch(prefill_tiles));
        }
        if decode_tiles > 0 {
            launches.extend(self.decode_launches(decode_tiles));
        }
        Ok(launches)
    }
}
