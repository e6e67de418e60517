//! A whole small model, with every optional part of the architectures switched on.

use std::sync::Arc;

use weir_compute::{
    BLOCK_TOKENS, Backend, CacheSize, Decoder, DecoderConfig, Error, RandomWeights, Reference,
    Runner,
};

use super::{Case, Output, compare};
use crate::Cuda;
use crate::device::Device;

/// Returns the worst error in the logits as a share of the tolerance.
pub(crate) fn whole_model(device: &Arc<dyn Device>, case: &Case) -> Result<f32, Error> {
    let actual = logits(Cuda::on(device.clone(), case.settings())?, case)?;
    let expected = logits(Reference::new(1)?, case)?;
    // Errors add up through the layers.
    compare(&actual, &expected, 3.0 * case.tolerance())
}

pub(crate) fn small_model(case: &Case) -> DecoderConfig {
    let pairs = case.heads.head_dim / 2;
    DecoderConfig {
        vocab_size: case.vocab,
        hidden_size: 72,
        intermediate_size: 136,
        layers: 2,
        heads: case.heads,
        norm_epsilon: 1e-5,
        max_context: case.settings().limits.max_context,
        rope_frequencies: (0..pairs).map(|i| 1e4_f32.powf(-(i as f32) / pairs as f32)).collect(),
        score_scale: 1.0,
        tied_embeddings: false,
        qkv_bias: true,
        attention_output_bias: true,
        mlp_bias: true,
        head_norms: true,
        dtype: case.dtype,
        eos_token_ids: Vec::new(),
    }
}

fn logits(backend: impl Backend, case: &Case) -> Result<Vec<Output>, Error> {
    let weights = RandomWeights { seed: 1, dtype: case.dtype };
    let cache = CacheSize::Tokens(case.kv_blocks() * BLOCK_TOKENS);
    let mut model =
        Decoder::load(backend, &small_model(case), &weights, case.settings().limits, cache)?;
    let output = |(step, batch)| {
        Ok(Output {
            operation: "whole model",
            step,
            width: case.vocab,
            values: model.logits(batch)?,
        })
    };
    case.batches().iter().enumerate().map(output).collect()
}
