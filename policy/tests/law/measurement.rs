//! The right value for queues that mislead. Every test has the default settings.

use weir_metrics::{GatewayCounters, HeldLoad, RequestTotals};
use weir_policy::{Learned, Scaler, Settings};

use crate::script::{Script, fresh};

fn mean_demand(script: &mut Script, seconds: u32) -> f64 {
    let each = (0..seconds).map(|_| {
        script.tick();
        script.scaler.demand().unwrap()
    });
    each.sum::<f64>() / f64::from(seconds)
}

fn longest_wait(script: &mut Script) -> f64 {
    script.tick().longest_wait.as_secs_f64()
}

#[test]
fn a_killed_batch_job_leaves_the_fleet_at_the_size_that_it_had() {
    for (seconds, gateway_counts) in [(3, true), (15, true), (3, false), (15, false)] {
        let mut script = Script::settled(2.3, true);
        let job = RequestTotals { requests: 1000.0, prefill_tokens: 2e6, decode_tokens: 1e5 };
        let (none, mut sizes) = (RequestTotals::default(), Vec::new());
        for (arrived, abandoned, seconds) in
            [(none, none, 1), (job * 0.3, none, 1), (job, none, seconds), (job, job, 120)]
        {
            script.held = HeldLoad {
                prefill_tokens_in_queue: (arrived - abandoned).prefill_tokens,
                decode_tokens_in_queue: (arrived - abandoned).decode_tokens,
                requests_waiting: (arrived - abandoned).requests,
                counters: gateway_counts.then_some(GatewayCounters {
                    arrived,
                    abandoned,
                    ..Default::default()
                }),
                ..HeldLoad::default()
            };
            for _ in 0..seconds {
                sizes.push(script.tick().replicas);
                script.finish_starting();
            }
        }
        assert!(sizes.iter().any(|&size| size > 10), "{sizes:?}");
        assert!(sizes.iter().all(|&size| size >= 3) && script.size() == 3, "{sizes:?}");
    }
}

#[test]
fn requests_that_give_up_in_the_queue_count_as_demand() {
    let mut script = Script::settled(2.0, true);
    script.settings = Settings::new(2);
    script.run(20);
    // Five answers a second are one replica's work.
    let each_second = RequestTotals { requests: 5.0, prefill_tokens: 0.0, decode_tokens: 500.0 };
    let mut demand = 0.0;
    for second in 0..60 {
        let abandoned = each_second * f64::from(second);
        script.hold(5000.0);
        script.held.counters =
            Some(GatewayCounters { arrived: abandoned * 3.0, abandoned, ..Default::default() });
        script.tick();
        demand += if second >= 10 { script.scaler.demand().unwrap() / 50.0 } else { 0.0 };
    }
    assert!((demand - 3.0).abs() < 0.15, "{demand}");
}

#[test]
fn one_enormous_prompt_wakes_one_replica_and_three_wake_three() {
    for requests in [1, 3] {
        let mut script = Script::settled(0.4, true);
        script.scaler = Scaler::new(script.scaler.learned());
        (script.replicas, script.demand, script.streams) = (Vec::new(), None, 0.0);
        script.settings.min_replicas = 0;
        script.run(5);
        script.held.requests_waiting = requests.into();
        script.held.prefill_tokens_in_queue = 100_000.0 * script.held.requests_waiting;
        let mut sizes = script.run(10);
        // The engine refuses them as too long.
        script.finish_starting();
        script.hold(0.0);
        sizes.extend(script.run(60));
        assert_eq!((sizes[0], sizes.iter().max()), (requests, Some(&requests)), "{sizes:?}");
    }
}

#[test]
fn held_prompts_are_priced_at_the_share_that_misses_the_cache() {
    let [cold, cached] = [0.0, 900.0].map(|hits| {
        let mut script = Script::settled(0.4, true);
        for second in 1..100 {
            let served = &mut script.reading(0).served;
            served.prompt_tokens += 100.0;
            served.cached_prompt_tokens = Some(hits * f64::from(second));
            script.tick();
        }
        script.held.prefill_tokens_in_queue = 10_000.0;
        longest_wait(&mut script)
    });
    assert!((cached / cold - 0.1).abs() < 0.01, "{cached} s against {cold} s");
}

#[test]
fn the_lengths_that_a_new_sidecar_assumes_do_not_count() {
    let [told, assumed] = [(0.0, 100.0), (256.0, 256.0)].map(|(prompt, output)| {
        let mut script = Script::settled(0.8, false);
        script.add(fresh());
        let reading = script.reading(script.replicas.len() - 1);
        (reading.estimated, reading.requests_waiting) = (prompt > 0.0, 10.0);
        (reading.prefill_tokens_in_queue, reading.decode_tokens_in_queue) =
            (10.0 * prompt, 10.0 * output);
        longest_wait(&mut script)
    });
    assert!((assumed / told - 1.0).abs() < 0.1, "{assumed} s against {told} s");
}

#[test]
fn a_running_count_that_stands_still_by_chance_is_not_taken_for_a_limit() {
    let demand_after = |waiting: f64, first_streams: f64| {
        let mut script = Script::new(1);
        (script.settings, script.cost_counters) = (Settings::new(1), false);
        script.scaler = Scaler::new(Learned::default());
        for (streams, waiting) in [(first_streams, 0.0), (2.0, waiting), (3.0, 0.0), (1.0, 0.0)] {
            (script.streams, script.reading(0).requests_waiting) = (streams, waiting);
            script.run(10);
        }
        script.streams = 2.0;
        mean_demand(&mut script, 60)
    };
    for first_streams in [1.0, 8.0] {
        let (latched, free) = (demand_after(3.0, first_streams), demand_after(0.0, first_streams));
        assert!((latched - free).abs() < 0.01 && free < 0.25, "{latched} against {free}");
    }
}

#[test]
fn a_real_limit_on_sequences_is_learned_from_an_engine_that_does_not_state_it() {
    let mut script = Script::new(1);
    (script.settings, script.cost_counters) = (Settings::new(1), false);
    for (streams, waiting) in [(1.0, 0.0), (4.0, 3.0), (2.0, 0.0)] {
        (script.streams, script.reading(0).requests_waiting) = (streams, waiting);
        script.run(20);
    }
    // Two streams make 91 tokens a second, and four 167.
    assert!((mean_demand(&mut script, 60) - 91.0 / 167.0).abs() < 0.02);
}
