//! The meter's demand, which is noisy from second to second, as two averages.

use crate::tuning::{OUTLIER_FACTOR, RATE_SECONDS, RECENT_SECONDS, ROOM};

/// In replicas. With a quick start, both follow a change within one cold start.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Demand {
    /// What the fleet is planned for.
    pub level: f64,
    /// Quicker and noisier: what a backlog is sized by.
    pub rate: f64,
    seconds_seen: f64,
}

impl Demand {
    /// `arrived` is the mean of the last `seconds`.
    pub(crate) fn observe(&mut self, arrived: f64, seconds: f64, ready: f64, cold_start: f64) {
        // Work that comes all at once is a backlog, and not a rate.
        let arrived = arrived.min(OUTLIER_FACTOR * self.rate.max(ready));
        self.seconds_seen += seconds;
        let memory = |longest: f64| longest.min(cold_start).min(self.seconds_seen);
        fade(&mut self.level, arrived, seconds, memory(RECENT_SECONDS));
        fade(&mut self.rate, arrived, seconds, memory(RATE_SECONDS));
    }

    pub(crate) fn set(&mut self, replicas: f64) {
        (self.level, self.rate) = (replicas, replicas);
    }

    /// A rate far beyond what the fleet can serve would have made a queue. Without one, it comes
    /// from prices that are out of date, as when long answers give way to short ones.
    pub(crate) fn most_without_a_queue(&self, ready: f64) -> f64 {
        if self.rate > (1.0 + ROOM) * ready { ready } else { f64::INFINITY }
    }
}

/// Moves an exponential moving average towards the `value` of the last `seconds`.
pub(crate) fn fade(mean: &mut f64, value: f64, seconds: f64, memory_seconds: f64) {
    *mean += (value - *mean) * (seconds / memory_seconds).min(1.0);
}
