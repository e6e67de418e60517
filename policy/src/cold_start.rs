//! How long a new replica takes to serve.

use std::collections::VecDeque;

use crate::tuning::{
    FEWEST_SAMPLES, FIRST_COLD_START_SECONDS, LONGEST_COLD_START_SECONDS, SLOW_STARTS,
};

#[derive(Clone, Debug, Default)]
pub(crate) struct ColdStarts {
    recent: VecDeque<f64>,
    planned: Option<f64>,
}

impl ColdStarts {
    pub(crate) fn record(&mut self, seconds: f64) {
        self.recent.push_front(seconds);
        self.recent.truncate(FEWEST_SAMPLES as usize);
        let mut slowest_first = Vec::from(self.recent.clone());
        slowest_first.sort_by(|a, b| b.total_cmp(a));
        self.planned = Some(slowest_first[(SLOW_STARTS * self.recent.len() as f64) as usize]);
    }

    /// The 80th percentile of the recent ones.
    pub(crate) fn measured(&self) -> Option<f64> {
        self.planned
    }

    pub(crate) fn longest(&self) -> f64 {
        self.recent.iter().copied().reduce(f64::max).unwrap_or(FIRST_COLD_START_SECONDS)
    }

    pub(crate) fn seconds(&self) -> f64 {
        self.planned.unwrap_or(FIRST_COLD_START_SECONDS).clamp(1.0, LONGEST_COLD_START_SECONDS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_plan_follows_the_slow_starts_but_not_one_freak() {
        let mut starts = ColdStarts::default();
        for seconds in [3000.0, 30.0, 30.0, 30.0, 30.0, 30.0, 30.0, 30.0, 90.0, 90.0] {
            starts.record(seconds);
        }
        assert_eq!(starts.seconds(), 90.0);
    }
}
