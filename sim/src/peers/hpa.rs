//! The HorizontalPodAutoscaler on an external metric with an `AverageValue` target, which is
//! also how KEDA scales between one replica and many.

use std::collections::VecDeque;

use super::StabilizationWindow;
use crate::fleet::{Fleet, Gauges};
use crate::run::Autoscaler;

const PERIOD: u64 = 15;
/// Half a scrape interval.
const SAMPLE_AGE: u64 = 7;
const RATE_WINDOW: u64 = 60;
const QUEUED_PREFILL_SECONDS: f64 = 1.5;
const TOLERANCE: f64 = 0.1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Signal {
    PromptTokensWaiting,
    TokensInQueue,
    RequestsInFlight,
    /// Prompt and output tokens a second, as one trigger.
    TokenRate,
    /// Two triggers: the threshold is on prompt tokens, and this many times lower on output.
    SplitTokenRates(f64),
    /// llm-d's two triggers: the threshold is on the use of the KV cache, and a replica may have
    /// 1.5 s of prompts queued at the given speed.
    CacheAndPrefill {
        prefill_tokens_per_second: f64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Behavior {
    /// No `behavior` block: grow to twice the size, or to 4.
    Absent,
    /// A block that leaves the rates at their defaults: double, or add 4.
    DefaultRates,
    /// Two pods more or one fewer in a minute.
    Damped,
}

pub(crate) struct Hpa {
    signal: Signal,
    threshold: f64,
    behavior: Behavior,
    hold: StabilizationWindow,
    /// One rate window of scrapes, the newest last.
    scrapes: VecDeque<(u64, Gauges)>,
    /// The last minute's changes of size.
    changes: VecDeque<(u64, i64)>,
    /// The Model's limits, which bound each change before it is remembered.
    limits: (u32, u32),
}

impl Hpa {
    pub(crate) fn new(
        signal: Signal,
        threshold: f64,
        behavior: Behavior,
        hold_seconds: u64,
        limits: (u32, u32),
    ) -> Self {
        let (scrapes, changes) = Default::default();
        Self {
            signal,
            threshold,
            behavior,
            hold: StabilizationWindow::new(hold_seconds),
            scrapes,
            changes,
            limits,
        }
    }

    fn value(&self) -> Option<f64> {
        let ((then, old), (now, new)) = (self.scrapes.front()?, self.scrapes.back()?);
        let rate = |tokens: fn(&Gauges) -> f64| {
            (now > then).then(|| (tokens(new) - tokens(old)) / (now - then) as f64)
        };
        let (prompt, output) = (rate(|g| g.prompt_tokens_served), rate(|g| g.output_tokens_served));
        Some(match self.signal {
            Signal::PromptTokensWaiting => new.prefill_tokens_in_queue,
            Signal::TokensInQueue => new.prefill_tokens_in_queue + new.decode_tokens_in_queue,
            Signal::RequestsInFlight => new.requests,
            Signal::TokenRate => prompt? + output?,
            Signal::SplitTokenRates(ratio) => prompt?.max(output? * ratio),
            Signal::CacheAndPrefill { prefill_tokens_per_second } => {
                let queued_seconds = new.prefill_tokens_in_queue / prefill_tokens_per_second;
                new.kv_cache_usage.max(queued_seconds / QUEUED_PREFILL_SECONDS * self.threshold)
            }
        })
    }

    fn recommend(&mut self, second: u64, value: f64, size: u32) -> u32 {
        let in_band = (value / (self.threshold * f64::from(size)) - 1.0).abs() <= TOLERANCE;
        let raw = if in_band { size } else { (value / self.threshold).ceil() as u32 };
        let held = self.hold.apply(second, raw);
        let stabilised = size.clamp(raw, held);
        self.changes.retain(|(then, _)| second - then < 60);
        let next = match self.behavior {
            Behavior::Absent => held.min((2 * size).max(4)),
            Behavior::DefaultRates => stabilised.min((2 * size).max(size + 4)),
            Behavior::Damped => {
                let a_minute_ago = i64::from(size) - self.changes.iter().map(|c| c.1).sum::<i64>();
                let bound = |offset: i64| (a_minute_ago + offset).max(0) as u32;
                stabilised.clamp(bound(-1).min(size), bound(2).max(size))
            }
        };
        let next = next.clamp(self.limits.0, self.limits.1);
        self.changes.push_back((second, i64::from(next) - i64::from(size)));
        next
    }
}

impl Autoscaler for Hpa {
    fn decide(&mut self, second: u64, fleet: &Fleet) -> (u32, Option<String>) {
        let size = fleet.desired().max(1);
        if second == 0 {
            self.hold.apply(0, size);
        }
        if (second + SAMPLE_AGE).is_multiple_of(PERIOD) {
            self.scrapes.retain(|(then, _)| second - then <= RATE_WINDOW);
            self.scrapes.push_back((second, fleet.gauges()));
        }
        let value = second.is_multiple_of(PERIOD).then(|| self.value()).flatten();
        (value.map_or(size, |value| self.recommend(second, value, size)), None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The size after each period, given the metric's value in each.
    fn sizes(behavior: Behavior, mut size: u32, values: &[f64]) -> Vec<u32> {
        let mut hpa = Hpa::new(Signal::RequestsInFlight, 10.0, behavior, 45, (1, 100));
        let steps = values.iter().zip(0..).map(|(&value, period)| {
            size = hpa.recommend(period * PERIOD, value, size);
            size
        });
        steps.collect()
    }

    #[test]
    fn a_value_within_a_tenth_of_the_target_changes_nothing() {
        assert_eq!(sizes(Behavior::Absent, 10, &[109.0, 91.0, 111.0]), [10, 10, 12]);
    }

    #[test]
    fn each_behavior_has_its_own_pace_of_growth() {
        assert_eq!(sizes(Behavior::Absent, 1, &[200.0; 4]), [4, 8, 16, 20]);
        assert_eq!(sizes(Behavior::DefaultRates, 1, &[200.0; 4]), [5, 10, 20, 20]);
        assert_eq!(sizes(Behavior::Damped, 1, &[200.0; 6]), [3, 3, 3, 3, 5, 5]);
    }

    #[test]
    fn shrinking_waits_for_the_hold() {
        assert_eq!(sizes(Behavior::Absent, 8, &[80.0, 0.0, 0.0, 0.0]), [8, 8, 8, 1]);
        assert_eq!(sizes(Behavior::Damped, 8, &[80.0, 0.0, 0.0, 0.0, 0.0]), [8, 8, 8, 7, 7]);
    }
}
