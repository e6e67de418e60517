//! How near a model runs to the limits of its card, which are measured in the same run.

mod limits;
pub(crate) mod peer;
mod sampling;

use std::sync::Arc;
use std::time::Instant;

use serde::Serialize;
use weir_compute::{
    BLOCK_TOKENS, Batch, CacheSize, Decoder, DecoderConfig, Error, Limits, RandomWeights, Runner,
    SampleRow,
};

pub(crate) use self::sampling::Sampling;
use crate::device::Device;
use crate::{Cuda, Settings};

pub(crate) struct Workload {
    pub model: DecoderConfig,
    pub prefill_tokens: usize,
    pub streams: usize,
    /// Each stream's tokens before it starts to decode.
    pub context: usize,
    pub decode_steps: usize,
    /// The cached tokens before an agent's turn, and the tokens that the turn adds.
    pub long_context: usize,
    pub turn_tokens: usize,
    /// What is read to find the bandwidth limit: far more than the card's cache.
    pub read_bytes: usize,
    /// The side of the square product that finds the matrix limit.
    pub matrix_side: usize,
    /// How often the shorter measurements are repeated.
    pub repeats: usize,
}

/// Steps that are run before timing starts. The first captures the graph.
const WARM_UP_STEPS: usize = 3;

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Speeds {
    pub read_bytes_per_second: f64,
    pub matrix_flops: f64,
    pub decode_tokens_per_second: f64,
    /// Weights and KV read while decoding one stream, over the bandwidth limit.
    pub decode_share_of_limit: f64,
    pub prefill_tokens_per_second: f64,
    /// The layers' products over the matrix limit. Attention's arithmetic is not counted.
    pub prefill_share_of_limit: f64,
    pub streams: usize,
    pub batched_tokens_per_second: f64,
    pub long_context: LongContext,
    pub sampling_seconds: Sampling,
    /// The whole greedy sampling kernel over a one-stream step: a ceiling on the NaN check.
    pub nan_check_share: f64,
}

/// Steps of one sequence that has `tokens` cached.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct LongContext {
    pub tokens: usize,
    pub turn_tokens: usize,
    pub decode: Step,
    pub turn: Step,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Step {
    pub seconds: f64,
    /// The weights and KV that it reads, over the bandwidth limit.
    pub share_of_limit: f64,
}

pub(crate) fn run(device: &Arc<dyn Device>, workload: &Workload) -> Result<Speeds, Error> {
    let config = &workload.model;
    let read_bytes_per_second = limits::bandwidth(device, workload)?;
    let matrix_flops = limits::matrix_flops(device, workload)?;
    let sampling_seconds = sampling::seconds(device, workload)?;

    let mut model = Model::load(device, workload)?;
    let prefill =
        seconds_each(device, workload.repeats, || model.step(0..1, 0, workload.prefill_tokens))?;
    let one_stream = model.decode_seconds(1)?;
    let batched = model.decode_seconds(workload.streams)?;

    let share_of_bandwidth = |context: usize, seconds: f64| {
        let kv_read = context * config.layers * 2 * config.heads.kv_width();
        let bytes = (config.multiplied_weights() + kv_read) * config.dtype.bytes();
        bytes as f64 / seconds / read_bytes_per_second
    };
    let Workload { long_context: tokens, turn_tokens, prefill_tokens, repeats, .. } = *workload;
    for cached in (0..tokens).step_by(prefill_tokens) {
        model.step(0..1, cached, prefill_tokens.min(tokens - cached))?;
    }
    let mut on_long_context = |new: usize| -> Result<Step, Error> {
        let seconds = seconds_each(device, repeats, || model.step(0..1, tokens, new))?;
        Ok(Step { seconds, share_of_limit: share_of_bandwidth(tokens, seconds) })
    };
    let (decode, turn) = (on_long_context(1)?, on_long_context(turn_tokens)?);

    let mean_context = workload.context + WARM_UP_STEPS + workload.decode_steps / 2;
    // Only the last row of a prefill meets the output matrix.
    let layer_weights = config.multiplied_weights() - config.vocab_size * config.hidden_size;
    let prefill_flops = 2 * layer_weights * workload.prefill_tokens;
    Ok(Speeds {
        read_bytes_per_second,
        matrix_flops,
        decode_tokens_per_second: 1.0 / one_stream,
        decode_share_of_limit: share_of_bandwidth(mean_context, one_stream),
        prefill_tokens_per_second: workload.prefill_tokens as f64 / prefill,
        prefill_share_of_limit: prefill_flops as f64 / prefill / matrix_flops,
        streams: workload.streams,
        batched_tokens_per_second: workload.streams as f64 / batched,
        long_context: LongContext { tokens, turn_tokens, decode, turn },
        sampling_seconds,
        nan_check_share: sampling_seconds.greedy / one_stream,
    })
}

