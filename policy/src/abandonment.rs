//! Work that arrived, waited and went away unserved says nothing of the size that is needed. It
//! counts as demand while it waits, since nobody can know. Afterwards it is forgotten.

use crate::meter::Measure;
use crate::plan::Planner;

/// A backlog was abandoned if the engines took up less than this share of its work.
const SERVED_SHARE: f64 = 0.5;
/// The engines' counters may show the last of a backlog this long after it has gone.
const SETTLING_SECONDS: f64 = 5.0;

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
    /// backlog turns out to have been abandoned.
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
        (ended.started < SERVED_SHARE * ended.arrived).then_some(ended.planner)
    }
}
