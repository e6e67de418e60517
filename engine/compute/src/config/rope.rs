//! Rotary embedding's frequencies, and the ways of scaling them for a longer context.

use std::f64::consts::TAU;

use serde::Deserialize;

use super::{USE_VLLM, invalid};
use crate::Error;

/// `rope_scaling` or `rope_parameters`, as transformers writes it.
#[derive(Default, Deserialize)]
pub(super) struct Rope {
    rope_type: Option<String>,
    r#type: Option<String>,
    rope_theta: Option<f64>,
    factor: Option<f64>,
    original_max_position_embeddings: Option<f64>,
    // Llama 3's.
    low_freq_factor: Option<f64>,
    high_freq_factor: Option<f64>,
    // YaRN's.
    beta_fast: Option<f64>,
    beta_slow: Option<f64>,
    truncate: Option<bool>,
    attention_factor: Option<f64>,
    mscale: Option<f64>,
    mscale_all_dim: Option<f64>,
}

pub(super) struct Rotation {
    pub(super) frequencies: Vec<f32>,
    pub(super) score_scale: f32,
    pub(super) context: usize,
}

/// The frequencies before any scaling.
#[derive(Clone, Copy)]
struct Unscaled {
    head_dim: usize,
    theta: f64,
    context: usize,
}

impl Rope {
    /// `theta` and `context` are those at the top level of the file.
    pub(super) fn apply(
        &self,
        head_dim: usize,
        theta: Option<f64>,
        context: usize,
    ) -> Result<Rotation, Error> {
        let theta = self.rope_theta.or(theta).unwrap_or(10_000.0);
        let unscaled = Unscaled { head_dim, theta, context };
        match self.rope_type.as_deref().or(self.r#type.as_deref()) {
            None | Some("default") => Ok(unscaled.slowed(1.0, |_| 1.0)),
            Some("linear") => Ok(unscaled.slowed(positive("factor", self.factor)?, |_| 0.0)),
            Some("llama3") => self.llama3(unscaled),
            Some("yarn") => self.yarn(unscaled),
            Some(other) => Err(Error::Unsupported(format!(
                "rope scaling of type {other:?} is not supported; use linear, llama3 or yarn, or {USE_VLLM}"
            ))),
        }
    }

    /// Pairs that turned often in training keep their pace; the slow ones are stretched, with a
    /// ramp between.
    fn llama3(&self, unscaled: Unscaled) -> Result<Rotation, Error> {
        let factor = positive("factor", self.factor)?;
        let low = positive("low_freq_factor", self.low_freq_factor)?;
        let high = positive("high_freq_factor", self.high_freq_factor)?;
        let trained =
            positive("original_max_position_embeddings", self.original_max_position_embeddings)?;
        let turns = |pair| trained * unscaled.frequency(pair) / TAU;
        Ok(unscaled.slowed(factor, |pair| (turns(pair) - low) / (high - low)))
    }

    /// The same idea, with a ramp that is linear in the pair's index.
    fn yarn(&self, unscaled: Unscaled) -> Result<Rotation, Error> {
        let (head_dim, context) = (unscaled.head_dim as f64, unscaled.context as f64);
        let trained = self.original_max_position_embeddings.or(Some(context));
        let trained = positive("original_max_position_embeddings", trained)?;
        let factor = positive("factor", self.factor.or(Some(context / trained)))?;
        // transformers takes a zero for the default.
        let given = |value: Option<f64>| value.filter(|&value| value != 0.0);
        let pair_that_turns =
            |times: f64| head_dim / 2.0 * (trained / (times * TAU)).log(unscaled.theta);
        let mut first =
            pair_that_turns(positive("beta_fast", given(self.beta_fast).or(Some(32.0)))?);
        let mut last = pair_that_turns(positive("beta_slow", given(self.beta_slow).or(Some(1.0)))?);
        if self.truncate.unwrap_or(true) {
            (first, last) = (first.floor(), last.ceil());
        }
        let (first, last) = (first.max(0.0), last.min(head_dim - 1.0));
        let ramp = if first == last { 0.001 } else { last - first };

        let gain = |weight: f64| 1.0 + 0.1 * weight * factor.max(1.0).ln();
        let weights = given(self.mscale).zip(given(self.mscale_all_dim));
        let usual = weights.map_or(gain(1.0), |(rotated, all)| gain(rotated) / gain(all));
        Ok(Rotation {
            // The factor applies to both the query and the key.
            score_scale: self.attention_factor.unwrap_or(usual).powi(2) as f32,
            // Qwen's instructions add the scaling and leave `max_position_embeddings` as it was.
            context: unscaled.context.max((trained * factor) as usize),
            ..unscaled.slowed(factor, |pair| 1.0 - (pair as f64 - first) / ramp)
        })
    }
}

impl Unscaled {
    fn frequency(self, pair: usize) -> f64 {
        self.theta.powf(-2.0 * pair as f64 / self.head_dim as f64)
    }

    /// Divides each frequency by `factor`, except for the share of it that is `kept`.
    fn slowed(self, factor: f64, kept: impl Fn(usize) -> f64) -> Rotation {
        let frequency = |pair| {
            let kept = kept(pair).clamp(0.0, 1.0);
            (self.frequency(pair) * (kept + (1.0 - kept) / factor)) as f32
        };
        let frequencies = (0..self.head_dim / 2).map(frequency).collect();
        Rotation { frequencies, score_scale: 1.0, context: self.context }
    }
}

fn positive(name: &str, value: Option<f64>) -> Result<f64, Error> {
    value
        .filter(|value| *value > 0.0)
        .ok_or_else(|| invalid(format!("rope scaling needs a positive {name}")))
}
