//! Today's operator, upgraded onto what the released one left in `fixtures/`.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use weir_crds::ConditionType::MetricsValid;
use weir_crds::{GuardedModel, Model};
use weir_metrics::{GatewayLoad, Load};

use super::world::World;
use crate::cluster::{ChildKind, Pod};
use crate::writes::Write;

const OBJECTS: &str = include_str!("../../fixtures/51ef7f5/objects.jsonl");
const WEIR_LOAD: &str = include_str!("../../fixtures/51ef7f5/load/sidecar-weir.json");
const VLLM_LOAD: &str = include_str!("../../fixtures/51ef7f5/load/sidecar-vllm.json");
const FAULT_LOAD: &str = include_str!("../../fixtures/51ef7f5/load/sidecar-fault.json");
const GATEWAY_LOAD: &str = include_str!("../../fixtures/51ef7f5/load/gateway-busy.json");

pub(super) const OTHER_DEFAULTS: [&str; 4] = [
    "--image-registry=new.example",
    "--image-tag=next",
    "--image-pull-policy=Always",
    "--pod-log-format=json",
];

fn objects() -> impl Iterator<Item = Value> {
    OBJECTS.lines().map(parse)
}

fn models() -> Vec<(String, Value)> {
    let named = |model: Value| (model["metadata"]["name"].as_str().unwrap().to_owned(), model);
    let models: Vec<_> = objects().filter(|object| object["kind"] == "Model").map(named).collect();
    assert_eq!(models.len(), 9);
    models
}

fn parse<T: DeserializeOwned>(json: &str) -> T {
    serde_json::from_str(json).unwrap()
}

/// The released cluster, before the new operator's first round.
pub(super) fn upgraded() -> World {
    let mut world = World::new(&OTHER_DEFAULTS);
    objects().for_each(|object| world.restore(object));
    world
}

/// Fields may be added, and the API server writes 2.0 as 2.
#[track_caller]
pub(super) fn assert_keeps(now: &impl Serialize, stored: &Value) {
    match (json!(now), stored) {
        (now, Value::Object(fields)) => fields.iter().for_each(|(k, v)| assert_keeps(&now[k], v)),
        (now, Value::Array(items)) => {
            assert_eq!(now.as_array().map(Vec::len), Some(items.len()));
            items.iter().enumerate().for_each(|(index, item)| assert_keeps(&now[index], item));
        }
        (now, Value::Number(number)) => assert_eq!(now.as_f64(), number.as_f64()),
        (now, _) => assert_eq!(&now, stored),
    }
}

#[test]
fn released_models_and_load_reports_open_whole() {
    for (_, stored) in models() {
        let model: Model = parse::<GuardedModel>(&stored.to_string()).0.ok().unwrap();
        assert_keeps(&model, &stored);
    }
    for body in [WEIR_LOAD, VLLM_LOAD, FAULT_LOAD] {
        assert_keeps(&parse::<Load>(body), &parse(body));
    }
    assert_keeps(&parse::<GatewayLoad>(GATEWAY_LOAD), &parse(GATEWAY_LOAD));
}

#[test]
fn an_upgrade_writes_to_no_released_child_and_keeps_what_status_held() {
    let mut world = upgraded();
    // Shorter than any delay of a shrink, which idle fleets are due.
    world.run(3);
    for (name, mut stored) in models() {
        // A cost of zero says that nothing was learned, and no release has read it back.
        stored["status"]["learned"].as_object_mut().unwrap().retain(|_, value| *value != 0);
        let status = json!(world.status(&name));
        for field in ["learned", "recentScales", "desiredReplicas", "updatedReplicas"] {
            assert_keeps(&status[field], &stored["status"][field]);
        }
        assert_eq!(status["pinned"], stored["status"]["pinned"]);
    }
    assert!(world.status("chat").learned.as_ref().unwrap()["decodeTokenSeconds"].is_number());
    assert!(
        world.writes.iter().all(|(_, write)| matches!(write, Write::Status(_) | Write::Event(_)))
    );
    world.run(600);
    assert_eq!(world.count_writes("apply"), 0);
}

/// Equal digests spare a write, and do not show that a deleted child would come back the same.
#[test]
fn a_released_deployment_that_is_deleted_comes_back_with_the_same_pods() {
    for (name, _) in models() {
        let mut world = upgraded();
        let released = world.template(&name).clone();
        world.entry(&name).children[ChildKind::Deployment as usize] = None;
        world.run(1);
        assert_eq!(world.count_writes("apply"), 1);
        assert_eq!(world.template(&name)["metadata"], released["metadata"], "{name}");
    }
}

#[test]
fn a_released_model_that_lost_its_status_keeps_its_pods() {
    let mut world = upgraded();
    let running = || models().into_iter().filter(|(_, model)| model["status"]["replicas"] != 0);
    running().for_each(|(name, _)| *world.stored_status(&name) = None);
    world.run(3);
    assert_eq!(world.count_writes("apply"), 0);
    for (name, stored) in running() {
        let pinned = json!(world.status(&name).pinned);
        assert_eq!(pinned["specDigest"], stored["status"]["pinned"]["specDigest"]);
        assert_eq!(pinned["sidecarImage"], stored["status"]["pinned"]["sidecarImage"]);
    }
}

#[test]
fn the_backlog_of_a_released_sidecar_grows_its_fleet() {
    for (name, body) in [("chat", WEIR_LOAD), ("vllm", VLLM_LOAD)] {
        let mut world = one_replica(name);
        let pod = world.pods(name, Pod::is_ready).remove(0);
        let spec = &mut world.entry(name).model.as_mut().unwrap().spec;
        spec.autoscaling.as_mut().unwrap().target_tokens_in_queue = Some(50);
        world.sidecars.insert(pod, Some(parse(body)));
        world.run(10);
        world.expect(name, MetricsValid, "True", "");
        let queued = parse::<Load>(body).reading.unwrap().tokens_in_queue();
        assert_eq!(world.status(name).tokens_in_queue, Some(queued.round() as i64));
        assert!(world.size(name) > 1, "{name}");
    }
}

#[test]
fn the_backlog_of_a_released_gateway_grows_the_fleet() {
    let mut world = one_replica("chat");
    world.gateway = Some(parse(GATEWAY_LOAD));
    world.run(10);
    assert!(world.size("chat") > 1);
}

#[test]
fn the_fault_of_a_released_sidecar_is_reported_and_pauses_scale_down() {
    let mut world = upgraded();
    let (size, pod) = (world.size("chat"), world.pods("chat", Pod::is_ready).remove(0));
    world.sidecars.insert(pod, Some(parse(FAULT_LOAD)));
    world.run(1800);
    world.expect("chat", MetricsValid, "False/ContractBroken", "tgi_queue_size");
    assert!(size > 1 && world.size("chat") == size);
}

fn one_replica(name: &str) -> World {
    let mut world = upgraded();
    world.run_until("one replica", |world| world.pods(name, |_| true).len() == 1);
    world
}
