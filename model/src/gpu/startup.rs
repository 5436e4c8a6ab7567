//! Decides, when a role starts, whether it uses the GPU's kernels and graphs.

use forage_core::recipe::GpuKernels;
use tch::{Device, Kind, Tensor};

use super::checked::{Checked, Finding, worst_row_error};
use super::cuda::CudaBackend;
use super::exercise;
use crate::decoder::Decoder;
use crate::error::guarded;
use crate::ops::Backend;
use crate::placement::Placement;
use crate::{ModelError, Result};

/// A replay makes the same launches as the step that it is compared with, so only cuBLAS's choices can differ.
const GRAPH_TOLERANCE: f64 = 0.01;

/// What a role does with its model, which decides the kernels that it needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Workload {
    Generation,
    Training,
}

/// The decoder's placement, with the GPU's kernels if they apply, are wanted, and pass their check.
///
/// For training, call it before the decoder's weights require gradients.
pub fn choose_placement(decoder: &Decoder, workload: Workload) -> Result<Placement> {
    let placement = decoder.placement;
    let is_wanted = placement.is_fused() && placement.gpu_kernels != GpuKernels::Off && !placement.has_backend();
    match gpu_with_kernels(placement) {
        Some(index) if is_wanted => admit(decoder, CudaBackend::of_device(index), workload),
        _ => Ok(placement),
    }
}

/// Checks every kernel and a graph replay on the decoder's GPU. There are no findings on a CPU, or in f32.
pub fn check_kernels(decoder: &Decoder) -> Result<Vec<Finding>> {
    match gpu_with_kernels(decoder.placement) {
        Some(index) => check_backend(decoder, CudaBackend::of_device(index)?),
        None => Ok(Vec::new()),
    }
}

/// The kernels exist for CUDA in bf16 only.
fn gpu_with_kernels(placement: Placement) -> Option<usize> {
    match (placement.device, placement.kind) {
        (Device::Cuda(index), Kind::BFloat16) => Some(index),
        _ => None,
    }
}

/// Every check of a back end, for both workloads.
pub fn check_backend(decoder: &Decoder, backend: &'static dyn Backend) -> Result<Vec<Finding>> {
    let generation = check_generation(decoder, backend)?;
    let mut findings = generation.findings;
    findings.push(check_graph(decoder, backend, &generation.logits)?);
    findings.extend(check_training(decoder, backend)?);
    Ok(findings)
}

/// Gives the decoder's placement as much of `backend` as passes its check: all of it, its kernels alone, or nothing.
pub fn admit(decoder: &Decoder, backend: Result<&'static dyn Backend>, workload: Workload) -> Result<Placement> {
    let without_kernels = |cause| fall_back(decoder.placement, "libtorch's operations", cause);
    let backend = match backend {
        Ok(backend) => backend,
        Err(cause) => return without_kernels(cause),
    };
    let with_backend = decoder.placement.with_backend(backend);
    if workload == Workload::Training {
        return match check_training(decoder, backend).and_then(|findings| require_agreement(&findings)) {
            Ok(()) => Ok(with_backend),
            Err(cause) => without_kernels(cause),
        };
    }

    let generation = match check_generation(decoder, backend) {
        Ok(generation) => generation,
        Err(cause) => return without_kernels(cause),
    };
    if let Err(cause) = require_agreement(&generation.findings) {
        return without_kernels(cause);
    }
    match check_graph(decoder, backend, &generation.logits).and_then(|finding| require_agreement(&[finding])) {
        Ok(()) => Ok(with_backend),
        Err(cause) => fall_back(with_backend.without_graphs(), "the kernels without CUDA graphs", cause),
    }
}

fn fall_back(fallback: Placement, description: &str, cause: ModelError) -> Result<Placement> {
    if fallback.gpu_kernels == GpuKernels::On {
        let advice = format!("With model.gpu_kernels = \"auto\", Forage would use {description} instead");
        return Err(ModelError::Failed(format!("the GPU's start-up check did not pass: {cause}. {advice}")));
    }
    tracing::warn!("the GPU's start-up check did not pass: {cause}. Using {description} instead, which is slower");
    Ok(fallback)
}

fn require_agreement(findings: &[Finding]) -> Result<()> {
    let mut mismatches = Vec::new();
    for Finding { name, error, tolerance } in findings.iter().filter(|finding| !finding.passes()) {
        mismatches.push(format!("{name} is off by {error:.1e}, where {tolerance:.0e} is allowed"));
    }
    if mismatches.is_empty() { Ok(()) } else { Err(ModelError::Refused(mismatches.join("; "))) }
}

struct CheckedGeneration {
    findings: Vec<Finding>,
    /// What the kernels gave for the last step, with no graph.
    logits: Tensor,
}

fn check_generation(decoder: &Decoder, backend: &'static dyn Backend) -> Result<CheckedGeneration> {
    let checked = Checked::around(backend);
    let placement = decoder.placement.with_backend(checked);
    let logits = guarded(|| {
        exercise::sampling(decoder.config.vocabulary as usize, placement)?;
        exercise::generation(decoder, placement)
    });
    // A kernel's own failure comes first, since it would be the cause of any other.
    Ok(CheckedGeneration { findings: checked.take_findings()?, logits: logits? })
}

fn check_graph(decoder: &Decoder, backend: &'static dyn Backend, expected_logits: &Tensor) -> Result<Finding> {
    guarded(|| {
        let logits = exercise::generation(decoder, decoder.placement.with_backend(backend))?;
        let error = worst_row_error(&logits, expected_logits, f64::MIN_POSITIVE);
        Ok(Finding { name: "the replay of a CUDA graph".into(), error, tolerance: GRAPH_TOLERANCE })
    })
}

fn check_training(decoder: &Decoder, backend: &'static dyn Backend) -> Result<Vec<Finding>> {
    let checked = Checked::around(backend);
    let outcome = guarded(|| {
        tch::with_grad(|| exercise::training(decoder, decoder.placement.with_backend(checked)));
        Ok(())
    });
    let findings = checked.take_findings()?;
    outcome?;
    Ok(findings)
}
