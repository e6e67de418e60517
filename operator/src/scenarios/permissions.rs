//! An Autoscaler lends its author none of the operator's rights.

use serde_json::json;
use weir_crds::ConditionType::{Degraded, MetricsValid, Ready};
use weir_scrape::HostNetwork;

use super::autoscalers::{permitted, spec};
use super::world::World;
use crate::cluster::Change;

#[test]
fn scale_and_served_names_take_effect_only_while_the_workload_names_this_autoscaler() {
    let mut spec = spec("Scale", 2, 4);
    spec["servedNames"] = json!(["chat"]);
    for permits in [None, Some("another".to_owned())] {
        let mut world = World::new(&[]);
        world.add_workload("w", 1, spec.clone());
        world.target("w").permits = permits.clone();
        world.run(60);
        world.expect_active("w", "False/NotPermitted", "deployment w weir.dev/autoscaler=w");
        world.expect("w", Degraded, "True/NotPermitted", "servedNames");
        assert_eq!((world.actions(), world.status("w").served_names.len()), (0, 0));

        world.permit("w");
        world.run(1);
        assert_eq!((world.workload_size("w"), world.status("w").served_names.len()), (2, 1));

        (world.target("w").permits, world.target("w").replicas) = (permits, 1);
        world.run(60);
        assert_eq!((world.workload_size("w"), world.status("w").served_names.len()), (1, 0));
    }
}

#[test]
fn an_autoscaler_that_is_not_permitted_keeps_no_model_from_a_served_name() {
    let mut world = World::new(&[]);
    world.add_workload("w", 1, json!({"servedNames": ["m"], "autoscaling": {"maxReplicas": 1}}));
    world.run(5);
    world.apply("m", json!({}));
    world.run(5);
    assert_eq!(world.status("m").served_names, ["m"]);
    world.permit("w");
    world.run(5);
    world.expect("w", Degraded, "True/ServedNameTaken", "Model team/m");
}

#[test]
fn a_target_cannot_be_in_another_namespace() {
    let reference = json!({"name": "w", "namespace": "other"});
    let mut world = World::new(&[]);
    world.autoscale("w", json!({"scaleTargetRef": reference, "autoscaling": {"maxReplicas": 1}}));
    let stored = json!(world.tracked("w").autoscaler.spec.scale_target_ref);
    assert_eq!(stored, json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "w"}));
}

#[test]
fn a_pod_on_the_hosts_network_is_not_scraped() {
    let mut world = permitted(1, spec("Scale", 2, 4));
    world.tracked("w").pods.values_mut().next().unwrap().user.as_mut().unwrap().scrape =
        Err(HostNetwork);
    world.run(10);
    world.expect("w", MetricsValid, "False/HostNetwork", "Remove hostNetwork");
    assert_eq!((world.cluster.scrape_targets().count(), world.actions()), (0, 0));
}

#[test]
fn a_path_that_is_not_one_of_metrics_is_asked_for_only_with_permission() {
    let mut spec = spec("Observe", 1, 4);
    spec["engine"] = json!({"path": "/flush_cache"});
    let mut world = World::new(&[]);
    world.add_workload("w", 1, spec);
    world.run(2);
    world.expect("w", MetricsValid, "False/NotPermitted", "weir.dev/autoscaler");
    assert_eq!(world.cluster.scrape_targets().count(), 0);
    world.permit("w");
    assert_eq!(world.cluster.scrape_targets().count(), 1);
}

#[test]
fn of_a_model_and_an_autoscaler_with_one_name_the_older_keeps_it() {
    let mut world = World::serving(json!({}));
    world.add_workload("m", 1, spec("Scale", 2, 4));
    world.permit("m");
    world.run(100);
    let status = world.tracked("m").autoscaler.status.clone().unwrap();
    assert!(status.condition(Degraded).unwrap().message.starts_with("Model team/m is older"));
    assert_eq!((world.workload_size("m"), world.events("NameTaken").len()), (1, 1));
    world.expect("m", Ready, "True", "");

    world.entry("m").model = None;
    world.run(2);
    assert_eq!(world.workload_size("m"), 2);
    world.writes.clear();
    world.apply("m", json!({}));
    world.run(40);
    let status = world.stored_status("m").clone().unwrap();
    assert!(status.condition(Degraded).unwrap().message.starts_with("Autoscaler team/m is older"));
    assert_eq!(world.count_writes("apply"), 0);
}

#[test]
fn nothing_is_scaled_by_an_installation_that_observes_or_while_hpas_cannot_be_listed() {
    let mut world = permitted(1, spec("Scale", 2, 4));
    world.restart_operator(&["--observe-only"]);
    world.run(10);
    world.expect_active("w", "False/ObserveOnly", "autoscalers.observeOnly");
    world.restart_operator(&[]);
    world.cluster.apply(Change::HpasListed(false));
    world.run(10);
    world.expect_active("w", "False/RivalsUnknown", "");
    assert_eq!(world.actions(), 0);
}
