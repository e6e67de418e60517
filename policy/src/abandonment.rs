//! Work that arrived, waited and went away unserved says nothing of the size that is needed. It
//! counts as demand while it waits, since nobody can know. Afterwards it is forgotten.

use crate::meter::Measure;
use crate::plan::Planner;

/// A backlog was abandoned if the engines took up less than this share of its work.
const SERVED_SHARE: f64 = 0.5;

/// A backlog in progress, and what the planner knew before it.
#[derive(Clone, Debug)]
pub(crate) struct Checkpoint {
    planner: Planner,
    arrived: f64,
    started: f64,
}

impl Checkpoint {
    pub(crate) fn new(planner: &Planner) -> Self {
        Self { planner: planner.clone(), arrived: 0.0, started: 0.0 }
    }

    pub(crate) fn count(&mut self, measure: &Measure) {
        self.arrived += measure.arrived.unwrap_or(0.0);
        self.started += measure.started;
    }

    /// Once the backlog is gone: the planner to go back to, if any.
    pub(crate) fn if_abandoned(self) -> Option<Planner> {
        (self.started < SERVED_SHARE * self.arrived).then_some(self.planner)
    }
}
