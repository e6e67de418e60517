//! What tokens and requests have cost lately, in replica-seconds.

use weir_metrics::RequestTotals;

use crate::Learned;
use crate::tuning::RECENT_SECONDS;

/// Sums over the fleet for one observation, or fading sums over many.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct WorkDone {
    pub prompt: f64,
    pub cached: f64,
    pub generated: f64,
    pub prefill_work: f64,
    pub decode_work: f64,
    pub fixed_work: f64,
    pub started: f64,
    pub finished: f64,
}

impl WorkDone {
    pub(super) fn work(&self) -> f64 {
        self.prefill_work + self.decode_work
    }

    fn faded_and(&self, kept: f64, new: &Self) -> Self {
        let sum = |part: fn(&Self) -> f64| part(self) * kept + part(new);
        Self {
            prompt: sum(|s| s.prompt),
            cached: sum(|s| s.cached),
            generated: sum(|s| s.generated),
            prefill_work: sum(|s| s.prefill_work),
            decode_work: sum(|s| s.decode_work),
            fixed_work: sum(|s| s.fixed_work),
            started: sum(|s| s.started),
            finished: sum(|s| s.finished),
        }
    }
}

impl std::ops::AddAssign for WorkDone {
    fn add_assign(&mut self, other: Self) {
        *self = self.faded_and(1.0, &other);
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Prices {
    recent: WorkDone,
    prefill: Option<f64>,
    decode: Option<f64>,
    efficiency: Option<f64>,
    cached_share: Option<f64>,
}

impl Prices {
    pub(super) fn new(learned: &Learned) -> Self {
        Self {
            recent: WorkDone::default(),
            prefill: learned.prefill_token_seconds,
            decode: learned.decode_token_seconds,
            efficiency: learned.efficiency,
            cached_share: learned.cached_share,
        }
    }

    pub(super) fn save(&self, learned: Learned) -> Learned {
        Learned {
            prefill_token_seconds: self.prefill,
            decode_token_seconds: self.decode,
            efficiency: self.efficiency,
            cached_share: self.cached_share,
            ..learned
        }
    }

    /// Nothing fades while nothing is served, so an idle Model keeps its prices.
    pub(super) fn record(&mut self, served: &WorkDone, seconds: f64) {
        if served.prompt + served.generated + served.work() == 0.0 {
            return;
        }
        let recent = self.recent.faded_and((-seconds / RECENT_SECONDS).exp(), served);
        let each = |work: f64, tokens: f64| (tokens >= 1.0 && work > 0.0).then(|| work / tokens);
        self.prefill = each(recent.prefill_work, recent.prompt).or(self.prefill);
        self.decode = each(recent.decode_work, recent.generated).or(self.decode);
        let work = recent.work();
        self.efficiency = (work > 0.0).then(|| 1.0 - recent.fixed_work / work).or(self.efficiency);
        self.cached_share =
            (recent.cached > 0.0).then(|| recent.cached / (recent.prompt + recent.cached));
        self.recent = recent;
    }

    /// The prices stay until the next tokens are served.
    pub(super) fn start_afresh(&mut self) {
        self.recent = WorkDone::default();
    }

    pub(super) fn recent(&self) -> &WorkDone {
        &self.recent
    }

    /// Leaves out of whole prompts the share that has lately been found in the cache.
    pub(super) fn to_compute(&self, requests: RequestTotals) -> RequestTotals {
        let computed = 1.0 - self.cached_share.unwrap_or(0.0);
        RequestTotals { prefill_tokens: requests.prefill_tokens * computed, ..requests }
    }

    pub(super) fn mean_request(&self) -> Option<RequestTotals> {
        let WorkDone { prompt, generated, started, finished, .. } = self.recent;
        (started.min(finished) >= 1.0).then(|| RequestTotals {
            requests: 1.0,
            prefill_tokens: prompt / started,
            decode_tokens: generated / started.midpoint(finished),
        })
    }

    /// Until one kind of token has been seen, it is priced as the other.
    pub(crate) fn work(&self, prefill_tokens: f64, decode_tokens: f64) -> Option<f64> {
        let (prefill, decode) = (self.prefill.or(self.decode)?, self.decode.or(self.prefill)?);
        Some(prefill * prefill_tokens + decode * decode_tokens)
    }

    /// The tokens that one replica serves in a second, in the recent mix of prompts and outputs.
    pub(crate) fn tokens_per_second(&self) -> Option<f64> {
        let (prompt, generated) = (self.recent.prompt + 1.0, self.recent.generated + 1.0);
        Some((prompt + generated) / self.work(prompt, generated)?)
    }
}
