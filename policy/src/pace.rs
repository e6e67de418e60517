//! When the size may change.

use crate::episode::measuring_seconds;
use crate::forecast::Forecast;
use crate::plan::Conditions;
use crate::surge::Need;

/// Under steady demand, the least time between two changes.
const STEADY_SECONDS: f64 = 3600.0;
/// A fall in demand that ends that wait.
const STEADY_FALL: f64 = 0.88;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Pace {
    began: f64,
    grew: f64,
    /// The fleet last grew, was behind, or could not be seen.
    needed: f64,
    /// The time and the demand of the last change, if demand was steady then.
    steady_change: Option<(f64, f64)>,
}

impl Pace {
    /// A law that has just started does not know that the fleet is too large.
    pub(crate) fn new(now: f64) -> Self {
        Self { began: now, grew: f64::NEG_INFINITY, needed: now, steady_change: None }
    }

    pub(crate) fn keep_size(&mut self, now: f64) {
        self.needed = now;
    }

    pub(crate) fn record_change(&mut self, now: f64, grew: bool, forecast: &Forecast) {
        if grew {
            (self.grew, self.needed) = (now, now);
        }
        self.steady_change = forecast.is_steady().then(|| (now, forecast.level()));
    }

    /// The first step up is immediate. The next waits for a measured rate, so that a jump in
    /// demand takes two decisions and not ten.
    pub(crate) fn may_grow(&self, now: f64, need: Option<Need>, cold_start: f64) -> bool {
        let (since, measuring) = (now - self.grew, measuring_seconds(cold_start));
        match need {
            Some(Need { rate: Some(_), .. }) => since >= measuring / 2.0,
            Some(Need { seconds, .. }) => since >= measuring + seconds.min(2.0 * measuring),
            None => since >= measuring,
        }
    }

    pub(crate) fn may_shrink(&self, conditions: &Conditions, forecast: &Forecast) -> bool {
        let now = conditions.now;
        now - self.began > conditions.watch_seconds()
            && now - self.needed > conditions.hold_seconds()
            && !self.is_settled(now, forecast)
    }

    /// Demand is steady, and the size has changed for it within the hour.
    pub(crate) fn is_settled(&self, now: f64, forecast: &Forecast) -> bool {
        self.steady_change.is_some_and(|(then, level)| {
            forecast.is_steady()
                && now - then < STEADY_SECONDS
                && forecast.level() > STEADY_FALL * level
        })
    }
}
