//! Operations within one token's row, each in one pass over memory where libtorch makes several.

use std::ops::Range;

use tch::Tensor;

use super::{LANES, Rows};
use crate::shim::{parallel_for, record};

/// Fewer values are not worth waking another thread for.
const VALUES_PER_TASK: usize = 16_384;

#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma"))]
unsafe fn write_rows(output: &Rows, rows: Range<usize>, write: &impl Fn(usize, &mut [f32])) {
    for row in rows {
        // SAFETY: these rows are this task's.
        write(row, unsafe { output.part_mut(row, 0, output.width) });
    }
}

/// Calls `write` with each row of `output`, on all threads. `write` should be inlined, so that it uses vectors.
fn for_each_row(output: &Tensor, write: impl Fn(usize, &mut [f32]) + Sync) {
    assert!(output.is_contiguous());
    let output = Rows::of(output);
    let rows_per_task = VALUES_PER_TASK.div_ceil(output.width);
    parallel_for(output.count.div_ceil(rows_per_task), |task| {
        let rows = task * rows_per_task..output.count.min((task + 1) * rows_per_task);
        // SAFETY: `Rows` checked the CPU.
        unsafe { write_rows(&output, rows, &write) }
    });
}

/// The mean of `first * second * weight`. Separate sums for each lane let it vectorise.
#[inline(always)]
fn mean_product(first: &[f32], second: &[f32], weight: Option<&[f32]>) -> f32 {
    let mut sums = [0.0_f32; LANES];
    let pairs = first.as_chunks::<LANES>().0.iter().zip(second.as_chunks::<LANES>().0);
    for (index, (first, second)) in pairs.enumerate() {
        let weight = weight.map_or([1.0; LANES], |weight| weight.as_chunks().0[index]);
        sums = std::array::from_fn(|lane| (first[lane] * weight[lane]).mul_add(second[lane], sums[lane]));
    }
    sums.iter().sum::<f32>() / first.len() as f32
}

/// Writes the norm of each row of `hidden` into `normed`. A row must be a whole number of vectors.
pub(crate) fn rms_norm(hidden: &Tensor, weight: &Tensor, epsilon: f32, normed: &Tensor) {
    let hidden = Rows::of(hidden);
    let weight = Rows::of(&weight.unsqueeze(0));
    assert!(hidden.width == weight.width && hidden.width.is_multiple_of(LANES));
    for_each_row(
        normed,
        #[inline(always)]
        |row, normed| {
            let values = hidden.row(row);
            let inverse_rms = (mean_product(values, values, None) + epsilon).sqrt().recip();
            for ((normed, value), weight) in normed.iter_mut().zip(values).zip(weight.row(0)) {
                *normed = value * inverse_rms * weight;
            }
        },
    );
}

/// What [`rms_norm_backward`] writes.
pub(crate) struct NormGradients<'a> {
    pub hidden: &'a Tensor,
    /// Each row's 1 / RMS. Shape: `[rows]`.
    pub inverse_rms: &'a Tensor,
}

pub(crate) fn rms_norm_backward(
    hidden: &Tensor,
    weight: &Tensor,
    epsilon: f32,
    upstream: &Tensor,
    gradients: NormGradients,
) {
    let hidden = Rows::of(hidden);
    let weight = Rows::of(&weight.unsqueeze(0));
    let upstream = Rows::of(upstream);
    let inverse_rms_of_rows = Rows::of(&gradients.inverse_rms.unsqueeze(1));
    for_each_row(
        gradients.hidden,
        #[inline(always)]
        |row, gradient| {
            let values = hidden.row(row);
            let upstream = upstream.row(row);
            let weight = weight.row(0);
            let inverse_mean_square = (mean_product(values, values, None) + epsilon).recip();
            let inverse_rms = inverse_mean_square.sqrt();
            let along_row = inverse_mean_square * mean_product(values, upstream, Some(weight));
            for (((gradient, value), upstream), weight) in gradient.iter_mut().zip(values).zip(upstream).zip(weight) {
                *gradient = inverse_rms * (upstream * weight - value * along_row);
            }
            // SAFETY: this row is this task's.
            unsafe { inverse_rms_of_rows.part_mut(row, 0, 1)[0] = inverse_rms };
        },
    );
}

/// eˣ for x ≤ 0 as 2ⁿ·eʳ, with a Taylor series for the small remainder. Unlike `f32::exp`, it vectorises.
#[inline(always)]
fn exp(x: f32) -> f32 {
    // Adding 1.5 × 2²³ rounds to an integer and leaves it in the low bits.
    const ROUNDER: f32 = 12_582_912.0;
    // Anything smaller is lost in the sum, and could become a slow subnormal.
    let x = if x < -60.0 { -60.0 } else { x };
    let rounded = x.mul_add(std::f32::consts::LOG2_E, ROUNDER);
    let remainder = (rounded - ROUNDER).mul_add(-std::f32::consts::LN_2, x);
    let terms = [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];
    let series = terms.into_iter().fold(1.0_f32 / 720.0, |sum, term| sum.mul_add(remainder, term));
    series * f32::from_bits(rounded.to_bits().wrapping_add(127) << 23)
}

