//! The search for a peer's cheapest threshold.

/// Thresholds are tried until they are this close.
const PRECISION: f64 = 1.02;
/// Runs that may be spent, after the bisection, on a peer whose boldest threshold is not its best.
const EXTRA_RUNS: usize = 8;

/// Tries thresholds between one that is surely too cautious and one that is surely too bold.
/// `run` gives a threshold's cost, unless it misses the goal.
pub(crate) fn search(mut safe: f64, mut bold: f64, mut run: impl FnMut(f64) -> Option<f64>) {
    let mut tried = vec![(safe, None), (bold, None)];
    while bold / safe > PRECISION {
        let threshold = between(safe, bold);
        let cost = run(threshold);
        *(if cost.is_some() { &mut safe } else { &mut bold }) = threshold;
        tried.push((threshold, cost));
    }
    // Near its limit an autoscaler on queues or requests oscillates, and costs more than a cautious one.
    for _ in 0..EXTRA_RUNS {
        tried.sort_by(|a, b| a.0.total_cmp(&b.0));
        let Some(threshold) = beside_the_cheapest(&tried, safe) else { return };
        tried.push((threshold, run(threshold)));
    }
}

/// The middle of the wider gap beside the cheapest of `tried`, which is sorted.
fn beside_the_cheapest(tried: &[(f64, Option<f64>)], boldest: f64) -> Option<f64> {
    let cost = |three: &&[(f64, Option<f64>)]| three[1].1.unwrap_or(f64::INFINITY);
    let three = tried.windows(3).rev().min_by(|a, b| cost(a).total_cmp(&cost(b)))?;
    let [below, best, above] = [0, 1, 2].map(|index| three[index].0);
    let (low, high) = if best / below > above / best { (below, best) } else { (best, above) };
    (three[1].1.is_some() && best != boldest && high / low > PRECISION).then(|| between(low, high))
}

/// A number that someone would type into a manifest, and within 0.5% of the geometric mean.
fn between(low: f64, high: f64) -> f64 {
    let middle = (low * high).sqrt();
    format!("{middle:.2e}").parse().unwrap_or(middle)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The cheapest threshold found, and the runs that it took.
    fn tune(cost: impl Fn(f64) -> f64) -> (f64, usize) {
        let mut tried = Vec::new();
        search(1.0, 1000.0, |threshold| {
            tried.push(threshold);
            (threshold <= 100.0).then(|| cost(threshold))
        });
        let attaining = tried.iter().filter(|&&threshold| threshold <= 100.0);
        (*attaining.min_by(|a, b| cost(**a).total_cmp(&cost(**b))).unwrap(), tried.len())
    }

    #[test]
    fn a_cost_that_only_falls_is_settled_by_bisection() {
        let (threshold, runs) = tune(|threshold| 1.0 / threshold);
        assert!(threshold > 98.0 && runs == 9, "{threshold} in {runs}");
    }

    #[test]
    fn a_cost_that_rises_again_before_the_goal_is_missed_has_its_low_point_found() {
        let (threshold, _) = tune(|threshold| (threshold - 45.0).abs());
        assert!((43.0..47.0).contains(&threshold), "{threshold}");
    }
}
