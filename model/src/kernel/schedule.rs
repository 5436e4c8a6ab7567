//! The order in which a product with packed weights fills its output, and what it prefetches on the way.
//!
//! The output is cut into tiles, each small enough for its sums to stay in registers. A tile is a few rows high, and
//! one or more panels wide.

use super::PANEL;

/// A deeper product is summed in blocks of this many steps, so that a task's weights stay in the second-level cache.
pub const DEPTH_BLOCK: usize = 2048;
/// How many weights ahead of the current step a tile prefetches, when it prefetches for itself.
const PREFETCH_DISTANCE: usize = 1024;
/// A product with at most this many rows of tiles is limited by the speed of memory, not of arithmetic.
const FEW_TILE_ROWS: usize = 8;

/// One tile of the output.
pub struct OutputTile {
    /// Counted in tiles.
    pub row: usize,
    /// Counted in tiles.
    pub column: usize,
    pub prefetch: Prefetch,
}

/// At each step, a tile prefetches the weight that lies `start + step * stride` values after its panel's first.
pub struct Prefetch {
    pub start: usize,
    pub stride: usize,
}

/// Visits each tile of an output that is `rows` tiles high and `columns` tiles wide.
#[inline(always)]
pub fn schedule(rows: usize, columns: usize, panels_per_tile: usize, depth: usize) -> impl Iterator<Item = OutputTile> {
    (0..rows * columns).map(move |index| match rows {
        // Go column by column, so that each weight is read from memory once. Meanwhile each tile of the column
        // prefetches an equal share of the next column's weights.
        2..=FEW_TILE_ROWS => {
            let row = index % rows;
            let start = PANEL * depth * (panels_per_tile * rows + row) / rows;
            let prefetch = Prefetch { start, stride: PANEL.div_ceil(rows) };
            OutputTile { row, column: index / rows, prefetch }
        }
        // Go row by row. Each tile prefetches the weights that it will soon need itself.
        _ => {
            let prefetch = Prefetch { start: PREFETCH_DISTANCE, stride: PANEL };
            OutputTile { row: index / columns, column: index % columns, prefetch }
        }
    })
}
