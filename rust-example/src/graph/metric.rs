//! The measure of link prediction.

/// The mean, over the `positive` scores, of the share of positives among all scores that are at
/// least as high: scikit-learn's `average_precision_score`. With as many negatives, chance gives 0.5.
pub fn average_precision(positive: &[f32], negative: &[f32]) -> f64 {
    let [positive, negative] = [positive, negative].map(|scores| {
        let mut sorted = scores.to_vec();
        sorted.sort_by(f32::total_cmp);
        sorted
    });
    let precision = |&threshold: &f32| {
        let [right, wrong] = [&positive, &negative]
            .map(|scores| scores.len() - scores.partition_point(|&score| score < threshold));
        right as f64 / (right + wrong) as f64
    };
    positive.iter().map(precision).sum::<f64>() / positive.len() as f64
}
