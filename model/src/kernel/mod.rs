//! Vector kernels for CPUs in f32, where libtorch is slow. libtorch remains the fallback and the test oracle.
//!
//! Each kernel gives gradients for its activations and for any adapter. It treats the model's own weights as frozen.
//!
//! - Matrix products: `product` packs the weights, and `vector` picks the inner loops in `avx2` or `avx512`. `thin`
//!   multiplies an adapter's matrices.
//! - Attention: `tiles` groups the queries, `attention` loops over the tiles, and `lanes` does the arithmetic on the
//!   vectors of `simd`.
//! - Norms, gates and RoPE: `pointwise`.
#![allow(unsafe_code)]
#![cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]

mod attention;
#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod input;
mod lanes;
mod layout;
mod low_rank;
mod pointwise;
mod product;
mod rows;
mod schedule;
mod simd;
mod thin;
mod tiles;
mod vector;

pub(crate) use self::input::Input;
pub(crate) use self::layout::LANES;
use self::layout::PANEL;
pub(crate) use self::low_rank::{add_block_diagonal_product, thin_product};
pub(crate) use self::pointwise::{
    NormGradients, RotatedHeads, gated_silu, gated_silu_backward, rms_norm, rms_norm_backward, rotate, rotate_and_store,
};
pub(crate) use self::product::PackedWeights;
use self::rows::Rows;
pub(crate) use self::tiles::Tiles;
pub(crate) use self::vector::available;
