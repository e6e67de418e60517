//! Comparing a device with the reference backend. The same checks run at start-up, in
//! `weir-engine self-test`, and on the host in this crate's tests.

pub(crate) mod model;
mod operations;
mod products;
mod sampling;

use std::sync::Arc;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use weir_compute::{BLOCK_TOKENS, Batch, Dtype, Error, Heads, Limits, Reference, Weight};

pub(crate) use self::model::whole_model;
pub(crate) use self::products::deep_products;
use crate::device::Device;
use crate::{Cuda, Settings};

/// The shapes that a check runs on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Case {
    pub dtype: Dtype,
    pub heads: Heads,
    /// Of the rows that are normalised, gated and gathered.
    pub width: usize,
    pub vocab: usize,
    /// For each step, the tokens that each sequence adds.
    pub steps: &'static [&'static [usize]],
}

/// A prefill, a mixed step with split keys, and a decode that is captured and then replayed.
const QUICK: &[&[usize]] = &[&[70, 1, 17], &[2, 3, 1], &[1, 1, 1], &[1, 1, 1]];

/// Also chunked prefills, a step that samples nothing, contexts that end on and just after
/// the edges of pages and tiles, and graphs replayed for other sequences and other counts.
const LONG: &[&[usize]] = &[
    &[150, 15, 1, 63, 31],
    &[0, 1, 1, 1, 1],
    &[47, 1, 2, 1, 1],
    &[1, 1, 0, 1, 0],
    &[1, 1, 1, 1, 1],
    &[0, 0, 20, 0, 0],
    &[1, 0, 0, 0, 0],
    &[0, 0, 1, 0, 0],
    &[1, 1, 1, 1, 1],
];

/// A few tokens on long prefixes, whose keys are split: two at once, beside a decode and a whole
/// prefill, in more than one tile, and with a last range of one cached key.
const TURNS: &[&[usize]] = &[&[330, 129, 1], &[23, 2, 1], &[1, 30, 9], &[3, 0, 0], &[1, 1, 1]];

impl Case {
    pub(crate) fn quick(dtype: Dtype, heads: Heads) -> Self {
        Self { dtype, heads, width: 264, vocab: 1237, steps: QUICK }
    }

    /// Both precisions; groups of 1, 3, 4 and 20; rows narrower than a warp and wider than a
    /// block; and vocabularies on both sides of the sampler's block and of its shortlist.
    pub(crate) fn awkward() -> [Self; 5] {
        let case = |dtype, (query_heads, kv_heads, head_dim), width, vocab, steps| {
            let heads = Heads { query_heads, kv_heads, head_dim };
            Self { dtype, heads, width, vocab, steps }
        };
        [
            case(Dtype::Bf16, (8, 2, 128), 264, 4099, LONG),
            case(Dtype::F16, (9, 3, 64), 8, 37, LONG),
            case(Dtype::Bf16, (20, 1, 16), 8200, 1024, &[&[5, 1], &[1, 1], &[1, 1]]),
            case(Dtype::F16, (11, 11, 80), 72, 1025, QUICK),
            case(Dtype::Bf16, (6, 2, 16), 8, 20_011, TURNS),
        ]
    }

    fn tokens_of(&self, sequence: usize) -> usize {
        self.steps.iter().map(|step| step[sequence]).sum()
    }

    pub(crate) fn settings(&self) -> Settings {
        let max_sequences = self.steps[0].len();
        let limits = Limits {
            max_tokens: self.steps.iter().map(|step| step.iter().sum()).fold(0, usize::max),
            // One to spare, so that a full batch is padded too.
            max_sequences: max_sequences + 1,
            max_context: (0..max_sequences).map(|it| self.tokens_of(it)).fold(0, usize::max),
        };
        Settings { dtype: self.dtype, heads: self.heads, limits, memory_utilization: 1.0 }
    }

    pub(crate) fn kv_blocks(&self) -> usize {
        self.steps[0].len() * self.settings().limits.max_context.div_ceil(BLOCK_TOKENS)
    }

