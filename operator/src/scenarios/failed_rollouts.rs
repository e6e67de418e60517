use serde_json::{Value, json};
use weir_crds::ConditionType::{Degraded, Ready, ScalingLimited};

use super::released::upgraded;
use super::scaling::autoscaled;
use super::world::{BAD_FLAG, COLD_START, World};
use crate::cluster::{FailedPod, Phase, Pod};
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

#[test]
fn a_blocked_rollout_goes_on_without_surge_however_long_the_old_pod_drains() {
    let mut world = World::serving(autoscaled(2, 2));
    let mut spec = with_flag(autoscaled(2, 2), "--threads=2");
    world.fate = Some(Phase::Unschedulable("Insufficient nvidia.com/gpu".into()));
    world.apply("m", spec.clone());
    world.run(150);
    world.expect("m", Degraded, "True/RolloutBlocked", "maxSurge: 0");

    spec["rollout"] = json!({"maxSurge": 0});
    world.apply("m", spec);
    world.run(3);
    let old = world.pods("m", Pod::is_ready).remove(0);
    world.entry("m").pods.get_mut(&old).unwrap().phase = Phase::Draining;
    world.run(300);
    world.entry("m").pods.remove(&old);
    world.run(3);
    world.fate = None;
    let pods = world.entry("m").pods.values_mut();
    pods.filter(|pod| !pod.is_ready()).for_each(|pod| pod.phase = Phase::Starting);
    world.run(4 * COLD_START);
    assert_eq!((split(&world), world.status("m").updated_replicas), ((2, 0), 2));
}

#[test]
fn without_surge_the_condition_says_how_to_retry_and_that_works() {
    let mut world = broken();
    let mut spec = with_flag(json!({"replicas": 2, "rollout": {"maxSurge": 0}}), BAD_FLAG);
    world.apply("m", spec.clone());
    world.run(3 * COLD_START);
    world.crashes_on_bad_flag = false;
    world.expect("m", Degraded, "True/RolloutFailed", "to retry, change an annotation");
    spec["podTemplate"] = json!({"metadata": {"annotations": {"try": "2"}}});
    world.apply("m", spec);
    world.run(4 * COLD_START);
    assert_eq!((split(&world), world.status("m").updated_replicas), ((2, 0), 2));
}

#[test]
fn both_names_of_the_service_account_are_applied_so_that_a_revert_can_clear_them() {
    for field in ["serviceAccountName", "serviceAccount"] {
        let mut world = World::serving(json!({"podTemplate": {"spec": {field: "reader"}}}));
        let pod = &world.template("m")["spec"];
        assert_eq!([&pod["serviceAccountName"], &pod["serviceAccount"]], ["reader"; 2]);
        world.apply("m", json!({}));
        world.run(1);
        let pod = &world.template("m")["spec"];
        assert_eq!((pod.get("serviceAccountName"), &pod["serviceAccount"]), (None, &json!("")));
    }
}

#[test]
fn a_backlog_is_sized_as_if_there_were_no_canary() {
    let spec = json!({"autoscaling": {"minReplicas": 1, "maxReplicas": 50}});
    let [healthy, broken] = [spec.clone(), with_flag(spec.clone(), BAD_FLAG)].map(|next| {
        let mut world = World::serving(spec.clone());
        world.stored_status("m").as_mut().unwrap().learned =
            upgraded().status("chat").learned.clone();
        world.restart_operator(&[]);
        world.apply("m", next);
        // Long enough ago that its arrival is no demand.
        world.pause("m", Some("1"));
        world.hold("m", 5e6);
        world.run(900);
        world.pause("m", None);
        world.run(1);
        world.status("m").desired_replicas
    });
    assert!(healthy > 2 && broken == healthy, "{healthy} and {broken}");
}

#[test]
fn the_budget_counts_the_working_specs_gpus_once_even_from_zero() {
    for (working, failing, granted) in [(4, 1, 2), (1, 64, 8), (1, 0, 8)] {
        let spec = |gpus, replicas, args: &[&str]| json!({"engine": {"type": "VLLM", "args": args}, "gpus": gpus, "replicas": replicas});
        let flags = ["--gpu-budget=default=8"];
        let mut world = World::new(&flags);
        world.apply("m", spec(working, 1, &[]));
        world.run(2 * COLD_START);
        for replicas in [1, 0, 9] {
            world.apply("m", spec(failing, replicas, &[BAD_FLAG]));
            for _ in 0..5 * COLD_START {
                world.run(1);
                assert!(world.size("m") <= granted, "{working} to {failing}");
            }
            world.restart_operator(&flags);
        }
        assert_eq!(split(&world).0 as u64, granted, "{working} to {failing}");
    }
}

#[test]
fn growth_goes_to_the_working_spec_when_nodes_evict_the_new_pods() {
    let mut world = World::serving(json!({}));
    let working = world.entry("m").pods.values().next().unwrap().template.clone();
    world.apply("m", with_flag(json!({}), "--threads=2"));
    world.run(2);
    let name = world.pods("m", |pod| !pod.is_ready()).remove(0);
    let Pod { created, template, .. } = world.entry("m").pods.remove(&name).unwrap();
    let cause = "Evicted: low on ephemeral-storage".to_owned();
    world.entry("m").failed_pods.insert(name, FailedPod { created, template, cause });
    world.run(2);
    world.apply("m", with_flag(json!({"replicas": 4}), "--threads=2"));
    world.run(15);
    assert_eq!(world.pods("m", |pod| pod.template == working).len(), 4);
    world.expect("m", Degraded, "True/RolloutFailed", "ephemeral-storage");
}
