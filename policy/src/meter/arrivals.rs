//! Keeps the count of what arrived from going negative, without biasing it.

use crate::tuning::SETTLING_SECONDS;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Arrivals {
    /// Work that has left a queue and not yet shown in an engine. It was counted once already.
    in_transit: f64,
    recently_dispatched: f64,
}

impl Arrivals {
    /// Takes the work that the engines `started`, and the growth of what is or was `queued`.
    pub(super) fn count(
        &mut self,
        started: f64,
        queued: f64,
        dispatched: f64,
        replicas: u32,
        seconds: f64,
    ) -> f64 {
        self.recently_dispatched *= (-seconds / SETTLING_SECONDS).exp();
        self.recently_dispatched += dispatched;
        let arrived = started + queued - std::mem::take(&mut self.in_transit);
        if -arrived > self.recently_dispatched + SETTLING_SECONDS * f64::from(replicas.max(1)) {
            // Too much to turn up: it was cancelled where nothing counts cancellations.
            return started.max(0.0);
        }
        self.in_transit = (-arrived).max(0.0);
        arrived.max(0.0)
    }
}
