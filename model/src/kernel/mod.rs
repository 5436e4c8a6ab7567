//! Vector kernels for CPUs, where libtorch is slow. libtorch remains the fallback and the test oracle.
#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
mod avx2;

use std::sync::{Arc, OnceLock};

use tch::{Device, Kind, Tensor};

#[cfg(target_arch = "x86_64")]
use self::avx2 as vector;
use crate::attention::Segment;
use crate::shim::{parallel_for, record_product};

/// Output columns per panel of packed weights.
const PANEL: usize = 16;
/// Small enough for a task's weights to stay in the second-level cache while it goes over the rows.
const PANELS_PER_TASK: usize = 6;
/// f32 values per vector.
pub(crate) const LANES: usize = 8;

pub(crate) fn available() -> bool {
    vector::detected()
}

#[cfg(not(target_arch = "x86_64"))]
mod vector {
    pub fn detected() -> bool {
        false
    }

    pub unsafe fn multiply_panels(_: &[f32], _: usize, _: &[i16], _: *mut f32, _: usize) {}

    pub unsafe fn attend(_: &[f32], _: [&[f32]; 2], _: usize, _: &[u32], _: &mut Vec<f32>, _: &mut [f32]) {}
}

/// An output buffer whose parts are written by different threads.
struct Shared(*mut f32);

// SAFETY: every task writes its own part only.
unsafe impl Sync for Shared {}

impl Shared {
    fn at(&self, offset: usize) -> *mut f32 {
        self.0.wrapping_add(offset)
    }
}

fn values(tensor: &Tensor) -> &[f32] {
    assert!(tensor.device() == Device::Cpu && tensor.kind() == Kind::Float && tensor.is_contiguous());
    if tensor.numel() == 0 {
        return &[];
    }
    // SAFETY: a contiguous f32 tensor holds `numel` values. Only its own thread writes it, and that thread is here.
    unsafe { std::slice::from_raw_parts(tensor.data_ptr().cast(), tensor.numel()) }
}

/// A weight matrix as bf16 panels, `[outputs / 16][inputs][16]`, which halves the memory that a decode step reads.
pub(crate) struct PackedWeights {
    panels: Vec<i16>,
    inputs: usize,
    outputs: usize,
    /// Made by the first pass that needs a gradient.
    transpose: OnceLock<Arc<Self>>,
}

impl PackedWeights {
    /// Packs `[outputs, inputs]` weights, unless that would round them or they do not fill whole panels.
    pub fn new(weight: &Tensor) -> Option<Self> {
        let (outputs, inputs) = weight.size2().ok()?;
        let rounded = weight.to_kind(Kind::BFloat16);
        let exact = weight.kind() == Kind::BFloat16 || rounded.to_kind(weight.kind()).equal(weight);
        let whole_panels = [outputs, inputs].iter().all(|&size| (size as usize).is_multiple_of(PANEL));
        (available() && exact && whole_panels).then(|| Self::pack(&rounded.view_dtype(Kind::Int16)))
    }

    fn pack(bits: &Tensor) -> Self {
        let [outputs, inputs] = [0, 1].map(|axis| bits.size()[axis]);
        // Columns j and j + 8 share a 32-bit lane, so that a shift and a mask widen them to f32.
        let interleaved = bits.view([-1, 2, LANES as i64, inputs]).permute([0, 3, 2, 1]).contiguous();
        let mut panels = vec![0; interleaved.numel()];
        interleaved.copy_data(&mut panels, interleaved.numel());
        Self { panels, inputs: inputs as usize, outputs: outputs as usize, transpose: OnceLock::new() }
    }

    fn transposed(&self) -> Self {
        Self::pack(&self.unpacked().view_dtype(Kind::Int16).tr().contiguous())
    }

    pub fn unpacked(&self) -> Tensor {
        let [outputs, inputs] = self.shape();
        let interleaved = Tensor::from_slice(&self.panels).view([-1, inputs, LANES as i64, 2]);
        interleaved.permute([0, 3, 2, 1]).reshape([outputs, inputs]).view_dtype(Kind::BFloat16)
    }

    /// `[outputs, inputs]`
    pub fn shape(&self) -> [i64; 2] {
        [self.outputs as i64, self.inputs as i64]
    }

    /// `input · weightᵀ` for `[rows, inputs]`, accumulated in f32. Gradients flow back to `input`.
    pub fn multiply(&self, input: &Tensor) -> Tensor {
        let (input, rows) = (input.contiguous(), input.size()[0]);
        assert_eq!(input.size()[1..], [self.inputs as i64]);
        let output = Tensor::empty([rows, self.outputs as i64], (Kind::Float, Device::Cpu));
        // SAFETY: both tensors have just been given their shapes.
        unsafe { self.multiply_into(values(&input).as_ptr(), output.data_ptr().cast(), rows as usize) };
        if input.requires_grad() {
            record_product(&input, &output, self.transpose.get_or_init(|| self.transposed().into()).clone());
        }
        output
    }

    /// # Safety
    /// `input` must hold `rows × inputs` values, and `output` have room for `rows × outputs`.
    pub unsafe fn multiply_into(&self, input: *const f32, output: *mut f32, rows: usize) {
        if rows == 0 {
            return;
        }
        // SAFETY: as the caller promised.
        let (input, target) = (unsafe { std::slice::from_raw_parts(input, rows * self.inputs) }, Shared(output));
        let tasks: Vec<&[i16]> = self.panels.chunks(PANELS_PER_TASK * PANEL * self.inputs).collect();
        parallel_for(tasks.len(), |task| {
            let first_column = target.at(task * PANELS_PER_TASK * PANEL);
            // SAFETY: `new` checked the CPU. The output has a row per input row, and these columns are this task's.
            unsafe { vector::multiply_panels(input, self.inputs, tasks[task], first_column, self.outputs) }
        });
    }
}

/// Causal attention of `[tokens, heads, dim]` queries, reading `[slots, kv_heads, dim]` keys and values in place.
pub(crate) fn attention([query, key, value]: [&Tensor; 3], segments: &[Segment], window: Option<usize>) -> Tensor {
    let (query, key, value) = (query.contiguous(), key.contiguous(), value.contiguous());
    let size = |tensor: &Tensor, axis: usize| tensor.size()[axis] as usize;
    let (heads, kv_heads, dim) = (size(&query, 1), size(&key, 1), size(&query, 2));
    let visible: Vec<&[u32]> = segments.iter().flat_map(|segment| segment.visible_slots(window)).collect();
    assert!(available() && dim.is_multiple_of(LANES) && heads.is_multiple_of(kv_heads));
    assert!(visible.len() == size(&query, 0) && key.size() == value.size() && size(&key, 2) == dim);

    let output = query.empty_like();
    let (query, key, value, target) = (values(&query), values(&key), values(&value), Shared(output.data_ptr().cast()));
    let group = heads / kv_heads * dim;
    parallel_for(visible.len() * kv_heads, |task| {
        let (row, kv_head) = (task / kv_heads, task % kv_heads);
        let pool = [&key[kv_head * dim..], &value[kv_head * dim..]];
        let mut scores = Vec::new();
        for start in (task * group..(task + 1) * group).step_by(dim) {
            // SAFETY: the CPU was checked above. The output is shaped like the queries, and this head is this task's.
            unsafe {
                let output = std::slice::from_raw_parts_mut(target.at(start), dim);
                vector::attend(&query[start..start + dim], pool, kv_heads * dim, visible[row], &mut scores, output);
            }
        }
    });
    output
}
