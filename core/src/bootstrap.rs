//! Bootstrap confidence intervals, by resampling questions.
//!
//! The values come in strata, such as one for each domain of a data set. Every stratum has the same weight.

use rand::Rng;
use rand::seq::IndexedRandom;

use crate::seed::Seed;
use crate::statistics::mean;

const RESAMPLES: usize = 2000;
/// A 95% interval leaves out 2.5% of the resamples on each side.
const RESAMPLES_PER_TAIL: usize = RESAMPLES / 40;

/// The mean of the strata's means, ignoring empty strata. With one stratum, this is the plain mean.
pub fn mean_of_means(strata: &[Vec<f64>]) -> Option<f64> {
    let means = strata.iter().filter_map(|values| mean(values.iter().copied()));
    mean(means)
}

/// The 95% percentile interval of [`mean_of_means`], as `[low, high]`, or `None` if there are no values.
///
/// The seed is fixed, so the same values always give the same interval.
pub fn interval(strata: &[Vec<f64>]) -> Option<[f64; 2]> {
    let mut rng = Seed::new(0).with("bootstrap").rng();
    let mut estimates = Vec::with_capacity(RESAMPLES);
    for _ in 0..RESAMPLES {
        let resampled: Vec<Vec<f64>> = strata.iter().map(|values| resample(values, &mut rng)).collect();
        estimates.push(mean_of_means(&resampled)?);
    }
    estimates.sort_by(f64::total_cmp);
    let low = estimates[RESAMPLES_PER_TAIL];
    let high = estimates[RESAMPLES - 1 - RESAMPLES_PER_TAIL];
    Some([low, high])
}

/// Draws as many values as there are, with replacement.
fn resample(values: &[f64], rng: &mut impl Rng) -> Vec<f64> {
    let mut sample = Vec::with_capacity(values.len());
    for _ in values {
        sample.extend(values.choose(rng));
    }
    sample
}
