use proptest::prelude::*;
use weir_policy::{Learned, ReplicaState, Scaler, Target};

use crate::script::{FULL, Script, fresh, seconds};

#[test]
fn a_silent_gateway_stops_shrinking_and_scaling_to_zero_until_a_delay_after_it_answers() {
    let mut script = Script::new(3);
    (script.settings.min_replicas, script.settings.idle_timeout) = (0, seconds(30));
    script.gateway_unknown = true;
    assert_eq!(script.run(300), [3; 300]);
    script.gateway_unknown = false;
    let sizes = script.run(40);
    assert_eq!((sizes[8], sizes[15], sizes[39]), (3, 1, 0));
}

#[test]
fn the_fleet_still_grows_on_the_numbers_it_has() {
    let mut script = Script::new(2);
    script.streams = FULL;
    script.replicas[0].state = ReplicaState::Ready(None);
    script.run(2);
    script.reading(1).decode_tokens_in_queue = 20_000.0;
    assert!(script.run(3)[2] > 2);
}

#[test]
fn a_counter_reset_is_neither_a_lull_nor_a_burst() {
    let mut script = Script::new(4);
    script.streams = 14.0;
    let settled = script.run(120)[119];
    for index in 0..settled as usize {
        script.replicas[index].state = fresh();
        assert_eq!(script.run(15), [settled; 15]);
    }
}

#[test]
fn a_replica_that_returns_after_a_silence_does_not_bring_its_work_all_at_once() {
    let mut script = Script::new(4);
    script.streams = 16.0;
    let settled = script.run(120)[119];
    let mut state = std::mem::replace(&mut script.replicas[0].state, ReplicaState::Ready(None));
    script.run(300);
    if let ReplicaState::Ready(Some(sample)) = &mut state {
        sample.reading.served.generated_tokens += 120_000.0;
        sample.reading.cost.iter_mut().for_each(|cost| cost.busy_seconds += 300.0);
    }
    script.replicas[0].state = state;
    assert_eq!(script.run(60), [settled; 60]);
}

#[test]
fn a_restarted_law_keeps_the_size_of_a_busy_fleet() {
    let mut script = Script::new(4);
    script.streams = 14.0;
    let settled = script.run(120)[119];
    for learned in
        [script.scaler.learned(), Learned { cold_start_seconds: Some(5.0), ..Learned::default() }]
    {
        script.scaler = Scaler::new(learned);
        assert_eq!(script.run(60), [settled; 60]);
    }
}

#[test]
fn a_restarted_law_does_not_take_the_long_answers_that_are_running_for_arrivals() {
    let mut script = Script::new(20);
    (script.streams, script.answer_tokens) = (16.0, Some(6000.0));
    (script.settings.min_replicas, script.has_gateway) = (20, true);
    script.run(300);
    script.scaler = Scaler::new(script.scaler.learned());
    assert_eq!(script.run(300), [20; 300]);
}

#[test]
fn nonsense_in_the_status_is_ignored() {
    let nonsense =
        Learned { cold_start_seconds: Some(-1.0), step_seconds: Some(1e300), ..Learned::default() };
    assert_eq!(Scaler::new(nonsense).learned(), Learned::default());
}

fn any_number() -> impl Strategy<Value = f64> {
    prop_oneof![4 => 0.0..5000.0, 2 => Just(0.0), 1 => any::<f64>(), 1 => Just(f64::NAN)]
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn whatever_is_read_the_size_is_within_limits_explained_and_comes_back_down(
        token_target in any::<bool>(),
        readings in prop::collection::vec((any_number(), any_number(), any_number(), any::<bool>()), 1..60),
    ) {
        let mut script = Script::new(3);
        script.answer_tokens = Some(20.0);
        if token_target {
            script.settings.target = Target::TokensInQueue(100.0);
        }
        for (held, queued, streams, unknown) in readings {
            let before = script.size();
            let pod = script.replicas.iter().position(|r| matches!(r.state, ReplicaState::Ready(_)));
            script.reading(pod.unwrap()).prefill_tokens_in_queue = queued;
            script.hold(held);
            (script.streams, script.gateway_unknown) = (streams, unknown);
            let decision = script.tick();
            prop_assert!((1..=40).contains(&decision.replicas));
            prop_assert!(!unknown || decision.replicas >= before);
            prop_assert_eq!(decision.reason.is_some(), decision.replicas != before);
            prop_assert!(!decision.reason.unwrap_or_default().contains("NaN"));
        }
        script.replicas.iter_mut().for_each(|replica| replica.state = fresh());
        script.hold(0.0);
        (script.streams, script.gateway_unknown) = (0.0, false);
        prop_assert_eq!(script.run(120)[119], 1);
    }
}
