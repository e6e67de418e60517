//! The size that flex work calls for. It can wait out a peak, so it needs room for the mean of all
//! demand, and no margin.

use weir_metrics::FlexLoad;

use crate::demand::fade;
use crate::tuning::{NOISE, OUTLIER_FACTOR, RECENT_SECONDS};

/// Means in replicas, over the time that a flex request may wait.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct FlexDemand {
    flex: f64,
    others: f64,
    seconds_seen: f64,
}

/// In replicas.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct FlexNeed {
    pub flex: f64,
    pub others: f64,
    /// To begin what waits in time.
    pub backlog: f64,
}

impl FlexNeed {
    pub(crate) fn replicas(&self) -> f64 {
        self.flex + self.others + self.backlog
    }
}

impl FlexDemand {
    /// `flex` and `others` are the demand of the last `seconds`.
    pub(crate) fn observe(
        &mut self,
        load: &FlexLoad,
        [flex, others]: [f64; 2],
        seconds: f64,
        ready: f64,
    ) {
        self.seconds_seen += seconds;
        let memory = load.max_wait_seconds.min(self.seconds_seen).max(RECENT_SECONDS);
        // Work that comes all at once is a backlog, and not a rate.
        let most = OUTLIER_FACTOR * ready;
        fade(&mut self.flex, flex.min(most), seconds, memory);
        fade(&mut self.others, others.min(most), seconds, memory);
    }

    /// `work` is what waits, in replica-seconds, and `level` the others' demand now.
    pub(crate) fn need(
        &self,
        load: &FlexLoad,
        work: f64,
        level: f64,
        cold_start: f64,
    ) -> Option<FlexNeed> {
        let waited = load.longest_wait_seconds;
        // No hurry can bring replicas sooner than a cold start.
        let time_left = (load.max_wait_seconds - waited).max(cold_start).max(RECENT_SECONDS);
        // The work is done in half of that time, since the others may take the room meanwhile. The
        // wait counts too, or a few requests could wait for ever behind a fleet that is full.
        let backlog = ((2.0 * work + waited) / time_left).min(load.waiting.requests);
        let need = FlexNeed { flex: self.flex, others: self.others.min(level), backlog };
        (need.flex + need.backlog > NOISE).then_some(need)
    }
}
