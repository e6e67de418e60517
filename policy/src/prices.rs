//! What tokens and requests have cost lately, in replica-seconds.

use crate::Learned;

/// Short, because the cost of a generated token follows the length of its context.
const MEMORY_SECONDS: f64 = 45.0;

/// Sums over the fleet for one observation, or fading sums over many.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Served {
    pub prompt: f64,
    pub generated: f64,
    pub prefill_work: f64,
    pub decode_work: f64,
    pub fixed_work: f64,
    pub started: f64,
    pub finished: f64,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Prices {
    recent: Served,
    prefill: Option<f64>,
    decode: Option<f64>,
    efficiency: Option<f64>,
}

impl Prices {
    pub(crate) fn new(learned: &Learned) -> Self {
        Self {
            recent: Served::default(),
            prefill: learned.prefill_token_seconds,
            decode: learned.decode_token_seconds,
            efficiency: learned.efficiency,
        }
    }

    pub(crate) fn save(&self, learned: Learned) -> Learned {
        Learned {
            prefill_token_seconds: self.prefill,
            decode_token_seconds: self.decode,
            efficiency: self.efficiency,
            ..learned
        }
    }

    /// Nothing fades while nothing is served, so an idle Model keeps its prices.
    pub(crate) fn record(&mut self, served: &Served, seconds: f64) {
        if served.prompt + served.generated + served.prefill_work + served.decode_work == 0.0 {
            return;
        }
        let (old, kept) = (self.recent, (-seconds / MEMORY_SECONDS).exp());
        let sum = |part: fn(&Served) -> f64| part(&old) * kept + part(served);
        let recent = Served {
            prompt: sum(|s| s.prompt),
            generated: sum(|s| s.generated),
            prefill_work: sum(|s| s.prefill_work),
            decode_work: sum(|s| s.decode_work),
            fixed_work: sum(|s| s.fixed_work),
            started: sum(|s| s.started),
            finished: sum(|s| s.finished),
        };
        let each = |work: f64, tokens: f64| (tokens >= 1.0 && work > 0.0).then(|| work / tokens);
        self.prefill = each(recent.prefill_work, recent.prompt).or(self.prefill);
        self.decode = each(recent.decode_work, recent.generated).or(self.decode);
        let work = recent.prefill_work + recent.decode_work;
        self.efficiency = (work > 0.0).then(|| 1.0 - recent.fixed_work / work).or(self.efficiency);
        self.recent = recent;
    }

    pub(crate) fn recent(&self) -> &Served {
        &self.recent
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
