//! The size that flex work calls for. It can wait out a peak, so it needs room for the mean of all
//! demand, and no margin.

use weir_metrics::FlexLoad;

use crate::demand::fade;
use crate::tuning::{NOISE, OUTLIER_FACTOR, RECENT_SECONDS};

/// Means in replicas, over the time that a flex request may wait.
#[derive(Clone, Debug, Default)]
pub(crate) struct FlexDemand {
    flex: f64,
    others: f64,
    seconds_seen: f64,
 backlog: crate::peak::Peak,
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

pub fn knob(i: usize) -> f64 {
    static K: std::sync::LazyLock<Vec<f64>> = std::sync::LazyLock::new(|| {
        std::env::var("K")
            .unwrap_or("1,2,1,0,0,0,0,0".into())
            .split(',')
            .map(|k| k.parse().unwrap())
            .collect()
    });
    K[i]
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
        let memory = (knob(0) * patience(load)).min(self.seconds_seen.max(RECENT_SECONDS));
        // Work that comes all at once is a backlog, and not a rate.
        let most = OUTLIER_FACTOR * ready;
        fade(&mut self.flex, flex.min(most), seconds, memory);
        fade(&mut self.others, others.min(most), seconds, memory);
    }

    /// `work` is what waits, in replica-seconds, and `level` the others' demand now.
    pub(crate) fn need(
        &mut self,
 now: f64,
        load: &FlexLoad,
        work: f64,
        level: f64,
        cold_start: f64,
    ) -> Option<FlexNeed> {
        // The wait counts too, or a few requests could wait for ever behind a fleet that is full.
        let slack = (patience(load) - knob(4) * load.longest_wait_seconds - knob(5) * cold_start)
            .max(RECENT_SECONDS).max(knob(6) * cold_start);
        let backlog = (knob(1) * work + knob(2) * load.longest_wait_seconds) / slack;
        let backlog = backlog.min(load.waiting.requests);
let backlog = self.backlog.update(now, backlog, knob(7) * (cold_start + RECENT_SECONDS) + 0.5) + knob(3);
        let need = FlexNeed { flex: self.flex, others: self.others.min(level), backlog };
        (need.flex + need.backlog > NOISE).then_some(need)
    }
}

fn patience(load: &FlexLoad) -> f64 {
    load.max_wait_seconds.max(RECENT_SECONDS)
}