/// The mean time of `work` on the device, after one run to warm up.
fn seconds_each(
    device: &Arc<dyn Device>,
    repeats: usize,
    mut work: impl FnMut() -> Result<(), Error>,
) -> Result<f64, Error> {
    work()?;
    device.synchronize()?;
    let start = Instant::now();
    (0..repeats).try_for_each(|_| work())?;
    device.synchronize()?;
    Ok(start.elapsed().as_secs_f64() / repeats as f64)
}

impl Workload {
    fn stream_blocks(&self) -> usize {
        (self.context + WARM_UP_STEPS + self.decode_steps).div_ceil(BLOCK_TOKENS)
    }

    fn longest_sequence(&self) -> usize {
        let stream = self.stream_blocks() * BLOCK_TOKENS;
        (self.long_context + self.turn_tokens).max(self.prefill_tokens).max(stream)
    }

    fn kv_blocks(&self) -> usize {
        (self.streams * self.stream_blocks()).max(self.longest_sequence().div_ceil(BLOCK_TOKENS))
    }

    fn settings(&self) -> Settings {
        let limits = Limits {
            max_tokens: self.prefill_tokens.max(self.context).max(self.streams),
            max_sequences: self.streams,
            max_context: self.longest_sequence(),
        };
        Settings {
            dtype: self.model.dtype,
            heads: self.model.heads,
            limits,
            memory_utilization: 1.0,
        }
    }
}

struct Model<'a> {
    decoder: Decoder<Cuda>,
    workload: &'a Workload,
    blocks: Vec<u32>,
}

impl<'a> Model<'a> {
    fn load(device: &Arc<dyn Device>, workload: &'a Workload) -> Result<Self, Error> {
        let settings = workload.settings();
        let decoder = Decoder::load(
            Cuda::on(device.clone(), settings)?,
            &workload.model,
            &RandomWeights { seed: 1, dtype: settings.dtype },
            settings.limits,
            CacheSize::Tokens(workload.kv_blocks() * BLOCK_TOKENS),
        )?;
        Ok(Self { decoder, workload, blocks: (0..workload.kv_blocks() as u32).collect() })
    }

    /// A whole step as the engine runs it, from building the batch to reading the tokens.
    fn step(
        &mut self,
        streams: std::ops::Range<usize>,
        cached: usize,
        tokens: usize,
    ) -> Result<(), Error> {
        let mut batch = Batch::default();
        for stream in streams.clone() {
            let id = |index| ((stream + 31 * index) % self.workload.model.vocab_size) as u32;
            let ids: Vec<u32> = (cached..cached + tokens).map(id).collect();
            batch.push(&ids, cached, &self.blocks[stream * self.workload.stream_blocks()..], true);
        }
        let mut sampled = Vec::new();
        self.decoder.step(&batch, &vec![SampleRow::default(); streams.len()], &mut sampled)?;
        if sampled.iter().any(|it| it.corrupted) {
            return Err(Error::Device("the benchmark's model produced NaN logits".into()));
        }
        Ok(())
    }

    fn decode_seconds(&mut self, streams: usize) -> Result<f64, Error> {
        let Workload { context, decode_steps, .. } = *self.workload;
        (0..streams).try_for_each(|stream| self.step(stream..stream + 1, 0, context))?;
        let warm = context + WARM_UP_STEPS;
        (context..warm).try_for_each(|cached| self.step(0..streams, cached, 1))?;
        let start = Instant::now();
        (warm..warm + decode_steps).try_for_each(|cached| self.step(0..streams, cached, 1))?;
        Ok(start.elapsed().as_secs_f64() / decode_steps as f64)
    }
}
