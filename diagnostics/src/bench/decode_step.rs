//! Counts what one decode step of the engine asks of the device.

use forage_common::failure::Failure;
use forage_model::decoder::Decoder;
use forage_model::engine::{Batcher, EngineSettings, Load, Request};
use forage_model::placement::Placement;
use forage_model::shim::Trace;
use tokio::sync::oneshot;

use super::measuring::EngineWork;

/// The first decode steps of a batch do work that is not repeated, such as recording a CUDA graph.
const EARLIER_DECODE_STEPS: usize = 3;

pub struct DecodeStep {
    /// The calls that the engine makes. A named operation or a graph's replay counts as one.
    pub operations: usize,
    /// How often the host waits for the device.
    pub syncs: usize,
    /// Says whether the engine uses the GPU's kernels and CUDA graphs.
    pub placement: Placement,
}

/// Runs the requests until their prompts are computed, and traces a decode step. It must run on a model's thread.
pub fn trace(decoder: Decoder, settings: EngineSettings, requests: Vec<Request>) -> Result<DecodeStep, Failure> {
    let mut batcher = Batcher::new(decoder, settings)?;
    // The batcher abandons a request whose receiver has been dropped.
    let mut receivers = Vec::new();
    for request in requests {
        let (reply, mut receiver) = oneshot::channel();
        batcher.submit(request, reply);
        if let Ok(Err(refusal)) = receiver.try_recv() {
            return Err(refusal.into());
        }
        receivers.push(receiver);
    }

    let mut decode_steps_in_a_row = 0;
    while !batcher.is_idle() {
        let before = Load::now();
        let mut outcome = Ok(0);
        let trace = Trace::of(|| outcome = batcher.step());
        outcome?;

        // In a decode step, every token that is computed gives a draw.
        let work = EngineWork::since(before);
        if work.computed_tokens != work.drawn_tokens {
            decode_steps_in_a_row = 0;
        } else if decode_steps_in_a_row < EARLIER_DECODE_STEPS {
            decode_steps_in_a_row += 1;
        } else {
            return Ok(DecodeStep {
                operations: trace.operations(),
                syncs: trace.syncs(),
                placement: batcher.placement(),
            });
        }
    }
    Err(Failure::run("the requests ended before a decode step could be traced"))
}
