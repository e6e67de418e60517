//! The Llama-family decoder, written once for every backend.

mod weights;

use self::weights::{Loader, Weights};
use crate::{
    BLOCK_TOKENS, Backend, Batch, DecoderConfig, Error, Heads, Limits, Rows, SampleRow, Sampled,
    WeightSource,
};

/// A loaded model, whatever its backend.
pub trait Runner: Send {
    /// The blocks of the KV cache; a [`Batch`] names them from zero.
    fn kv_blocks(&self) -> usize;

    /// Computes `batch`, and replaces `out` with one token for each of `rows`, which go
    /// with [`Batch::sampled_rows`].
    fn step(
        &mut self,
        batch: &Batch,
        rows: &[SampleRow],
        out: &mut Vec<Sampled>,
    ) -> Result<(), Error>;

    /// With [`Runner::finish`], does a step in two halves, so that the caller can build the rows
    /// while a GPU computes.
    fn launch(&mut self, _batch: &Batch) -> Result<(), Error> {
        Ok(())
    }

    /// Samples the `batch` that was launched last.
    fn finish(
        &mut self,
        batch: &Batch,
        rows: &[SampleRow],
        out: &mut Vec<Sampled>,
    ) -> Result<(), Error> {
        self.step(batch, rows, out)
    }

    /// Computes `batch` and returns its sampled rows' logits. For tests and self-checks.
    fn logits(&mut self, batch: &Batch) -> Result<Vec<f32>, Error>;

    /// Does what would slow the first requests. It overwrites the KV cache, so it comes first.
    fn warm_up(&mut self) -> Result<(), Error> {
        Ok(())
    }
}

/// How large the KV cache is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CacheSize {
    /// This many tokens, rounded down to whole blocks.
    Tokens(usize),
    /// What the backend can spare, up to what the [`Limits`] could ever fill.
    FitMemory,
}

pub struct Decoder<B: Backend> {
    heads: Heads,
    weights: Weights<B>,
    buffers: Buffers<B>,
    cache: Vec<B::KvLayer>,
    kv_blocks: usize,
    // Last, so that it outlives what it allocated.
    backend: B,
}

struct Buffers<B: Backend> {
    residual: B::Buffer,
    normed: B::Buffer,
    qkv: B::Buffer,
    attended: B::Buffer,
    gate_up: B::Buffer,
    activated: B::Buffer,
    /// A block's output, which the next norm adds to the residual.
    delta: B::Buffer,
    sampled: B::Buffer,
    logits: B::Buffer,
}

impl<B: Backend> Decoder<B> {
    /// `limits` must be those that the backend was made for.
    pub fn load(
        mut backend: B,
        config: &DecoderConfig,
        source: &dyn WeightSource,
        limits: Limits,
        cache_size: CacheSize,
    ) -> Result<Self, Error> {
        let weights = Loader { backend: &mut backend, config, source }.load()?;
        let buffers = Buffers::allocate(&mut backend, config)?;
        let kv_blocks = kv_blocks(&mut backend, config, limits, cache_size)?;
        let cache = (0..config.layers)
            .map(|_| backend.kv_layer(kv_blocks, config.heads))
            .collect::<Result<_, _>>()?;
        Ok(Self { heads: config.heads, weights, buffers, cache, kv_blocks, backend })
    }

    fn forward(&mut self, batch: &Batch) -> Result<(), Error> {
        let Self { heads, weights, buffers, cache, backend, .. } = self;
        let Buffers { residual, normed, qkv, attended, gate_up, activated, delta, sampled, logits } =
            buffers;
        backend.run_step(batch, &mut |backend| {
            backend.embed(&weights.embedding, residual)?;
            for (index, (layer, cache)) in weights.layers.iter().zip(&mut *cache).enumerate() {
                let previous = (index > 0).then_some(&*delta);
                backend.add_and_norm(residual, previous, &layer.attention_norm, normed)?;
                layer.qkv.apply(backend, normed, qkv)?;
                let norms = layer.head_norms.as_ref();
                backend.rotate_and_store(qkv, *heads, norms, &weights.rope_frequencies, cache)?;
                backend.attention(qkv, *heads, cache, attended)?;
                layer.attention_output.apply(backend, attended, delta)?;

                backend.add_and_norm(residual, Some(delta), &layer.mlp_norm, normed)?;
                layer.gate_up.apply(backend, normed, gate_up)?;
                backend.gated_activation(gate_up, activated)?;
                layer.down.apply(backend, activated, delta)?;
            }
            backend.add_and_norm(residual, Some(delta), &weights.final_norm, normed)?;
            backend.select_sampled(normed, sampled)?;
            let output = weights.output.as_ref().unwrap_or(&weights.embedding);
            backend.linear(sampled, output, None, logits)
        })
    }
}

