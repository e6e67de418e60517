//! Holds the plan to the objective: counts how requests have fared, and chooses which misses may
//! move the price.

use std::time::Duration;

use crate::attainment::{AttainmentRecord, Verdict};
use crate::feedback::{Feedback, Misses};
use crate::planner::PlanTarget;
use crate::tuning::{CATCH_UP, FIRST_PRICE, RECORD_SECONDS};
use crate::{Objective, Outcomes, Settings};

/// The state of the fleet over the last `seconds`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FleetState {
    pub now: f64,
    pub seconds: f64,
    /// In replicas.
    pub demand: f64,
    pub over_target: bool,
    /// What the shadow fleet that the plan follows served late.
    pub modelled_late_share: f64,
    /// The fleet has the size that was last decided on.
    pub is_obeyed: bool,
    pub at_maximum: bool,
    /// The plan is under the minimum, so a lack of misses says nothing of its margin.
    pub at_minimum: bool,
    pub has_stuck_pods: bool,
    /// A replica can keep the objective's time per output token at some load.
    pub is_pace_reachable: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct ObjectiveTracker {
    pub feedback: Feedback,
    pub attainment: AttainmentRecord,
    /// Since the last observation.
    outcomes: Outcomes,
    last_outcome_at: Option<f64>,
    /// The times that requests were last judged by, once there has been an observation.
    judged_by: Option<Option<(Duration, Option<Duration>)>>,
}

impl ObjectiveTracker {
    pub(crate) fn new(feedback: Feedback, attainment: AttainmentRecord) -> Self {
        Self { feedback, attainment, ..Self::default() }
    }

    pub(crate) fn record(&mut self, outcomes: Outcomes) {
        if outcomes.is_plausible() {
            self.outcomes = self.outcomes + outcomes;
        }
    }

    pub(crate) fn goal(&self, settings: &Settings) -> PlanTarget {
        let (allowed, usual) = (allowed_misses(settings.objective.as_ref()), allowed_misses(None));
        let price = self.feedback.price(allowed);
        PlanTarget {
            record_seconds: RECORD_SECONDS * usual / allowed,
            price,
            // What the misses of the default objective are worth, at this price.
            headroom: price * usual,
            catch_up: CATCH_UP * (price * usual / FIRST_PRICE).min(1.0),
            // Jumps in demand get rarer exponentially with their size.
            caution: allowed.log(usual),
            is_paced: settings.time_per_output_token().is_some(),
            scale_down_delay: settings.scale_down_delay.map(|delay| delay.as_secs_f64()),
        }
    }

    pub(crate) fn observe(&mut self, objective: Option<&Objective>, evidence: &FleetState) {
        let times = objective.map(|it| (it.time_to_first_token, it.time_per_output_token));
        if self.judged_by.replace(times).is_some_and(|before| before != times) {
            (self.feedback, self.attainment) = Default::default();
        }
        let mut outcomes = std::mem::take(&mut self.outcomes);
        if !evidence.is_pace_reachable {
            outcomes.unavoidable += outcomes.slow;
        }
        if outcomes.requests > 0.0 {
            let then = self.last_outcome_at.replace(evidence.now).unwrap_or(evidence.now);
            self.attainment.add(outcomes, evidence.at_maximum, evidence.now - then);
        }

        // Without an objective, demand misses when it meets a queue that is over its target.
        let real = match objective {
            Some(objective)
                if self.attainment.against(objective).verdict == Verdict::TooFewRequests =>
            {
                return;
            }
            Some(_) => Misses {
                traffic: outcomes.requests,
                missed: (outcomes.missed() - outcomes.unavoidable).clamp(0.0, outcomes.requests),
            },
            None => {
                let traffic = evidence.demand * evidence.seconds;
                Misses { traffic, missed: traffic * f64::from(evidence.over_target) }
            }
        };
        let misses = if !evidence.is_obeyed {
            // The real misses are another fleet's.
            Misses { missed: real.traffic * evidence.modelled_late_share, ..real }
        } else if evidence.at_maximum || evidence.has_stuck_pods {
            // The maximum or a lack of nodes chose the size, and not the plan.
            return;
        } else {
            real
        };
        let (before, allowed) = (self.feedback, self.attainment.left_of(allowed_misses(objective)));
        self.feedback.observe(misses, allowed, evidence.seconds);
        if evidence.at_minimum {
            self.feedback.earn_no_credit_since(&before);
        }
    }
}

/// A Model without an objective is held to the default attainment.
fn allowed_misses(objective: Option<&Objective>) -> f64 {
    let attainment = objective.unwrap_or(&Objective::new(Duration::ZERO)).attainment;
    (1.0 - attainment).max(f64::EPSILON)
}
