//! Knows a counter that has leapt from one that has counted.

use super::interval::Interval;

/// A counter may move this many times faster than any replica's has. If it really does, the bound
/// follows, by the same factor for each interval that it rejects.
const LEAP: f64 = 4.0;

/// The most that each counter has gained in a second, on one replica.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct PeakRates([f64; 6]);

impl PeakRates {
    pub(super) fn allow(&self, interval: &Interval) -> bool {
        self.0.iter().zip(rates(interval)).all(|(&peak, rate)| peak == 0.0 || rate <= LEAP * peak)
    }

    pub(super) fn learn(&mut self, interval: &Interval) {
        for (peak, rate) in self.0.iter_mut().zip(rates(interval)) {
            *peak = if *peak == 0.0 { rate } else { rate.clamp(*peak, LEAP * *peak) };
        }
    }
}

fn rates(interval: &Interval) -> [f64; 6] {
    let Interval { seconds, steps, prompt, cached, generated, context, finished, .. } = *interval;
    [steps, prompt, cached, generated, context, finished].map(|gain| gain / seconds.max(1.0))
}
