use serde_json::{Value, json};
use weir_crds::ConditionType::{Degraded, Ready};
use weir_crds::PodDefaults;
use weir_crds::Reason;

use super::released::{OTHER_DEFAULTS, upgraded};
use super::world::{COLD_START, World};
use crate::cluster::{ChildKind, Phase, Pod};
use crate::manifests::{DIGEST_ANNOTATION, Version};
use crate::writes::{Failure, Write};

/// What version 2 added.
fn is_evictable(world: &World, name: &str) -> bool {
    let annotations = &world.template(name)["metadata"]["annotations"];
    annotations["cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"].is_string()
}

fn pinned<'a>(world: &'a mut World, name: &str) -> &'a mut PodDefaults {
    &mut world.stored_status(name).as_mut().unwrap().pinned.as_mut().unwrap().defaults
}

/// Our operator, after one whose version 99 rendered the pods of `m` in its own way.
fn rolled_back() -> World {
    let mut world = World::serving(json!({}));
    world.edit_deployment("m", |deployment| {
        let later = json!({DIGEST_ANNOTATION: "later"});
        deployment["metadata"]["annotations"] = later.clone();
        deployment["spec"]["template"]["metadata"]["annotations"] = later;
    });
    world.entry("m").pods.values_mut().for_each(|pod| pod.template = Some("later".to_owned()));
    pinned(&mut world, "m").template_version = Some(99);
    world.restart_operator(&[]);
    world.writes.clear();
    world
}

#[test]
fn a_model_keeps_its_version_until_its_spec_replaces_the_pods_anyway() {
    let mut world = upgraded();
    let mut spec: Value = json!(world.entry("tei").model.as_ref().unwrap().spec);
    spec["replicas"] = 2.into();
    spec["rollout"] = json!({"maxSurge": 2});
    world.apply("tei", spec.clone());
    world.run(60);
    assert_eq!((world.count_writes("apply"), is_evictable(&world, "tei")), (1, false));
    assert_eq!(pinned(&mut world, "tei").template_version, None);

    spec["drainTimeout"] = "1m".into();
    world.apply("tei", spec);
    world.run(60);
    assert!(is_evictable(&world, "tei"));
    assert_eq!(pinned(&mut world, "tei").template_version, Version::LATEST.number());
}

#[test]
fn undoing_a_failed_change_returns_to_the_version_of_the_pods_that_still_serve() {
    let mut world = upgraded();
    let (spec, pods) =
        (json!(world.entry("tei").model.as_ref().unwrap().spec), world.pods("tei", Pod::is_ready));
    world.fate =
        Some(Phase::Failing { reason: Reason::EngineFailed, cause: "no such model".into() });
    for spec in [json!({}), spec] {
        world.apply("tei", spec);
        world.run(60);
    }
    assert!(!is_evictable(&world, "tei"));
    assert_eq!(world.pods("tei", Pod::is_ready), pods);
}

#[test]
fn a_rollback_scales_a_deployment_of_a_later_version_and_leaves_its_pods_alone() {
    let mut world = rolled_back();
    world.apply("m", json!({"replicas": 2}));
    world.run(60);
    assert_eq!((world.count_writes("apply"), world.status("m").updated_replicas), (0, 2));
    assert_eq!(pinned(&mut world, "m").template_version, Some(99));
    world.expect("m", Degraded, "False", "");
}

#[test]
fn a_later_version_gives_way_to_ours_when_the_spec_changes_or_the_deployment_is_deleted() {
    let changes: [fn(&mut World); 2] = [
        |world| world.apply("m", json!({"drainTimeout": "1m"})),
        |world| world.entry("m").children[ChildKind::Deployment as usize] = None,
    ];
    for change in changes {
        let mut world = rolled_back();
        world.run(5);
        change(&mut world);
        world.run(60);
        assert!(is_evictable(&world, "m"));
        assert_eq!(pinned(&mut world, "m").template_version, Version::LATEST.number());
    }
}

#[test]
fn a_crd_without_the_version_still_gets_a_status_and_a_restart_rolls_nothing() {
    let mut world = World::new(&[]);
    world.refuse = |_, write| {
        let Write::Status(status) = write else { return None };
        status.pinned.as_ref()?.defaults.template_version?;
        let why = ".status.pinned.templateVersion: field not declared in schema";
        Some(Failure::Rejected(why.to_owned()))
    };
    world.apply("m", json!({}));
    world.run(COLD_START + 10);
    world.expect("m", Ready, "True", "");
    assert_eq!(pinned(&mut world, "m").template_version, None);

    world.restart_operator(&OTHER_DEFAULTS);
    world.writes.clear();
    world.run(60);
    assert_eq!((world.count_writes("apply"), is_evictable(&world, "m")), (0, true));
}

#[test]
fn a_lost_status_is_found_again_in_the_deployment() {
    let mut world = World::serving(json!({}));
    let before = world.stored_status("m").take().unwrap().pinned;
    world.restart_operator(&OTHER_DEFAULTS);
    world.writes.clear();
    world.run(60);
    assert_eq!((world.count_writes("apply"), &world.status("m").pinned), (0, &before));
}

#[test]
fn a_spec_that_stops_naming_an_image_gets_the_default() {
    let mut world = World::serving(json!({"engine": {"image": "mine"}}));
    world.apply("m", json!({}));
    world.run(1);
    assert!(world.engine_image("m").starts_with("localhost/weir-engine:"));
}
