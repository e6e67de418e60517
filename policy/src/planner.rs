//! Tunes in hindsight, all the time: the plan is that of the shadow fleet with the best record.

use serde::{Deserialize, Serialize};

use crate::demand::{Demand, fade};
use crate::peak::Peak;
use crate::shadow::{ShadowFleet, Traffic};
use crate::tuning::{
    DOUBLING_SECONDS, HISTORY_SECONDS, LONG_HOLD_FACTOR, MARGIN_STEP, RECENT_SECONDS,
    RECORD_ALLOWANCE_SECONDS,
};

/// There is a shadow fleet for each margin with the short hold, and another with the long one.
const MARGINS: usize = 20;
const HOLDS: usize = 2;

/// What the plan must achieve.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Goal {
    /// The share of requests that may miss.
    pub allowed_misses: f64,
    /// The replicas that it is worth to serve one replica's demand on time.
    pub price: f64,
    /// The share by which the plan may pass the highest demand that is remembered.
    pub headroom: f64,
    pub scale_down_delay: Option<f64>,
}

/// In replicas.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Plan {
    pub hold_seconds: f64,
    /// The highest level of demand within the hold.
    pub peak: f64,
    pub margin: f64,
    /// The margin is a new Model's, and wider than the record calls for.
    pub is_cautious: bool,
    /// The share of the latest traffic that a fleet on this plan would have served late.
    pub late_share: f64,
}

impl Plan {
    pub(crate) fn replicas(&self) -> f64 {
        self.peak + self.margin
    }
}

/// What is kept across a restart. All but `seconds` are in replicas.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Record {
    seconds: f64,
    mean_demand: f64,
    highest_demand: f64,
    /// For each shadow fleet, its mean size and the mean demand that it served late.
    #[serde(with = "crate::rows")]
    cost: [[f64; MARGINS]; HOLDS],
    #[serde(with = "crate::rows")]
    late: [[f64; MARGINS]; HOLDS],
}

impl Record {
    pub(crate) fn numbers(&self) -> impl Iterator<Item = f64> {
        let means = self.cost.into_iter().chain(self.late).flatten();
        [self.seconds, self.mean_demand, self.highest_demand].into_iter().chain(means)
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Planner {
    pub demand: Demand,
    pub record: Record,
    /// From before a restart, until it has been put in `highest`.
    remembered_highest: f64,
    highest: Peak,
    peaks: [Peak; HOLDS],
    shadows: [[ShadowFleet; MARGINS]; HOLDS],
}

/// A mistaken shrink costs a cold start, so slow starters hold a size for longer.
pub(crate) fn short_hold_seconds(cold_start: f64) -> f64 {
    RECENT_SECONDS + cold_start
}

impl Planner {
    pub(crate) fn new(record: Record) -> Self {
        Self { record, remembered_highest: record.highest_demand, ..Self::default() }
    }

    /// Call once `demand` has observed the traffic.
    pub(crate) fn plan(&mut self, traffic: &Traffic, goal: &Goal) -> Plan {
        let Traffic { now, seconds, arrived, cold_start, .. } = *traffic;
        let (level, record) = (self.demand.level, &mut self.record);
        record.seconds += seconds;
        let memory = (RECORD_ALLOWANCE_SECONDS / goal.allowed_misses).min(record.seconds);
        fade(&mut record.mean_demand, level, seconds, memory);
        let candidate = level.max(std::mem::take(&mut self.remembered_highest));
        record.highest_demand = self.highest.update(now, candidate, HISTORY_SECONDS);
        // Demand returns to heights that it has reached far more readily than it breaks records.
        let ceiling = record.highest_demand * (1.0 + goal.headroom) + 1.0;

        let (mut best, mut lowest_score) = (Plan::default(), f64::INFINITY);
        for (hold, factor) in [1.0, LONG_HOLD_FACTOR].into_iter().enumerate() {
            let hold_seconds =
                goal.scale_down_delay.unwrap_or(factor * short_hold_seconds(cold_start));
            let peak = self.peaks[hold].update(now, level, hold_seconds);
            // The first two margins are below zero, since a peak of noise need not be covered.
            let mut scale = (1.0 + MARGIN_STEP).powi(-2);
            for (index, shadow) in self.shadows[hold].iter_mut().enumerate() {
                let margin = ((scale - 1.0) * peak.min(record.mean_demand)).min(ceiling - peak);
                scale *= 1.0 + MARGIN_STEP;
                let late_share = shadow.serve(peak + margin, traffic);
                let (cost, late) = (&mut record.cost[hold][index], &mut record.late[hold][index]);
                fade(cost, shadow.size(), seconds, memory);
                fade(late, late_share * arrived, seconds, memory);
                let score = *cost + goal.price * *late;
                if score < lowest_score {
                    best = Plan { hold_seconds, peak, margin, is_cautious: false, late_share };
                    lowest_score = score;
                }
            }
        }
        match self.first_margin(best.peak, cold_start) {
            Some(margin) if margin > best.margin => Plan { margin, is_cautious: true, ..best },
            _ => best,
        }
    }

    /// A short record has seen few of the jumps that traffic makes. Until it is long, there is room
    /// for what demand could gain in one cold start. An idle Model keeps none.
    fn first_margin(&self, peak: f64, cold_start: f64) -> Option<f64> {
        let weight = 1.0 - (self.record.seconds / HISTORY_SECONDS).powi(2);
        let demand = self.record.highest_demand.min(2.0 * peak);
        (weight > 0.0).then(|| weight * demand * cold_start / DOUBLING_SECONDS)
    }
}
