use serde_json::{Value, json};
use weir_crds::ConditionType::ObjectiveMet;
use weir_metrics::{GatewayCounters, Histogram, Outcomes};

use super::world::World;
use crate::cluster::Pod;

/// Long enough for what was counted to reach status.
const SETTLE: u64 = 40;

pub(super) fn spec(max: u32) -> Value {
    json!({"autoscaling": {"maxReplicas": max, "objective": {"timeToFirstToken": "2s"}}})
}

pub(super) fn serving(flags: &[&str], spec: Value) -> World {
    let mut world = World::new(flags);
    world.gateway.as_mut().unwrap().counts_outcomes = true;
    world.apply("m", spec);
    world.run(SETTLE);
    world
}

fn counters(world: &mut World) -> &mut GatewayCounters {
    let held = world.gateway.as_mut().unwrap().models.entry("team/m".into()).or_default();
    held.counters.get_or_insert_default()
}

pub(super) fn gateway_judges(world: &mut World, requests: f64, late: f64, unavoidable: f64) {
    let counters = counters(world);
    counters.arrived.requests += requests;
    counters.outcomes = counters.outcomes + Outcomes { requests, late, unavoidable, slow: 0.0 };
}

/// The engine gives first tokens within 1 s, and within 1 to 5 s.
fn engine_times(world: &mut World, quick: f64, slow: f64) {
    let pod = world.pods("m", Pod::is_ready).remove(0);
    world.reading(&pod).served.prompt_tokens += quick + slow;
    let load = world.sidecars.get_mut(&pod).unwrap().as_mut().unwrap();
    let empty = Histogram { buckets: vec![(1.0, 0.0), (5.0, 0.0)], count: 0.0 };
    let histogram = load.first_token_seconds.get_or_insert(empty);
    histogram.buckets[0].1 += quick;
    histogram.buckets[1].1 += quick + slow;
    histogram.count += quick + slow;
}

fn attainment(world: &World) -> Option<&str> {
    world.status("m").objective.as_ref()?.attainment.as_deref()
}

#[track_caller]
fn expect_requests(world: &mut World, requests: u32) {
    world.run(SETTLE);
    world.expect("m", ObjectiveMet, "Unknown/TooFewRequests", &format!("there are {requests}."));
}

#[test]
fn the_condition_is_unknown_then_met_then_missed_and_goes_with_the_objective() {
    let mut world = serving(&[], spec(8));
    world.expect("m", ObjectiveMet, "Unknown/TooFewRequests", "takes 1000 recent requests");
    assert_eq!(attainment(&world), None);

    gateway_judges(&mut world, 2000.0, 10.0, 0.0);
    world.run(SETTLE);
    world.expect("m", ObjectiveMet, "True/Met", "of 99% with a first token within 2s.");
    assert_eq!(attainment(&world), Some("99.50%"));
    let metrics = world.metrics.registry.render();
    for series in [
        r#"weir_model_objective_attainment{model="m",namespace="team"} 0.995"#,
        r#"weir_model_objective_target_attainment{model="m",namespace="team"} 0.99"#,
        r#"{condition="ObjectiveMet",model="m",namespace="team"} 1"#,
    ] {
        assert!(metrics.contains(series), "{series}");
    }

    gateway_judges(&mut world, 100.0, 100.0, 0.0);
    world.run(SETTLE);
    world.expect("m", ObjectiveMet, "False/Missed:", "More replicas would have helped");
    assert!(world.events("Missed")[0].warning);

    world.apply("m", json!({"autoscaling": {"maxReplicas": 8}}));
    world.run(1);
    let status = world.status("m");
    assert_eq!((status.condition(ObjectiveMet), &status.objective), (None, &None));
    assert!(!world.metrics.registry.render().to_lowercase().contains("objectivemet"));
}

#[test]
fn a_miss_says_whether_a_higher_maximum_would_help() {
    for (unavoidable, reason, advice) in [
        (0.0, "False/MissedAtMaximum", "raise maxReplicas"),
        (100.0, "False/MissedAtAnySize", "would not help"),
    ] {
        let mut world = serving(&[], spec(1));
        gateway_judges(&mut world, 2000.0, 100.0, unavoidable);
        world.run(SETTLE);
        world.expect("m", ObjectiveMet, reason, advice);
    }
}