#[inline(always)]
fn sigmoid(x: f32) -> f32 {
    let small = exp(-x.abs());
    (if x < 0.0 { small } else { 1.0 }) / (1.0 + small)
}

/// Writes SiLU of each row's first half, times its second half, into `gated`.
pub(crate) fn gated_silu(gate_up: &Tensor, gated: &Tensor) {
    let gate_up = Rows::of(gate_up);
    let half = gate_up.width / 2;
    for_each_row(
        gated,
        #[inline(always)]
        |row, gated| {
            let (gates, ups) = gate_up.row(row).split_at(half);
            for ((gated, &gate), up) in gated.iter_mut().zip(gates).zip(ups) {
                *gated = gate * sigmoid(gate) * up;
            }
        },
    );
}

pub(crate) fn gated_silu_backward(gate_up: &Tensor, upstream: &Tensor, gradient: &Tensor) {
    let gate_up = Rows::of(gate_up);
    let upstream = Rows::of(upstream);
    let half = gate_up.width / 2;
    for_each_row(
        gradient,
        #[inline(always)]
        |row, gradient| {
            // Slices of one known length let the compiler drop the loop's bounds checks.
            let gates = &gate_up.row(row)[..half];
            let ups = &gate_up.row(row)[half..][..half];
            let upstream = &upstream.row(row)[..half];
            let (gate_gradients, up_gradients) = gradient.split_at_mut(half);
            let up_gradients = &mut up_gradients[..half];
            for index in 0..half {
                let gate = gates[index];
                let factor = sigmoid(gate);
                gate_gradients[index] = upstream[index] * ups[index] * factor * gate.mul_add(1.0 - factor, 1.0);
                up_gradients[index] = upstream[index] * gate * factor;
            }
        },
    );
}

/// RoPE on `[tokens, heads, dim]`. It is differentiable. `cos` and `sin` are `[tokens, 1, dim]`.
pub(crate) fn rotate(heads: &Tensor, cos: &Tensor, sin: &Tensor) -> Tensor {
    let cos = Rows::of(cos);
    let sin = Rows::of(sin);
    let rotated = turn(heads, &cos, &sin, 1.0);
    // The gradient of a rotation is the rotation back.
    record([heads], rotated, || move |upstream| [turn(upstream, &cos, &sin, -1.0)])
}

/// `direction` is 1 or -1.
fn turn(heads: &Tensor, cos: &Rows, sin: &Rows, direction: f32) -> Tensor {
    assert_eq!(heads.size()[2] as usize, cos.width);
    let turned = Rows::empty(&heads.size()).tensor;
    let heads = Rows::of(heads);
    for_each_row(
        &turned,
        #[inline(always)]
        |row, turned| turn_heads(heads.row(row), cos.row(row), sin.row(row), direction, turned),
    );
    turned
}

/// One token's heads. Coordinate i of a head turns together with coordinate i + dim / 2.
#[inline(always)]
fn turn_heads(heads: &[f32], cos: &[f32], sin: &[f32], direction: f32, turned: &mut [f32]) {
    let dim = cos.len();
    let half = dim / 2;
    // The second half of a table's row holds each pair's angle with its own sign.
    let cos = &cos[half..][..half];
    let sin = &sin[half..][..half];
    for (turned, head) in turned.chunks_exact_mut(dim).zip(heads.chunks_exact(dim)) {
        let (low, high) = head.split_at(half);
        let (turned_low, turned_high) = turned.split_at_mut(half);
        for index in 0..half {
            turned_low[index] = low[index] * cos[index] - high[index] * direction * sin[index];
            turned_high[index] = high[index] * cos[index] + low[index] * direction * sin[index];
        }
    }
}

/// Where [`rotate_and_store`] writes.
pub(crate) struct RotatedHeads<'a> {
    pub queries: &'a Tensor,
    pub key_pool: &'a Tensor,
    pub value_pool: &'a Tensor,
    /// Each token's slot in the pools. No two are the same, and a negative one stores nothing.
    pub slots: &'a [i32],
}

/// RoPE on each token's queries and keys. A row of `qkv` holds a token's queries, its keys and then its values.
pub(crate) fn rotate_and_store(qkv: &Tensor, cos: &Tensor, sin: &Tensor, output: RotatedHeads) {
    assert!(output.key_pool.is_contiguous() && output.value_pool.is_contiguous());
    let qkv = Rows::of(qkv);
    let cos = Rows::of(cos);
    let sin = Rows::of(sin);
    let key_pool = Rows::of(output.key_pool);
    let value_pool = Rows::of(output.value_pool);
    let slots = output.slots;
    for_each_row(
        output.queries,
        #[inline(always)]
        |row, rotated_queries| {
            let (queries, keys_and_values) = qkv.row(row).split_at(rotated_queries.len());
            let (keys, values) = keys_and_values.split_at(key_pool.width);
            turn_heads(queries, cos.row(row), sin.row(row), 1.0, rotated_queries);
            if let Ok(slot) = usize::try_from(slots[row]) {
                // SAFETY: no other token has this slot.
                unsafe {
                    turn_heads(keys, cos.row(row), sin.row(row), 1.0, key_pool.part_mut(slot, 0, keys.len()));
                    value_pool.part_mut(slot, 0, values.len()).copy_from_slice(values);
                }
            }
        },
    );
}
