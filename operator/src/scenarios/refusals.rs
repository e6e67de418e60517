//! What runs differs from what was asked for, and a condition says why.

use serde_json::json;
use weir_crds::ConditionType::{Degraded, Ready};
use weir_crds::Reason;

use super::scaling::autoscaled;
use super::world::World;
use crate::cluster::{ChildKind, Phase};
use crate::writes::{Failure, Write};

#[test]
fn a_quantity_that_does_not_parse_is_named() {
    let mut world = World::new(&[]);
    world.apply("m", json!({"resources": {"limits": {"memory": "2GB"}}}));
    world.run(1);
    world.expect("m", Ready, "False/InvalidSpec", "resources.limits.memory must be a quantity");
    world.expect("m", Degraded, "True/InvalidSpec", "\"2GB\"");
}

#[test]
fn a_lora_adapter_in_served_names_is_refused_and_in_adapter_names_is_served() {
    let engine = json!({"type": "VLLM", "args": ["--enable-lora", "--lora-modules", "sql=/sql"]});
    let mut world = World::serving(json!({"engine": engine, "servedNames": ["m", "sql"]}));
    world.expect("m", Ready, "False/InvalidSpec", "from servedNames to adapterNames");
    world.apply("m", json!({"engine": engine, "adapterNames": ["sql"]}));
    world.run(30);
    world.expect("m", Ready, "True/Serving", "");
    assert_eq!(world.status("m").served_names, ["m", "sql"]);
}

#[test]
fn kubectl_scale_on_an_autoscaled_model_is_said_to_be_ignored() {
    let mut world = World::serving(autoscaled(1, 4));
    let mut spec = autoscaled(1, 4);
    spec["replicas"] = 3.into();
    world.apply("m", spec);
    world.run(2);
    world.expect("m", Degraded, "False/ReplicasIgnored", "paused-replicas");
    assert!(world.events("ReplicasIgnored")[0].warning);
}

#[test]
fn a_refused_scale_is_a_condition_makes_no_event_and_blocks_no_other_write() {
    let mut world = World::serving(json!({}));
    world.refuse = |_, write| {
        let count = match write {
            Write::Scale { replicas } => u64::from(*replicas),
            Write::Apply { manifest, .. } => manifest["spec"]["replicas"].as_u64()?,
            _ => return None,
        };
        (count > 1).then(|| Failure::Rejected("at most one replica".into()))
    };
    world.apply("m", json!({"replicas": 3, "engine": {"image": "newer"}}));
    world.run(60);
    world.expect("m", Degraded, "True/ScaleRefused", "at most one replica");
    assert_eq!((world.events("ScaledUp").len(), world.engine_image("m")), (0, "newer"));

    world.refuse = |_, _| None;
    world.run(12);
    assert_eq!((world.size("m"), world.events("ScaledUp").len()), (3, 1));
    world.expect("m", Degraded, "False/Healthy", "");
}

#[test]
fn a_write_that_keeps_failing_with_a_server_error_is_reported() {
    let mut world = World::new(&[]);
    world.refuse = |_, write| {
        let is_deployment = matches!(write, Write::Apply { kind: ChildKind::Deployment, .. });
        is_deployment.then(|| Failure::Unavailable("failed calling webhook".into()))
    };
    world.apply("m", json!({}));
    world.run(5);
    world.expect("m", Degraded, "False", "");
    world.run(10);
    world.expect("m", Ready, "False/WriteRefused", "Deployment: failed calling webhook");
}

#[test]
fn a_refused_deletion_cost_is_reported_and_the_fleet_shrinks_anyway() {
    let mut world = World::serving(json!({"replicas": 3}));
    world.refuse = |_, write| {
        matches!(write, Write::DeletionCost { .. }).then(|| Failure::Rejected("a policy".into()))
    };
    world.apply("m", json!({}));
    world.run(15);
    assert_eq!(world.size("m"), 1);
    assert!(world.events("WriteRefused")[0].note.contains("deletion cost: a policy"));
}

#[test]
fn a_refused_status_is_told_in_an_event_and_holds_up_no_other() {
    let mut world = World::serving(json!({}));
    world.refuse =
        |_, write| matches!(write, Write::Status(_)).then(|| Failure::Rejected("a policy".into()));
    world.apply("m", json!({"replicas": 2}));
    world.run(30);
    assert_eq!((world.events("WriteRefused").len(), world.events("ScaledUp").len()), (1, 1));
}

#[test]
fn a_crash_loop_that_scales_to_zero_stays_not_ready_until_the_spec_changes() {
    let mut world = World::new(&[]);
    world.fate = Some(Phase::Failing { reason: Reason::EngineFailed, cause: "no weights".into() });
    world.apply("m", autoscaled(0, 4));
    world.run(1);
    world.run_until("zero replicas", |world| world.pods("m", |_| true).is_empty());
    world.restart_operator(&[]);
    world.run(60);
    world.expect("m", Ready, "False/EngineFailed", "no weights. It has since scaled to zero");
    world.expect("m", Degraded, "True/EngineFailed", "no weights");
    world.apply("m", autoscaled(0, 5));
    world.run(1);
    world.expect("m", Ready, "True/ScaledToZero", "");
}

#[test]
fn names_that_only_a_gateway_would_route_are_reported_without_one() {
    let mut world = World::new(&["no gateway"]);
    world.add_workload("w", 1, json!({"servedNames": ["w"], "autoscaling": {"maxReplicas": 1}}));
    world.permit("w");
    world.apply("m", json!({"adapterNames": ["sql"]}));
    world.apply("named", json!({"servedNames": ["chat"]}));
    world.run(2);
    world.expect("w", Degraded, "True/NoGateway", "servedNames has no effect");
    world.expect("m", Degraded, "False/NoGateway", "adapterNames has no effect");
    // Its engine answers to them.
    world.expect("named", Degraded, "False/Healthy", "");
}
