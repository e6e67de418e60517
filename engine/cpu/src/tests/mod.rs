//! Every instruction set that this processor has, against the reference backend.

mod attention;
mod linear;
mod model;
mod rows;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use weir_compute::{Backend, Batch, Dtype, Limits, Reference, Rows, Weight};

use crate::simd::Isa;
use crate::{Cpu, CpuOptions, Quantization};

const LIMITS: Limits = Limits { max_tokens: 768, max_sequences: 4, max_context: 768 };

const FORMATS: [CpuOptions; 4] = [
    format(Dtype::F32, None),
    format(Dtype::F16, None),
    format(Dtype::Bf16, None),
    format(Dtype::Bf16, Some(Quantization::Int8)),
];

const fn format(dtype: Dtype, quantization: Option<Quantization>) -> CpuOptions {
    CpuOptions { threads: Some(3), dtype, quantization, limits: LIMITS }
}

fn cases(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}

fn backends(options: CpuOptions) -> impl Iterator<Item = Cpu> {
    Isa::available().map(move |isa| Cpu::with_isa(isa, &options).unwrap())
}

fn reference() -> Reference {
    Reference::new(1).unwrap()
}

/// Values in `(-1, 1)` that `dtype` holds exactly.
fn random(seed: u64, len: usize, dtype: Dtype) -> Vec<f32> {
    let mut generator = SmallRng::seed_from_u64(seed);
    let values: Vec<f32> = (0..len).map(|_| generator.random_range(-1.0..1.0)).collect();
    Weight::from_f32(&values, 1, dtype).to_f32()
}

/// One sequence of `rows` tokens.
fn batch_of(rows: usize) -> Batch {
    let mut batch = Batch::default();
    batch.push(&vec![0; rows], 0, &(0..48).collect::<Vec<_>>(), true);
    batch
}

fn filled<B: Backend>(backend: &mut B, values: &[f32], width: usize) -> B::Buffer {
    let mut buffer = backend.buffer(Rows::Tokens, width).unwrap();
    backend.write_buffer(values, &mut buffer).unwrap();
    buffer
}

fn vector<B: Backend>(backend: &mut B, values: &[f32]) -> B::Vector {
    backend.load_vector(&[Weight::from_f32(values, values.len(), Dtype::F32)]).unwrap()
}

#[track_caller]
fn assert_close(cpu: &str, got: &[f32], expected: &[f32], tolerance: f32) {
    assert_eq!(got.len(), expected.len());
    for (index, (got, expected)) in got.iter().zip(expected).enumerate() {
        assert!(
            (got - expected).abs() <= tolerance,
            "{cpu}: value {index} is {got}, not {expected}"
        );
    }
}
