use serde_json::json;
use weir_crds::ConditionType::{Degraded, Ready};
use weir_crds::Reason;

use super::world::{COLD_START, World};
use crate::cluster::{ChildKind, Phase, Pod};
use crate::writes::{Failure, Write};

#[test]
fn an_edit_to_the_deployment_is_undone() {
    let mut world = World::serving(json!({"replicas": 2}));
    world.edit_deployment("m", |deployment| {
        deployment["spec"]["replicas"] = 7.into();
        deployment["spec"]["template"]["spec"]["containers"][0]["image"] = "other".into();
    });
    world.run(1);
    assert_eq!(world.size("m"), 2);
    assert!(world.engine_image("m").starts_with("localhost/weir-engine:"));
    world.run(1);
    assert!(world.events("EditReverted")[0].note.contains("Deployment m-weir"));
    assert!(world.events("ScaleReverted")[0].note.contains("scaled to 7"));
}

#[test]
fn weirs_own_changes_are_not_taken_for_edits() {
    let mut world = World::serving(json!({}));
    for spec in [json!({"replicas": 4}), json!({"replicas": 2, "drainTimeout": "1m"})] {
        world.apply("m", spec);
        world.run(120);
    }
    assert!(world.events("EditReverted").is_empty() && world.events("ScaleReverted").is_empty());
}

#[test]
fn a_watch_that_lags_behind_our_own_write_causes_no_second_one() {
    let mut world = World::serving(json!({}));
    let stale = world.entry("m").children.clone();
    world.apply("m", json!({"replicas": 2, "drainTimeout": "1m"}));
    world.run(1);
    world.writes.clear();
    world.entry("m").children = stale;
    world.run(5);
    assert_eq!(world.count_writes("scale") + world.count_writes("apply"), 0);
}

#[test]
fn a_foreign_service_is_reported_stalls_nobody_else_and_starts_no_pod() {
    let mut world = World::new(&[]);
    world.refuse = |name, write| {
        let service = matches!(write, Write::Apply { kind: ChildKind::Service, known: false, .. });
        (name == "m" && service).then_some(Failure::Foreign)
    };
    world.apply("m", json!({}));
    world.apply("other", json!({}));
    world.run(60);
    world.expect("m", Ready, "False/NameConflict", "Service m-weir");
    assert_eq!(world.events("NameConflict").len(), 1);
    assert!(world.pods("m", |_| true).is_empty());
    world.expect("other", Ready, "True", "");

    world.refuse = |_, _| None;
    world.run(COLD_START + 10);
    world.expect("m", Ready, "True", "");
    world.expect("m", Degraded, "False", "");
}

#[test]
fn a_fleet_whose_new_spec_is_refused_still_serves_and_scales() {
    let mut world = World::serving(json!({}));
    world.refuse = |_, write| {
        matches!(write, Write::Apply { .. }).then(|| Failure::Rejected("bad affinity".into()))
    };
    world.apply("m", json!({"replicas": 2, "drainTimeout": "1m"}));
    world.run(3);
    world.expect("m", Degraded, "True/InvalidSpec", "bad affinity");
    assert_eq!(world.size("m"), 2);

    world.apply("m", json!({"replicas": 3, "podTemplate": {"spec": {"volumes": "none"}}}));
    world.run(3);
    world.expect("m", Degraded, "True/InvalidSpec", "podTemplate");
    world.expect("m", Ready, "True", "");
    assert_eq!(world.size("m"), 3);
}

#[test]
fn writes_that_failed_while_the_api_server_was_unreachable_are_made_when_it_returns() {
    let mut world = World::serving(json!({}));
    world.refuse = |_, _| Some(Failure::Unavailable("connection refused".into()));
    world.apply("m", json!({"replicas": 2}));
    world.run(30);
    world.refuse = |_, _| None;
    world.run(3);
    assert_eq!((world.size("m"), world.status("m").desired_replicas), (2, 2));
    assert_eq!(world.events("ScaledUp").len(), 1);
}

#[test]
fn an_upgrade_restarts_no_engine_until_its_spec_replaces_the_pods_anyway() {
    let mut world = World::serving(json!({}));
    let (image, pods) = (world.engine_image("m").to_owned(), world.pods("m", Pod::is_ready));
    world.restart_operator(&["--image-tag=next", "--pod-log-format=json"]);
    world.apply("m", json!({"replicas": 2}));
    world.run(60);
    assert_eq!(world.engine_image("m"), image);
    assert!(world.pods("m", Pod::is_ready).contains(&pods[0]));

    world.apply("m", json!({"replicas": 2, "engine": {"args": ["--threads=2"]}}));
    world.run(60);
    let pinned = &world.status("m").pinned.as_ref().unwrap().defaults;
    assert_eq!(world.engine_image("m"), "localhost/weir-engine:next");
    assert_eq!(pinned.sidecar_image, "localhost/weir:next");
}

#[test]
fn an_image_that_never_ran_is_not_pinned_so_a_wrong_registry_can_be_corrected() {
    let mut world = World::new(&["--image-registry=wrong.example"]);
    world.fate =
        Some(Phase::Failing { reason: Reason::ImagePullFailed, cause: "not found".into() });
    world.apply("m", json!({}));
    world.run(60);
    world.expect("m", Ready, "False/ImagePullFailed", "not found");
    world.restart_operator(&["--image-registry=right.example"]);
    world.run(1);
    assert!(world.engine_image("m").starts_with("right.example/"));
}
