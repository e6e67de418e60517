//! A model's own products. cuBLAS picks its kernel by shape, and only a deep product shows one
//! that sums in 16 bits.

use std::sync::Arc;

use weir_compute::{
    Backend, Batch, DecoderConfig, Error, Limits, RandomWeights, Reference, Rows, WeightSource,
};

use super::{Output, Random, compare, rounding};
use crate::device::Device;
use crate::{Cuda, Settings};

/// Sequences, and the tokens of each: three sizes of graph, and a prefill.
const STEPS: [(usize, usize); 4] = [(1, 1), (8, 1), (64, 1), (3, 90)];
const LIMITS: Limits = Limits { max_tokens: 270, max_sequences: 64, max_context: 90 };
/// The reference backend holds a matrix in F32, and a whole vocabulary's would take gigabytes.
const MOST_LOGITS: usize = 1 << 15;

/// Returns the worst error as a share of the tolerance.
pub(crate) fn deep_products(device: &Arc<dyn Device>, model: &DecoderConfig) -> Result<f32, Error> {
    let DecoderConfig { dtype, heads, .. } = *model;
    let settings = Settings { dtype, heads, limits: LIMITS, memory_utilization: 1.0 };
    let actual = run(Cuda::on(device.clone(), settings)?, model)?;
    let expected = run(Reference::new(1)?, model)?;
    // Sums are in F32, so only the result is rounded.
    compare(&actual, &expected, 3.0 * rounding(dtype))
}

fn run(mut backend: impl Backend, model: &DecoderConfig) -> Result<Vec<Output>, Error> {
    let DecoderConfig { dtype, heads, hidden_size: hidden, intermediate_size: inner, .. } = *model;
    let (weights, mut random) = (RandomWeights { seed: 1, dtype }, Random::new(dtype));
    let mut outputs = Vec::new();
    for (operation, rows, width, depth) in [
        ("QKV product", Rows::Tokens, heads.qkv_width(), hidden),
        ("attention's output product", Rows::Tokens, hidden, heads.query_width()),
        ("gate-up product", Rows::Tokens, 2 * inner, hidden),
        ("down product", Rows::Tokens, hidden, inner),
        ("product for logits", Rows::Sampled, model.vocab_size.min(MOST_LOGITS), hidden),
    ] {
        let matrix = backend.load_matrix(&[weights.weight(operation, &[width, depth])?])?;
        let mut input = backend.buffer(rows, depth)?;
        let mut out = match rows {
            Rows::Tokens => backend.buffer(rows, width)?,
            Rows::Sampled => backend.logits_buffer(width)?,
        };
        for (step, (sequences, tokens)) in STEPS.into_iter().enumerate() {
            let (mut batch, zeros) = (Batch::default(), vec![0; tokens]);
            (0..sequences).for_each(|_| batch.push(&zeros, 0, &zeros, true));
            let values = random.weight(batch.row_count(rows), depth, -2.0, 2.0);
            backend.write_buffer(&values.to_f32(), &mut input)?;
            backend
                .run_step(&batch, &mut |backend| backend.linear(&input, &matrix, None, &mut out))?;
            outputs.push(Output { operation, step, width, values: backend.read_buffer(&out)? });
        }
    }
    Ok(outputs)
}
