//! Learns how an engine spends its time:
//!
//! `busy = a × steps + b × prompt tokens + c × generated tokens + d × context tokens`
//!
//! Busy time is not load, since one stream keeps a GPU busy. The fit tells the fixed cost of
//! steps, which more traffic would share, from the cost of tokens, which it would add to.

use super::interval::Interval;
use crate::Learned;
use crate::tuning::{
    ENGINE_MEMORY_SECONDS, FEWEST_SAMPLES, NOISE, OUTLIER_FACTOR, RIDGE, STEP_RESERVE,
};

const TERMS: usize = 4;
type Vector = [f64; TERMS];

/// Robust least squares with no negative cost.
#[derive(Clone, Debug, Default)]
pub(super) struct StepModel {
    products: [Vector; TERMS],
    with_busy: Vector,
    remembered: Option<Vector>,
    costs: Option<Vector>,
    /// As a share of busy time.
    usual_error: Option<f64>,
    has_news: bool,
    /// What an objective allows a step to take, in seconds.
    pub longest_step: Option<f64>,
}

/// Shares of an interval's busy time that a full replica would also have spent.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Shares {
    pub prefill: f64,
    pub decode: f64,
    /// The part of those two that is steps' fixed cost.
    pub fixed: f64,
}

impl StepModel {
    pub(super) fn new(learned: &Learned) -> Self {
        let of_tokens =
            |price: Option<f64>| price.unwrap_or(0.0) * learned.efficiency.unwrap_or(0.0);
        let (prefill, decode) = (learned.prefill_token_seconds, learned.decode_token_seconds);
        let remembered =
            learned.step_seconds.map(|step| [step, of_tokens(prefill), of_tokens(decode), 0.0]);
        Self { remembered, costs: remembered, ..Self::default() }
    }

    pub(super) fn step_seconds(&self) -> Option<f64> {
        self.costs.map(|costs| costs[0])
    }

    pub(super) fn learn(&mut self, interval: &Interval) {
        let terms = [interval.steps, interval.prompt, interval.generated, interval.context];
        self.has_news = true;
        let kept = (1.0 - interval.busy_seconds / ENGINE_MEMORY_SECONDS).max(0.0);
        let weight = self.weigh(&terms, interval.busy_seconds);
        for (row, term) in terms.iter().map(|term| weight * term).enumerate() {
            self.with_busy[row] = self.with_busy[row] * kept + term * interval.busy_seconds;
            for (product, other) in self.products[row].iter_mut().zip(terms) {
                *product = *product * kept + term * other;
            }
        }
        if self.costs.is_none() {
            self.refit();
        }
    }

    /// An interval that the fit misses by far counts for less, so that no single one moves it.
    fn weigh(&mut self, terms: &Vector, busy_seconds: f64) -> f64 {
        let Some(costs) = self.costs else { return 1.0 };
        let fitted: f64 = costs.iter().zip(terms).map(|(cost, term)| cost * term).sum();
        let error = (fitted / busy_seconds - 1.0).abs();
        let usual = self.usual_error.get_or_insert(1.0);
        let bound = OUTLIER_FACTOR * usual.max(NOISE);
        *usual += (error.min(bound) - *usual) / FEWEST_SAMPLES;
        (bound / error).min(1.0).powi(4)
    }

    pub(super) fn refit(&mut self) {
        if !std::mem::take(&mut self.has_news) {
            return;
        }
        // Guessing that all time is fixed cost makes a lightly used replica look idle, which a
        // queue soon corrects. The opposite guess would buy a replica for every stream.
        let all_fixed = self.with_busy[0] / self.products[0][0].max(f64::MIN_POSITIVE);
        let guess = self.remembered.unwrap_or([all_fixed, 0.0, 0.0, 0.0]);
        let mut free = std::array::from_fn(|term| self.products[term][term] > 0.0);
        loop {
            let costs = self.solve(&guess, &free);
            match costs.iter().position(|&cost| cost < 0.0) {
                Some(term) => free[term] = false,
                None => return self.costs = Some(costs),
            }
        }
    }

