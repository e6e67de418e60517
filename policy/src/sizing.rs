//! From demand to replicas. The real fleet and the shadow fleets share these rules.

use crate::tuning::{CATCH_UP, DEAD_BAND};

/// The whole number nearest to `plan`, unless the present `size` is nearly as near.
pub(crate) fn follow(size: f64, plan: f64) -> f64 {
    let is_near = (plan - size).abs() <= 1.0 / 2.0 + DEAD_BAND;
    if is_near { size } else { plan.round() }.max(1.0)
}

/// The replicas that serve arrivals at `rate` and work off `work_left`, in replica-seconds.
///
/// Each spare replica costs a cold start, and twice as many halve the time for which requests are
/// late, so the best number of them grows as a square root.
pub(crate) fn for_backlog(rate: f64, work_left: f64, cold_start: f64) -> f64 {
    let to_clear = work_left / cold_start;
    (rate + (CATCH_UP * rate * to_clear).sqrt()).max(to_clear)
}
