//! Plans for batches as large as a real card's, which the shim would be too slow to run.

use std::collections::{BTreeSet, HashMap};

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use weir_compute::{Batch, Heads, Limits};

use crate::plan::Planner;

const LIMITS: Limits = Limits { max_tokens: 2048, max_sequences: 100, max_context: 131_072 };

fn planner() -> Planner {
    Planner::new(LIMITS, Heads { query_heads: 32, kv_heads: 8, head_dim: 128 }, 132)
}

/// Each sequence is its new tokens and its context.
fn batch(sequences: impl IntoIterator<Item = (usize, usize)>) -> Batch {
    let (mut batch, blocks) = (Batch::default(), [0; 8192]);
    for (tokens, context) in sequences {
        batch.push(&vec![0; tokens], context - tokens, &blocks, true);
    }
    batch
}

#[test]
fn batches_that_share_a_graph_share_a_layout() {
    let (mut planner, mut random) = (planner(), SmallRng::seed_from_u64(1));
    let mut layouts = HashMap::new();
    for sequences in (1..=LIMITS.max_sequences).chain(1..=LIMITS.max_sequences) {
        let longest = [1, 33, 700, LIMITS.max_context][random.random_range(0..4)];
        let batch = batch((0..sequences).map(|_| (1, random.random_range(1..=longest))));
        let rows = planner.graph_rows(&batch).unwrap();
        let layout = planner.plan(&batch).unwrap().0;
        assert!((sequences..=LIMITS.max_sequences).contains(&rows));
        assert_eq!(*layouts.entry(rows).or_insert(layout), layout);
    }
    assert_eq!(layouts.len(), 16);
}

#[test]
fn the_largest_batches_fit_the_memory_set_aside() {
    let mut planner = planner();
    let (words, chunks) = (planner.max_words(), planner.max_chunks(LIMITS.max_sequences));
    for tokens in [1, 2, 17, 20] {
        let batch = batch([(tokens, LIMITS.max_context); LIMITS.max_sequences]);
        let (layout, planned) = planner.plan(&batch).unwrap();
        assert!(planned.len() <= words && layout.chunks.count <= chunks);
    }
}

#[test]
fn one_long_context_among_short_ones_is_spread_over_the_card() {
    let batch = batch([(1, 100_000)].into_iter().chain([(1, 100); 63]));
    let mut planner = planner();
    let (layout, words) = planner.plan(&batch).unwrap();
    let chunks = words[layout.chunks.offset / 4..].chunks(4).take(layout.chunks.count);
    let lengths: Vec<u32> = chunks.map(|chunk| chunk[3] - chunk[2]).collect();
    assert_eq!(lengths.iter().sum::<u32>(), 106_300);
    assert_eq!(lengths.iter().max(), Some(&832));
}

#[test]
fn a_short_turn_on_a_long_prefix_fills_the_card_and_a_long_prompt_is_not_split() {
    let blocks_and_merges = |tokens| {
        let layout = planner().plan(&batch([(tokens, 32_768 + tokens)])).unwrap().0;
        (8 * layout.tiles.count, layout.merges.count)
    };
    // An H100 runs 264 blocks at once.
    assert_eq!(blocks_and_merges(20), (256, 20));
    assert_eq!(blocks_and_merges(2048), (1024, 0));
}

#[test]
fn every_split_prefill_has_partials_of_its_own_within_the_memory_set_aside() {
    let (mut planner, mut random) = (planner(), SmallRng::seed_from_u64(1));
    let (most_words, most_partials) = (planner.max_words(), planner.max_partials());
    for _ in 0..300 {
        let sequences = (0..random.random_range(1..12)).map(|_| {
            let tokens = [1, 2, 16, 17, 150][random.random_range(0..5)];
            let longest = [1, 200, 100_000][random.random_range(0..3)];
            (tokens, tokens + random.random_range(0..longest))
        });
        let (layout, words) = planner.plan(&batch(sequences)).unwrap();
        let merges = words[layout.merges.offset / 4..].chunks(3).take(layout.merges.count);
        let mut free: BTreeSet<u32> = (0..most_partials as u32).collect();
        assert!(merges.flat_map(|it| it[1]..it[1] + it[2]).all(|chunk| free.remove(&chunk)));
        assert!(words.len() <= most_words);
    }
}

#[test]
fn warming_up_reaches_every_graph_within_any_limits() {
    let heads = Heads { query_heads: 1, kv_heads: 1, head_dim: 16 };
    for (max_tokens, max_sequences, max_context) in [(2048, 256, 4096), (900, 601, 7), (6, 9, 1)] {
        let mut planner = Planner::new(Limits { max_tokens, max_sequences, max_context }, heads, 1);
        let batches = planner.warm_up_batches();
        assert!(batches.iter().all(|batch| planner.plan(batch).is_ok()));
        let graphs_of = |batches: Vec<Batch>| -> BTreeSet<usize> {
            batches.iter().filter_map(|batch| planner.graph_rows(batch)).collect()
        };
        let decodes = (1..=max_sequences.min(max_tokens)).map(|rows| batch(vec![(1, 1); rows]));
        assert_eq!(graphs_of(batches), graphs_of(decodes.collect()));
    }
}

#[test]
fn a_batch_beyond_the_limits_is_refused() {
    let error = planner().plan(&batch([(2049, 2049)])).unwrap_err().to_string();
    assert!(error.contains("a step of 2049 tokens"), "{error}");
}
