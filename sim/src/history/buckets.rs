//! Adds up what a histogram gained in several periods.

use weir_metrics::Histogram;

/// Each part lists upper bounds, with the gain up to each. Parts may differ in their bounds, as
/// when an engine was given a longer context. There is no histogram without an observation.
pub fn sum_histograms(parts: Vec<Vec<(f64, f64)>>) -> Option<Histogram> {
    let mut within = Vec::new();
    for mut part in parts {
        part.retain(|&(bound, gain)| bound >= 0.0 && gain.is_finite());
        part.sort_by(|a, b| a.0.total_cmp(&b.0));
        // Prometheus 3 respells `le="1"` as `le="1.0"`.
        let mut below = 0.0;
        for spellings in part.chunk_by(|a, b| a.0 == b.0) {
            let up_to = spellings.iter().map(|(_, gain)| gain).sum::<f64>().max(below);
            within.push((spellings[0].0, up_to - below));
            below = up_to;
        }
    }
    within.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut histogram = Histogram::default();
    for bucket in within.chunk_by(|a, b| a.0 == b.0) {
        histogram.count += bucket.iter().map(|(_, gain)| gain).sum::<f64>();
        if bucket[0].0.is_finite() {
            histogram.buckets.push((bucket[0].0, histogram.count));
        }
    }
    Some(histogram).filter(|histogram| histogram.count > 0.0 && histogram.is_plausible())
}

#[cfg(test)]
mod tests {
    use super::*;

    const INF: f64 = f64::INFINITY;

    #[test]
    fn parts_with_other_bounds_or_spellings_are_added_bucket_by_bucket() {
        let old = vec![(INF, 10.0), (1.0, 2.0), (1.0, 2.0), (5.0, 9.0)];
        let new = vec![(1.0, 1.0), (5.0, 2.0), (9.0, 4.0), (INF, 4.0)];
        let sum = sum_histograms(vec![old, new]).unwrap();
        assert_eq!((sum.buckets, sum.count), (vec![(1.0, 5.0), (5.0, 11.0), (9.0, 13.0)], 14.0));
    }

    #[test]
    fn a_histogram_without_buckets_or_observations_is_unknown() {
        assert_eq!(sum_histograms(vec![vec![(INF, 3.0)]]), None);
        assert_eq!(sum_histograms(vec![vec![(1.0, 0.0), (INF, f64::NAN)]]), None);
    }
}
