//! The backend under a whole model: graphs, isolation, memory and refusals.

use std::sync::Arc;

use weir_compute::{
    Backend, Batch, CacheSize, Decoder, Dtype, Heads, RandomWeights, Rows, Runner, SampleRow,
    Sampled,
};

use super::host::{Host, TOTAL_MEMORY};
use super::small_case;
use crate::check::model::small_model;
use crate::{Cuda, Settings};

fn backend(settings: Settings) -> (Arc<Host>, Cuda) {
    let host = Host::new(&small_case(), 1);
    let cuda = Cuda::on(host.device(), settings).unwrap();
    (host, cuda)
}

fn model() -> (Arc<Host>, Decoder<Cuda>) {
    let settings = small_case().settings();
    let (host, cuda) = backend(settings);
    let weights = RandomWeights { seed: 1, dtype: Dtype::F32 };
    let config = small_model(&small_case());
    (host, Decoder::load(cuda, &config, &weights, settings.limits, CacheSize::FitMemory).unwrap())
}

/// Each sequence is its tokens, how many are cached, and its one block.
fn step(model: &mut Decoder<Cuda>, sequences: &[(&[u32], usize, u32)]) -> Vec<Sampled> {
    let mut batch = Batch::default();
    for &(tokens, cached, block) in sequences {
        batch.push(tokens, cached, &[block], true);
    }
    let row = SampleRow { logprobs: Some(0), ..SampleRow::default() };
    let mut sampled = Vec::new();
    model.step(&batch, &vec![row; sequences.len()], &mut sampled).unwrap();
    sampled
}

#[test]
fn a_decode_step_is_one_replay_and_one_launch_and_reads_back_only_its_tokens() {
    let (host, mut model) = model();
    step(&mut model, &[(&[1], 0, 0), (&[2], 0, 1), (&[3], 0, 2), (&[4], 0, 3)]);
    let counters = || {
        let state = host.state();
        (state.commands, state.replays, state.downloaded_bytes, state.allocations.len())
    };
    let (commands, replays, downloaded, allocations) = counters();

    let mut batch = Batch::default();
    (0..3).for_each(|block| batch.push(&[5], 1, &[block], true));
    model.step(&batch, &vec![SampleRow::default(); 3], &mut Vec::new()).unwrap();
    assert_eq!(counters(), (commands + 1, replays + 1, downloaded + 3 * 4, allocations));
}

#[test]
fn after_warming_up_no_step_captures_a_graph_and_the_answers_are_the_same() {
    let run = |model: &mut Decoder<Cuda>| {
        let mut sampled = step(model, &[(&[7, 8, 9], 0, 0)]);
        for sequences in 1..=small_case().settings().limits.max_sequences {
            let others = (1..sequences as u32).map(|block| (&[5][..], 0, block));
            let batch: Vec<_> = others.chain([(&[4][..], 2 + sequences, 0)]).collect();
            sampled.extend(step(model, &batch));
        }
        sampled
    };
    let (host, mut warm) = model();
    warm.warm_up().unwrap();
    let graphs = host.state().graphs.len();
    assert_eq!(run(&mut warm), run(&mut model().1));
    assert_eq!(host.state().graphs.len(), graphs);
}

#[test]
fn a_forward_pass_is_queued_without_waiting_for_the_card() {
    let (host, mut cuda) = backend(small_case().settings());
    let input = cuda.buffer(Rows::Tokens, 16).unwrap();
    let mut out = cuda.buffer(Rows::Tokens, 8).unwrap();
    for batch in small_case().batches() {
        cuda.run_step(&batch, &mut |cuda| cuda.gated_activation(&input, &mut out)).unwrap();
    }
    let state = host.state();
    assert_eq!((state.replays, state.waits), (1, 0));
}

#[test]
fn the_padding_of_a_graph_leaves_other_sequences_alone() {
    let next_token = |others: usize| {
        let (_, mut model) = model();
        step(&mut model, &[(&[7, 8, 9], 0, 0)]);
        for cached in 0..others {
            step(&mut model, &[(&[1], cached, 1), (&[2], cached, 2), (&[3], cached, 3)]);
        }
        step(&mut model, &[(&[4], 3, 0)])
    };
    assert_eq!(next_token(2), next_token(0));
}

#[test]
fn a_corrupted_sequence_spoils_neither_its_neighbours_nor_its_blocks_next_owner() {
    let unknown_token = u32::MAX;
    let run = |token| {
        let (_, mut model) = model();
        let first = step(&mut model, &[(&[token; 16], 0, 0), (&[1, 2, 3], 0, 1)]);
        let second = step(&mut model, &[(&[4, 5], 0, 0), (&[6], 3, 1)]);
        let third = step(&mut model, &[(&[7], 2, 0)]);
        (first[0].corrupted, [&first[1..], &second, &third].concat())
    };
    let ((spoilt, beside_nan), (sound, beside_numbers)) = (run(unknown_token), run(0));
    assert!(spoilt && !sound);
    assert_eq!(beside_nan, beside_numbers);
}

#[test]
fn dropping_a_model_frees_all_its_memory() {
    let (host, mut model) = model();
    step(&mut model, &[(&[1], 0, 0)]);
    drop(model);
    assert!(host.state().allocations.is_empty());
}

#[test]
fn the_cache_gets_the_share_of_memory_that_the_model_leaves() {
    let (host, mut cuda) = backend(Settings { memory_utilization: 0.5, ..small_case().settings() });
    let _buffer = cuda.buffer(Rows::Tokens, 4096).unwrap();
    let used: usize = host.state().allocations.values().sum();
    assert_eq!(cuda.kv_memory_budget().unwrap(), TOTAL_MEMORY / 2 - used - (768 << 20));
}

#[test]
fn too_small_a_share_of_memory_names_the_flag() {
    let (_, mut cuda) = backend(Settings { memory_utilization: 0.1, ..small_case().settings() });
    let error = cuda.kv_memory_budget().unwrap_err().to_string();
    assert!(error.contains("has 409 MiB (--gpu-memory-utilization 0.1 of 4096 MiB"), "{error}");
}

#[test]
fn what_the_kernels_cannot_run_is_refused_by_name() {
    let settings = small_case().settings();
    let refusal = |settings| Cuda::new(settings).err().unwrap().to_string();
    assert!(refusal(Settings { dtype: Dtype::F32, ..settings }).contains("float32"));
    for head_dim in [8, 100, 256] {
        let error = refusal(Settings { heads: Heads { head_dim, ..settings.heads }, ..settings });
        assert!(error.contains("head size") && error.contains(&format!("got {head_dim}")));
    }
    let error = backend(settings).1.buffer(Rows::Tokens, 100).err().unwrap().to_string();
    assert!(error.contains("multiples of 8, got 100"), "{error}");
}

#[test]
fn sampling_input_grows_to_fit_a_penalty_on_every_token() {
    let vocab = 100_000;
    let (_, mut cuda) = backend(small_case().settings());
    let mut logits = cuda.logits_buffer(vocab).unwrap();
    cuda.write_buffer(&vec![0.0; vocab], &mut logits).unwrap();
    let adjustments = (0..vocab as u32).map(|token| weir_compute::Adjustment {
        token,
        repetition_penalty: 1.0,
        bias: token as f32,
    });
    let row = SampleRow { adjustments: adjustments.collect(), ..SampleRow::default() };
    let mut sampled = Vec::new();
    cuda.sample(&mut logits, &[row], &mut sampled).unwrap();
    assert_eq!(sampled[0].token, 99_999);
}
