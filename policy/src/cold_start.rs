//! How long a new replica takes to serve.

use std::collections::VecDeque;

const REMEMBERED: usize = 20;
const BEFORE_ANY_START: f64 = 60.0;
/// Margins grow with the cold start. Past this, a wait for a node says nothing of the next one.
const LONGEST_PLANNED: f64 = 900.0;

#[derive(Clone, Debug, Default)]
pub(crate) struct ColdStarts {
    recent: VecDeque<f64>,
    planned: Option<f64>,
}

impl ColdStarts {
    pub(crate) fn record(&mut self, seconds: f64) {
        self.recent.truncate(REMEMBERED - 1);
        self.recent.push_front(seconds);
        let mut sorted = Vec::from(self.recent.clone());
        sorted.sort_by(f64::total_cmp);
        self.planned = Some(sorted[(sorted.len() * 4).div_ceil(5) - 1]);
    }

    /// The 80th percentile of the recent ones.
    pub(crate) fn measured(&self) -> Option<f64> {
        self.planned
    }

    pub(crate) fn longest(&self) -> f64 {
        self.recent.iter().copied().reduce(f64::max).unwrap_or(BEFORE_ANY_START)
    }

    pub(crate) fn seconds(&self) -> f64 {
        self.planned.unwrap_or(BEFORE_ANY_START).clamp(1.0, LONGEST_PLANNED)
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
