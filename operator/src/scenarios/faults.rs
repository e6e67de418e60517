use std::time::Duration;

use serde_json::json;
use weir_crds::ConditionType::{Degraded, MetricsValid, Ready, ScalingLimited};
use weir_crds::ModelKey;

use super::scaling::{autoscaled, oversized};
use super::world::World;
use crate::cluster::{Change, Phase, Pod, Unreadable};
use crate::writes::Owner;

/// Blinds the operator for far longer than scaleDownDelay, and checks that the fleet shrinks only afterwards.
#[track_caller]
fn holds_while(blind: impl Fn(&mut World, &str), reason: &str, saying: &str) -> World {
    let mut world = oversized();
    let pod = world.pods("m", Pod::is_ready).remove(0);
    blind(&mut world, &pod);
    world.run(400);
    assert_eq!(world.size("m"), 3);
    assert_eq!(world.status("m").tokens_in_queue, None, "unknown is not zero");
    world.expect("m", MetricsValid, &format!("False/{reason}"), saying);
    assert_eq!(world.events(reason).len(), 1);
    assert!(world.events(reason)[0].warning);

    world.sidecars.clear();
    world.gateway = Some(Default::default());
    world.run_until("a shrink", |world| world.size("m") == 1);
    world.expect("m", MetricsValid, "True", "");
    world
}

/// <https://github.com/defilantech/LLMKube/issues/1373>, and
/// <https://github.com/kubernetes-sigs/gateway-api-inference-extension/pull/1905>
#[test]
fn llmkube_1373_a_missing_metric_is_named_and_the_fleet_does_not_shrink() {
    let missing = "the engine does not export vllm:total_tokens_in_queue";
    let world =
        holds_while(|world, pod| world.break_contract(pod, missing), "ContractBroken", missing);
    world.expect("m", Ready, "True", "");
}

#[test]
fn a_frozen_sidecars_last_answer_goes_stale() {
    let freeze = |world: &mut World, pod: &str| drop(world.sidecars.insert(pod.to_owned(), None));
    holds_while(freeze, "SidecarUnreachable", "m-");
}

#[test]
fn a_silent_gateway_holds_every_fleet() {
    holds_while(|world, _| world.gateway = None, "GatewayUnreachable", "gw-");
}

#[test]
fn a_gateway_that_is_too_stuck_to_be_ready_may_still_hold_requests() {
    let stick = |world: &mut World, _: &str| {
        world.gateway = None;
        world.cluster.gateways.values_mut().for_each(|pod| pod.phase = Phase::Unready);
    };
    holds_while(stick, "GatewayUnreachable", "gw-");
}

#[test]
fn a_sidecar_that_reports_nonsense_is_not_believed() {
    for nonsense in [-1.0, f64::MAX] {
        let lie = |world: &mut World, pod: &str| world.reading(pod).tokens_in_batch = nonsense;
        holds_while(lie, "ContractBroken", "impossibly");
    }
}

#[test]
fn a_fleet_still_grows_on_the_numbers_that_it_has() {
    let mut world = World::serving(autoscaled(2, 8));
    let pod = world.pods("m", Pod::is_ready).remove(0);
    world.break_contract(&pod, "renamed");
    world.hold("m", 5e6);
    world.run(5);
    assert!(world.size("m") > 2);
}

#[test]
fn a_new_leader_holds_the_size_until_it_has_numbers() {
    let mut world = oversized();
    world.sidecars = world.pods("m", |_| true).into_iter().map(|pod| (pod, None)).collect();
    world.restart_operator(&[]);
    world.run(400);
    assert_eq!(world.size("m"), 3);
}

#[test]
fn an_ejected_replica_is_reported_gets_a_stand_in_and_is_the_first_to_go() {
    let mut world = World::new(&[]);
    world.apply("m", autoscaled(1, 8));
    world.run_until("a replica", |world| world.pods("m", Pod::is_ready).len() == 1);
    let address = [10, 0, 0, 7].into();
    let pod = world.entry("m").pods.values_mut().next().unwrap();
    pod.ip = Some(address);
    let (name, key) = (pod.name.clone(), world.cluster.entries.keys().next().unwrap().to_string());
    world.gateway.as_mut().unwrap().ejected.insert(key, vec![address]);
    world.run(400);
    assert_eq!(world.size("m"), 2);
    world.expect("m", Degraded, "True/ReplicaEjected", &name);

    world.apply("m", autoscaled(1, 1));
    world.run_until("a shrink", |world| world.pods("m", Pod::is_ready).len() == 1);
    assert_ne!(world.pods("m", Pod::is_ready), [name]);
}

fn roll_out(world: &mut World, fate: Phase) {
    world.fate = Some(fate);
    let mut spec = autoscaled(1, 8);
    spec["source"] = "hf://owner/other".into();
    world.apply("m", spec);
}

