//! Where demand is, and where it will be when a replica started now is ready.
//!
//! A long average is precise but late, and a short one prompt but noisy. The forecast keeps
//! averages of many lengths, and believes the longest except as far as a shorter one
//! contradicts it by more than noise could.

use crate::episode::Rate;

/// The averages' time constants, in seconds.
const SPANS: [f64; 9] = [2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 128.0, 256.0, 512.0];
const LONGEST: usize = SPANS.len() - 1;
/// Shorter averages than this say more about single requests than about traffic.
const SHORTEST_BELIEVED: usize = 2;
/// Noise is measured on this average and the two after it.
const NOISE_FROM: usize = 3;
const NOISE_MEMORY_SECONDS: f64 = 900.0;
/// The standard errors by which a level, and a trend, must stand out.
const LEVEL_DOUBT: f64 = 2.7;
const TREND_DOUBT: f64 = 2.0;
/// The level itself is about this much behind.
const TREND_LAG_SECONDS: f64 = 12.0;
/// When a rise first stands out from the noise, the averages show about a third of its slope.
const TREND_GAIN: f64 = 3.3;
/// A trend adds at most this share of the level, and less when it must hold for longer than
/// trends do.
const STEEPEST_RISE: f64 = 0.5;
const TREND_LIFE_SECONDS: f64 = 120.0;
/// A wait may pass its target by this factor at the tip of a burst.
const WAIT_STRETCH: f64 = 1.3;
const STEADY_AFTER_SECONDS: f64 = 500.0;
/// Demand below this is as good as none.
const IDLE: f64 = 0.01;

#[derive(Clone, Debug, Default)]
pub(crate) struct Forecast {
    means: [f64; SPANS.len()],
    dispersion: Dispersion,
    seconds_seen: f64,
    /// Since the averages began, or began again.
    seconds_averaged: f64,
    seconds_unchanged: f64,
}

/// The 16-second average's standard error, over the square root of demand: noise grows so.
#[derive(Clone, Debug)]
struct Dispersion {
    value: f64,
    weight_seconds: f64,
}

/// That of independent requests of a tenth of a replica-second each.
impl Default for Dispersion {
    fn default() -> Self {
        Self { value: 0.06, weight_seconds: 40.0 }
    }
}

impl Forecast {
    pub(crate) fn observe(&mut self, demand: f64, seconds: f64) {
        self.seconds_seen += seconds;
        self.seconds_averaged += seconds;
        // An average that is younger than its span is a plain mean of all that it has seen.
        let gain = |span: f64| (seconds / span.min(self.seconds_averaged / 1.5)).min(1.0);
        for (mean, span) in self.means.iter_mut().zip(SPANS) {
            *mean += (demand - *mean) * gain(span);
        }

        let level = self.means[LONGEST];
        // The longer nothing has happened, the more it takes to believe that something has.
        let evidence = (3.0 + self.seconds_unchanged / 1200.0).min(6.0);
        let changed = (NOISE_FROM..LONGEST).any(|index| {
            (self.means[index] - level).abs() > evidence * self.noise(SPANS[index]) + 0.02 * level
        });
        self.seconds_unchanged = if changed { 0.0 } else { self.seconds_unchanged + seconds };
    }

    /// Forgets all that came before a leap, which the averages would take for a steep trend.
    pub(crate) fn restart(&mut self, rate: Rate) {
        self.means.fill(rate.demand);
        (self.seconds_averaged, self.seconds_unchanged) = (rate.seconds, 0.0);
    }

    /// Call after `observe`, except in a surge, which is no example of the usual.
    pub(crate) fn learn_noise(&mut self, seconds: f64) {
        let [short, middle, long] = [0, 1, 2].map(|offset| self.means[NOISE_FROM + offset]);
        if short < IDLE {
            return;
        }
        // A ramp cancels out of this sum, and a jump is clipped, so that neither passes for noise.
        // The factor turns its mean size into a standard error.
        let error = 1.92 * (2.0 * short - 3.0 * middle + long).abs() / long.max(IDLE).sqrt();
        let Dispersion { value, weight_seconds } = &mut self.dispersion;
        *weight_seconds = (*weight_seconds + seconds).min(NOISE_MEMORY_SECONDS);
        *value += (error.min(3.0 * *value + 0.006) - *value) * seconds / *weight_seconds;
    }

    /// The standard error of an average with this time constant.
    pub(crate) fn noise(&self, span: f64) -> f64 {
        self.noise_at(self.means[NOISE_FROM + 2], span)
    }

    /// The same, were there `demand` of this kind of traffic.
    pub(crate) fn noise_at(&self, demand: f64, span: f64) -> f64 {
        self.dispersion.value * (demand.max(IDLE) * SPANS[NOISE_FROM] / span).sqrt()
    }

    /// Nothing but noise has been seen for some minutes.
    pub(crate) fn is_steady(&self) -> bool {
        self.seconds_unchanged > STEADY_AFTER_SECONDS
    }

    pub(crate) fn seconds_seen(&self) -> f64 {
        self.seconds_seen
    }

    /// The longest average that is no longer than `span`, or else the shortest.
    pub(crate) fn mean_over(&self, span: f64) -> f64 {
        self.means[SPANS.iter().rposition(|&own| own <= span).unwrap_or(0)].max(0.0)
    }

    pub(crate) fn level(&self) -> f64 {
        let mut level = self.means[LONGEST];
        for index in (SHORTEST_BELIEVED..LONGEST).rev().filter(|_| !self.is_steady()) {
            let doubt = LEVEL_DOUBT * self.noise(SPANS[index]);
            level = level.max(self.means[index] - doubt).min(self.means[index] + doubt);
        }
        level.max(0.0)
    }

    /// What a rise in progress will add in `seconds`. A fall is not projected.
    pub(crate) fn rise(&self, seconds: f64) -> f64 {
        if self.is_steady() {
            return 0.0;
        }
        // On a ramp each average lags by its span.
        let (short, long) = (NOISE_FROM + 1, NOISE_FROM + 2);
        let gap = self.means[short] - self.means[long] - TREND_DOUBT * self.noise(SPANS[long]);
        let slope = TREND_GAIN * gap.max(0.0) / (SPANS[long] - SPANS[short]);
        let steepest = STEEPEST_RISE * (TREND_LIFE_SECONDS / seconds).min(1.0).powf(0.75);
        (slope * (seconds + TREND_LAG_SECONDS)).min(steepest * self.level())
    }

    /// About the fewest replicas that would serve the last half minute's work within `wait`.
    pub(crate) fn size_for_wait(&self, wait: f64) -> f64 {
        let size = |span: f64| self.mean_over(span) * span / (span + WAIT_STRETCH * wait);
        [8.0, 16.0, 32.0].map(size).into_iter().fold(0.0, f64::max)
    }
}
