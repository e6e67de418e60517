//! Knows a counter that has leapt from one that has counted.

use super::interval::Interval;
use crate::tuning::OUTLIER_FACTOR;

const COUNTERS: usize = 6;

/// The most that each counter has gained in a second, on one replica. If one really does move far
/// faster, its peak follows, by a bounded factor for each interval that is rejected.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct PeakRates([f64; COUNTERS]);

impl PeakRates {
    pub(super) fn allow(&self, interval: &Interval) -> bool {
        self.0
            .iter()
            .zip(rates(interval))
            .all(|(&peak, rate)| peak == 0.0 || rate <= OUTLIER_FACTOR * peak)
    }

    pub(super) fn learn(&mut self, interval: &Interval) {
        for (peak, rate) in self.0.iter_mut().zip(rates(interval)) {
            *peak = if *peak == 0.0 { rate } else { rate.clamp(*peak, OUTLIER_FACTOR * *peak) };
        }
    }
}

fn rates(interval: &Interval) -> [f64; COUNTERS] {
    let Interval { seconds, steps, prompt, cached, generated, context, finished, .. } = *interval;
    [steps, prompt, cached, generated, context, finished].map(|gain| gain / seconds.max(1.0))
}
