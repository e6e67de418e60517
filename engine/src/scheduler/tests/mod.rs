mod property;

use std::ops::Range;

use super::*;

const QUICK: Duration = Duration::from_millis(1);

fn id(request: u64) -> SequenceId {
    SequenceId { request, choice: 0 }
}

fn budget(step_tokens: usize, sequences: usize, blocks: usize) -> Budget {
    let (idle_blocks, attention_share) = (4, 0.0);
    Budget { step_tokens, sequences, blocks, idle_blocks, prefix_caching: true, attention_share }
}

fn scheduler(step_tokens: usize, sequences: usize, blocks: usize) -> Scheduler {
    Scheduler::new(budget(step_tokens, sequences, blocks))
}

fn add(scheduler: &mut Scheduler, request: u64, prompt: impl Iterator<Item = u32>, output: usize) {
    scheduler.add([id(request)].into_iter(), &Arc::new(prompt.collect()), output);
}

fn add_choices(scheduler: &mut Scheduler, request: u64, choices: usize, prompt: Range<u32>) {
    let choices = (0..choices).map(|choice| SequenceId { request, choice });
    scheduler.add(choices, &Arc::new(prompt.collect()), 10);
}

fn step_taking(scheduler: &mut Scheduler, took: impl Fn(&Plan) -> Duration) -> Plan {
    let mut plan = Plan::default();
    scheduler.plan(&mut plan);
    plan.sampled.iter().for_each(|&id| scheduler.append(id, 7));
    scheduler.end_step(&plan, took(&plan));
    plan
}

fn step(scheduler: &mut Scheduler) -> Plan {
    step_taking(scheduler, |_| QUICK)
}

fn chunks(plan: &Plan) -> Vec<(u64, Range<usize>)> {
    plan.prefills.iter().map(|chunk| (chunk.id.request, chunk.positions.clone())).collect()
}

fn queued(scheduler: &Scheduler) -> (usize, usize) {
    let gauges = scheduler.gauges();
    (gauges.prefill_in_queue, gauges.decode_in_queue)
}

#[test]
fn a_long_prompt_runs_in_chunks_beside_those_decoding() {
    let mut scheduler = scheduler(32, 4, 64);
    add(&mut scheduler, 0, 0..10, 50);
    step(&mut scheduler);
    add(&mut scheduler, 1, 100..170, 20);
    assert_eq!(queued(&scheduler), (70, 20));

    let plan = step(&mut scheduler);
    assert_eq!((chunks(&plan), plan.context_tokens), (vec![(1, 0..31)], 11));
    assert_eq!(plan.sampled, [id(0)]);
    assert_eq!(queued(&scheduler), (39, 0));
}

#[test]
fn a_short_prompt_starts_at_once_behind_two_long_ones() {
    let mut scheduler = scheduler(64, 4, 999);
    add(&mut scheduler, 0, 0..4000, 1);
    add(&mut scheduler, 1, 4000..8000, 1);
    step(&mut scheduler);
    add(&mut scheduler, 2, 9000..9010, 1);

    let plan = step(&mut scheduler);
    assert_eq!((chunks(&plan), plan.sampled), (vec![(2, 0..10), (0, 64..118)], vec![id(2)]));
}

#[test]
fn endless_short_prompts_leave_a_long_one_half_of_every_step() {
    let mut scheduler = scheduler(64, 64, 999);
    add(&mut scheduler, 0, 0..640, 1);
    (1..999).for_each(|request| add(&mut scheduler, request, 0..8, 1));
    let finished = (1..=20).any(|_| {
        let plan = step(&mut scheduler);
        plan.sampled.iter().for_each(|&id| scheduler.remove(id));
        plan.sampled.contains(&id(0))
    });
    assert!(finished);
}

#[test]
fn some_short_prompts_pass_a_long_one_that_waits_for_the_cache_but_not_all() {
    let mut scheduler = scheduler(64, 4, 10);
    add(&mut scheduler, 0, 0..60, 99);
    step(&mut scheduler);
    add(&mut scheduler, 1, 100..250, 1);
    let starts = |request: &u64| {
        add(&mut scheduler, *request, 0..4, 1);
        let started = step(&mut scheduler).sampled.contains(&id(*request));
        scheduler.remove(id(*request));
        started
    };
    assert_eq!((2..99).take_while(starts).count(), 16);
}

#[test]
fn on_a_slow_device_no_step_of_a_long_prompt_takes_half_a_second() {
    let attention_share = 1.0 / 3000.0;
    let mut scheduler = Scheduler::new(Budget { attention_share, ..budget(512, 4, 999) });
    let took = |plan: &Plan| {
        let work = plan.batch.positions.iter().map(|&at| 1.0 + f64::from(at) * attention_share);
        Duration::from_secs_f64(0.01 + work.sum::<f64>() * 0.002)
    };
    add(&mut scheduler, 0, 0..8000, 1);
    let mut times = Vec::new();
    while queued(&scheduler).0 > 0 {
        times.push(took(&step_taking(&mut scheduler, took)).as_secs_f64());
    }
    assert!(times.iter().all(|&time| time < 0.5), "{times:?}");
    assert!(times.iter().sum::<f64>() / times.len() as f64 > 0.25, "{times:?}");
}

#[test]
fn on_a_fast_device_a_long_prompt_gets_the_whole_token_budget() {
    let mut scheduler = scheduler(2048, 4, 999);
    add(&mut scheduler, 0, 0..8000, 1);
    step_taking(&mut scheduler, |_| Duration::from_millis(10));
    assert_eq!(step(&mut scheduler).batch.token_ids.len(), 2048);
}

