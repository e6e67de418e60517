//! `weir-engine self-test`: every check on awkward shapes, then the benchmark.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;
use serde_json::json;
use weir_compute::{DecoderConfig, Error, Heads};

use crate::benchmark::{self, LongContext, Sampling, Speeds, Workload, peer};
use crate::check::{self, Case};
use crate::device::Device;
use crate::gpu::Gpu;
use crate::kernel::Variant;

const LLAMA_LAYERS: usize = 32;
/// What the benchmark takes with every layer. A smaller card gets a quarter of them.
const LLAMA_BYTES: usize = 21 << 30;

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    card: String,
    shapes_checked: usize,
    /// As a share of the tolerance.
    worst_error: f32,
    layers: usize,
    #[serde(flatten)]
    speeds: Speeds,
    transformers_tokens_per_second: Option<f64>,
    /// Why transformers was not measured.
    transformers_error: Option<String>,
}

/// Checks and times the first visible card. A mismatch is an error; a missed target is not.
pub fn self_test() -> Result<Report, Error> {
    let open = |case: &Case| Gpu::open(Variant::new(case.dtype, case.heads.head_dim)?);
    let mut model = llama_8b()?;
    let full_size = full_size(&model);
    let gpu = open(&full_size)?;
    let card = gpu.name().to_owned();
    let device: Arc<dyn Device> = Arc::new(gpu);

    let mut worst_error = check_thoroughly(&device, &full_size)?;
    tracing::info!("checking the products at their real depth");
    worst_error = worst_error.max(check::deep_products(&device, &model)?);
    let awkward = Case::awkward();
    for case in &awkward {
        worst_error = worst_error.max(check_thoroughly(&(Arc::new(open(case)?) as _), case)?);
    }

    if device.memory()?.free < LLAMA_BYTES {
        model.layers /= 4;
    }
    tracing::info!(layers = model.layers, "every check passed; timing Llama-3.1-8B's shape");
    let workload = Workload {
        model,
        prefill_tokens: 2048,
        streams: 64,
        context: 256,
        decode_steps: 128,
        long_context: 32_768,
        turn_tokens: 20,
        read_bytes: 1 << 30,
        matrix_side: 8192,
        repeats: 20,
    };
    let speeds = benchmark::run(&device, &workload)?;
    drop(device);
    tracing::info!("timing transformers, if python3 has it");
    let peer = peer::transformers(&workload, "cuda");
    Ok(Report {
        card,
        shapes_checked: 1 + awkward.len(),
        worst_error,
        layers: workload.model.layers,
        speeds,
        transformers_error: peer.as_ref().err().map(ToString::to_string),
        transformers_tokens_per_second: peer.ok(),
    })
}

fn check_thoroughly(device: &Arc<dyn Device>, case: &Case) -> Result<f32, Error> {
    let Heads { query_heads, kv_heads, head_dim } = case.heads;
    tracing::info!(dtype = %case.dtype, query_heads, kv_heads, head_dim, "checking the kernels");
    Ok(check::kernels(device, case)?.max(check::whole_model(device, case)?))
}

/// The real heads, width and vocabulary, with a context that is split across the whole card.
pub(crate) fn full_size(model: &DecoderConfig) -> Case {
    Case {
        dtype: model.dtype,
        heads: model.heads,
        width: model.hidden_size,
        vocab: model.vocab_size,
        steps: &[&[700, 130, 1], &[700, 1, 1], &[20, 1, 1], &[1, 1, 1], &[1, 1, 1]],
    }
}

