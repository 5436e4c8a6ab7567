//! Draws a token for every row at once, with one transfer to the host.

use forage_core::codec::Token;
use forage_core::seed::Seed;
use forage_core::trajectory::Draw;
use tch::{Kind, Tensor};

use crate::placement::Placement;
use crate::tensors::to_vec;
use crate::{ModelError, Result};

/// Mask bits per f32, which holds them exactly.
const BITS: i64 = 16;

#[derive(Clone, Debug)]
pub struct Sampling {
    /// 0 takes the most likely token.
    pub temperature: f64,
    /// Applies when `allowed` is `None`.
    pub top_p: f64,
    pub allowed: Option<Vec<Token>>,
    /// Each draw is keyed by this and the token's position, so batching cannot change it.
    pub seed: Seed,
}

impl Sampling {
    pub fn greedy() -> Self {
        Self { temperature: 0.0, top_p: 1.0, allowed: None, seed: Seed::new(0) }
    }

    fn uses_nucleus(&self) -> bool {
        self.top_p < 1.0 && self.temperature > 0.0 && self.allowed.is_none()
    }
}

pub(super) struct Sampled {
    pub draw: Draw,
    /// The probability of each of [`Sampling::allowed`].
    pub choices: Vec<f32>,
}

/// Samples from `[rows, vocabulary]` logits, given each row's settings and position.
pub(super) fn sample(logits: Tensor, rows: &[(&Sampling, usize)], placement: Placement) -> Result<Vec<Sampled>> {
    let column = |value: &dyn Fn(&Sampling, usize) -> f64| {
        placement.floats(rows.iter().map(|&(sampling, position)| value(sampling, position) as f32)).unsqueeze(1)
    };
    let vocabulary = logits.size()[1];
    let mut logits = logits;
    logits /= column(&|sampling, _| if sampling.temperature > 0.0 { sampling.temperature } else { 1.0 });
    let choices = allowed_table(rows, placement);
    if let Some(choices) = &choices {
        let restricted = column(&|sampling, _| f64::from(sampling.allowed.is_some())).gt(0);
        let kept = logits.gather(1, choices, false);
        let _ = logits.masked_fill_(&restricted, f64::NEG_INFINITY).scatter_(1, choices, &kept);
    }
    let mut probabilities = logits.softmax(1, Kind::Float);
    let nucleus = rows.iter().any(|(sampling, _)| sampling.uses_nucleus()).then(|| {
        nucleus(&probabilities, &column(&|sampling, _| if sampling.uses_nucleus() { sampling.top_p } else { 2.0 }))
    });
    if let Some(nucleus) = &nucleus {
        probabilities *= nucleus;
    }

    let cumulative = probabilities.cumsum(1, Kind::Float);
    let total = cumulative.narrow(1, vocabulary - 1, 1);
    let target = column(&|sampling, position| sampling.seed.at(position as u64).uniform().into()) * &total;
    let drawn = target.searchsorted(&cumulative, false, true, "right", None::<Tensor>).clamp_max(vocabulary - 1);
    // Rounding can land a draw on an impossible token. Then, as for a greedy row, the likeliest one is taken.
    let possible = (probabilities.gather(1, &drawn, false) * column(&|sampling, _| sampling.temperature)).gt(0);
    let tokens = drawn.where_self(&possible, &probabilities.argmax(1, true));

    let mut report = vec![tokens.to_kind(Kind::Float), (probabilities.gather(1, &tokens, false) / total).log()];
    report.extend(choices.as_ref().map(|choices| probabilities.gather(1, choices, false)));
    report.extend(nucleus.map(|nucleus| pack_bits(&nucleus, placement)));
    let report = to_vec(&Tensor::cat(&report, 1))?;
    let choice_columns = choices.map_or(0, |choices| choices.size()[1] as usize);
    let reports = report.chunks(report.len() / rows.len());
    reports.zip(rows).map(|(report, (sampling, _))| read_report(report, choice_columns, sampling)).collect()
}

/// Each row's allowed tokens, repeated to a common length. Unrestricted rows hold token 0.
fn allowed_table(rows: &[(&Sampling, usize)], placement: Placement) -> Option<Tensor> {
    let width = rows.iter().filter_map(|(sampling, _)| Some(sampling.allowed.as_ref()?.len())).max()?;
    let padded =
        rows.iter().flat_map(|(sampling, _)| sampling.allowed.as_deref().unwrap_or(&[0]).iter().cycle().take(width));
    Some(placement.indices(padded.copied()).view([-1, width as i64]))
}

/// 1 for the fewest likeliest tokens whose probability reaches `top_p`, and 0 for the rest.
fn nucleus(probabilities: &Tensor, top_p: &Tensor) -> Tensor {
    let (sorted, order) = probabilities.sort(1, true);
    let kept = (sorted.cumsum(1, Kind::Float) - sorted).lt_tensor(top_p).to_kind(Kind::Float);
    kept.zeros_like().scatter_(1, &order, &kept)
}

fn pack_bits(mask: &Tensor, placement: Placement) -> Tensor {
    let padded = mask.constant_pad_nd([0, (-mask.size()[1]).rem_euclid(BITS)]);
    let weighted = padded.view([mask.size()[0], -1, BITS]) * placement.floats((0..BITS).map(|bit| (1 << bit) as f32));
    weighted.sum_dim_intlist(2, false, Kind::Float)
}

fn read_report(report: &[f32], choice_columns: usize, sampling: &Sampling) -> Result<Sampled> {
    let (token, logprob) = (report[0] as Token, report[1]);
    if !logprob.is_finite() {
        return Err(ModelError::Failed("its logits are not finite".into()));
    }
    let (choices, bits) = report[2..].split_at(choice_columns);
    let in_nucleus = |token: &Token| (bits[*token as usize / BITS as usize] as u32) >> (token % BITS as Token) & 1 == 1;
    let nucleus = || (0..bits.len() as Token * BITS as Token).filter(in_nucleus).collect();
    let allowed = sampling.uses_nucleus().then(nucleus).or_else(|| sampling.allowed.clone());
    let choices = choices[..sampling.allowed.as_ref().map_or(0, Vec::len)].to_vec();
    Ok(Sampled { draw: Draw { token, logprob, allowed }, choices })
}
