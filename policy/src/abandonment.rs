//! Work that arrived, waited and went away unserved says nothing of the size that is needed. It
//! counts as demand while it waits, since nobody can know. Afterwards it is forgotten.

use crate::meter::Measure;
use crate::planner::Planner;
use crate::tuning::SETTLING_SECONDS;

#[derive(Clone, Debug, Default)]
pub(crate) struct Abandonment(Option<Box<Backlog>>);

#[derive(Clone, Debug)]
struct Backlog {
    /// As it was before.
    planner: Planner,
    arrived: f64,
    started: f64,
    last_seen: f64,
}

impl Abandonment {
    /// Call before the planner learns of `measure`. Returns the planner to go back to, when a
    /// backlog turns out to have been abandoned: the engines took up less than half of it.
    pub(crate) fn observe(
        &mut self,
        planner: &Planner,
        measure: &Measure,
        over_target: bool,
        now: f64,
    ) -> Option<Planner> {
        if over_target {
            let begin =
                || Backlog { planner: planner.clone(), arrived: 0.0, started: 0.0, last_seen: now };
            self.0.get_or_insert_with(|| Box::new(begin())).last_seen = now;
        }
        let backlog = self.0.as_mut()?;
        backlog.arrived += measure.arrived.unwrap_or(0.0);
        backlog.started += measure.started;
        let ended = self.0.take_if(|backlog| now - backlog.last_seen > SETTLING_SECONDS)?;
        (ended.started < ended.arrived / 2.0).then_some(ended.planner)
    }
}
