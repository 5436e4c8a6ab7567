//! Operations within one token's row, each in one pass over memory where libtorch makes several.

use tch::Tensor;

use super::{LANES, Rows};
use crate::shim::{parallel_for, record};

/// Fewer values are not worth waking another thread for.
const VALUES_PER_TASK: usize = 16_384;

#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma"))]
unsafe fn write_rows(output: &Rows, rows: std::ops::Range<usize>, write: &impl Fn(usize, &mut [f32])) {
    for row in rows {
        // SAFETY: these rows are this task's.
        write(row, unsafe { output.part_mut(row, 0, output.width) });
    }
}

/// A new tensor, of which `write` fills one row.
fn by_row(shape: &[i64], write: impl Fn(usize, &mut [f32]) + Sync) -> Tensor {
    let output = Rows::empty(shape);
    let (count, each) = (output.count, VALUES_PER_TASK.div_ceil(output.width));
    // SAFETY: `Rows` checked the CPU.
    parallel_for(count.div_ceil(each), |task| unsafe {
        write_rows(&output, task * each..count.min((task + 1) * each), &write)
    });
    output.tensor
}

/// The mean of the three's product. Separate sums for each lane let it vectorise.
#[inline(always)]
fn mean_product([first, second]: [&[f32]; 2], weight: Option<&[f32]>) -> f32 {
    let mut sums = [0.0_f32; LANES];
    let pairs = first.as_chunks::<LANES>().0.iter().zip(second.as_chunks::<LANES>().0);
    for (index, (first, second)) in pairs.enumerate() {
        let weight = weight.map_or([1.0; LANES], |weight| weight.as_chunks().0[index]);
        sums = std::array::from_fn(|lane| (first[lane] * weight[lane]).mul_add(second[lane], sums[lane]));
    }
    sums.iter().sum::<f32>() / first.len() as f32
}

/// Over rows of whole vectors.
pub(crate) fn rms_norm(input: &Tensor, weight: &Tensor, epsilon: f32) -> Tensor {
    let (rows, weights) = (Rows::of(input), Rows::of(&weight.unsqueeze(0)));
    assert!(rows.width == weights.width && rows.width.is_multiple_of(LANES));
    let output = by_row(
        &input.size(),
        #[inline(always)]
        |row, output| {
            let input = rows.row(row);
            let scale = (mean_product([input, input], None) + epsilon).sqrt().recip();
            for ((output, input), weight) in output.iter_mut().zip(input).zip(weights.row(0)) {
                *output = input * scale * weight;
            }
        },
    );
    record([input], output, || {
        move |upstream| {
            let (shape, upstream) = (upstream.size(), Rows::of(upstream));
            [by_row(
                &shape,
                #[inline(always)]
                |row, gradient| {
                    let (input, upstream, weight) = (rows.row(row), upstream.row(row), weights.row(0));
                    let inverse_square = (mean_product([input, input], None) + epsilon).recip();
                    let (scale, along) =
                        (inverse_square.sqrt(), inverse_square * mean_product([input, upstream], Some(weight)));
                    for (((gradient, input), upstream), weight) in
                        gradient.iter_mut().zip(input).zip(upstream).zip(weight)
                    {
                        *gradient = scale * (upstream * weight - input * along);
                    }
                },
            )]
        }
    })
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

/// SiLU of each row's first half, times its second.
pub(crate) fn gated_silu(input: &Tensor) -> Tensor {
    let rows = Rows::of(input);
    let (count, half) = (rows.count as i64, rows.width / 2);
    let output = by_row(
        &[count, half as i64],
        #[inline(always)]
        |row, output| {
            let (gates, values) = rows.row(row).split_at(half);
            for ((output, &gate), value) in output.iter_mut().zip(gates).zip(values) {
                *output = gate * sigmoid(gate) * value;
            }
        },
    );
    record([input], output, || {
        move |upstream| {
            let upstream = Rows::of(upstream);
            [by_row(
                &[count, 2 * half as i64],
                #[inline(always)]
                |row, gradient| {
                    let ((gates, values), (of_gates, of_values)) =
                        (rows.row(row).split_at(half), gradient.split_at_mut(half));
                    let (values, upstream, of_gates, of_values) =
                        (&values[..half], &upstream.row(row)[..half], &mut of_gates[..half], &mut of_values[..half]);
                    for index in 0..half {
                        let (gate, open) = (gates[index], sigmoid(gates[index]));
                        of_gates[index] = upstream[index] * values[index] * open * gate.mul_add(1.0 - open, 1.0);
                        of_values[index] = upstream[index] * gate * open;
                    }
                },
            )]
        }
    })
}

/// RoPE on `[tokens, heads, dim]`. `cos` and `sin` are `[tokens, 1, dim]`, of which the second halves are read.
pub(crate) fn rotate(input: &Tensor, cos: &Tensor, sin: &Tensor) -> Tensor {
    let (cos, sin) = (Rows::of(cos), Rows::of(sin));
    let turn = move |input: &Tensor, direction: f32| {
        let (rows, half) = (Rows::of(input), cos.width / 2);
        assert_eq!(input.size()[2] as usize, 2 * half);
        let (cos, sin) = (&cos, &sin);
        by_row(
            &input.size(),
            #[inline(always)]
            |row, output| {
                let (cos, sin) = (&cos.row(row)[half..][..half], &sin.row(row)[half..][..half]);
                for (output, head) in output.chunks_exact_mut(2 * half).zip(rows.row(row).chunks_exact(2 * half)) {
                    let ((first, second), (new_first, new_second)) = (head.split_at(half), output.split_at_mut(half));
                    for index in 0..half {
                        new_first[index] = first[index] * cos[index] - second[index] * direction * sin[index];
                        new_second[index] = second[index] * cos[index] + first[index] * direction * sin[index];
                    }
                }
            },
        )
    };
    record([input], turn(input, 1.0), || move |upstream| [turn(upstream, -1.0)])
}
