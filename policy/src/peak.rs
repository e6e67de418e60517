//! A running maximum in fixed memory.

const SLOTS: usize = 8;

/// The largest value of the last `window` seconds, or of up to a seventh more.
#[derive(Clone, Debug)]
pub(crate) struct Peak {
    /// When each slot last took a value, and its largest. The newest is first.
    slots: [(f64, f64); SLOTS],
    newest_since: f64,
}

impl Default for Peak {
    fn default() -> Self {
        Self { slots: [(f64::NEG_INFINITY, 0.0); SLOTS], newest_since: f64::NEG_INFINITY }
    }
}

impl Peak {
    pub(crate) fn update(&mut self, now: f64, value: f64, window: f64) -> f64 {
        if now - self.newest_since >= window / (SLOTS - 1) as f64 {
            self.slots.rotate_right(1);
            (self.slots[0].1, self.newest_since) = (value, now);
        }
        self.slots[0] = (now, self.slots[0].1.max(value));
        let within = self.slots.iter().filter(|(until, _)| now - until <= window);
        within.fold(value, |peak, (_, value)| value.max(peak))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peak_lasts_for_the_window_and_little_longer() {
        let mut peak = Peak::default();
        let value = |second| if second == 10 { 9.0 } else { 1.0 };
        let seen: Vec<f64> = (0..100).map(|s| peak.update(s.into(), value(s), 70.0)).collect();
        assert_eq!([seen[9], seen[10], seen[80], seen[90]], [1.0, 9.0, 9.0, 1.0]);
    }
}
