//! The margin for demand that moves while a replica starts.

const MOVEMENT_MEMORY_SECONDS: f64 = 2100.0;
const LEVEL_MEMORY_SECONDS: f64 = 8.0 * 3600.0;
/// A fall says less than a rise does about the next rise.
const FALL_WEIGHT: f64 = 0.65;
/// The drift margin approaches this share of mean demand.
const MOST_DRIFT: f64 = 1.2;

/// Demand that has moved lately will move again, and a slow starter cannot follow it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Drift {
    mean_square: f64,
    mean_level: f64,
    seconds_seen: f64,
}

impl Drift {
    /// `movement` is negative for a fall.
    pub(crate) fn observe(&mut self, movement: f64, level: f64, seconds: f64) {
        self.seconds_seen += seconds;
        let gain = |memory: f64| (seconds / self.seconds_seen.min(memory)).min(1.0);
        let weighed = if movement < 0.0 { FALL_WEIGHT * movement } else { movement };
        self.mean_square += (weighed.powi(2) - self.mean_square) * gain(MOVEMENT_MEMORY_SECONDS);
        self.mean_level += (level - self.mean_level) * gain(LEVEL_MEMORY_SECONDS);
    }

    pub(crate) fn replicas(&self, cold_start: f64) -> f64 {
        // A quick starter follows the trend instead: this is 0.1 at 30 s, 4 at 120 s, 49 at 600 s.
        let exposure = 166.0 * (cold_start / (cold_start + 300.0)).powi(3);
        let (reach, most) = (exposure * self.mean_square.sqrt(), MOST_DRIFT * self.mean_level);
        if reach > 0.0 { reach * most / (reach + most) } else { 0.0 }
    }
}
