use serde_json::{Value, json};
use weir_crds::ConditionType::{Degraded, Ready, ScalingLimited};

use super::world::{COLD_START, World};
use crate::cluster::{Phase, Pod};
use crate::writes::Write;

pub(super) fn autoscaled(min: u32, max: u32) -> Value {
    json!({"autoscaling": {
        "minReplicas": min,
        "maxReplicas": max,
        "targetTokensInQueue": 1000,
        "scaleDownDelay": "30s",
        "idleTimeout": "1m",
        "provisionTimeout": "2m",
    }})
}

/// An idle autoscaled fleet of three, which the autoscaler is about to shrink.
pub(super) fn oversized() -> World {
    let mut world = World::serving(autoscaled(3, 8));
    world.apply("m", autoscaled(1, 8));
    world
}

#[test]
fn a_backlog_at_the_gateway_grows_the_fleet_within_two_rounds_and_status_says_why() {
    let mut world = World::serving(autoscaled(1, 8));
    world.hold("m", 500_000.0);
    world.run(2);
    assert!(world.size("m") > 1);
    let scale = world.status("m").recent_scales.last().unwrap();
    assert_eq!(scale.from, 1);
    assert!(scale.reason.contains(|c: char| c.is_ascii_digit()), "{}", scale.reason);
    assert!(world.events("ScaledUp")[0].note.ends_with(&scale.reason));
}

#[test]
fn a_model_held_back_by_its_maximum_says_so() {
    let mut world = World::serving(autoscaled(1, 2));
    world.hold("m", 5e6);
    world.run(60);
    assert_eq!(world.size("m"), 2);
    world.expect("m", ScalingLimited, "True/MaxReplicas", "maxReplicas");
    assert!(world.events("MaxReplicas")[0].warning);
}

/// <https://github.com/volcano-sh/kthena/issues/1589>
#[test]
fn kthena_1589_the_idlest_pod_is_marked_some_rounds_before_the_count_falls() {
    let mut world = World::serving(json!({"replicas": 3}));
    let pods = world.pods("m", Pod::is_ready);
    world.reading(&pods[0]).requests_running = 5.0;
    world.reading(&pods[1]).requests_running = 1.0;
    world.reading(&pods[2]).requests_running = 9.0;
    world.apply("m", json!({"replicas": 2}));
    world.run(2);
    assert_eq!(world.pods("m", |pod| pod.deletion_cost.is_some()), [pods[1].clone()]);
    assert_eq!(world.size("m"), 3);
    world.run(1);
    assert_eq!(world.pods("m", Pod::is_draining), [pods[1].clone()]);
}

#[test]
fn a_shrink_that_is_called_off_leaves_no_mark() {
    let mut world = World::serving(json!({"replicas": 3}));
    world.apply("m", json!({"replicas": 1}));
    world.run(1);
    world.apply("m", json!({"replicas": 3}));
    world.run(5);
    assert_eq!(world.count_writes("scale"), 0);
    assert!(world.pods("m", |pod| pod.deletion_cost.is_some()).is_empty());
}

/// <https://github.com/superlinked/sie/issues/293>
#[test]
fn sie_293_a_model_woken_from_zero_stays_up_while_it_loads() {
    let mut spec = autoscaled(0, 4);
    spec["autoscaling"]["idleTimeout"] = "10s".into();
    spec["autoscaling"]["scaleDownDelay"] = "1s".into();
    let mut world = World::serving(spec);
    world.run_until("resting at zero", |world| world.pods("m", |_| true).is_empty());
    world.expect("m", Ready, "True/ScaledToZero", "");

    world.hold("m", 20.0);
    world.run(1);
    assert_eq!(world.size("m"), 1);
    world.expect("m", Ready, "False/Starting", "");
    world.hold("m", 0.0);
    world.run(COLD_START + 2);
    world.expect("m", Ready, "True/Serving", "");
}

#[test]
fn without_a_gateway_to_wake_it_a_model_keeps_a_replica() {
    let mut world = World::new(&["no gateway"]);
    world.apply("m", autoscaled(0, 4));
    world.run(400);
    assert_eq!(world.size("m"), 1);
    world.expect("m", ScalingLimited, "True/NoGateway", "");
}

/// <https://github.com/ai-dynamo/dynamo/issues/14251>
#[test]
fn dynamo_14251_an_unschedulable_pod_is_reported_and_is_the_first_to_go() {
    let mut world = World::serving(autoscaled(1, 4));
    let serving = world.pods("m", Pod::is_ready);
    world.fate = Some(Phase::Unschedulable("Insufficient nvidia.com/gpu".into()));
    world.apply("m", autoscaled(2, 4));
    world.run(100);
    world.expect("m", ScalingLimited, "False", "");
    world.run(30);
    world.expect("m", ScalingLimited, "True/Unschedulable", "");

    world.apply("m", autoscaled(1, 4));
    world.run_until("a shrink", |world| world.size("m") == 1);
    assert_eq!(world.pods("m", |pod| !pod.is_draining()), serving);
}

/// <https://github.com/vllm-project/semantic-router/issues/4058>
#[test]
fn semantic_router_4058_neither_a_restart_nor_a_new_spec_resets_the_count() {
    let mut world = oversized();
    world.restart_operator(&[]);
    let mut spec = autoscaled(1, 8);
    spec["drainTimeout"] = "1m".into();
    world.apply("m", spec);
    world.writes.clear();
    world.run(10);
    assert_eq!((world.count_writes("apply"), world.size("m")), (1, 3));
}

/// <https://github.com/kedacore/keda/issues/5572>
#[test]
fn keda_5572_syncing_the_spec_from_git_undoes_no_scale_up() {
    let mut world = World::serving(autoscaled(1, 4));
    world.hold("m", 5e6);
    world.run_until("full size", |world| world.size("m") == 4);
    world.writes.clear();
    let mut synced = autoscaled(1, 4);
    synced["replicas"] = 1.into();
    world.apply("m", synced);
    world.run(10);
    assert!(
        world.writes.iter().all(|(_, write)| matches!(write, Write::Status(_) | Write::Event(_)))
    );
}

#[test]
fn a_pause_holds_the_fleet_against_demand_until_it_is_lifted() {
    let mut world = World::serving(autoscaled(1, 4));
    world.pause("m", Some("2"));
    world.hold("m", 5e6);
    world.run(60);
    assert_eq!(world.size("m"), 2);
    world.expect("m", ScalingLimited, "True/Paused", "2 replicas");
    world.pause("m", None);
    world.run_until("full size", |world| world.size("m") == 4);
}

#[test]
fn a_mistyped_pause_still_holds_the_fleet_and_is_reported() {
    let mut world = oversized();
    world.pause("m", Some("three"));
    world.run(400);
    assert_eq!(world.size("m"), 3);
    world.expect("m", Degraded, "True/InvalidPause", "\"three\"");
}

#[test]
fn a_cold_start_is_timed_from_creation_to_ready_and_survives_a_restart_at_zero() {
    let mut world = World::serving(autoscaled(0, 4));
    assert_eq!(world.status("m").cold_start_seconds, Some(COLD_START as f64));
    assert_eq!(world.status("m").model_load_seconds, Some(12.5));
    world.run_until("resting at zero", |world| world.pods("m", |_| true).is_empty());
    let learned = world.status("m").learned.clone().unwrap();
    world.restart_operator(&[]);
    world.run(120);
    assert_eq!((world.size("m"), &world.status("m").learned), (0, &Some(learned)));
    let planned = r#"weir_model_cold_start_seconds{model="m",namespace="team"} 2"#;
    assert!(world.metrics.registry.render().contains(planned));
}