    /// Gauss-Jordan elimination, with the terms that are not `free` held at zero. The ridge keeps
    /// the matrix positive definite, so no pivoting is needed.
    fn solve(&self, guess: &Vector, free: &[bool; TERMS]) -> Vector {
        let (mut matrix, mut sums) = (self.products, self.with_busy);
        let terms = || (0..TERMS).filter(|&term| free[term]);
        for term in terms() {
            let pull = RIDGE * matrix[term][term];
            matrix[term][term] += pull;
            sums[term] += pull * guess[term];
        }
        for pivot in terms() {
            for row in terms().filter(|&row| row != pivot) {
                let (factor, above) = (matrix[row][pivot] / matrix[pivot][pivot], matrix[pivot]);
                matrix[row].iter_mut().zip(above).for_each(|(cell, above)| *cell -= factor * above);
                sums[row] -= factor * sums[pivot];
            }
        }
        std::array::from_fn(|term| if free[term] { sums[term] / matrix[term][term] } else { 0.0 })
    }

    /// What the longest step leaves for tokens, if that is enough for two streams. With room for
    /// only one, every request would buy a replica.
    pub(super) fn seconds_for_tokens(&self) -> Option<f64> {
        let [step, _, generated, _] = self.costs?;
        let longest = self.longest_step?;
        // The reserve takes at most half of what the fixed cost leaves.
        let left = (longest * (1.0 - STEP_RESERVE) - step).max((longest - step) / 2.0);
        (longest - step > 2.0 * generated).then(|| left.max(2.0 * generated))
    }

    /// Only ratios of the costs count here, so a replica that runs slow shows as loaded at once.
    pub(super) fn shares(&self, interval: &Interval) -> Option<Shares> {
        let [step, prompt, generated, context] = self.costs?;
        let prefill = prompt * interval.prompt;
        let decode = generated * interval.generated + context * interval.context;
        // Reading the weights costs at least what one more sequence does, whatever noise says.
        let step = step.max(decode / interval.generated.max(1.0));
        let busy = step * interval.steps + prefill + decode;
        // Batches that are too large for the pace would need more steps than were taken.
        let paced_steps = self.seconds_for_tokens().map_or(0.0, |each| (prefill + decode) / each);
        let full_steps = interval.full_steps.max(paced_steps.min(interval.generated / 2.0));
        (busy > 0.0).then(|| Shares {
            prefill: (prefill + step * interval.prompt_steps) / busy,
            decode: (decode + step * (full_steps - interval.prompt_steps)) / busy,
            fixed: step * full_steps / busy,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn interval(steps: f64, prompt: f64, generated: f64, context: f64) -> Interval {
        let busy_seconds = 6.5e-3 * steps + 25e-6 * prompt + 6e-6 * generated + 5e-8 * context;
        Interval { busy_seconds, steps, prompt, generated, context, ..Interval::default() }
    }

    #[test]
    fn varied_batches_reveal_each_cost() {
        let mut model = StepModel::default();
        model.learn(&interval(150.0, 0.0, 150.0, 1e5));
        model.learn(&interval(20.0, 3e4, 500.0, 1e6));
        model.learn(&interval(40.0, 5e3, 9e3, 2e6));
        model.learn(&interval(35.0, 1e3, 1e3, 1.4e7));
        model.refit();
        for (found, real) in model.costs.unwrap().into_iter().zip([6.5e-3, 25e-6, 6e-6, 5e-8]) {
            assert!((found / real - 1.0).abs() < 0.02, "{found} for {real}");
        }
    }

    #[test]
    fn one_stream_that_never_varies_is_taken_for_fixed_cost() {
        let mut model = StepModel::default();
        let stream = interval(150.0, 0.0, 150.0, 1e5);
        (0..100).for_each(|_| model.learn(&stream));
        model.refit();
        assert!(model.shares(&stream).unwrap().decode < 0.01);
    }
}
