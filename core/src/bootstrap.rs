//! Confidence intervals by resampling questions.

use rand::seq::IndexedRandom;

use crate::metrics::mean;
use crate::seed::Seed;

const RESAMPLES: usize = 2000;
/// Left out on each side, for a 95% interval.
const TAIL: usize = RESAMPLES / 40;

/// The mean of the strata's means. One stratum gives the plain mean.
pub fn mean_of_means(strata: &[Vec<f64>]) -> Option<f64> {
    mean(strata.iter().filter_map(|values| mean(values.iter().copied())))
}

/// The 95% percentile interval of [`mean_of_means`], resampling within each stratum. It is the same on every call.
pub fn interval(strata: &[Vec<f64>]) -> Option<[f64; 2]> {
    let mut rng = Seed::new(0).with("bootstrap").rng();
    let mut resample = |values: &Vec<f64>| mean(values.iter().filter_map(|_| values.choose(&mut rng).copied()));
    let estimates = (0..RESAMPLES).map(|_| mean(strata.iter().filter_map(&mut resample)));
    let mut estimates: Vec<f64> = estimates.collect::<Option<_>>()?;
    estimates.sort_by(f64::total_cmp);
    Some([estimates[TAIL], estimates[RESAMPLES - 1 - TAIL]])
}
