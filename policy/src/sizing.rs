//! From demand to replicas. The real fleet and the shadow fleets share these rules.

use crate::tuning::{DEAD_BAND, NOISE, RECENT_SECONDS};

/// How far a size may be from the plan. The noise in demand grows as its square root.
pub(crate) fn tolerance(plan: f64) -> f64 {
    1.0 / 2.0 + DEAD_BAND * plan.sqrt()
}

/// Growth goes to the size nearest to `plan`. A shrink stops as soon as it is near enough, and
/// before the `sustained` demand would fill every replica.
pub(crate) fn follow(size: f64, plan: f64, sustained: f64) -> f64 {
    if plan > size + tolerance(plan) {
        return plan.round();
    }
    size.min((plan + tolerance(plan)).max(sustained * (1.0 + NOISE) + 1.0).floor()).max(1.0)
}

/// A backlog that has just gone may be back, so its pods are not cancelled for this many seconds.
pub(crate) fn hold_after_backlog(cold_start: f64) -> f64 {
    RECENT_SECONDS.min(cold_start)
}

/// The replicas that serve arrivals at `rate` and work off `work_left`, in replica-seconds.
///
/// Each spare replica costs a cold start, and twice as many halve the time for which requests are
/// late, so the best number of them grows as a square root.
pub(crate) fn for_backlog(rate: f64, work_left: f64, cold_start: f64, catch_up: f64) -> f64 {
    let to_clear = work_left / cold_start;
    (rate + (catch_up * rate * to_clear).sqrt()).max(to_clear)
}
