//! `status.usage`: what a fleet has used, and what Weir would have.
//!
//! Pods are counted from one change to the next, so while nothing changes the record is written
//! only as a heartbeat, and whoever reads it brings it up to date with [`Usage::advance`].

use std::ops::Not;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The timeline's steps start at a minute, and double whenever there would be more than this many.
const MOST_STEPS: usize = 168;
const FIRST_STEP_SECONDS: i64 = 60;
/// Then the oldest step is dropped instead, which keeps 30 days.
const LONGEST_STEP_SECONDS: i64 = FIRST_STEP_SECONDS << 8;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Usage {
    /// The totals and the timeline are counted up to this time. A running operator renews it
    /// every 10 minutes.
    pub until: Time,
    /// The time in which no operator kept this record. It is in no total, nor in the timeline.
    #[serde(default)]
    pub unrecorded_seconds: i64,
    /// What has run since then.
    #[serde(default)]
    pub current: Footprint,
    /// What Weir would run. Present only while it observes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub predicted: Option<Footprint>,
    /// Whether `predicted` is a forecast. While demand is unknown, it only repeats `current`.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_forecast: bool,
    /// Whether that forecast assumes a cold start, because none has been measured.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub assumes_cold_start: bool,
    /// Over the time in which Weir observed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed: Option<UsageTotals>,
    /// Over the time in which Weir set the size.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scaled: Option<UsageTotals>,
    /// Replica-seconds over time, for at most the last 30 days.
    pub timeline: Timeline,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Footprint {
    /// Those that are on a node, starting and draining ones included.
    pub replicas: i32,
    /// The GPUs that they hold.
    pub gpus: i32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct UsageTotals {
    /// The time that was counted.
    pub seconds: i64,
    /// Measured.
    pub used: Cost,
    /// What Weir would have used, from a simulated fleet that serves the measured demand.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub predicted: Option<Cost>,
    /// The part of `seconds` that was forecast. For the rest, `predicted` repeats `used`.
    pub forecast_seconds: i64,
    /// The part of `forecastSeconds` in which the cold start was assumed.
    pub assumed_cold_start_seconds: i64,
    /// The requests that were judged against an objective.
    pub requests: f64,
    /// Those of them that missed it.
    pub missed: f64,
    /// The demand of the busiest minute, in replicas.
    pub peak_demand: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Cost {
    /// The time that replicas were on a node, summed.
    pub replica_seconds: i64,
    /// The same for their GPUs.
    pub gpu_seconds: i64,
    /// Replicas that were started and became Ready.
    pub cold_starts: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Timeline {
    /// The length of each step. The last ends at `until`, and may be shorter.
    pub step_seconds: i64,
    /// How much of the last step has passed.
    #[serde(default)]
    pub last_step_seconds: i64,
    /// The replica-seconds of each step, oldest first.
    #[serde(default)]
    pub used: Vec<i64>,
    /// Those that Weir would have used, which are the same where it set the size. Empty if it
    /// always has.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub predicted: Vec<i64>,
}

impl Usage {
    /// A running operator writes the record at least this often.
    pub const HEARTBEAT_SECONDS: i64 = 600;
    /// A heartbeat, and time for a change of leader. Nothing is known of the time beyond.
    pub const LONGEST_SILENCE_SECONDS: i64 = Self::HEARTBEAT_SECONDS + 300;
    /// What a forecast takes until a cold start has been measured.
    pub const ASSUMED_COLD_START_SECONDS: u64 = 60;

    pub fn new(now: Time) -> Self {
        Self {
            until: now,
            unrecorded_seconds: 0,
            current: Footprint::default(),
            predicted: None,
            is_forecast: false,
            assumes_cold_start: false,
            observed: None,
            scaled: None,
            timeline: Timeline::new(),
        }
    }

    /// Whether the operator has stopped writing it.
    pub fn is_stale(&self, now: &Time) -> bool {
        now.0.as_second() - self.until.0.as_second() > Self::LONGEST_SILENCE_SECONDS
    }

    /// Counts the whole seconds up to `now`, in which nothing has changed, but none beyond
    /// [`Self::LONGEST_SILENCE_SECONDS`].
    pub fn advance(&mut self, now: Time) {
        let passed = now.0.as_second() - self.until.0.as_second();
        if passed <= 0 {
            return;
        }
        let seconds = passed.min(Self::LONGEST_SILENCE_SECONDS);
        self.until = now;
        self.unrecorded_seconds = self.unrecorded_seconds.saturating_add(passed - seconds);
        let Self { current, predicted, is_forecast, assumes_cold_start, .. } = *self;
        let totals = self.totals();
        totals.seconds = totals.seconds.saturating_add(seconds);
        totals.used.add(current, seconds);
        if let Some(predicted) = predicted {
            totals.predicted.get_or_insert_default().add(predicted, seconds);
            add(&mut totals.forecast_seconds, is_forecast.into(), seconds);
            add(&mut totals.assumed_cold_start_seconds, assumes_cold_start.into(), seconds);
        }
        self.timeline.add(current.replicas, predicted.map(|it| it.replicas), seconds);
    }

    /// Those that grow now.
    pub fn totals(&mut self) -> &mut UsageTotals {
        let totals = if self.predicted.is_some() { &mut self.observed } else { &mut self.scaled };
        totals.get_or_insert_default()
    }
}

impl Cost {
    fn add(&mut self, footprint: Footprint, seconds: i64) {
        add(&mut self.replica_seconds, footprint.replicas, seconds);
        add(&mut self.gpu_seconds, footprint.gpus, seconds);
    }
}

impl Timeline {
    fn new() -> Self {
        let (used, predicted) = Default::default();
        Self { step_seconds: FIRST_STEP_SECONDS, last_step_seconds: 0, used, predicted }
    }

    /// Anyone who may write a status can put any numbers here.
    pub fn is_well_formed(&self) -> bool {
        (FIRST_STEP_SECONDS..=LONGEST_STEP_SECONDS).contains(&self.step_seconds)
            && (0..=self.step_seconds).contains(&self.last_step_seconds)
            && self.used.len() <= MOST_STEPS
            && [0, self.used.len()].contains(&self.predicted.len())
    }

    fn add(&mut self, used: i32, predicted: Option<i32>, seconds: i64) {
        if !self.is_well_formed() {
            *self = Self::new();
        }
        let has_prediction = predicted.is_some() || !self.predicted.is_empty();
        if has_prediction && self.predicted.is_empty() {
            self.predicted = self.used.clone();
        }
        let mut left = seconds;
        while left > 0 {
            if self.used.is_empty() || self.last_step_seconds == self.step_seconds {
                self.make_room();
                self.used.push(0);
                self.predicted.extend(has_prediction.then_some(0));
                self.last_step_seconds = 0;
            }
            let part = left.min(self.step_seconds - self.last_step_seconds);
            let each = [(&mut self.used, used), (&mut self.predicted, predicted.unwrap_or(used))];
            for (series, replicas) in each {
                series.last_mut().into_iter().for_each(|step| add(step, replicas, part));
            }
            self.last_step_seconds += part;
            left -= part;
        }
    }

    fn make_room(&mut self) {
        if self.used.len() < MOST_STEPS {
            return;
        }
        let may_double = 2 * self.step_seconds <= LONGEST_STEP_SECONDS;
        for series in [&mut self.used, &mut self.predicted] {
            *series = match may_double {
                true => series.chunks_exact(2).map(|two| two[0].saturating_add(two[1])).collect(),
                false => series.iter().skip(1).copied().collect(),
            };
        }
        self.step_seconds *= if may_double { 2 } else { 1 };
    }
}

fn add(total: &mut i64, count: i32, seconds: i64) {
    *total = total.saturating_add(seconds.saturating_mul(count.max(0).into()));
}

#[cfg(test)]
mod tests {
    use k8s_openapi::jiff::Timestamp;

    use super::*;

    const DAY: i64 = 86_400;

    fn at(second: i64) -> Time {
        Time(Timestamp::from_second(second).unwrap())
    }

    fn running(replicas: i32) -> Usage {
        Usage { current: Footprint { replicas, gpus: 2 * replicas }, ..Usage::new(at(0)) }
    }

    fn beat_until(usage: &mut Usage, end: i64) {
        (0..=end).step_by(Usage::HEARTBEAT_SECONDS as usize).for_each(|it| usage.advance(at(it)));
    }

    #[test]
    fn a_week_without_a_heartbeat_is_not_counted() {
        let mut usage = running(3);
        assert!(!usage.is_stale(&at(900)) && usage.is_stale(&at(901)));
        usage.advance(at(7 * DAY));
        assert_eq!((usage.scaled.unwrap().seconds, usage.unrecorded_seconds), (900, 7 * DAY - 900));
        assert_eq!(usage.timeline.used.iter().sum::<i64>(), 3 * 900);
    }

    #[test]
    fn rare_advances_count_the_same_as_frequent_ones() {
        let (mut rarely, mut often) = (running(3), running(3));
        beat_until(&mut rarely, 7 * DAY);
        (1..=7 * DAY / 48).for_each(|step| often.advance(at(48 * step)));
        assert_eq!(rarely, often);
        assert_eq!(rarely.scaled.unwrap().used.gpu_seconds, 6 * 7 * DAY);
        assert_eq!(rarely.timeline.used.iter().sum::<i64>(), 3 * 7 * DAY);
    }

    #[test]
    fn observed_time_is_kept_apart_from_scaled_time() {
        let mut usage = running(4);
        usage.advance(at(60));
        usage.predicted = Some(Footprint { replicas: 1, gpus: 2 });
        usage.advance(at(150));
        assert_eq!(usage.scaled.unwrap().used.replica_seconds, 240);
        let observed = usage.observed.unwrap();
        assert_eq!((observed.seconds, observed.used.replica_seconds), (90, 360));
        assert_eq!(observed.predicted.unwrap().replica_seconds, 90);
        assert_eq!(usage.timeline.predicted, [240, 60, 30]);
    }

    #[test]
    fn the_timeline_stays_bounded_and_a_malformed_one_starts_afresh() {
        let mut usage = running(1);
        beat_until(&mut usage, 100 * DAY);
        assert_eq!(usage.timeline.used.len(), MOST_STEPS);
        assert_eq!(usage.scaled.unwrap().seconds, 100 * DAY);
        usage.timeline.step_seconds = 0;
        usage.advance(at(100 * DAY + 61));
        assert_eq!(usage.timeline.used, [60, 1]);
    }
}
