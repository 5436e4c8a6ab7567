//! Draws a token for every row on the device. Reading the results back is the only time that a step waits for it.

use forage_core::codec::Token;
use forage_core::trajectory::Draw;
use tch::{Kind, Tensor};

use crate::generator::Sampling;
use crate::ops::{DrawTokens, KeepNucleus};
use crate::placement::Placement;
use crate::restriction::Restriction;
use crate::staging::Staging;
use crate::{ModelError, Result, shim};

pub(crate) struct RowToSample<'a> {
    pub sampling: &'a Sampling,
    /// The position of the token that is to be drawn.
    pub position: usize,
}

pub(crate) struct Sampled {
    pub draw: Draw,
    /// The probability of each of [`Sampling::allowed`].
    pub choices: Vec<f32>,
}

/// Samples from `[rows, vocabulary]` logits, which it overwrites.
pub(crate) fn sample(mut logits: Tensor, rows: &[RowToSample], placement: Placement) -> Result<Vec<Sampled>> {
    let report_length = KeepNucleus::report_length(logits.size()[1]);
    let top_p_rows: Vec<usize> = (0..rows.len()).filter(|&row| rows[row].sampling.uses_top_p()).collect();

    let mut staging = Staging::default();
    let temperatures = staging.floats(rows.iter().map(|row| row.sampling.temperature as f32));
    let uniforms = staging.floats(rows.iter().map(|row| row.sampling.seed.at(row.position as u64).uniform()));
    let restriction = Restriction::stage(rows.iter().map(|row| row.sampling.allowed.as_deref()), &mut staging);
    let nucleus_rows = staging.integers(top_p_rows.iter().map(|&row| row as i32));
    let top_ps = staging.floats(top_p_rows.iter().map(|&row| rows[row].sampling.top_p as f32));
    let buffer = staging.upload(placement.device);
    let temperatures = &temperatures.in_buffer(&buffer);

    let allowed_logits = match restriction {
        Some(restriction) => restriction.apply(&mut logits, &buffer),
        None => placement.empty_floats(&[0]),
    };
    let logits = &logits;
    let integers = (Kind::Int, placement.device);
    let reports = &Tensor::zeros([top_p_rows.len() as i64, report_length], integers);
    if !top_p_rows.is_empty() {
        let rows = &nucleus_rows.in_buffer(&buffer);
        placement.run(&KeepNucleus { logits, temperatures, rows, top_ps: &top_ps.in_buffer(&buffer), reports });
    }

    let row_count = rows.len() as i64;
    let tokens = &Tensor::empty(row_count, integers);
    let logprobs = &placement.empty_floats(&[row_count]);
    let log_totals = &placement.empty_floats(&[row_count]);
    let uniforms = &uniforms.in_buffer(&buffer);
    placement.run(&DrawTokens { logits, temperatures, uniforms, tokens, logprobs, log_totals });

    // Everything comes back in one transfer, with each float as its bits.
    let results = [tokens, logprobs, log_totals, &allowed_logits, reports];
    let words = results.map(|result| result.flatten(0, -1).view_dtype(Kind::Int));
    read_results(&shim::download(&Tensor::cat(&words, 0)), rows, report_length as usize)
}

fn read_results(words: &[i32], rows: &[RowToSample], report_length: usize) -> Result<Vec<Sampled>> {
    let float = |word: i32| f32::from_bits(word as u32);
    let allowed_count = rows.iter().flat_map(|row| &row.sampling.allowed).map(Vec::len).sum();
    let (tokens, rest) = words.split_at(rows.len());
    let (logprobs, rest) = rest.split_at(rows.len());
    let (log_totals, rest) = rest.split_at(rows.len());
    let (allowed_logits, reports) = rest.split_at(allowed_count);
    let mut allowed_logits = allowed_logits.iter().map(|&word| float(word));
    let mut reports = reports.chunks(report_length);

    let mut sampled = Vec::with_capacity(rows.len());
    for (row, RowToSample { sampling, .. }) in rows.iter().enumerate() {
        let logprob = float(logprobs[row]);
        if !logprob.is_finite() {
            return Err(ModelError::Failed("its logits are not finite".into()));
        }
        let mut allowed = sampling.allowed.clone();
        let mut choices = Vec::new();
        if let Some(allowed) = &allowed {
            let temperature = if sampling.temperature > 0.0 { sampling.temperature as f32 } else { 1.0 };
            let probability = |logit: f32| (logit / temperature - float(log_totals[row])).exp();
            choices.extend(allowed_logits.by_ref().take(allowed.len()).map(probability));
        }
        if sampling.uses_top_p() {
            allowed = reports.next().map(KeepNucleus::read_report);
        }
        sampled.push(Sampled { draw: Draw { token: tokens[row] as Token, logprob, allowed }, choices });
    }
    Ok(sampled)
}