#[test]
fn scale_down_waits_while_only_replicas_of_the_old_spec_are_ready() {
    let mut world = oversized();
    world.cold_start = 1000;
    roll_out(&mut world, Phase::Starting);
    world.run(400);
    assert_eq!(world.pods("m", Pod::is_ready).len(), 3);
    assert_eq!(world.status("m").updated_replicas, 1);
    world.expect("m", Ready, "True/Serving", "");
    world.expect("m", ScalingLimited, "True/RolloutPending", "");
}

#[test]
fn a_rollout_with_no_spare_gpu_names_the_pod_and_the_remedy() {
    let mut world = World::serving(autoscaled(1, 8));
    roll_out(&mut world, Phase::Unschedulable("Insufficient nvidia.com/gpu".into()));
    world.run(5);
    let waiting = world.pods("m", |pod| !pod.is_ready()).remove(0);
    let note = &world.events("RolloutWaiting")[0].note;
    assert!(note.contains(&waiting) && note.contains("spec.rollout"), "{note}");
    world.run(120);
    world.expect("m", Degraded, "True/RolloutBlocked", "Insufficient nvidia.com/gpu");
}

#[test]
fn a_pod_that_waits_too_long_for_a_volume_is_reported() {
    let mut world = World::new(&[]);
    world.apply("m", json!({}));
    world.run(2);
    let pod = world.entry("m").pods.values_mut().next().unwrap();
    pod.preparing_since = Some(pod.created - Duration::from_secs(290));
    world.run(1);
    world.expect("m", Ready, "False/Starting", "");
    world.run(10);
    world.expect("m", Ready, "False/PodStuck", "volumes");
}

#[test]
fn a_second_container_that_stays_unready_for_long_after_the_engine_is_named() {
    let mut world = World::new(&[]);
    world.apply("m", json!({}));
    world.run(2);
    let (name, created) = (world.pods("m", |_| true).remove(0), world.now().wall);
    let running = |name, ready| json!({"name": name, "ready": ready, "started": true, "state": {"running": {}}});
    for (is_engine_ready, seconds, expected, saying) in [
        (false, 600, "False/Starting", ""),
        (true, 290, "False/Starting", ""),
        (true, 20, "False/PodStuck", "container proxy"),
    ] {
        let containers = [running("engine", is_engine_ready), running("proxy", false)];
        let pod = json!({
            "metadata": {"name": name, "uid": name, "creationTimestamp": created},
            "status": {"containerStatuses": containers},
        });
        let pod = Pod::summarise_replica(&serde_json::from_value(pod).unwrap(), world.now().wall);
        world.cluster.apply(Change::Pod(ModelKey::new("team", "m"), name.clone(), pod));
        world.run(seconds);
        world.expect("m", Ready, expected, saying);
    }
}

#[test]
fn a_model_that_cannot_be_parsed_gets_an_event_until_it_is_corrected() {
    let mut world = World::new(&[]);
    let unreadable = Unreadable { uid: "1".into(), error: "recursion limit exceeded".into() };
    for state in [Some(unreadable), None] {
        world.cluster.apply(Change::Unreadable(Owner::Model, ModelKey::new("team", "m"), state));
        world.run(900);
        let events = world.events("Unreadable");
        assert!(events.len() == 2 && events[0].note.contains("recursion limit"), "{events:?}");
    }
}

/// Each second every Ready replica finishes a request, corrupted where `is_bad` says.
pub(super) fn serve(world: &mut World, seconds: u64, is_bad: impl Fn(&str) -> bool) {
    for _ in 0..seconds {
        for pod in world.pods("m", Pod::is_ready) {
            let served = &mut world.reading(&pod).served;
            *served.requests_finished.get_or_insert(0.0) += 1.0;
            *served.requests_corrupted.get_or_insert(0.0) += f64::from(is_bad(&pod));
        }
        world.run(1);
    }
}

#[test]
fn a_replica_that_alone_corrupts_its_output_is_replaced() {
    let mut world = World::serving(json!({"replicas": 3}));
    let bad = world.pods("m", Pod::is_ready).remove(1);
    serve(&mut world, 60, |pod| pod == bad);
    assert_eq!(world.count_writes("evict"), 1);
    assert!(world.events("ReplacedCorruptedReplica")[0].note.contains(&bad));
    let ready = world.pods("m", Pod::is_ready);
    assert!(ready.len() == 3 && !ready.contains(&bad));
    world.expect("m", Degraded, "False", "");
}

#[test]
fn replacements_that_corrupt_too_are_replaced_at_a_bounded_rate() {
    let mut world = World::serving(json!({"replicas": 3}));
    let good = world.pods("m", Pod::is_ready).remove(0);
    serve(&mut world, 14 * 60, |pod| pod != good);
    assert_eq!(world.count_writes("evict"), 3);
}

#[test]
fn when_every_replica_corrupts_the_checkpoint_is_blamed_and_nothing_churns() {
    let mut world = World::serving(json!({"replicas": 3}));
    serve(&mut world, 60, |_| true);
    assert_eq!(world.count_writes("evict"), 0);
    world.expect("m", Degraded, "True/CorruptedOutput", "checkpoint");
    serve(&mut world, 300, |_| false);
    world.expect("m", Degraded, "False", "");
}
