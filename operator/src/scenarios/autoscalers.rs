use std::time::Duration;

use serde_json::{Value, json};
use weir_crds::ConditionType::{Degraded, MetricsValid, Ready, ScalingLimited};

use super::scaling::autoscaled;
use super::world::{COLD_START, World};
use crate::cluster::{PreStop, TargetFault};
use crate::writes::{Failure, Write};

pub(super) fn spec(mode: &str, min: u32, max: u32) -> Value {
    let mut spec = autoscaled(min, max);
    spec["mode"] = mode.into();
    spec
}

/// The workload `w`, which permits its Autoscaler.
pub(super) fn permitted(replicas: u32, spec: Value) -> World {
    let mut world = World::new(&[]);
    world.add_workload("w", replicas, spec);
    world.permit("w");
    world
}

fn queue(world: &mut World, tokens: f64) {
    for pod in world.user_pods("w") {
        let reading = world.reading(&pod);
        (reading.prefill_tokens_in_queue, reading.requests_waiting) = (tokens, tokens / 100.0);
    }
}

#[test]
fn observing_recommends_in_status_and_in_the_gauge_and_writes_nothing_to_the_workload() {
    let mut world = permitted(2, spec("Observe", 1, 8));
    queue(&mut world, 2500.0);
    world.run(10);
    world.expect_active("w", "False/Observing", "writes nothing to Deployment w");
    world.expect("w", Ready, "True/Serving", "2 of 2");
    assert_eq!(world.status("w").desired_replicas, 5);
    assert!(world.status("w").last_scale.as_ref().unwrap().reason.starts_with("Recommended"));
    let gauge = r#"weir_model_desired_replicas{model="w",namespace="team"} 5"#;
    assert!(world.metrics.registry.render().contains(gauge));
    queue(&mut world, 0.0);
    world.run(300);
    assert_eq!(world.status("w").desired_replicas, 1);
    assert_eq!((world.actions(), world.events("ScaledUp").len()), (0, 0));
}

#[test]
fn scaling_grows_and_then_takes_the_idlest_pod() {
    let mut world = permitted(1, spec("Scale", 1, 3));
    queue(&mut world, 50_000.0);
    world.run(COLD_START + 5);
    world.expect_active("w", "True/Scaling", "Deployment w");
    assert_eq!((world.workload_size("w"), world.events("ScaledUp").len()), (3, 1));
    queue(&mut world, 0.0);
    let busy = world.user_pods("w").remove(0);
    world.reading(&busy).requests_running = 3.0;
    world.run(300);
    assert_eq!(world.user_pods("w"), [busy]);
}

#[test]
fn a_kind_that_chooses_its_own_victims_has_no_pod_marked() {
    let mut world = permitted(3, spec("Scale", 1, 3));
    world.target("w").resource.kind = "StatefulSet".into();
    world.run(300);
    assert_eq!((world.workload_size("w"), world.count_writes("deletion_cost")), (1, 0));
}

#[test]
fn each_rival_is_named_and_the_workload_is_taken_over_at_its_size_when_the_last_has_gone() {
    let mut world = World::new(&[]);
    let mut older = spec("Scale", 1, 8);
    older["scaleTargetRef"] = json!({"name": "w"});
    world.add_workload("older", 0, older);
    world.run(1);
    world.add_workload("w", 5, spec("Scale", 1, 8));
    world.permit("w");
    world.target("w").model = Some("chat".into());
    let expect = |world: &mut World, rival: &str| {
        world.run(100);
        world.expect_active("w", "False/Rival", rival);
        assert_eq!((world.actions(), world.status("w").desired_replicas), (0, 1));
    };
    expect(&mut world, "Model chat");
    world.target("w").model = None;
    world.add_hpa("w", json!([]));
    expect(&mut world, "HorizontalPodAutoscaler theirs");
    let keda =
        json!({"apiVersion": "keda.sh/v1alpha1", "kind": "ScaledObject", "name": "s", "uid": "u"});
    world.add_hpa("w", json!([keda]));
    expect(&mut world, "ScaledObject s");
    world.cluster.hpas.clear();
    expect(&mut world, "Autoscaler older");

    world.target("w").replicas = 6;
    world.cluster.autoscalers.retain(|key, _| key.name == "w");
    world.run(30);
    world.expect_active("w", "True/Scaling", "");
    assert_eq!((world.workload_size("w"), world.status("w").desired_replicas), (6, 6));
    world.run(300);
    assert_eq!(world.workload_size("w"), 1);
}

#[test]
fn only_a_workload_that_the_gateway_fronts_goes_to_zero_and_is_woken() {
    let mut spec = spec("Scale", 0, 4);
    let mut world = permitted(2, spec.clone());
    // A gateway that does not answer is nothing to a workload that it does not front.
    let gateway = world.gateway.take();
    world.run(600);
    world.expect("w", ScalingLimited, "True/NoGateway", "spec.servedNames");
    assert_eq!(world.workload_size("w"), 1);

    (world.gateway, spec["servedNames"]) = (gateway, json!(["chat"]));
    world.autoscale("w", spec);
    world.run(100);
    world.expect("w", Ready, "True/ScaledToZero", "");
    world.hold("w", 100.0);
    world.run(1);
    assert_eq!(world.workload_size("w"), 1);
}

