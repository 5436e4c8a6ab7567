//! The two sizes by which the kernels lay out their data.

/// The number of f32 values in an AVX2 vector.
pub(crate) const LANES: usize = 8;

/// The number of output columns in a panel of packed weights.
///
/// A panel is a `[depth][PANEL]` block of bf16 weights, where `depth` is the number of inputs. One *step* of a product
/// multiplies one input by its 16 weights. Those are stored in the order 0, 8, 1, 9, ..., 7, 15, so that each 32-bit
/// word has column `j` in its low half and column `j + 8` in its high half.
pub(super) const PANEL: usize = 16;
