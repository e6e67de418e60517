use weir_policy::{Learned, LimitReason, ReplicaState, Scaler, Target};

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
            let ready =
                script.replicas.iter().filter(|r| matches!(r.state, ReplicaState::Ready(_)));
            queued = f64::max(queued + 1400.0 - 500.0 * ready.count() as f64, 0.0);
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
    (script.streams, script.settings.target) = (FULL, Target::TokensInQueue(100.0));
    for _ in 0..50 {
        let ready = script.replicas.iter().filter(|r| matches!(r.state, ReplicaState::Ready(_)));
        script.hold(100.0 * (12.0 - ready.count() as f64).max(0.0));
        script.tick();
        script.finish_starting();
    }
    assert!((6..=12).contains(&script.size()), "{} replicas", script.size());
}

#[test]
fn such_clients_treble_a_large_fleet_within_five_rounds() {
    let mut script = Script::new(20);
    (script.streams, script.settings.max_replicas) = (16.0, 60);
    script.run(120);
    (script.streams, script.settings.target) = (FULL, Target::TokensInQueue(100.0));
    let mut rounds = 0;
    for _ in 0..90 {
        let before = script.size();
        script.hold(50_000.0);
        rounds += u32::from(script.tick().replicas > before);
        script.finish_starting();
    }
    assert!(script.size() == 60 && rounds <= 5, "{} replicas in {rounds} rounds", script.size());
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