pub(crate) fn llama_8b() -> Result<DecoderConfig, Error> {
    DecoderConfig::from_value(json!({
        "architectures": ["LlamaForCausalLM"],
        "vocab_size": 128_256,
        "hidden_size": 4096,
        "intermediate_size": 14_336,
        "num_hidden_layers": LLAMA_LAYERS,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "max_position_embeddings": 131_072,
        "rms_norm_eps": 1e-5,
        "rope_theta": 500_000.0,
        "dtype": "bfloat16",
    }))
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { card, shapes_checked, layers, speeds, .. } = self;
        let worst = 100.0 * self.worst_error;
        writeln!(out, "{card}: matches the reference backend on {shapes_checked} shapes")?;
        writeln!(out, "worst error       {worst:.0}% of the tolerance")?;
        let (read, multiply) = (speeds.read_bytes_per_second / 1e9, speeds.matrix_flops / 1e12);
        writeln!(out, "limits            {read:.0} GB/s, {multiply:.0} TFLOP/s")?;
        writeln!(out, "model             Llama-3.1-8B's shape, {layers} of {LLAMA_LAYERS} layers")?;
        for (name, speed, share, target) in [
            ("decode, 1 stream", speeds.decode_tokens_per_second, speeds.decode_share_of_limit, 75),
            ("prefill", speeds.prefill_tokens_per_second, speeds.prefill_share_of_limit, 55),
        ] {
            let share = 100.0 * share;
            writeln!(
                out,
                "{name:18}{speed:.0} tokens/s, {share:.0}% of the limit (target {target}%)"
            )?;
        }
        let ours = speeds.batched_tokens_per_second;
        write!(out, "{:18}{ours:.0} tokens/s", format!("{} streams", speeds.streams))?;
        if let Some(theirs) = self.transformers_tokens_per_second {
            write!(out, ", {:.1}x transformers' {theirs:.0} (target 3x)", ours / theirs)?;
        }
        if let Some(cause) = &self.transformers_error {
            write!(out, "; transformers was not measured: {cause}")?;
        }
        let LongContext { tokens, turn_tokens, .. } = speeds.long_context;
        for (new, step) in
            [(1, speeds.long_context.decode), (turn_tokens, speeds.long_context.turn)]
        {
            let (milliseconds, share) = (1e3 * step.seconds, 100.0 * step.share_of_limit);
            let name = format!("{new} on {tokens}");
            write!(out, "\n{name:18}{milliseconds:.1} ms a step, {share:.0}% of the limit")?;
        }
        let Sampling { greedy, temperature, top_k, top_p } = speeds.sampling_seconds;
        let [greedy, temperature, top_k, top_p] =
            [greedy, temperature, top_k, top_p].map(|it| 1e6 * it);
        write!(
            out,
            "\nsampling          greedy {greedy:.0} µs, temperature {temperature:.0}, top_k {top_k:.0}, top_p {top_p:.0}"
        )?;
        let share = 100.0 * speeds.nan_check_share;
        write!(out, "\nNaN check         at most {share:.2}% of a step (target under 0.5%)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::benchmark::Step;

    #[test]
    fn the_report_sets_each_figure_beside_its_target() {
        let speeds = Speeds {
            read_bytes_per_second: 1e9,
            matrix_flops: 2e12,
            decode_tokens_per_second: 3.0,
            decode_share_of_limit: 0.04,
            prefill_tokens_per_second: 5.0,
            prefill_share_of_limit: 0.06,
            streams: 7,
            batched_tokens_per_second: 80.0,
            long_context: LongContext {
                tokens: 1000,
                turn_tokens: 20,
                decode: Step { seconds: 0.007, share_of_limit: 0.7 },
                turn: Step { seconds: 0.008, share_of_limit: 0.6 },
            },
            sampling_seconds: Sampling {
                greedy: 1e-6,
                temperature: 2e-6,
                top_k: 3e-6,
                top_p: 4e-6,
            },
            nan_check_share: 0.09,
        };
        let report = Report {
            card: "Made-up card".into(),
            shapes_checked: 5,
            worst_error: 0.25,
            layers: 8,
            speeds,
            transformers_tokens_per_second: Some(40.0),
            transformers_error: None,
        };
        let expected = "\
Made-up card: matches the reference backend on 5 shapes
worst error       25% of the tolerance
limits            1 GB/s, 2 TFLOP/s
model             Llama-3.1-8B's shape, 8 of 32 layers
decode, 1 stream  3 tokens/s, 4% of the limit (target 75%)
prefill           5 tokens/s, 6% of the limit (target 55%)
7 streams         80 tokens/s, 2.0x transformers' 40 (target 3x)
1 on 1000         7.0 ms a step, 70% of the limit
20 on 1000        8.0 ms a step, 60% of the limit
sampling          greedy 1 µs, temperature 2, top_k 3, top_p 4
NaN check         at most 9.00% of a step (target under 0.5%)";
        assert_eq!(report.to_string(), expected);
    }
}
