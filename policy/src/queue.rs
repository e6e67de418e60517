//! The fleet's queue, the gateways' and the engines' together, against its target.

use std::time::Duration;

use crate::meter::Meter;
use crate::{Observation, Settings, Target};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Queue {
    pub tokens: f64,
    pub requests: f64,
    /// The replicas that share it: those that are ready, or the first to come.
    pub ready: f64,
    /// In replica-seconds, once tokens have a price.
    pub work: Option<f64>,
    /// How long its first request has waited, or its last one will.
    pub wait_seconds: f64,
    /// 1 at the target.
    pub pressure: f64,
    pub target: Target,
    /// The target in both of its units, as far as prices are known.
    pub target_tokens: Option<f64>,
    pub target_seconds: Option<f64>,
}

impl Queue {
    /// `standing_seconds` is how long the queue has not been empty, which is all that can be said
    /// of its wait when there is neither a price nor a gateway.
    pub(crate) fn new(
        seen: &Observation,
        settings: &Settings,
        meter: &Meter,
        standing_seconds: f64,
    ) -> Self {
        let (backlog, prices) = (meter.backlog(seen), &meter.prices);
        let (prefill, decode) = (backlog.prefill_tokens, backlog.decode_tokens);
        let (tokens, work) = (prefill + decode, prices.work(prefill, decode));
        let ready = f64::from(seen.ready().max(1));
        let expected_wait = work.map_or(standing_seconds, |work| work / ready);
        let wait_seconds = expected_wait.max(seen.held.longest_wait_seconds);
        let rate = prices.tokens_per_second();
        let requests = backlog.requests;
        let target = match settings.queue_target() {
            // More replicas would not compute one prompt sooner.
            Target::QueueDelay(delay) if settings.objective.is_some() => {
                let one_prompt = prices.work(prefill / requests.max(1.0), 0.0).unwrap_or(0.0);
                let one_prompt = Duration::try_from_secs_f64(one_prompt);
                Target::QueueDelay(one_prompt.map_or(delay, |time| time.max(delay)))
            }
            target => target,
        };
        let (pressure, target_tokens, target_seconds) = match target {
            Target::QueueDelay(delay) => {
                let delay = delay.as_secs_f64().max(f64::EPSILON);
                (wait_seconds / delay, rate.map(|rate| rate * delay), Some(delay))
            }
            Target::TokensInQueue(each) => {
                let each = each.max(1.0);
                (tokens / (each * ready), Some(each), rate.map(|rate| each / rate))
            }
        };
        Self {
            tokens,
            requests,
            ready,
            work,
            wait_seconds,
            pressure,
            target,
            target_tokens,
            target_seconds,
        }
    }

    /// At half of its target or more, a queue forbids shrinking.
    pub(crate) fn is_substantial(&self) -> bool {
        2.0 * self.pressure >= 1.0
    }
}
