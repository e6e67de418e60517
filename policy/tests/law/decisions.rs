use weir_policy::{Learned, LimitReason, Objective, Scaler, Target};

use crate::script::{FULL, Script, seconds};

#[test]
fn a_queue_over_its_token_target_grows_the_fleet_at_once_with_nothing_learned() {
    let mut script = Script::new(1);
    script.scaler = Scaler::new(Learned::default());
    script.settings.target = Target::TokensInQueue(1000.0);
    script.hold(900.0);
    assert_eq!(script.run(3), [1, 1, 1]);

    script.hold(2500.0);
    let decision = script.tick();
    assert_eq!(decision.replicas, 3);
    let reason = decision.reason.unwrap();
    assert!(
        reason.contains("2500 tokens in queue") && reason.contains("over the target of 1000"),
        "{reason}"
    );
}

#[test]
fn a_delay_target_becomes_tokens_at_the_learned_price() {
    let mut script = Script::new(1);
    assert_eq!(script.tick().target_tokens_in_queue, None);
    script.streams = FULL;
    script.run(5);
    let tokens = script.tick().target_tokens_in_queue.unwrap();
    assert!((950.0..1050.0).contains(&tokens), "2 s at 500 tokens a second is not {tokens}");
}

#[test]
fn a_burst_takes_one_replica_to_three_and_a_short_delay_brings_it_back() {
    for cost_counters in [true, false] {
        let mut script = Script::new(1);
        script.cost_counters = cost_counters;
        script.run(60);
        script.streams = FULL;
        let mut queued = 0.0;
        for second in 0..25 {
            queued = f64::max(queued + 1400.0 - 500.0 * f64::from(script.ready()), 0.0);
            script.hold(queued);
            script.held.longest_wait_seconds = queued / 1400.0;
            script.tick();
            script.finish_starting();
            assert!(second < 3 || script.size() > 1, "counters: {cost_counters}");
        }
        assert!((3..=6).contains(&script.size()), "{} replicas", script.size());

        script.streams = 0.0;
        script.hold(0.0);
        let sizes = script.run(20);
        assert!(sizes[5] >= 3 && sizes[19] == 1, "{sizes:?}");
    }
}

#[test]
fn one_stream_keeps_a_replica_busy_but_buys_no_other_however_noisy_its_steps() {
    for cost_counters in [true, false] {
        let mut script = Script::new(1);
        (script.streams, script.cost_counters) = (1.0, cost_counters);
        for second in 0..600 {
            script.slowdown = [1.0, 1.0, 30.0, 4.0, 1.5, 90.0, 2.0][second % 7];
            assert_eq!(script.tick().replicas, 1);
        }
    }
}

#[test]
fn a_queue_that_stands_over_its_target_keeps_the_fleet_growing_to_its_maximum() {
    let mut script = Script::new(1);
    (script.streams, script.settings.max_replicas) = (FULL, 4);
    script.hold(6000.0);
    for _ in 0..60 {
        script.tick();
        script.finish_starting();
    }
    let decision = script.tick();
    let limit = decision.limit.unwrap();
    assert_eq!((decision.replicas, limit.reason), (4, LimitReason::MaxReplicas));
    assert!(limit.message.contains("maxReplicas is 4"), "{}", limit.message);

    script.streams = 0.0;
    script.hold(0.0);
    script.run(30);
    assert_eq!(script.tick().limit, None);
}

#[test]
fn clients_that_wait_for_each_answer_get_their_replicas_within_a_few_cold_starts() {
    let mut script = Script::new(1);
    (script.demand, script.settings.target) = (Some(12.0), Target::TokensInQueue(100.0));
    for _ in 0..50 {
        script.hold(100.0 * (12.0 - f64::from(script.ready())).max(0.0));
        script.tick();
        script.finish_starting();
    }
    assert!((6..=15).contains(&script.size()), "{} replicas", script.size());
}

#[test]
fn clients_that_wait_for_each_answer_treble_a_large_fleet_within_twelve_cold_starts() {
    let mut script = Script::settled(18.0, true);
    script.settings.max_replicas = 3 * script.size();
    (script.demand, script.streams) = (None, FULL);
    script.settings.target = Target::TokensInQueue(100.0);
    script.hold(50_000.0);
    let sizes = script.run_with_starts(60);
    assert_eq!(script.size(), script.settings.max_replicas, "{sizes:?}");
}

