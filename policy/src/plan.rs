//! The size that keeps a queue from forming: the forecast plus a margin.

use crate::drift::Drift;
use crate::forecast::Forecast;
use crate::lull::Lulls;
use crate::peak::Peak;
use crate::shortfall::{Outturn, Shortfall};
use crate::surge::Trust;

/// The averages need this long to mean anything.
const SETTLING_SECONDS: f64 = 100.0;
const PEAK_MEMORY_SECONDS: f64 = 8.0 * 3600.0;
/// How fast demand may rise beyond its peak, as a share each second: 15% in two minutes.
const RECORD_GROWTH: f64 = 0.15 / 120.0;
/// The standard errors of a 16-second average that are kept free.
const NOISE_ERRORS: f64 = 1.4;
/// At first this many more are, for want of the margins that are learned.
const EARLY_ERRORS: f64 = 3.2;
const EARLY_SECONDS: f64 = 600.0;
/// A margin is at most this multiple of recent demand, so an idle Model keeps none.
const WIDEST_MARGIN: f64 = 3.0;
/// The hold carries a fleet through a dip, so the way back up from below this share of recent
/// demand is no shortfall.
const DIP_SHARE: f64 = 0.8;
const SHORTEST_HOLD_SECONDS: f64 = 30.0;
const LONGEST_WATCH_SECONDS: f64 = 480.0;

/// What the plan depends on besides demand. Times are in seconds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Conditions {
    pub now: f64,
    pub cold_start: f64,
    pub allowed_wait: f64,
    pub scale_down_delay: Option<f64>,
    pub trust: Trust,
}

impl Conditions {
    /// Shrinking by mistake costs a cold start, so slow starters wait longer.
    pub(crate) fn hold_seconds(&self) -> f64 {
        let own = || (65.0 * (self.cold_start / 120.0).powf(0.75)).max(SHORTEST_HOLD_SECONDS);
        self.scale_down_delay.unwrap_or_else(own)
    }

    /// How long a law that has just started watches the traffic before its first shrink.
    pub(crate) fn watch_seconds(&self) -> f64 {
        let own = || (1.5 * self.cold_start).min(LONGEST_WATCH_SECONDS).max(self.hold_seconds());
        self.scale_down_delay.unwrap_or_else(own)
    }
}

/// What the largest part of a margin is for.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Risk {
    #[default]
    Noise,
    Drift,
    Bursts,
}

/// In replicas.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Plan {
    pub level: f64,
    pub forecast: f64,
    pub size: f64,
    pub margin_for: Risk,
    /// The least to shrink to. It leaves room, so that noise does not undo the change, and it
    /// covers the demand of the hold, whatever the forecast makes of that.
    pub floor: f64,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Planner {
    pub forecast: Forecast,
    drift: Drift,
    shortfall: Shortfall,
    lulls: Lulls,
    held_size: Peak,
    held_demand: Peak,
    peak_demand: Peak,
}

impl Planner {
    /// Call once the forecast has observed the last `seconds`.
    pub(crate) fn plan(&mut self, seconds: f64, conditions: &Conditions) -> Plan {
        let Conditions { now, cold_start, allowed_wait, trust, .. } = *conditions;
        let believed = |demand: f64| demand.min(trust.most_demand.unwrap_or(f64::INFINITY));
        if trust.most_demand.is_none() {
            self.forecast.learn_noise(seconds);
        }
        let settled = self.forecast.seconds_seen() > SETTLING_SECONDS;
        let level = believed(self.forecast.level());
        let rise = if settled && trust.in_trend { self.forecast.rise(cold_start) } else { 0.0 };
        let forecast = believed(level + rise);
        let hold = conditions.hold_seconds();
        let lately = believed(self.forecast.mean_over((hold / 2.0).min(32.0)));
        let lately = self.held_demand.update(now, lately, hold);
        let needed = believed(self.forecast.size_for_wait(allowed_wait));
        if settled {
            let forecast = forecast.max(DIP_SHARE * lately);
            self.shortfall.observe(Outturn { now, seconds, forecast, needed }, cold_start);
        }
        if settled && trust.in_trend {
            self.drift.observe(now, &self.forecast, seconds);
        }

        // An owner who sets a scale-down delay has said how long a peak is to be remembered.
        let (peak, ceiling) = match conditions.scale_down_delay {
            Some(delay) => {
                let recent = believed(self.forecast.mean_over((delay / 4.0).min(16.0)));
                let peak = self.peak_demand.update(now, recent, delay);
                (peak, peak * (1.0 + (RECORD_GROWTH * cold_start).max(0.05)))
            }
            None => {
                let recent = if settled { needed.max(level) } else { 0.0 };
                (self.peak_demand.update(now, recent, PEAK_MEMORY_SECONDS), f64::INFINITY)
            }
        };
        let (margin, margin_for) = self.margin((peak - level).max(0.0), cold_start);
        let size_with = |widest: f64| (forecast + margin.min(widest * lately)).min(ceiling);
        // The bound multiplies noise, so a wider one applies on the way down.
        let (size, roomy) = (size_with(WIDEST_MARGIN), size_with(WIDEST_MARGIN + 1.0));
        self.lulls.observe(now, &self.forecast, size);
        let held = conditions.scale_down_delay.or(self.lulls.hold_seconds(now));
        let held = held.unwrap_or(SHORTEST_HOLD_SECONDS);
        let held = self.held_size.update(now, roomy, held).min(ceiling);
        let floor = (held + self.slack(lately)).max(lately);
        Plan { level: level.min(size), forecast: forecast.min(size), size, margin_for, floor }
    }

    /// Demand comes back to heights that it has reached far more readily than it breaks records.
    /// So only noise and some kinds of drift earn room above the peak.
    fn margin(&self, below_peak: f64, cold_start: f64) -> (f64, Risk) {
        let early = (-self.forecast.seconds_seen() / EARLY_SECONDS).exp();
        let noise = (NOISE_ERRORS + EARLY_ERRORS * early) * self.forecast.noise(16.0);
        let shortfall = self.shortfall.beyond_drift(cold_start).min(below_peak);
        let drift = self.drift.replicas(cold_start, below_peak - shortfall) + shortfall;
        let bursts = self.shortfall.bursts().min(below_peak);
        let (earned, risk) =
            if bursts > drift { (bursts, Risk::Bursts) } else { (drift, Risk::Drift) };
        (noise + earned, if earned > noise { risk } else { Risk::Noise })
    }

    fn slack(&self, demand: f64) -> f64 {
        let doubt = if self.forecast.is_steady() { 2.0 * self.forecast.noise(512.0) } else { 0.0 };
        doubt + 0.1 * demand.sqrt()
    }
}