    /// The steps, with each sequence's blocks backwards and between the others'.
    pub(crate) fn batches(&self) -> Vec<Batch> {
        let sequences = self.steps[0].len();
        let mut random = Random::new(self.dtype);
        let mut cached = vec![0; sequences];
        let batch_of = |step: &&[usize]| {
            let mut batch = Batch::default();
            for (sequence, &count) in step.iter().enumerate().filter(|&(_, &count)| count > 0) {
                let blocks = (sequence..self.kv_blocks()).step_by(sequences).rev();
                let blocks: Vec<u32> = blocks.map(|block| block as u32).collect();
                let tokens: Vec<u32> = (0..count).map(|_| random.below(self.vocab)).collect();
                let sampled = count == 1 || sequence != 2;
                batch.push(&tokens, cached[sequence], &blocks, sampled);
                cached[sequence] += count;
            }
            batch
        };
        self.steps.iter().map(batch_of).collect()
    }

    /// Sixteen roundings' worth. Faults show as errors near 1.
    fn tolerance(&self) -> f32 {
        16.0 * rounding(self.dtype)
    }
}

/// The largest relative error of rounding once.
fn rounding(dtype: Dtype) -> f32 {
    if dtype == Dtype::Bf16 { 1.0 / 256.0 } else { 1.0 / 2048.0 }
}

/// Runs every kernel that a model uses, and returns the worst error as a share of the tolerance.
pub(crate) fn kernels(device: &Arc<dyn Device>, case: &Case) -> Result<f32, Error> {
    let mut cuda = Cuda::on(device.clone(), case.settings())?;
    let actual = operations::run(&mut cuda, case)?;
    let expected = operations::run(&mut Reference::new(1)?, case)?;
    let worst = compare(&actual, &expected, case.tolerance())?;
    sampling::check(&mut cuda, case)?;
    Ok(worst)
}

/// What one operation gave in one step.
struct Output {
    operation: &'static str,
    step: usize,
    width: usize,
    values: Vec<f32>,
}

/// An error is measured against the value and its row's size, since a value near zero is the
/// sum of larger ones.
fn compare(actual: &[Output], expected: &[Output], tolerance: f32) -> Result<f32, Error> {
    let mut worst = 0.0_f32;
    for (actual, expected) in actual.iter().zip(expected) {
        let Output { operation, step, width, .. } = *expected;
        assert_eq!(actual.values.len(), expected.values.len(), "the size of {operation}");
        let rows = actual.values.chunks(width).zip(expected.values.chunks(width));
        for (row, (actual, expected)) in rows.enumerate() {
            let size = (expected.iter().map(|x| x * x).sum::<f32>() / width as f32).sqrt();
            for (column, (actual, expected)) in actual.iter().zip(expected).enumerate() {
                let error = (actual - expected).abs() / (expected.abs() + size) / tolerance;
                if error.is_nan() || error > 1.0 {
                    let place = format!("step {step}, row {row}, column {column}");
                    return Err(mismatch(operation, format!("{actual} for {expected} at {place}")));
                }
                worst = worst.max(error);
            }
        }
    }
    Ok(worst)
}

fn mismatch(operation: &str, detail: String) -> Error {
    Error::Device(format!(
        "the GPU's {operation} differs from the reference backend's ({detail}), so it must not serve; try another card or driver, and report this line"
    ))
}

/// Seeded input that `dtype` holds exactly, so both backends start from the same numbers.
struct Random {
    generator: SmallRng,
    dtype: Dtype,
}

impl Random {
    fn new(dtype: Dtype) -> Self {
        Self { generator: SmallRng::seed_from_u64(1), dtype }
    }

    fn below(&mut self, end: usize) -> u32 {
        self.generator.random_range(0..end as u32)
    }

    fn weight(&mut self, rows: usize, columns: usize, low: f32, high: f32) -> Weight<'static> {
        let mut value = || low + (high - low) * self.generator.random::<f32>();
        let values: Vec<f32> = (0..rows * columns).map(|_| value()).collect();
        Weight::from_f32(&values, columns, self.dtype)
    }
}
