use serde_json::{Value, json};
use weir_crds::ConditionType::{Degraded, Ready, ScalingLimited};

use super::scaling::autoscaled;
use super::world::{BAD_FLAG, COLD_START, World};
use crate::cluster::{Phase, Pod};
use crate::writes::{Failure, Write};

pub(super) fn with_flag(mut spec: Value, flag: &str) -> Value {
    spec["engine"] = json!({"args": [flag]});
    spec
}

fn broken() -> World {
    let mut world = World::serving(autoscaled(1, 5));
    world.apply("m", with_flag(autoscaled(1, 5), BAD_FLAG));
    world.run(10);
    world
}

/// The pods that are Ready, and those that fail.
fn split(world: &World) -> (usize, usize) {
    let failing = world.pods("m", |pod| matches!(pod.phase, Phase::Failing { .. }));
    (world.pods("m", Pod::is_ready).len(), failing.len())
}

#[test]
fn growth_goes_to_the_working_spec_and_the_broken_one_holds_one_pod_across_restarts() {
    for restart_every in [1000, 13] {
        let mut world = broken();
        world.hold("m", 5e6);
        for _ in 0..300 {
            world.run(1);
            assert!(world.status("m").updated_replicas <= 1);
            world.expect("m", Degraded, "True/RolloutFailed", BAD_FLAG);
            if world.second.is_multiple_of(restart_every) {
                world.restart_operator(&[]);
            }
        }
        assert_eq!(split(&world), (5, 1));
        world.expect("m", Ready, "True/RolloutFailed", "5 of 5");
        world.expect("m", ScalingLimited, "True/MaxReplicas", "");
        assert!(world.events("EditReverted").is_empty());
    }
}

#[test]
fn growth_that_went_to_the_new_spec_before_it_failed_is_moved_to_the_working_one() {
    let mut world = World::serving(json!({}));
    world.apply("m", with_flag(json!({"replicas": 5}), BAD_FLAG));
    world.run(3);
    assert_eq!(world.status("m").updated_replicas, 5);
    world.run(2 * COLD_START);
    assert_eq!(split(&world), (5, 1));
    let before = world.actions();
    world.run(600);
    assert_eq!(world.actions(), before, "it is at rest");
}

#[test]
fn the_fleet_also_shrinks_and_wakes_from_zero_on_the_working_spec() {
    let mut world = broken();
    for replicas in [3, 1, 0, 2] {
        world.apply("m", with_flag(json!({"replicas": replicas}), BAD_FLAG));
        world.run(2 * COLD_START);
        assert_eq!(split(&world), (replicas, replicas.min(1)));
    }
}

#[test]
fn a_fixed_or_reverted_spec_rolls_out_by_itself() {
    for spec in [with_flag(autoscaled(1, 5), "--threads=2"), autoscaled(1, 5)] {
        let mut world = broken();
        world.hold("m", 5e6);
        world.run(100);
        world.restart_operator(&[]);
        world.apply("m", spec);
        world.run(8 * COLD_START);
        assert_eq!((split(&world), world.status("m").updated_replicas), ((5, 0), 5));
        world.expect("m", Degraded, "False/Healthy", "");
    }
}

#[test]
fn a_fault_that_is_fixed_outside_the_spec_ends_when_the_canary_is_ready() {
    let mut world = broken();
    world.hold("m", 5e6);
    world.run(100);
    world.crashes_on_bad_flag = false;
    let pods = world.entry("m").pods.values_mut();
    pods.filter(|pod| !pod.is_ready()).for_each(|pod| pod.phase = Phase::Starting);
    world.run(8 * COLD_START);
    assert_eq!((split(&world), world.status("m").updated_replicas), ((5, 0), 5));
    world.expect("m", Ready, "True/Serving", "");
}

#[test]
fn a_model_with_no_room_to_surge_or_with_a_newer_invalid_spec_gets_no_canary() {
    for more in
        [json!({"rollout": {"maxSurge": 0}}), json!({"resources": {"limits": {"cpu": "x"}}})]
    {
        let mut world = broken();
        let mut spec = with_flag(more, BAD_FLAG);
        spec["replicas"] = 3.into();
        world.apply("m", spec);
        world.run(3 * COLD_START);
        assert_eq!(split(&world), (3, 0));
        world.expect("m", Degraded, "True", BAD_FLAG);
    }
}

#[test]
fn a_fleet_whose_working_template_cannot_be_restored_still_scales_and_says_so() {
    let mut world = broken();
    world.refuse = |_, write| {
        matches!(write, Write::Restore { .. }).then(|| Failure::Rejected("forbidden".into()))
    };
    world.apply("m", with_flag(json!({"replicas": 3}), BAD_FLAG));
    world.run(20);
    assert_eq!(world.size("m"), 3);
    world.expect("m", Degraded, "True/WriteRefused", "working pod template: forbidden");
}