#[test]
fn pods_that_cannot_be_read_change_no_size_even_outside_the_limits() {
    for (replicas, min, max) in [(5, 1, 2), (1, 3, 4)] {
        let mut world = permitted(replicas, spec("Scale", min, max));
        world
            .user_pods("w")
            .iter()
            .for_each(|pod| world.break_contract(pod, "a metric is renamed"));
        world.run(600);
        world.expect("w", MetricsValid, "False/ContractBroken", "renamed");
        assert_eq!(world.actions(), 0);
        let observed = world.status("w").usage.as_ref().unwrap();
        assert_eq!(observed.current.replicas, replicas as i32);
    }
}

#[test]
fn a_missing_target_is_degraded_and_has_no_gauge_for_another_autoscaler_to_follow() {
    let mut world = permitted(2, spec("Scale", 2, 4));
    world.run(5);
    world.tracked("w").target = Some(Err(TargetFault::NotFound));
    world.tracked("w").pods.clear();
    world.run(5);
    world.expect("w", Degraded, "True/TargetNotFound", "Correct spec.scaleTargetRef");
    world.expect("w", Ready, "False/TargetNotFound", "");
    assert_eq!((world.actions(), world.status("w").desired_replicas), (0, 2));
    assert!(!world.metrics.registry.render().contains("weir_model_desired_replicas{"));
}

#[test]
fn a_refused_write_is_reported_and_tried_again() {
    let mut world = permitted(1, spec("Scale", 2, 4));
    world.refuse = |_, write| {
        matches!(write, Write::ScaleTarget { .. }).then(|| Failure::Rejected("a policy".into()))
    };
    world.run(5);
    world.expect("w", Degraded, "True/ScaleRefused", "a policy");
    world.refuse = |_, _| None;
    world.run(15);
    world.expect("w", Degraded, "False/Healthy", "");
    assert_eq!(world.workload_size("w"), 2);
}

#[test]
fn pods_that_would_cut_their_streams_are_warned_of_with_the_fix() {
    let seconds = Duration::from_secs;
    for (pre_stop, grace, expected) in [
        (PreStop::None, 600, "False/StreamsWouldBeCut: A pod that is removed has 0 s"),
        (
            PreStop::Sleep(seconds(120)),
            20,
            "False/StreamsWouldBeCut: A pod that is removed has 20 s",
        ),
        (PreStop::Sleep(seconds(120)), 130, "True/Drains: A pod that is removed has 120 s"),
    ] {
        let mut world = permitted(1, spec("Scale", 1, 4));
        let user = world.tracked("w").pods.values_mut().next().unwrap().user.as_mut().unwrap();
        (user.pre_stop, user.grace) = (pre_stop, seconds(grace));
        world.run(2);
        let condition = world.condition_named("w", "ScaleDownSafe");
        assert!(condition.starts_with(expected), "{condition}");
        let warnings = world.events("StreamsWouldBeCut");
        assert_eq!(warnings.len(), usize::from(expected.starts_with("False")));
        assert!(warnings.iter().all(|warning| warning.note.contains("preStop")));
    }
}

#[test]
fn a_scaled_workload_shares_a_gpu_budget_with_models_and_an_observed_one_does_not() {
    let mut world = World::new(&["--gpu-budget=default=4"]);
    world.add_workload("w", 3, spec("Observe", 3, 8));
    world.permit("w");
    world.apply("m", json!({"gpus": 1, "replicas": 2, "budgetPriority": 1}));
    world.run(60);
    assert_eq!((world.size("m"), world.workload_size("w")), (2, 3));
    world.autoscale("w", spec("Scale", 3, 8));
    world.run(60);
    assert_eq!((world.size("m"), world.workload_size("w")), (2, 2));
    world.expect("w", ScalingLimited, "True/GpuBudget", "The Autoscaler asks for 3");
}

#[test]
fn usage_survives_a_restart_and_an_idle_workload_causes_no_writes() {
    let mut world = permitted(4, spec("Observe", 1, 8));
    world.run(600);
    world.writes.clear();
    world.run(600);
    assert_eq!(world.writes, []);
    world.restart_operator(&[]);
    world.run(600);
    world.target("w").replicas = 5;
    world.run(2);
    let observed = world.status("w").usage.as_ref().unwrap().observed.unwrap();
    assert_eq!((observed.seconds, observed.used.gpu_seconds), (1801, 4 * 1801));
    // The forecast gave up three replicas after scaleDownDelay, and did not take them back.
    let extra = observed.predicted.unwrap().replica_seconds - 1801;
    assert!((3 * 30..3 * 45).contains(&extra), "{extra}");
}

#[test]
fn a_forecast_is_bounded_by_the_real_fleet_whatever_the_minimum() {
    let mut world = permitted(1, spec("Observe", 10_000, 10_000));
    world.run(5);
    assert_eq!(world.status("w").usage.as_ref().unwrap().predicted.unwrap().replicas, 68);
}

#[test]
fn a_model_whose_crd_predates_usage_still_gets_its_status() {
    let mut world = World::new(&[]);
    world.refuse = |_, write| {
        let refusal = Failure::Rejected(".status.usage: field not declared in schema".into());
        matches!(write, Write::Status(status) if status.usage.is_some()).then_some(refusal)
    };
    world.apply("m", json!({}));
    world.run(COLD_START + 10);
    world.expect("m", Ready, "True", "");
}
