//! Tests of the bootstrap confidence interval.

use forage_core::bootstrap::interval;

#[test]
fn a_bootstrap_interval_is_near_the_normal_one() {
    // The mean of 400 fair coins has a standard error of 0.025, so the 95% interval is 0.5 ± 0.049.
    let coins = [0.0, 1.0].repeat(200);
    let [low, high] = interval(&[coins]).unwrap();
    assert!((low - 0.451).abs() < 0.005, "{low}");
    assert!((high - 0.549).abs() < 0.005, "{high}");
}
