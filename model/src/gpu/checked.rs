//! A back end that runs each operation twice, with another back end and with its twin, and notes how far apart they
//! are.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use tch::{Kind, Tensor};

use crate::error::guarded;
use crate::ops::{Backend, Graphs, Operation};
use crate::{ModelError, Result};

/// How far one output of a kernel was from its twin's, at worst.
#[derive(Clone, Debug)]
pub struct Finding {
    /// Names the kernels and the output.
    pub name: String,
    /// The length of the worst row's difference, relative to that row's length.
    pub error: f64,
    pub tolerance: f64,
}

impl Finding {
    pub fn passes(&self) -> bool {
        self.error <= self.tolerance
    }
}

#[derive(Debug)]
pub(super) struct Checked {
    backend: &'static dyn Backend,
    notes: Mutex<Notes>,
}

#[derive(Debug, Default)]
struct Notes {
    findings: BTreeMap<String, Finding>,
    /// The first kernel that could not be run at all.
    failure: Option<ModelError>,
}

impl Checked {
    /// A placement can name only a back end that lives for ever. This one is a few words once its results are taken.
    pub fn around(backend: &'static dyn Backend) -> &'static Self {
        Box::leak(Box::new(Self { backend, notes: Mutex::default() }))
    }

    pub fn take_findings(&self) -> Result<Vec<Finding>> {
        let notes = std::mem::take(&mut *self.notes());
        match notes.failure {
            Some(failure) => Err(failure),
            None => Ok(notes.findings.into_values().collect()),
        }
    }

    fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Leaves the kernels' results in the outputs if they pass. A wrong one would get later kernels blamed too.
    fn compare(&self, operation: &dyn Operation) -> Result<()> {
        let kernels: Vec<String> = operation.launches()?.into_iter().map(|launch| launch.kernel).collect();
        if kernels.is_empty() {
            return self.backend.run(operation);
        }
        let kernels = kernels.join(" and ");
        let outputs = operation.outputs();

        let before: Vec<Tensor> = outputs.iter().map(|output| output.tensor.copy()).collect();
        operation.run_twin();
        let expected: Vec<Tensor> = outputs.iter().map(|output| output.tensor.copy()).collect();
        for (output, values) in outputs.iter().zip(&before) {
            output.tensor.shallow_clone().copy_(values);
            output.poison();
        }
        self.backend.run(operation)?;

        for (output, expected) in outputs.iter().zip(&expected) {
            // A fault on the device shows only here, when the results are read.
            let error = guarded(|| Ok(worst_row_error(output.tensor, expected, output.least_length)))
                .map_err(|cause| ModelError::Refused(format!("the kernel {kernels} faulted: {cause}")))?;
            if error > output.tolerance {
                output.tensor.shallow_clone().copy_(expected);
            }
            let name = format!("{} of the kernel {kernels}", output.name);
            let mut notes = self.notes();
            let worst =
                notes.findings.entry(name.clone()).or_insert(Finding { name, error, tolerance: output.tolerance });
            worst.error = worst.error.max(error);
        }
        Ok(())
    }
}

impl Backend for Checked {
    fn run(&self, operation: &dyn Operation) -> Result<()> {
        if let Err(failure) = self.compare(operation) {
            self.notes().failure.get_or_insert(failure);
            // The operations that follow still need their inputs.
            operation.run_twin();
        }
        Ok(())
    }

    /// A comparison reads results on the host, which a capture cannot hold. So the padded steps are simply run.
    fn new_graphs(&self) -> Box<dyn Graphs> {
        Box::new(NeverCaptured)
    }
}

struct NeverCaptured;

impl Graphs for NeverCaptured {
    fn run(&mut self, _batch_size: usize, work: &mut dyn FnMut()) -> Result<()> {
        work();
        Ok(())
    }
}

/// The largest difference between two rows, relative to the expected row's length. Rows lie along the last axis.
///
/// It is infinite unless both have NaN in the same places, as they do in the KV pool's unwritten slots.
pub(super) fn worst_row_error(actual: &Tensor, expected: &Tensor, least_length: f64) -> f64 {
    let actual = actual.to_kind(Kind::Double);
    let expected = expected.to_kind(Kind::Double);
    let is_nan = expected.isnan();
    if !actual.isnan().equal(&is_nan) {
        return f64::INFINITY;
    }
    let row_lengths =
        |values: &Tensor| values.masked_fill(&is_nan, 0.0).square().sum_dim_intlist(-1, false, Kind::Double).sqrt();
    let errors = row_lengths(&(actual - &expected)) / row_lengths(&expected).clamp_min(least_length);
    let worst = errors.max().double_value(&[]);
    if worst.is_nan() { f64::INFINITY } else { worst }
}
