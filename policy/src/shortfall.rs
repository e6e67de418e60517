//! The margin for demand that outruns the forecast.

use crate::peak::Peak;

/// What comes this suddenly is a burst, and no forecast could have seen it.
const SUDDEN_SECONDS: f64 = 45.0;
const SUDDEN: Memory = Memory { learning: 11.0, forgetting: 300.0 };
/// Bursts recur. This outlasts the pause of a job that runs once an hour.
const BURST_MEMORY_SECONDS: f64 = 3700.0;
const ANY: Memory = Memory { learning: 30.0, forgetting: 2300.0 };
/// Up to this cold start a shortfall counts in full.
const QUICK_START_SECONDS: f64 = 50.0;

/// Time constants, in seconds.
#[derive(Clone, Copy)]
struct Memory {
    learning: f64,
    forgetting: f64,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Shortfall {
    any: Gap,
    sudden: Gap,
    largest_sudden: Peak,
    bursts: f64,
}

/// The replicas by which the need has lately exceeded the least forecast before it. Shrinking
/// takes no time, so a fleet has the least that it asked for.
#[derive(Clone, Debug, Default)]
struct Gap {
    negated_forecast: Peak,
    replicas: f64,
}

/// One moment's forecast beside its need, in replicas.
#[derive(Clone, Copy)]
pub(crate) struct Outturn {
    pub now: f64,
    pub seconds: f64,
    pub forecast: f64,
    pub needed: f64,
}

impl Shortfall {
    pub(crate) fn observe(&mut self, outturn: Outturn, cold_start: f64) {
        self.any.observe(outturn, cold_start, ANY);
        self.sudden.observe(outturn, cold_start.min(SUDDEN_SECONDS), SUDDEN);
        self.bursts =
            self.largest_sudden.update(outturn.now, self.sudden.replicas, BURST_MEMORY_SECONDS);
    }

    /// The longer the cold start, the more of a shortfall is drift, which has its own margin.
    pub(crate) fn beyond_drift(&self, cold_start: f64) -> f64 {
        self.any.replicas * (QUICK_START_SECONDS / cold_start).sqrt().min(1.0)
    }

    /// The largest of the last hour.
    pub(crate) fn bursts(&self) -> f64 {
        self.bursts
    }
}

impl Gap {
    fn observe(&mut self, outturn: Outturn, notice: f64, memory: Memory) {
        let Outturn { now, seconds, forecast, needed } = outturn;
        let provided = -self.negated_forecast.update(now, -forecast, notice);
        let unmet = (needed - provided - self.replicas).max(0.0);
        self.replicas += unmet * (seconds / memory.learning).min(1.0);
        self.replicas *= (-seconds / memory.forgetting).exp();
    }
}
