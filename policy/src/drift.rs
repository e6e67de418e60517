//! The margin for demand that moves while a replica starts.

use crate::forecast::Forecast;
use crate::peak::Peak;

/// The standard errors by which a movement, and a swing, must stand out.
const MOVEMENT_DOUBT: f64 = 2.2;
const SWING_DOUBT: f64 = 1.5;
const MOVEMENT_MEMORY_SECONDS: f64 = 2100.0;
const LEVEL_MEMORY_SECONDS: f64 = 8.0 * 3600.0;
const BASELINE_SECONDS: f64 = 1200.0;
/// A pause this long in the observations was a leap.
const LEAP_SECONDS: f64 = 300.0;
/// A fall to this share of demand within a minute or two is a drop.
const DROP_SHARE: f64 = 0.8;
/// A fall says less than a rise does about the next rise.
const FALL_WEIGHT: f64 = 0.65;
/// A swing is measured over longer than a movement, so less of it fits in a cold start.
const SWING_WEIGHT: f64 = 0.6;
/// A rise to a level that demand had this recently is only the end of a dip.
const DIP_SECONDS: f64 = 600.0;
/// The margins approach these multiples of mean demand.
const MOST_DRIFT: f64 = 1.2;
const MOST_SWING: f64 = 0.7;
/// With this cold start a swing earns half as much. A much quicker starter simply follows it.
const SLOW_START_SECONDS: f64 = 200.0;

/// Demand that has moved lately will move again, and a slow starter cannot follow it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Drift {
    /// Mean squares: of every movement, of the rises that did not end a dip, and of swings.
    movements: f64,
    climbs: f64,
    swings: f64,
    recent_high: Peak,
    baseline: f64,
    mean_level: f64,
    seconds_seen: f64,
    observed_at: f64,
    /// Until then the averages still carry a leap or a drop, and neither is a swing.
    disturbed_until: f64,
}

impl Drift {
    /// A movement is the gap between the last minute's demand and that of the last few. A swing
    /// is the gap between those and the last twenty, which shows through noise that hides a
    /// movement.
    pub(crate) fn observe(&mut self, now: f64, forecast: &Forecast, seconds: f64) {
        let (short, long) = (forecast.mean_over(64.0), forecast.mean_over(256.0));
        let beyond_noise = |gap: f64| (gap - MOVEMENT_DOUBT * forecast.noise(64.0)).max(0.0);
        let movement = beyond_noise(short - long) + FALL_WEIGHT * beyond_noise(long - short);
        let climb = beyond_noise(short - self.recent_high.update(now, long, DIP_SECONDS));
        let pause = now - std::mem::replace(&mut self.observed_at, now);
        if pause > LEAP_SECONDS || short < DROP_SHARE * long {
            self.disturbed_until = now + DIP_SECONDS;
        }
        if now < self.disturbed_until {
            self.baseline = long;
        }

        self.seconds_seen += seconds;
        let gain = |memory: f64| (seconds / self.seconds_seen.min(memory)).min(1.0);
        self.baseline += (short - self.baseline) * gain(BASELINE_SECONDS);
        let swing = ((long - self.baseline).abs() - SWING_DOUBT * forecast.noise(256.0)).max(0.0);
        self.movements += (movement.powi(2) - self.movements) * gain(MOVEMENT_MEMORY_SECONDS);
        self.climbs += (climb.powi(2) - self.climbs) * gain(MOVEMENT_MEMORY_SECONDS);
        self.swings += (swing.powi(2) - self.swings) * gain(MOVEMENT_MEMORY_SECONDS);
        self.mean_level += (short - self.mean_level) * gain(LEVEL_MEMORY_SECONDS);
    }

    /// Only climbs and swings earn more than `below_peak`, so a dip never grows a fleet past it.
    pub(crate) fn replicas(&self, cold_start: f64, below_peak: f64) -> f64 {
        // A quick starter follows the trend instead: this is 0.1 at 30 s, 4 at 120 s, 49 at 600 s.
        let exposure = 166.0 * (cold_start / (cold_start + 300.0)).powi(3);
        let margin = |spread: f64, most_share: f64| {
            let (reach, most) = (exposure * spread, most_share * self.mean_level);
            if reach > 0.0 { reach * most / (reach + most) } else { 0.0 }
        };
        let most_swing = MOST_SWING / (1.0 + (SLOW_START_SECONDS / cold_start).powi(3));
        let swings = margin(SWING_WEIGHT * self.swings.sqrt(), most_swing);
        let movements = margin(self.movements.sqrt(), MOST_DRIFT).min(below_peak + swings);
        movements.max(swings).max(margin(self.climbs.sqrt(), MOST_DRIFT))
    }
}
