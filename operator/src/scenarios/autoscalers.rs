use std::time::Duration;

use serde_json::{Value, json};
use weir_crds::ConditionType::{Degraded, MetricsValid, Ready, ScalingLimited};
use weir_crds::Reason;

use super::scaling::autoscaled;
use super::world::{COLD_START, World};
use crate::cluster::{Phase, PreStop, TargetFault};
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
    world.add_workload("w", 5, spec("Scale", 1, 8));
    world.permit("w");
    world.target("w").model = Some("chat".into());
    let expect = |world: &mut World, rival: &str| {
        world.run(100);
        world.expect_active("w", "False/Rival", rival);
        world.expect_active("w", "False/Rival", "at once to what maxReplicas and any GPU budget");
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

    world.target("w").replicas = 6;
    world.cluster.hpas.clear();
    world.run(30);
    world.expect_active("w", "True/Scaling", "");
    assert_eq!((world.workload_size("w"), world.status("w").desired_replicas), (6, 6));
    world.run(300);
    assert_eq!(world.workload_size("w"), 1);
}

#[test]
fn a_takeover_cuts_a_workload_to_max_replicas_at_once() {
    let mut world = permitted(6, spec("Scale", 1, 4));
    world.add_hpa("w", json!([]));
    world.run(30);
    world.cluster.hpas.clear();
    world.run(5);
    assert_eq!(world.workload_size("w"), 4);
}

#[test]
fn an_older_autoscaler_that_is_not_permitted_stops_no_other_and_names_the_permitted_one() {
    let mut world = World::new(&[]);
    let mut older = spec("Scale", 1, 8);
    older["scaleTargetRef"] = json!({"name": "w"});
    world.add_workload("older", 0, older);
    world.run(1);
    world.add_workload("w", 1, spec("Scale", 2, 8));
    world.permit("w");
    world.target("older").permits = Some("w".into());
    world.run(5);
    world.expect_active("w", "True/Scaling", "");
    assert_eq!(world.workload_size("w"), 2);
    world.expect_active("older", "False/Rival", "Autoscaler w has the same target");
    world.expect_active("older", "False/Rival", "weir.dev/autoscaler=older");
}

#[test]
fn an_outage_without_the_gateway_changes_no_size_and_books_no_saving() {
    let failing = Phase::Failing { reason: Reason::ContainerFailed, cause: "it crashes".into() };
    // `None` is a selector that matches no pod.
    for phase in [Some(failing), Some(Phase::Starting), None] {
        for mode in ["Scale", "Observe"] {
            let mut world = permitted(4, spec(mode, 1, 8));
            world.run(5);
            let serving = world.tracked("w").pods.clone();
            for _ in 0..600 {
                let pods = &mut world.tracked("w").pods;
                match &phase {
                    Some(phase) => pods.values_mut().for_each(|pod| pod.phase = phase.clone()),
                    None => pods.clear(),
                }
                world.run(1);
            }
            assert_eq!((world.actions(), world.status("w").desired_replicas), (0, 4));
            let usage = world.status("w").usage.clone().unwrap();
            assert!(!usage.is_forecast && usage.predicted.is_none_or(|it| it == usage.current));
            assert!(usage.observed.is_none_or(|totals| totals.forecast_seconds <= 5));

            world.tracked("w").pods = serving;
            world.run(20);
            assert_eq!(world.actions(), 0, "clients have had no time to come back");
        }
    }
}

#[test]
fn a_users_own_deletion_costs_are_kept_and_decide_which_pod_leaves() {
    let mut world = permitted(3, spec("Scale", 2, 3));
    let costs = [Some(100), Some(-1), Some(-5)];
    let pods = world.tracked("w").pods.values_mut();
    pods.zip(costs).for_each(|(pod, cost)| pod.deletion_cost = cost);
    world.run(300);
    let left: Vec<_> = world.tracked("w").pods.values().map(|pod| pod.deletion_cost).collect();
    assert_eq!((&left[..], world.count_writes("deletion_cost")), (&costs[..2], 0));
}

#[test]
fn a_new_leader_wipes_the_marks_of_a_shrink_that_was_called_off() {
    let mut world = permitted(3, spec("Scale", 1, 2));
    let is_marked =
        |world: &mut World| world.tracked("w").pods.values().any(|it| it.deletion_cost.is_some());
    world.run(1);
    assert!(is_marked(&mut world));
    world.restart_operator(&[]);
    world.autoscale("w", spec("Scale", 3, 3));
    world.run(5);
    assert!(!is_marked(&mut world) && world.workload_size("w") == 3);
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
fn usage_survives_a_restart_and_an_idle_workload_writes_only_a_heartbeat() {
    let mut world = permitted(4, spec("Observe", 1, 8));
    world.run(600);
    world.writes.clear();
    world.run(600);
    assert_eq!((world.writes.len(), world.count_writes("status")), (1, 1));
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
fn the_time_in_which_no_operator_ran_is_not_counted() {
    let mut world = permitted(4, spec("Observe", 1, 8));
    world.run(100);
    world.second += 7 * 86_400;
    world.restart_operator(&[]);
    world.run(1);
    let usage = world.status("w").usage.as_ref().unwrap();
    let counted = usage.observed.unwrap().seconds;
    assert!((900..=1000).contains(&counted), "{counted}");
    assert_eq!(counted + usage.unrecorded_seconds, 7 * 86_400 + 100);
}

#[test]
fn idle_fleets_spread_their_heartbeats_over_the_period() {
    let mut world = World::new(&[]);
    (0..20).for_each(|index| world.apply(&format!("m{index}"), json!({"replicas": 0})));
    world.run(600);
    let mut writes_in_a_second = || {
        world.writes.clear();
        world.run(1);
        world.writes.len()
    };
    let each: Vec<_> = (0..600).map(|_| writes_in_a_second()).collect();
    assert_eq!(each.iter().sum::<usize>(), 20);
    assert!(each.iter().all(|writes| *writes <= 2));
}

#[test]
fn a_forecast_records_for_how_long_it_assumed_the_cold_start() {
    let mut world = permitted(1, spec("Observe", 1, 8));
    // The age of a pod that has restarted is no cold start.
    world.tracked("w").pods.values_mut().for_each(|pod| pod.restarted = true);
    world.run(100);
    assert!(world.status("w").usage.as_ref().unwrap().assumes_cold_start);
    world.target("w").replicas = 2;
    world.run(700);
    let usage = world.status("w").usage.as_ref().unwrap();
    let totals = usage.observed.unwrap();
    assert!(!usage.assumes_cold_start && totals.forecast_seconds + 5 >= totals.seconds);
    assert!((115..=125).contains(&totals.assumed_cold_start_seconds), "{totals:?}");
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
