//! The operations that a model is written against.

use crate::{Batch, Error, SampleRow, Sampled, Weight};

/// Which rows a buffer has in each step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rows {
    /// One for each of [`Batch::token_ids`].
    Tokens,
    /// One for each of [`Batch::sampled_rows`]; there may be none.
    Sampled,
}

/// The largest step that a backend must be ready for.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub max_tokens: usize,
    pub max_sequences: usize,
    pub max_context: usize,
}

/// The shape of attention. A row of `qkv` is the query heads, the key heads, then the
/// value heads; query head `h` reads KV head `h / (query_heads / kv_heads)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Heads {
    pub query_heads: usize,
    pub kv_heads: usize,
    pub head_dim: usize,
}

impl Heads {
    pub fn query_width(&self) -> usize {
        self.query_heads * self.head_dim
    }

    pub fn kv_width(&self) -> usize {
        self.kv_heads * self.head_dim
    }

    pub fn qkv_width(&self) -> usize {
        self.query_width() + 2 * self.kv_width()
    }
}

/// RMS normalisation: `x / sqrt(mean(x²) + epsilon) * weight`.
pub struct Norm<B: Backend> {
    pub weight: B::Vector,
    pub epsilon: f32,
}

/// Norms applied to each query and key head before it is rotated, as in Qwen3.
pub struct HeadNorms<B: Backend> {
    pub query: Norm<B>,
    pub key: Norm<B>,
}

/// A device that runs a model.
///
/// Everything is loaded and allocated before the first step. A step uploads one [`Batch`],
/// and its operations take their row counts from it; only [`Backend::sample`] reads back.
///
/// Rows never mix: a NaN in one sequence, or one left in a KV slot beyond a sequence's
/// context, must not reach another's result.
pub trait Backend: Sized + Send + 'static {
    /// Weights of shape `[outputs, inputs]`, in whatever layout suits the kernels.
    type Matrix: Send;
    type Vector: Send;
    /// Activations: [`Rows`] by a fixed width.
    type Buffer: Send;
    /// One layer's keys and values, in blocks of [`BLOCK_TOKENS`](crate::BLOCK_TOKENS).
    type KvLayer: Send;

    /// Loads `parts` stacked by rows as one matrix, which is how QKV and gate-up are fused.
    fn load_matrix(&mut self, parts: &[Weight]) -> Result<Self::Matrix, Error>;

    /// Loads `parts` end to end as one vector, in F32.
    fn load_vector(&mut self, parts: &[Weight]) -> Result<Self::Vector, Error>;

    /// Allocates activations in the backend's working precision.
    fn buffer(&mut self, rows: Rows, width: usize) -> Result<Self::Buffer, Error>;

    /// Allocates a [`Rows::Sampled`] buffer for [`Backend::sample`] to read.
    fn logits_buffer(&mut self, vocab_size: usize) -> Result<Self::Buffer, Error> {
        self.buffer(Rows::Sampled, vocab_size)
    }

    /// The bytes that one token takes in one layer of the cache.
    fn kv_bytes_per_token(&self, heads: Heads) -> usize;

    /// The bytes that the whole cache may take, asked once all else is allocated.
    fn kv_memory_budget(&mut self) -> Result<usize, Error>;

    fn kv_layer(&mut self, blocks: usize, heads: Heads) -> Result<Self::KvLayer, Error>;

    /// Steps that are slow the first time, and so are run before serving. They use block zero.
    fn warm_up_batches(&self) -> Vec<Batch> {
        Vec::new()
    }

    /// Uploads `batch` and runs `forward`. `forward` issues the same operations on the same
    /// buffers every time, so a backend may record it once and replay the recording.
    fn run_step(
        &mut self,
        batch: &Batch,
        forward: &mut dyn FnMut(&mut Self) -> Result<(), Error>,
    ) -> Result<(), Error>;

    /// `out[row] = table[token_ids[row]]`.
    fn embed(&mut self, table: &Self::Matrix, out: &mut Self::Buffer) -> Result<(), Error>;

    /// `residual += delta`, if there is one; then `out = norm(residual)`.
    fn add_and_norm(
        &mut self,
        residual: &mut Self::Buffer,
        delta: Option<&Self::Buffer>,
        norm: &Norm<Self>,
        out: &mut Self::Buffer,
    ) -> Result<(), Error>;

    /// `out = input · weightᵀ + bias`.
    fn linear(
        &mut self,
        input: &Self::Buffer,
        weight: &Self::Matrix,
        bias: Option<&Self::Vector>,
        out: &mut Self::Buffer,
    ) -> Result<(), Error>;

    /// Rotates the queries in place, and writes the rotated keys and the values to their
    /// slots. Elements `i` and `i + head_dim / 2` of a head turn together, by the angle
    /// `position * frequencies[i]`. The keys left in `qkv` are unspecified.
    fn rotate_and_store(
        &mut self,
        qkv: &mut Self::Buffer,
        heads: Heads,
        norms: Option<&HeadNorms<Self>>,
        frequencies: &Self::Vector,
        cache: &mut Self::KvLayer,
    ) -> Result<(), Error>;

    /// Causal attention of each row's queries over its sequence's cached tokens, scaled by
    /// `1 / sqrt(head_dim)`.
    fn attention(
        &mut self,
        qkv: &Self::Buffer,
        heads: Heads,
        cache: &Self::KvLayer,
        out: &mut Self::Buffer,
    ) -> Result<(), Error>;

    /// `out = silu(gate) * up`, where a row of `gate_up` is the gate and then the up half.
    fn gated_activation(
        &mut self,
        gate_up: &Self::Buffer,
        out: &mut Self::Buffer,
    ) -> Result<(), Error>;

    /// `out[i] = input[sampled_rows[i]]`.
    fn select_sampled(&mut self, input: &Self::Buffer, out: &mut Self::Buffer)
    -> Result<(), Error>;

    /// Appends one token to `out` for each of `rows`, as [`sample_row`](crate::sample_row)
    /// defines it, and returns once the whole step has finished, even with no rows.
    fn sample(
        &mut self,
        logits: &mut Self::Buffer,
        rows: &[SampleRow],
        out: &mut Vec<Sampled>,
    ) -> Result<(), Error>;

    /// Overwrites the first rows of a buffer. For tests and self-checks, never for a step.
    fn write_buffer(&mut self, values: &[f32], buffer: &mut Self::Buffer) -> Result<(), Error>;

    /// The rows of a buffer that the last batch used. For tests and self-checks.
    fn read_buffer(&mut self, buffer: &Self::Buffer) -> Result<Vec<f32>, Error>;
}
