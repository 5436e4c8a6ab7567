//! The mean and the variance of a list of numbers.

/// The mean of the values, or `None` if there are none.
pub fn mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut sum = 0.0;
    let mut count = 0_usize;
    for value in values {
        sum += value;
        count += 1;
    }
    if count == 0 { None } else { Some(sum / count as f64) }
}

/// The sample variance, which divides by n − 1. It is 0 for fewer than two values.
pub(crate) fn variance(values: &[f64]) -> f64 {
    let center = mean(values.iter().copied()).unwrap_or_default();
    let sum_of_squares: f64 = values.iter().map(|value| (value - center).powi(2)).sum();
    let degrees_of_freedom = values.len().saturating_sub(1).max(1);
    sum_of_squares / degrees_of_freedom as f64
}
