//! The margin for demand that moves while a replica starts.

use crate::forecast::Forecast;
use crate::peak::Peak;

/// The standard errors by which a movement must stand out.
const MOVEMENT_DOUBT: f64 = 2.2;
const MOVEMENT_MEMORY_SECONDS: f64 = 2100.0;
const LEVEL_MEMORY_SECONDS: f64 = 8.0 * 3600.0;
/// A fall says less than a rise does about the next rise.
const FALL_WEIGHT: f64 = 0.65;
/// A rise to a level that demand had this recently is only the end of a dip.
const DIP_SECONDS: f64 = 600.0;
/// The margin approaches this multiple of mean demand.
const MOST_DRIFT: f64 = 1.2;

/// Demand that has moved lately will move again, and a slow starter cannot follow it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Drift {
    /// Mean squares: of every movement, and of the rises that did not end a dip.
    movements: f64,
    climbs: f64,
    recent_high: Peak,
    mean_level: f64,
    seconds_seen: f64,
}

impl Drift {
    /// A movement is the gap between the last minute's demand and that of the last few.
    pub(crate) fn observe(&mut self, now: f64, forecast: &Forecast, seconds: f64) {
        let (short, long) = (forecast.mean_over(64.0), forecast.mean_over(256.0));
        let beyond_noise = |gap: f64| (gap - MOVEMENT_DOUBT * forecast.noise(64.0)).max(0.0);
        let movement = beyond_noise(short - long) + FALL_WEIGHT * beyond_noise(long - short);
        let climb = beyond_noise(short - self.recent_high.update(now, long, DIP_SECONDS));

        self.seconds_seen += seconds;
        let gain = |memory: f64| (seconds / self.seconds_seen.min(memory)).min(1.0);
        self.movements += (movement.powi(2) - self.movements) * gain(MOVEMENT_MEMORY_SECONDS);
        self.climbs += (climb.powi(2) - self.climbs) * gain(MOVEMENT_MEMORY_SECONDS);
        self.mean_level += (short - self.mean_level) * gain(LEVEL_MEMORY_SECONDS);
    }

    /// Falls and dips earn no more than `below_peak`, so that they never grow a fleet past it.
    pub(crate) fn replicas(&self, cold_start: f64, below_peak: f64) -> f64 {
        // A quick starter follows the trend instead: this is 0.1 at 30 s, 4 at 120 s, 49 at 600 s.
        let exposure = 166.0 * (cold_start / (cold_start + 300.0)).powi(3);
        let margin = |mean_square: f64| {
            let (reach, most) = (exposure * mean_square.sqrt(), MOST_DRIFT * self.mean_level);
            if reach > 0.0 { reach * most / (reach + most) } else { 0.0 }
        };
        margin(self.movements).min(below_peak).max(margin(self.climbs))
    }
}
