//! Work that arrived, waited and went away unserved says nothing of the size that is needed. It
//! counts as demand while it waits, since nobody can know. Afterwards it is forgotten.

use crate::meter::Measurement;
use crate::planner::Planner;
use crate::tuning::{RATE_SECONDS, SETTLING_SECONDS};

#[derive(Clone, Debug, Default)]
pub(crate) struct Abandonment(Option<Box<OpenBacklog>>);

/// A backlog whose end is not yet known. Work is in replica-seconds.
#[derive(Clone, Debug, Default)]
struct OpenBacklog {
    /// As it was before.
    planner: Planner,
    arrived: f64,
    started: f64,
    last_seen: f64,
    arrived_since: f64,
}

impl Abandonment {
    /// Call before the planner learns of `measure`. Returns the planner to go back to, when a
    /// backlog turns out to have been abandoned: the engines took up less than half of it.
    pub(crate) fn observe(
        &mut self,
        planner: &Planner,
        measure: &Measurement,
        over_target: bool,
        now: f64,
    ) -> Option<Planner> {
        let begin = || Box::new(OpenBacklog { planner: planner.clone(), ..OpenBacklog::default() });
        let backlog =
            if over_target { self.0.get_or_insert_with(begin) } else { self.0.as_mut()? };
        let arrived = measure.arrived.unwrap_or(measure.started);
        backlog.last_seen = if over_target { now } else { backlog.last_seen };
        if now - backlog.last_seen <= SETTLING_SECONDS {
            backlog.arrived += std::mem::take(&mut backlog.arrived_since) + arrived;
        } else {
            backlog.arrived_since += arrived;
        }
        backlog.started += measure.started;

        let OpenBacklog { mut planner, arrived, started, last_seen, arrived_since } =
            *self.0.take_if(|backlog| now - backlog.last_seen > SETTLING_SECONDS + RATE_SECONDS)?;
        // Clients that gave up may be back, now that there is room.
        planner.demand.set(arrived_since / (now - last_seen - SETTLING_SECONDS));
        (started - arrived_since < arrived / 2.0).then_some(planner)
    }
}
