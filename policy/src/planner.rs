//! Tunes in hindsight, all the time: the plan is that of the shadow fleet with the best record.

use serde::{Deserialize, Serialize};

use crate::demand::{Demand, fade};
use crate::flex::FlexNeed;
use crate::peak::Peak;
use crate::shadow::{ShadowFleet, Traffic};
use crate::sizing;
use crate::tuning::{
    DOUBLING_SECONDS, HISTORY_SECONDS, LONG_HOLD_FACTOR, MARGIN_STEP, NOISE, RECENT_SECONDS,
};

/// There is a shadow fleet for each margin with the short hold, and another with the long one.
const MARGINS: usize = 20;
const HOLDS: usize = 2;

/// What the plan must achieve.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PlanTarget {
    /// How far a record reaches back. The rarer the misses that matter, the further.
    pub record_seconds: f64,
    /// The replicas that it is worth to serve one replica's demand on time.
    pub price: f64,
    /// The share by which the plan may pass the highest demand that is remembered.
    pub headroom: f64,
    /// The weight of the requests that a backlog delays, against the cold starts of more replicas.
    pub catch_up: f64,
    /// Scales the margin for unseen jumps in demand. It is 1 at 99%, and 1.5 at 99.9%.
    pub caution: f64,
    /// There is a time per output token. Overload then slows the streams, and no queue shows it.
    pub is_paced: bool,
    pub scale_down_delay: Option<f64>,
}

/// In replicas.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Plan {
    pub hold_seconds: f64,
    /// The highest level of demand within the hold.
    pub peak: f64,
    pub margin: f64,
    /// The margin is for unseen jumps, and wider than the record calls for.
    pub is_cautious: bool,
    /// Flex work needs the whole margin.
    pub for_flex: Option<FlexNeed>,
    /// The demand that a smaller fleet must have room for.
    pub sustained: f64,
    /// The size that this plan gave its shadow fleet, and the share of the latest traffic that
    /// the fleet served late.
    pub shadow_size: f64,
    pub late_share: f64,
}

impl Plan {
    pub(crate) fn replicas(&self) -> f64 {
        self.peak + self.margin
    }

    /// Where two sizes are near enough, a record that was earned on the larger needs the larger.
    pub(crate) fn size(&self, present: u32) -> u32 {
        sizing::follow(self.shadow_size.max(present.into()), self.replicas(), self.sustained) as u32
    }
}

/// What is kept across a restart. All but `seconds` are in replicas.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Record {
    seconds: f64,
    mean_peak: f64,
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
        [self.seconds, self.mean_peak, self.highest_demand].into_iter().chain(means)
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
    /// The hold and the margin of the one that the plan follows.
    followed: (usize, usize),
}

/// A mistaken shrink costs a cold start, so slow starters hold a size for longer.
pub(crate) fn short_hold_seconds(cold_start: f64) -> f64 {
    RECENT_SECONDS + cold_start
}

impl Planner {
    pub(crate) fn new(record: Record) -> Self {
        Self { record, remembered_highest: record.highest_demand, ..Self::default() }
    }

    pub(crate) fn forget_peaks(&mut self) {
        self.peaks = Default::default();
    }

    pub(crate) fn plan(&mut self, traffic: &Traffic, goal: &PlanTarget) -> Plan {
        let plans = self.replay(traffic, goal);
        self.followed = self.best(goal.price);
        let plan = plans[self.followed.0][self.followed.1];

        // A short record has seen few of the jumps that traffic makes, and none has seen those that
        // matter above 99%. So there is room for what demand could gain in one cold start.
        let weight = goal.caution - (self.record.seconds / HISTORY_SECONDS).min(1.0).powi(2);
        if weight <= 0.0 {
            return plan;
        }
        let demand = self.record.highest_demand.min(2.0 * plan.peak);
        let margin = plan.margin.max(weight * demand * traffic.cold_start / DOUBLING_SECONDS);
        Plan { margin, is_cautious: margin > plan.margin, sustained: plan.peak, ..plan }
    }

    /// Has each shadow fleet serve the traffic, and returns its plan.
    fn replay(&mut self, traffic: &Traffic, goal: &PlanTarget) -> [[Plan; MARGINS]; HOLDS] {
        let Traffic { now, seconds, arrived, cold_start, .. } = *traffic;
        let (Demand { level, rate, .. }, record) = (self.demand, &mut self.record);
        // A quiet hour shows little of the jumps that traffic makes.
        record.seconds += seconds * level.min(1.0);
        let memory = goal.record_seconds.min(record.seconds / level.min(1.0));
        let candidate = rate.max(std::mem::take(&mut self.remembered_highest));
        record.highest_demand = self.highest.update(now, candidate, HISTORY_SECONDS);
        // Demand returns to heights that it has reached far more readily than it breaks records.
        let ceiling = record.highest_demand * (1.0 + goal.headroom) + 1.0;

        let holds = [1.0, LONG_HOLD_FACTOR]
            .map(|factor| goal.scale_down_delay.unwrap_or(factor * short_hold_seconds(cold_start)));
        let peaks = [0, 1].map(|hold| self.peaks[hold].update(now, level, holds[hold]));
        fade(&mut record.mean_peak, peaks[0], seconds, memory);

        [0, 1].map(|hold| {
            let (hold_seconds, peak) = (holds[hold], peaks[hold]);
            let least = goal.is_paced.then(|| sizing::tolerance(peak + 1.0));
            // The first two margins are below zero, since a peak of noise need not be covered.
            let mut scale = (1.0 + MARGIN_STEP).powi(-2);
            std::array::from_fn(|index| {
                let margin = ((scale - 1.0) * peak.min(record.mean_peak)).min(ceiling - peak);
                let margin = least.map_or(margin, |least| margin.max(least));
                let for_flex = traffic.flex.filter(|need| need.replicas() > peak + margin);
                let margin = for_flex.map_or(margin, |need| need.replicas() - peak);
                scale *= 1.0 + MARGIN_STEP;
                let shadow = &mut self.shadows[hold][index];
                let late_share = shadow.serve(peak + margin, level, traffic);
                fade(&mut record.cost[hold][index], shadow.size(), seconds, memory);
                fade(&mut record.late[hold][index], late_share * arrived, seconds, memory);
                Plan {
                    hold_seconds,
                    peak,
                    margin,
                    is_cautious: false,
                    for_flex,
                    sustained: level,
                    shadow_size: shadow.size_without_backlogs,
                    late_share,
                }
            })
        })
    }

    /// The hold and the margin with the lowest score.
    fn best(&self, price: f64) -> (usize, usize) {
        let Record { cost, late, .. } = &self.record;
        let score = |(hold, index): (usize, usize)| {
            let score = cost[hold][index] + price * late[hold][index];
            // Two that do about as well must not take turns.
            if (hold, index) == self.followed { score * (1.0 - NOISE) } else { score }
        };
        let all = (0..HOLDS).flat_map(|hold| (0..MARGINS).map(move |index| (hold, index)));
        let scored = all.map(|choice| (score(choice), choice));
        scored.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(self.followed, |(_, choice)| choice)
    }
}