#[test]
fn one_requests_choices_leave_slots_for_later_requests() {
    for slots in [2, 3, 4, 64] {
        let mut scheduler = scheduler(128, slots, 999);
        add_choices(&mut scheduler, 0, 128, 0..1);
        step(&mut scheduler);
        assert!((slots / 2..slots).contains(&scheduler.gauges().running));
        add(&mut scheduler, 1, 5..9, 1);
        assert!(step(&mut scheduler).sampled.contains(&id(1)));
    }
}

#[test]
fn a_full_cache_sends_the_youngest_back_and_counts_what_it_computes_again() {
    let mut scheduler = scheduler(64, 4, 2);
    add(&mut scheduler, 0, 0..16, 10);
    add(&mut scheduler, 1, 100..112, 10);
    step(&mut scheduler);

    assert_eq!(step(&mut scheduler).preempted, [id(1)]);
    assert_eq!(queued(&scheduler), (13, 9));
    scheduler.remove(id(0));
    let again = Prefill { id: id(1), positions: 0..13, recomputed: 12 };
    assert_eq!(step(&mut scheduler).prefills, [again]);
}

#[test]
fn a_full_cache_takes_from_the_request_with_the_most_choices() {
    let mut scheduler = scheduler(64, 8, 3);
    add_choices(&mut scheduler, 0, 2, 0..15);
    add(&mut scheduler, 1, 100..116, 10);
    step(&mut scheduler);
    assert_eq!(step(&mut scheduler).preempted, [SequenceId { request: 0, choice: 1 }]);
}

#[test]
fn a_prefix_that_is_still_cached_is_not_lost_to_preemption() {
    let mut scheduler = scheduler(64, 4, 4);
    add(&mut scheduler, 0, 0..48, 10);
    add(&mut scheduler, 1, 0..40, 10);
    step(&mut scheduler);

    assert_eq!(step(&mut scheduler).preempted, [id(1)]);
    assert_eq!(queued(&scheduler), (9, 9));
    scheduler.remove(id(0));
    assert_eq!(step(&mut scheduler).prefills[0].recomputed, 8);
}

#[test]
fn one_request_after_another_touches_little_of_a_large_cache() {
    let mut scheduler = scheduler(64, 4, 1000);
    for request in 0..100 {
        let first = request as u32 * 100;
        add(&mut scheduler, request, first..first + 32, 1);
        assert!(step(&mut scheduler).batch.block_tables.iter().all(|&block| block < 4 + 2));
        scheduler.remove(id(request));
    }
}

#[test]
fn tokens_found_in_the_cache_are_neither_queued_nor_computed() {
    let mut scheduler = scheduler(64, 4, 8);
    add(&mut scheduler, 0, 0..40, 1);
    step(&mut scheduler);
    scheduler.remove(id(0));

    add(&mut scheduler, 1, 0..50, 5);
    assert_eq!(queued(&scheduler), (18, 5));
    assert_eq!(chunks(&step(&mut scheduler)), [(1, 32..50)]);
}

#[test]
fn a_hundred_requests_on_one_cold_prefix_queue_exactly_what_is_then_computed() {
    let mut scheduler = scheduler(512, 8, 999);
    for request in 0..100 {
        let own = std::iter::repeat_n(5000 + request as u32, 20 + request as usize % 30);
        add(&mut scheduler, request, (0..2048).chain(own), 1);
    }
    let mut left = queued(&scheduler).0;
    assert!(left < 6000, "{left}");
    while scheduler.has_work() {
        let plan = step(&mut scheduler);
        plan.sampled.iter().for_each(|&id| scheduler.remove(id));
        left -= plan.batch.token_ids.len();
        assert_eq!(queued(&scheduler).0, left);
    }
}

#[test]
fn the_same_block_after_another_beginning_is_no_hit() {
    let mut scheduler = scheduler(64, 4, 8);
    add(&mut scheduler, 0, 0..33, 1);
    add(&mut scheduler, 1, 16..33, 1);
    assert_eq!(step(&mut scheduler).admitted, [(id(0), 0), (id(1), 0)]);
}

#[test]
fn choices_share_their_prompts_full_blocks_and_multiply_their_output() {
    let mut scheduler = scheduler(64, 4, 8);
    add_choices(&mut scheduler, 0, 3, 0..33);
    assert_eq!(queued(&scheduler), (35, 30));
    assert_eq!(step(&mut scheduler).batch.token_ids.len(), 35);
}

#[test]
fn tokens_in_batch_holds_between_steps_and_falls_to_zero_when_idle() {
    let mut scheduler = scheduler(64, 4, 8);
    add(&mut scheduler, 0, 0..40, 5);
    step(&mut scheduler);
    assert_eq!(scheduler.gauges().tokens_in_batch, 40);
    scheduler.remove(id(0));
    assert_eq!(scheduler.gauges().tokens_in_batch, 0);
}

#[test]
fn a_corrupted_sequence_leaves_nothing_in_the_cache() {
    let mut scheduler = scheduler(64, 4, 8);
    add(&mut scheduler, 0, 0..40, 1);
    step(&mut scheduler);
    scheduler.clear_cache();
    scheduler.remove(id(0));

    add(&mut scheduler, 1, 0..40, 1);
    assert_eq!(chunks(&step(&mut scheduler)), [(1, 0..40)]);
}