impl<B: Backend> Runner for Decoder<B> {
    fn kv_blocks(&self) -> usize {
        self.kv_blocks
    }

    fn step(
        &mut self,
        batch: &Batch,
        rows: &[SampleRow],
        out: &mut Vec<Sampled>,
    ) -> Result<(), Error> {
        self.launch(batch)?;
        self.finish(batch, rows, out)
    }

    fn launch(&mut self, batch: &Batch) -> Result<(), Error> {
        self.forward(batch)
    }

    fn finish(
        &mut self,
        batch: &Batch,
        rows: &[SampleRow],
        out: &mut Vec<Sampled>,
    ) -> Result<(), Error> {
        debug_assert_eq!(rows.len(), batch.sampled_rows.len());
        out.clear();
        self.backend.sample(&mut self.buffers.logits, rows, out)
    }

    fn logits(&mut self, batch: &Batch) -> Result<Vec<f32>, Error> {
        self.forward(batch)?;
        self.backend.read_buffer(&self.buffers.logits)
    }

    fn warm_up(&mut self) -> Result<(), Error> {
        self.backend.warm_up_batches().iter().try_for_each(|batch| {
            self.forward(batch)?;
            let rows = vec![SampleRow::default(); batch.sampled_rows.len()];
            self.backend.sample(&mut self.buffers.logits, &rows, &mut Vec::new())
        })
    }
}

impl<B: Backend> Buffers<B> {
    fn allocate(backend: &mut B, config: &DecoderConfig) -> Result<Self, Error> {
        Ok(Self {
            residual: backend.buffer(Rows::Tokens, config.hidden_size)?,
            normed: backend.buffer(Rows::Tokens, config.hidden_size)?,
            qkv: backend.buffer(Rows::Tokens, config.heads.qkv_width())?,
            attended: backend.buffer(Rows::Tokens, config.heads.query_width())?,
            gate_up: backend.buffer(Rows::Tokens, 2 * config.intermediate_size)?,
            activated: backend.buffer(Rows::Tokens, config.intermediate_size)?,
            delta: backend.buffer(Rows::Tokens, config.hidden_size)?,
            sampled: backend.buffer(Rows::Sampled, config.hidden_size)?,
            logits: backend.logits_buffer(config.vocab_size)?,
        })
    }
}

fn kv_blocks<B: Backend>(
    backend: &mut B,
    config: &DecoderConfig,
    limits: Limits,
    size: CacheSize,
) -> Result<usize, Error> {
    // A slot is a `u32`, and a GPU indexes with signed ones.
    const MOST_BLOCKS: usize = i32::MAX as usize / BLOCK_TOKENS;
    match size {
        CacheSize::Tokens(tokens) => match tokens / BLOCK_TOKENS {
            blocks @ 1..=MOST_BLOCKS => Ok(blocks),
            _ => Err(Error::Unsupported(format!(
                "the KV cache must hold from {BLOCK_TOKENS} to {} tokens, got {tokens}; change --kv-cache-tokens",
                MOST_BLOCKS * BLOCK_TOKENS
            ))),
        },
        CacheSize::FitMemory => {
            let block_bytes =
                backend.kv_bytes_per_token(config.heads) * BLOCK_TOKENS * config.layers;
            let budget = backend.kv_memory_budget()?;
            let fillable =
                limits.max_sequences.saturating_mul(limits.max_context.div_ceil(BLOCK_TOKENS));
            match (budget / block_bytes).min(fillable).min(MOST_BLOCKS) {
                0 => Err(Error::Device(format!(
                    "the weights leave {} MiB for the KV cache, too little for one block; use a smaller model or more memory",
                    budget >> 20
                ))),
                blocks => Ok(blocks),
            }
        }
    }
}