#[test]
fn a_fleet_never_shrinks_to_a_size_that_its_steady_demand_fills() {
    for delay in [None, Some(seconds(600))] {
        for demand in (0..35).map(|fifths| 1.1 + f64::from(fifths) / 5.0) {
            let mut script = Script::settled(demand + 1.0, true);
            (script.demand, script.settings.scale_down_delay) = (Some(demand), delay);
            let mut measured = demand;
            for _ in 0..1800 {
                let (before, decision) = (script.size(), script.tick());
                script.finish_starting();
                measured += (script.scaler.demand().unwrap() - measured) / 20.0;
                let is_enough = f64::from(decision.replicas) > measured;
                assert!(decision.replicas >= before || is_enough, "{measured}: {decision:?}");
            }
        }
    }
}

/// Each client has one request at a time, so the queue never grows and demand looks like supply.
#[test]
fn clients_that_wait_for_each_answer_grow_the_fleet_until_the_queue_is_within_its_target() {
    const CLIENTS: f64 = 12.0 * FULL;
    for objective in [None, Some(Objective::new(seconds(4)))] {
        let mut script = Script::settled(0.8, true);
        (script.demand, script.settings.objective) = (None, objective);
        for _ in 0..120 {
            let ready = f64::from(script.ready());
            script.streams = (CLIENTS / ready).min(FULL);
            script.hold(100.0 * (CLIENTS - ready * FULL).max(0.0));
            script.run_with_starts(1);
        }
        let wait = script.tick().longest_wait;
        assert!(wait <= seconds(2) && script.size() <= 18, "{wait:?}, {} replicas", script.size());
    }
}

#[test]
fn a_scale_down_delay_does_not_cap_growth() {
    let [default, short, long] = [None, Some(seconds(1)), Some(seconds(3600))].map(|delay| {
        let mut script = Script::settled(1.4, true);
        (script.settings.scale_down_delay, script.demand) = (delay, Some(12.0));
        let step = |second| {
            script.hold(5000.0 * f64::from(second));
            script.tick().replicas
        };
        (1..=5).map(step).collect::<Vec<_>>()
    });
    assert!(default[4] >= 12, "{default:?}");
    assert_eq!([&short, &long], [&default; 2]);
}

#[test]
fn a_scale_down_delay_is_how_long_a_size_outlasts_its_demand() {
    for delay in [30, 600] {
        let mut script = Script::settled(5.5, true);
        script.settings.scale_down_delay = Some(seconds(delay as u64));
        let size = script.run_with_starts(700)[699];
        script.demand = Some(0.3);
        let sizes = script.run(2 * delay as u32);
        assert_eq!((sizes[delay - 1], sizes[2 * delay - 1]), (size, 1), "{delay} s");
    }
}

#[test]
fn new_limits_apply_at_once_and_say_so() {
    let mut script = Script::new(6);
    script.gateway_unknown = true;
    script.settings.max_replicas = 4;
    assert_eq!(script.tick().reason.unwrap(), "maxReplicas is 4.");
    (script.settings.min_replicas, script.settings.max_replicas) = (7, 9);
    assert_eq!(script.tick().reason.unwrap(), "minReplicas is 7.");
    assert_eq!(script.size(), 7);
}

#[test]
fn an_idle_model_gives_up_its_last_replica_and_a_request_wakes_it() {
    let mut script = Script::new(1);
    (script.settings.min_replicas, script.settings.idle_timeout) = (0, seconds(60));
    script.run(50);
    // This request came and went between two readings.
    script.reading(0).served.generated_tokens += 5.0;
    let sizes = script.run(100);
    assert_eq!((sizes[59], sizes[62], sizes[99]), (1, 0, 0));

    script.hold(20.0);
    let decision = script.tick();
    assert_eq!(decision.replicas, 1);
    assert!(decision.reason.unwrap().starts_with("A request is waiting"));
}

#[test]
fn what_was_learned_stays_the_same_while_idle_and_prices_the_queue_after_a_restart() {
    let mut script = Script::new(1);
    for streams in [1.0, 5.0, 10.0, 0.0] {
        script.streams = streams;
        script.run(10);
    }
    let learned = script.scaler.learned();
    assert!((learned.step_seconds.unwrap() - 0.02).abs() < 1e-4, "{learned:?}");
    script.run(600);
    assert_eq!(script.scaler.learned(), learned);

    script.scaler = Scaler::new(learned);
    script.hold(5000.0);
    assert_eq!(script.tick().longest_wait.as_secs_f64().round(), 10.0);
}