#[test]
fn histograms_judge_requests_that_no_gateway_does() {
    for (flags, is_old) in [(&["no gateway"][..], false), (&[], false), (&[], true)] {
        let mut world = serving(flags, spec(8));
        engine_times(&mut world, 0.0, 0.0);
        world.run(1);
        if is_old {
            world.gateway.as_mut().unwrap().counts_outcomes = false;
            counters(&mut world).arrived.requests += 2000.0;
        }
        // 2 s is a quarter of the way through the second bucket.
        engine_times(&mut world, 1980.0, 20.0);
        world.run(SETTLE);
        world.expect("m", ObjectiveMet, "True/Met", "");
        assert_eq!(attainment(&world), Some("99.25%"));
    }
}

#[test]
fn a_request_through_a_gateway_counts_once_whichever_reports_it_first() {
    for engine_at in [0, 3, 6] {
        let mut world = serving(&[], spec(8));
        engine_times(&mut world, 0.0, 0.0);
        world.run(1);
        for second in 0..=6 {
            if second == engine_at {
                engine_times(&mut world, 7.0, 0.0);
            }
            if second == 3 {
                gateway_judges(&mut world, 7.0, 0.0, 0.0);
            }
            world.run(1);
        }
        expect_requests(&mut world, 7);
    }
}

#[test]
fn histograms_are_not_believed_while_a_gateway_is_streaming_or_cannot_be_read() {
    let mut world = serving(&[], spec(8));
    engine_times(&mut world, 0.0, 0.0);
    counters(&mut world);
    let models = &mut world.gateway.as_mut().unwrap().models;
    models.values_mut().for_each(|held| held.requests_in_flight = 5.0);
    world.run(10);
    engine_times(&mut world, 5.0, 0.0);
    expect_requests(&mut world, 0);

    world.gateway = None;
    world.run(10);
    engine_times(&mut world, 5.0, 0.0);
    expect_requests(&mut world, 0);
}

#[test]
fn a_histogram_counts_only_what_it_gains_across_restarts_and_a_new_deadline() {
    let mut world = serving(&["no gateway"], spec(8));
    engine_times(&mut world, 500.0, 100.0);
    expect_requests(&mut world, 0);

    let mut stricter = spec(8);
    stricter["autoscaling"]["objective"]["timeToFirstToken"] = "1s".into();
    world.apply("m", stricter);
    engine_times(&mut world, 1.0, 0.0);
    expect_requests(&mut world, 0);

    world.sidecars.clear();
    engine_times(&mut world, 2.0, 0.0);
    world.run(1);
    engine_times(&mut world, 4.0, 0.0);
    expect_requests(&mut world, 4);
    assert_eq!(attainment(&world), Some("100.00%"));
}

#[test]
fn without_a_gateway_or_a_histogram_the_condition_says_that_nothing_measures() {
    let mut world = serving(&["no gateway"], spec(8));
    let pod = world.pods("m", Pod::is_ready).remove(0);
    world.reading(&pod).served.prompt_tokens = 100.0;
    world.run(SETTLE);
    world.expect("m", ObjectiveMet, "Unknown/NoSource", "Enable the chart's gateway");

    // A replica that has just restarted says nothing new.
    world.sidecars.clear();
    world.run(SETTLE);
    world.expect("m", ObjectiveMet, "Unknown/NoSource", "");
}

#[test]
fn attainment_adds_no_write_to_those_of_the_gauges_and_none_when_idle() {
    for (gauges_move, writes) in [(false, 19..=20), (true, 120..=120)] {
        let mut world = serving(&[], spec(1));
        gateway_judges(&mut world, 2000.0, 20.0, 0.0);
        world.run(SETTLE);
        world.writes.clear();
        let pod = world.pods("m", Pod::is_ready).remove(0);
        for second in 0..600 {
            // Attainment crosses its target every few seconds.
            gateway_judges(&mut world, 25.0, (second % 4 == 0).into(), 0.0);
            world.reading(&pod).tokens_in_batch += f64::from(gauges_move);
            world.run(1);
        }
        assert!(writes.contains(&world.count_writes("status")), "{}", world.count_writes("status"));
        assert!(world.count_writes("event") <= 20);

        world.run(SETTLE);
        world.writes.clear();
        world.run(3600);
        assert_eq!((world.writes.len(), world.count_writes("status")), (6, 6), "only heartbeats");
    }
}
