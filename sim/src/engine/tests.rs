use proptest::prelude::*;

use super::*;

const RESERVING: Scheduling = Scheduling { reserves_output: true, prefills_apart: false };
const GROWING: Scheduling = Scheduling { reserves_output: false, prefills_apart: false };

#[derive(Default)]
struct Heard {
    first_tokens: Vec<f64>,
    finished: usize,
}

impl Listener for Heard {
    fn first_token(&mut self, _: &Job, now: f64) {
        self.first_tokens.push(now);
    }
    fn finished(&mut self, _: &Job, _: f64) {
        self.finished += 1;
    }
}

fn engine<'a>(kv_cache_tokens: u64, scheduling: Scheduling) -> Engine<'a> {
    Engine::new(Profile { kv_cache_tokens, ..Profile::default() }, scheduling, 0)
}

fn job<'a>(prompt_tokens: u32, output_tokens: u32) -> Job<'a> {
    let request = Request { arrival: 0.0, prompt_tokens, output_tokens };
    Job {
        index: 0,
        request,
        sender: Sender::default(),
        prefix: &[],
        expected_output: 7,
        ticket: None,
    }
}

/// Runs from `now` until the engine is idle, and returns when that is.
fn finish(engine: &mut Engine, mut now: f64, heard: &mut Heard) -> f64 {
    loop {
        engine.complete(now, heard);
        match engine.begin(now) {
            f64::INFINITY => return now,
            next => now = next,
        }
    }
}

#[test]
fn the_closed_form_equals_the_sum_of_the_steps() {
    let (mut engine, mut heard) = (engine(450_000, RESERVING), Heard::default());
    engine.submit(job(3000, 500), 0.0);
    let end = finish(&mut engine, 0.0, &mut heard);

    let prefill = 2.0 * 6.5e-3 + 3000.0 * 25e-6;
    let decode: f64 = (1..500).map(|n| 6.5e-3 + 6e-6 + 0.05e-6 * f64::from(3000 + n)).sum();
    assert!((heard.first_tokens[0] - prefill).abs() < 1e-9);
    assert!((end - prefill - decode).abs() < 1e-9);
    assert_eq!(engine.totals.generated, 500);
}

#[test]
fn an_arrival_joins_the_batch_when_the_running_step_ends() {
    let (mut engine, mut heard) = (engine(450_000, RESERVING), Heard::default());
    engine.submit(job(10, 1000), 0.0);
    let prefilled = engine.begin(0.0);
    engine.complete(prefilled, &mut heard);
    assert!(engine.begin(prefilled) > 6.0);

    let next = engine.submit(job(10, 1), 1.0);
    assert!((1.0..1.007).contains(&next), "{next}");
    finish(&mut engine, next, &mut heard);
    assert_eq!(heard.finished, 2);
}

#[test]
fn a_request_that_does_not_fit_the_cache_waits_and_counts_as_queue() {
    let mut engine = engine(300, RESERVING);
    engine.submit(job(100, 100), 0.0);
    engine.submit(job(400, 100), 0.0);
    let next = engine.begin(0.0);
    let gauges = engine.gauges(0.0);
    assert_eq!((gauges.prefill_in_queue, gauges.decode_in_queue), (400, 7));

    let mut heard = Heard::default();
    finish(&mut engine, next, &mut heard);
    assert!(heard.first_tokens[1] > 100.0 * 6.5e-3);
}

#[test]
fn requests_that_outgrow_the_cache_start_together_and_one_is_computed_again() {
    let (mut engine, mut heard) = (engine(300, GROWING), Heard::default());
    (0..2).for_each(|_| _ = engine.submit(job(100, 100), 0.0));
    finish(&mut engine, 0.0, &mut heard);
    assert_eq!(heard.first_tokens, [heard.first_tokens[0]; 2]);
    assert_eq!((engine.totals.computed, engine.totals.generated), (200 + 150, 200));
}

#[test]
fn a_prefix_is_computed_once_until_newer_ones_need_its_room() {
    let mut engine = engine(2048, GROWING);
    let mut computed = |prefix| {
        let before = engine.totals.computed;
        engine.submit(Job { prefix, ..job(1100, 1) }, 0.0);
        finish(&mut engine, 0.0, &mut Heard::default());
        engine.totals.computed - before
    };
    let prefixes: [&[u64]; 7] = [&[1, 2], &[1, 2], &[1, 3], &[4, 5], &[6, 7], &[4, 5], &[1, 2]];
    assert_eq!(prefixes.map(&mut computed), [1100, 76, 588, 1100, 1100, 76, 1100]);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_job_ends_once_and_leaves_nothing_behind(
        jobs in prop::collection::vec((1..4000u32, 1..900u32, 0..3usize, any::<bool>()), 1..30),
        reserves_output: bool,
        prefills_apart: bool,
    ) {
        let prefixes = [[1, 2, 3], [1, 2, 4], [5, 6, 7]];
        let mut engine = engine(4000, Scheduling { reserves_output, prefills_apart });
        let (mut heard, mut now, mut aborted) = (Heard::default(), 0.0, 0);
        for (index, &(prompt, output, prefix, abort)) in jobs.iter().enumerate() {
            let prefix = &prefixes[prefix][..(prompt as usize / 512).min(3)];
            now = engine.submit(Job { index, prefix, ..job(prompt, output) }, now);
            engine.complete(now, &mut heard);
            engine.begin(now);
            aborted += usize::from(abort && engine.abort(index));
        }
        finish(&mut engine, now, &mut heard);
        prop_assert_eq!(heard.finished + aborted, jobs.len());
        prop_assert_eq!(Gauges { decode_steps: 0, ..engine.gauges(now) }, Gauges::default());
    }
}
