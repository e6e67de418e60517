use rand::seq::SliceRandom;
use weir_compute::{HeadNorms, Heads, Norm};

use super::*;

const BLOCKS: u32 = 48;
const SLOTS: usize = BLOCKS as usize * 16;

/// Each sequence's `(earlier, now)` tokens, as two steps over shuffled blocks.
fn steps(sequences: &[(usize, usize)], seed: u64) -> [Batch; 2] {
    let mut blocks: Vec<u32> = (0..BLOCKS).collect();
    blocks.shuffle(&mut SmallRng::seed_from_u64(seed));
    let mut steps = [Batch::default(), Batch::default()];
    for (&(earlier, now), blocks) in
        sequences.iter().zip(blocks.chunks(BLOCKS as usize / sequences.len()))
    {
        steps[0].push(&vec![0; earlier], 0, blocks, false);
        steps[1].push(&vec![0; now], earlier, blocks, false);
    }
    steps
}

/// Attention's output for `steps`, over a cache whose unused slots all hold NaN.
fn attend<B: Backend>(
    backend: &mut B,
    heads: Heads,
    normed: bool,
    steps: &[Batch],
    seed: u64,
) -> Vec<f32> {
    let mut norm = |seed| Norm {
        weight: vector(backend, &random(seed, heads.head_dim, Dtype::F32)),
        epsilon: 1e-5,
    };
    let norms = normed.then(|| HeadNorms { query: norm(1), key: norm(2) });
    let frequencies = vector(backend, &random(3, heads.head_dim / 2, Dtype::F32));
    let mut cache = backend.kv_layer(BLOCKS as usize, heads).unwrap();
    let mut out = backend.buffer(Rows::Tokens, heads.query_width()).unwrap();

    let mut poison = filled(backend, &vec![f32::NAN; SLOTS * heads.qkv_width()], heads.qkv_width());
    let mut fill = |backend: &mut B| {
        backend.rotate_and_store(&mut poison, heads, None, &frequencies, &mut cache)
    };
    backend.run_step(&batch_of(SLOTS), &mut fill).unwrap();

    let mut results = Vec::new();
    for (batch, step) in steps.iter().zip(0..) {
        let values = random(seed ^ step, batch.token_ids.len() * heads.qkv_width(), Dtype::F32);
        let mut qkv = filled(
            backend,
            &values.iter().map(|value| value * 2.0).collect::<Vec<_>>(),
            heads.qkv_width(),
        );
        let mut forward = |backend: &mut B| {
            backend.rotate_and_store(&mut qkv, heads, norms.as_ref(), &frequencies, &mut cache)?;
            backend.attention(&qkv, heads, &cache, &mut out)
        };
        backend.run_step(batch, &mut forward).unwrap();
        results.extend(backend.read_buffer(&out).unwrap());
    }
    results
}

proptest! {
    #![proptest_config(cases(48))]

    #[test]
    fn attention_matches_the_reference_and_reads_no_stale_slot(
        kv_heads in 1..4_usize,
        group in 1..9_usize,
        head_dim in prop::sample::select(vec![2, 16, 24, 64, 80, 128]),
        sequences in prop::collection::vec((1..60_usize, prop_oneof![Just(1), 1..20_usize]), 1..5),
        normed: bool,
        seed: u64,
    ) {
        let heads = Heads { query_heads: kv_heads * group, kv_heads, head_dim };
        let steps = steps(&sequences, seed);
        let expected = attend(&mut reference(), heads, normed, &steps, seed);
        for (options, tolerance) in FORMATS.into_iter().zip([2e-5, 3e-3, 2e-2]) {
            for mut cpu in backends(options) {
                let got = attend(&mut cpu, heads, normed, &steps, seed);
                assert_close(cpu.kernels(), &got, &expected, tolerance);
            }
        }
    }
}

#[test]
fn a_long_context_matches_the_reference_and_is_the_same_however_it_is_shared_out() {
    let heads = Heads { query_heads: 3, kv_heads: 1, head_dim: 24 };
    // One token and then many, from just before the edges of the second and third segments.
    for sequence in [(255, 1), (512, 1), (250, 9), (490, 41)] {
        let steps = steps(&[sequence], 1);
        let expected = attend(&mut reference(), heads, false, &steps, 1);
        for (options, tolerance) in FORMATS.into_iter().zip([2e-5, 3e-3, 2e-2]) {
            let with = |threads| backends(CpuOptions { threads: Some(threads), ..options });
            for (mut alone, mut shared) in with(1).zip(with(5)) {
                let got = attend(&mut alone, heads, false, &steps, 1);
                assert_close(alone.kernels(), &got, &expected, tolerance);
                assert!(got == attend(&mut shared, heads, false, &steps, 1), "{}", alone.kernels());
            }
        }
    }
}

#[test]
fn a_nan_does_not_reach_the_tokens_before_it() {
    let heads = Heads { query_heads: 1, kv_heads: 1, head_dim: 16 };
    let mut values = random(1, 18 * heads.qkv_width(), Dtype::F32);
    values[16 * heads.qkv_width()..].fill(f32::NAN);
    for mut cpu in FORMATS.into_iter().flat_map(backends) {
        let mut qkv = filled(&mut cpu, &values, heads.qkv_width());
        let mut out = cpu.buffer(Rows::Tokens, 16).unwrap();
        let mut cache = cpu.kv_layer(2, heads).unwrap();
        let mut forward = |cpu: &mut Cpu| {
            cpu.rotate_and_store(&mut qkv, heads, None, &vec![1.0; 8], &mut cache)?;
            cpu.attention(&qkv, heads, &cache, &mut out)
        };
        cpu.run_step(&batch_of(18), &mut forward).unwrap();
        let first_nan = cpu.read_buffer(&out).unwrap().iter().position(|value| value.is_nan());
        assert_eq!(first_nan, Some(16 * 16), "{}", cpu.kernels());
    }
}
