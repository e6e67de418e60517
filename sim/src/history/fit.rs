//! Fits the formula of a step to what the pods did between their scrapes.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use weir_metrics::Reading;

use super::regression::{Regression, Vector, plus};
use super::{History, Traffic};
use crate::Profile;
use crate::profile::Work;

const FEWEST_INTERVALS: usize = 10;
/// Of more, a random sample is kept.
const MOST_INTERVALS: usize = 20_000;
/// With fewer steps, those that straddle a scrape are too much of an interval.
const FEWEST_STEPS: f64 = 10.0;
const MOST_UNCERTAINTY: f64 = 0.25;
/// Requests waited at so many scrapes of the largest batch, if that is the engine's limit.
const SCRAPES_AT_LIMIT: usize = 3;
const SHORTEST_STEP_SECONDS: f64 = 1e-5;
/// The bounds on how many tokens the simulator reserves for each that the engine really held.
const RESERVED_PER_HELD: (f64, f64) = (0.01, 4.0);

/// The replica that would have served the rebuilt traffic as the real ones served theirs.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Fit {
    pub profile: Profile,
    pub intervals: usize,
    /// By how much the formula misses an interval's busy time, as a share of it.
    pub median_error: f64,
    /// Whether the history showed these limits. Otherwise they are the defaults.
    pub knows_kv_cache: bool,
    pub knows_max_sequences: bool,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum FitError {
    #[error("pods were busy between only {found} pairs of scrapes, and {needed} are needed")]
    TooFewIntervals { found: usize, needed: usize },
    #[error("the load was too light or too even to show what a full replica serves")]
    Undetermined,
}

/// What the fit needs of a history. Terms are steps, and computed, decoded and context tokens.
pub(super) struct Observations {
    totals: Vector,
    intervals: usize,
    rows: Vec<Vector>,
    rng: SmallRng,
    kv_capacity: Option<f64>,
    /// Sums over scrapes.
    kv_tokens: f64,
    kv_holders: f64,
    largest_batch: f64,
    waits_at_largest: usize,
}

impl Default for Observations {
    fn default() -> Self {
        Self {
            totals: Vector::default(),
            intervals: 0,
            rows: Vec::new(),
            rng: SmallRng::seed_from_u64(0),
            kv_capacity: None,
            kv_tokens: 0.0,
            kv_holders: 0.0,
            largest_batch: 0.0,
            waits_at_largest: 0,
        }
    }
}

impl Observations {
    pub(super) fn add_gauges(&mut self, reading: &Reading) {
        let running = reading.requests_running;
        self.kv_capacity = reading.token_capacity.or(self.kv_capacity);
        if let Some((usage, capacity)) = reading.kv_cache_usage.zip(reading.token_capacity)
            && running > 0.0
        {
            self.kv_tokens += usage * capacity;
            self.kv_holders += running;
        }
        if running > self.largest_batch {
            (self.largest_batch, self.waits_at_largest) = (running, 0);
        }
        let is_largest = running > 0.0 && running == self.largest_batch;
        self.waits_at_largest += usize::from(is_largest && reading.requests_waiting > 0.0);
    }

    pub(super) fn add_work(&mut self, terms: Vector, busy_seconds: f64) {
        self.totals = plus(&self.totals, 1.0, &terms);
        if terms[0] < FEWEST_STEPS || busy_seconds < SHORTEST_STEP_SECONDS * terms[0] {
            return;
        }
        self.intervals += 1;
        let row = terms.map(|term| term / busy_seconds);
        if self.rows.len() < MOST_INTERVALS {
            self.rows.push(row);
        } else if let Some(old) = self.rows.get_mut(self.rng.random_range(..self.intervals)) {
            *old = row;
        }
    }
}

impl History {
    /// The rebuilt prompts lack their cached part, and the simulated replica reserves KV for whole
    /// answers. The price of context and the size of the KV cache are scaled to make up for both.
    pub fn fit(&self, traffic: &Traffic) -> Result<Fit, FitError> {
        let (seen, usual) = (&self.observations, Profile::default());
        if seen.intervals < FEWEST_INTERVALS {
            let (found, needed) = (seen.intervals, FEWEST_INTERVALS);
            return Err(FitError::TooFewIntervals { found, needed });
        }
        let guess = [
            usual.step_seconds,
            usual.prefill_token_seconds,
            usual.decode_token_seconds,
            usual.context_token_seconds,
        ];
        let regression = Regression::new(&seen.rows, guess);
        let [step, prefill, decode, context] = regression.costs;
        let [_, computed_tokens, decoded_tokens, context_tokens] = seen.totals;

        let rebuilt = Work::of(traffic.trace.requests().iter().copied());
        let reserved_per_held = match rebuilt.decoded * seen.kv_tokens {
            0.0 => 1.0,
            held => rebuilt.reserved * seen.kv_holders / held,
        };
        let kv_scale = reserved_per_held.clamp(RESERVED_PER_HELD.0, RESERVED_PER_HELD.1);
        let context_scale = match decoded_tokens * rebuilt.context {
            0.0 => 1.0,
            read => context_tokens * rebuilt.decoded / read,
        };
        let knows_max_sequences = seen.waits_at_largest >= SCRAPES_AT_LIMIT;
        let least_sequences = if knows_max_sequences { 1 } else { usual.max_sequences };
        let profile = Profile {
            step_seconds: step.max(SHORTEST_STEP_SECONDS),
            prefill_token_seconds: prefill,
            decode_token_seconds: decode,
            context_token_seconds: context * context_scale,
            kv_cache_tokens: (seen.kv_capacity)
                .map_or(usual.kv_cache_tokens, |tokens| (tokens * kv_scale).ceil() as u64),
            max_sequences: least_sequences.max(seen.largest_batch as u32),
            ..usual
        };

        let full =
            [profile.fewest_steps(&rebuilt), computed_tokens, decoded_tokens, context_tokens];
        if !(..=MOST_UNCERTAINTY).contains(&regression.uncertainty(&full)) {
            return Err(FitError::Undetermined);
        }
        Ok(Fit {
            profile,
            intervals: seen.intervals,
            median_error: regression.median_error,
            knows_kv_cache: seen.kv_capacity.is_some(),
            knows_max_sequences,
        })
    }
}
