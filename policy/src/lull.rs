//! Recognises traffic that comes and goes, between whose bursts a fleet must not shrink.

use crate::forecast::Forecast;

/// A lull begins when demand falls below this share of its long average, and ends when it is back.
const QUIET_SHARE: f64 = 0.15;
/// Traffic that stays away for longer has ended.
const LONGEST_LULL_SECONDS: f64 = 600.0;
const MEMORY_SECONDS: f64 = 3600.0;

#[derive(Clone, Debug, Default)]
pub(crate) struct Lulls {
    /// When the plan was last for more than one replica. A pause in a trickle proves nothing.
    last_busy: Option<f64>,
    began: Option<f64>,
    last_ended: Option<f64>,
}

impl Lulls {
    pub(crate) fn observe(&mut self, now: f64, forecast: &Forecast, size: f64) {
        let (demand, usual) = (forecast.mean_over(16.0), forecast.mean_over(512.0));
        let was_busy = self.last_busy.is_some_and(|then| now - then <= LONGEST_LULL_SECONDS);
        if size > 1.0 {
            self.last_busy = Some(now);
        }
        if was_busy && demand < QUIET_SHARE * usual {
            self.began.get_or_insert(now);
        } else if demand > usual
            && self.began.take().is_some_and(|began| now - began <= LONGEST_LULL_SECONDS)
        {
            self.last_ended = Some(now);
        }
    }

    /// How long to keep a size, if traffic has lately come back from a lull.
    pub(crate) fn hold_seconds(&self, now: f64) -> Option<f64> {
        self.last_ended.filter(|ended| now - ended < MEMORY_SECONDS).map(|_| LONGEST_LULL_SECONDS)
    }
}
