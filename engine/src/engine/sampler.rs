//! One sequence's sampling state: its random numbers and its penalties.

use std::sync::Arc;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use weir_compute::{Adjustment, SampleRow};

/// How a request's tokens are chosen.
#[derive(Default)]
pub(crate) struct Sampling {
    /// What is the same for every token: the temperature, the filters and `logprobs`.
    pub(crate) row: SampleRow,
    pub(crate) seed: u64,
    pub(crate) presence_penalty: f32,
    pub(crate) frequency_penalty: f32,
    pub(crate) repetition_penalty: Option<f32>,
    /// Sorted by token.
    pub(crate) logit_bias: Vec<(u32, f32)>,
}

/// What has happened to one token so far.
#[derive(Default)]
struct History {
    token: u32,
    bias: f32,
    generated: u32,
    in_prompt: bool,
}

/// All its work is in [`Sampler::next_row`], which runs while the device computes.
pub(super) struct Sampler {
    sampling: Arc<Sampling>,
    random: StdRng,
    /// Drawn once for each token, so neither batching nor preemption changes what a seed gives.
    uniform: f32,
    /// Until the first row has been made.
    prompt: Option<Arc<Vec<u32>>>,
    /// Chosen, and not yet in `history`.
    latest: Option<u32>,
    /// Sorted by token.
    history: Vec<History>,
}

impl Sampler {
    pub(super) fn new(sampling: &Arc<Sampling>, choice: usize, prompt: &Arc<Vec<u32>>) -> Self {
        let mut random = StdRng::seed_from_u64(sampling.seed.wrapping_add(choice as u64));
        let (sampling, prompt) = (Arc::clone(sampling), Some(Arc::clone(prompt)));
        Self { uniform: random.random(), sampling, random, prompt, latest: None, history: vec![] }
    }

    /// How to choose the next token, its mask aside.
    pub(super) fn next_row(&mut self) -> SampleRow {
        if let Some(prompt) = self.prompt.take() {
            self.start_history(&prompt);
        }
        let Sampling { presence_penalty, frequency_penalty, repetition_penalty, .. } =
            *self.sampling;
        if let Some(token) = self.latest.take() {
            self.uniform = self.random.random();
            if presence_penalty != 0.0 || frequency_penalty != 0.0 || repetition_penalty.is_some() {
                self.history_of(token).generated += 1;
            }
        }
        // As in vLLM, only the repetition penalty looks at the prompt.
        let adjust = |&History { token, bias, generated, in_prompt }| Adjustment {
            token,
            repetition_penalty: match repetition_penalty {
                Some(penalty) if in_prompt || generated > 0 => penalty,
                _ => 1.0,
            },
            bias: match generated {
                0 => bias,
                _ => bias - (presence_penalty + frequency_penalty * generated as f32),
            },
        };
        let adjustments = self.history.iter().map(adjust).collect();
        SampleRow { uniform: self.uniform, adjustments, ..self.sampling.row.clone() }
    }

    pub(super) fn accept(&mut self, token: u32) {
        self.latest = Some(token);
    }

    fn start_history(&mut self, prompt: &[u32]) {
        if self.sampling.repetition_penalty.is_some() {
            let mut tokens = prompt.to_vec();
            tokens.sort_unstable();
            tokens.dedup();
            let seen = |token| History { token, in_prompt: true, ..History::default() };
            self.history = tokens.into_iter().map(seen).collect();
        }
        for &(token, bias) in &Arc::clone(&self.sampling).logit_bias {
            self.history_of(token).bias = bias;
        }
    }

    fn history_of(&mut self, token: u32) -> &mut History {
        let found = self.history.binary_search_by_key(&token, |history| history.token);
        let at = found.unwrap_or_else(|at| {
            self.history.insert(at, History { token, ..History::default() });
            at
        });
        &mut self.history[at]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_penalty_falls_on_the_tokens_that_it_is_defined_on() {
        let sampling = Sampling {
            presence_penalty: 0.5,
            frequency_penalty: 0.25,
            repetition_penalty: Some(2.0),
            logit_bias: vec![(2, 10.0), (3, -1.0)],
            ..Sampling::default()
        };
        let mut sampler = Sampler::new(&Arc::new(sampling), 0, &Arc::new(vec![1, 1]));
        for token in [2, 2] {
            sampler.next_row();
            sampler.accept(token);
        }

        let row = sampler.next_row();
        let adjusted = row.adjustments.iter().map(|a| (a.token, a.repetition_penalty, a.bias));
        assert_eq!(Vec::from_iter(adjusted), [(1, 2.0, 0.0), (2, 2.0, 9.0), (3, 1.0, -1.0)]);
        assert_eq!(sampler.next_row(), row, "a row that was not used is made again as it was");
    }
}
