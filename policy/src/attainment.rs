//! How the real requests have fared against the objective.

use serde::{Deserialize, Serialize};
use weir_metrics::{Objective, Outcomes};

use crate::tuning::MISS_RESERVE;

/// Seconds after which a request has lost most of its weight.
const MEMORY_SECONDS: f64 = 21_600.0;
/// With fewer misses allowed than this, one or two would decide the verdict.
const FEWEST_ALLOWED_MISSES: f64 = 10.0;

#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Attainment {
    /// The share of `requests` that met the objective. Absent before the first.
    pub share: Option<f64>,
    /// Older requests count for less, so this is no whole number.
    pub requests: f64,
    /// It takes so many for a verdict.
    pub requests_needed: f64,
    pub verdict: Verdict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    TooFewRequests,
    Met,
    /// More replicas would have helped, and the autoscaler is widening its margin.
    Missed,
    /// It would have been met, but for the misses while the fleet was at `max_replicas`.
    MissedAtMaximum,
    /// It would have been met, but for the misses that no number of replicas prevents: prompts too
    /// long to be on time, requests that woke the Model, a time per output token that one stream
    /// alone does not reach.
    MissedAtAnySize,
}

/// Fading counts of requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct AttainmentRecord {
    requests: f64,
    missed: f64,
    /// Parts of `missed`.
    unavoidable: f64,
    at_maximum: f64,
}

impl AttainmentRecord {
    /// `seconds` have passed since the last call.
    pub(crate) fn add(&mut self, outcomes: Outcomes, at_maximum: bool, seconds: f64) {
        let kept = (-seconds / MEMORY_SECONDS).exp();
        let missed = outcomes.missed().min(outcomes.requests);
        let unavoidable = outcomes.unavoidable.min(missed);
        *self = Self {
            requests: self.requests * kept + outcomes.requests,
            missed: self.missed * kept + missed,
            unavoidable: self.unavoidable * kept + unavoidable,
            at_maximum: self.at_maximum * kept + f64::from(at_maximum) * (missed - unavoidable),
        };
    }

    pub(crate) fn numbers(&self) -> impl Iterator<Item = f64> {
        [self.requests, self.missed, self.unavoidable, self.at_maximum].into_iter()
    }

    /// The part of the share `allowed` that unavoidable misses leave for the others. If they take
    /// it all, no size keeps the objective, and the others are held to the whole of it.
    pub(crate) fn left_of(&self, allowed: f64) -> f64 {
        let left = allowed - self.unavoidable / self.requests.max(1.0);
        if left > 0.0 { left.max(MISS_RESERVE * allowed) } else { allowed }
    }

    pub(crate) fn against(&self, objective: &Objective) -> Attainment {
        let Self { requests, missed, unavoidable, at_maximum } = *self;
        let allowed_share = 1.0 - objective.attainment;
        let (allowed, requests_needed) =
            (allowed_share * requests, (FEWEST_ALLOWED_MISSES / allowed_share).round());
        // Unavoidable misses are no excuse while the objective is within reach in spite of them.
        let unavoidable = if unavoidable > allowed { unavoidable } else { 0.0 };
        let verdict = if requests < requests_needed {
            Verdict::TooFewRequests
        } else if missed <= allowed {
            Verdict::Met
        } else if missed - unavoidable - at_maximum > allowed {
            Verdict::Missed
        } else if at_maximum > unavoidable {
            Verdict::MissedAtMaximum
        } else {
            Verdict::MissedAtAnySize
        };
        let share = (requests > 0.0).then(|| 1.0 - missed / requests);
        Attainment { share, requests, requests_needed, verdict }
    }
}
