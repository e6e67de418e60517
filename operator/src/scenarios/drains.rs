use serde_json::{Value, json};
use weir_crds::ConditionType::{Degraded, ScalingLimited};

use super::faults::serve;
use super::scaling::autoscaled;
use super::world::{COLD_START, World};
use crate::cluster::{Phase, Pod};
use crate::manifests::HOLD_LAPSES_AFTER;
use crate::writes::{Failure, Write};

const PROVISION_TIMEOUT: u64 = 120;

pub(super) fn held(replicas: u32) -> Value {
    let mut spec = autoscaled(replicas, 8);
    spec["rollout"] = json!({"holdEviction": true});
    spec
}

/// Does what `kubectl drain` does, and calls `each_second`. Returns how long it took, and the
/// fewest replicas that were Ready.
fn drain(world: &mut World, each_second: impl Fn(&mut World)) -> (u64, usize) {
    let (start, pods) = (world.second, world.pods("m", Pod::is_ready));
    let mut fewest = pods.len();
    world.cordon();
    while world.pods("m", Pod::is_ready).iter().any(|pod| pods.contains(pod)) {
        assert!(world.second < start + 3600, "the drain does not end");
        pods.iter().for_each(|pod| world.try_to_evict("m", pod));
        each_second(world);
        world.run(1);
        fewest = fewest.min(world.pods("m", Pod::is_ready).len());
    }
    (world.second - start, fewest)
}

fn leave_no_room(world: &mut World) {
    world.fate = Some(Phase::Unschedulable("Insufficient nvidia.com/gpu".into()));
}

#[test]
fn pods_on_a_cordoned_node_are_replaced_at_once_and_leave_when_the_replacements_are_ready() {
    let mut world = World::serving(json!({"replicas": 2}));
    let old = world.pods("m", Pod::is_ready);
    world.reading(&old[0]).requests_running = 9.0;
    world.cordon();
    world.run(1);
    assert_eq!((world.size("m"), world.status("m").desired_replicas), (4, 2));
    world.expect("m", Degraded, "False/NodeDraining", "cordoned node a");
    world.run(COLD_START + 5);
    let ready = world.pods("m", Pod::is_ready);
    assert!(ready.len() == 2 && ready.iter().all(|pod| !old.contains(pod)));
    world.expect("m", Degraded, "False/Healthy", "");
    assert_eq!(world.status("m").last_scale, None);
}

#[test]
fn a_held_drain_never_lowers_the_ready_replicas_even_if_the_leader_changes_all_the_time() {
    for replicas in [1, 3] {
        let mut world = World::serving(held(replicas));
        let (took, fewest) = drain(&mut world, |world| {
            assert!(world.size("m") <= u64::from(2 * replicas));
            if world.second % 7 == 0 {
                world.restart_operator(&[]);
            }
        });
        assert!(took < COLD_START + 10, "{took}");
        assert_eq!((fewest, world.size("m")), (replicas as usize, replicas.into()));
    }
}

#[test]
fn the_end_of_a_drain_is_no_scale_down_for_missing_metrics_to_pause() {
    let mut world = World::serving(held(1));
    world.gateway = None;
    drain(&mut world, |_| {});
    world.run(10);
    assert_eq!((world.size("m"), world.status("m").desired_replicas), (1, 1));
}

#[test]
fn a_held_drain_ends_after_provision_timeout_when_no_replacement_can_start() {
    let mut world = World::serving(held(1));
    leave_no_room(&mut world);
    let (took, _) = drain(&mut world, |world| {
        if world.second % 50 == 0 {
            world.restart_operator(&[]);
        }
    });
    assert!((PROVISION_TIMEOUT..PROVISION_TIMEOUT + 5).contains(&took), "{took}");
    assert_eq!(world.events("ReplacementOverdue").len(), 1);
}

#[test]
fn without_the_hold_a_replacement_that_cannot_start_blocks_no_eviction() {
    let mut world = World::serving(json!({}));
    let pod = world.pods("m", Pod::is_ready).remove(0);
    leave_no_room(&mut world);
    world.cordon();
    world.run(2);
    world.try_to_evict("m", &pod);
    assert_eq!(world.pods("m", Pod::is_draining), [pod]);
}

#[test]
fn the_hold_lasts_while_an_operator_runs_and_lapses_without_one() {
    let mut world = World::serving(held(1));
    let pod = world.pods("m", Pod::is_ready).remove(0);
    for _ in 0..600 {
        world.try_to_evict("m", &pod);
        world.run(1);
    }
    assert_eq!(world.pods("m", Pod::is_ready), [pod]);
    world.has_operator = false;
    assert!(drain(&mut world, |_| {}).0 <= HOLD_LAPSES_AFTER.as_secs() + 1);
}

#[test]
fn an_operator_that_may_not_see_nodes_or_write_jobs_holds_nothing_and_says_so() {
    let forbid_jobs = |world: &mut World| {
        world.refuse = |_, write| {
            matches!(write, Write::RenewHold { .. }).then(|| Failure::Rejected("forbidden".into()))
        }
    };
    let cases: [(fn(&mut World), _); 2] = [
        (|world| world.cluster.knows_nodes = false, "True/NodesUnknown"),
        (forbid_jobs, "True/WriteRefused"),
    ];
    for (restrict, expected) in cases {
        let mut world = World::new(&[]);
        restrict(&mut world);
        world.apply("m", held(1));
        world.run(COLD_START + 10);
        world.expect("m", Degraded, expected, "holdEviction");
        assert_eq!(drain(&mut world, |_| {}).0, 1);
    }
}

#[test]
fn a_replacement_takes_only_a_gpu_that_nobody_is_due() {
    for (budget, count) in [(2, 1), (3, 2)] {
        let mut world = World::new(&[&format!("--gpu-budget=default={budget}")]);
        world.apply("m", json!({"gpus": 1, "budgetPriority": 1}));
        world.run(COLD_START + 10);
        world.cordon();
        world.apply("other", json!({"gpus": 1}));
        world.run(5);
        assert_eq!((world.size("m"), world.size("other")), (count, 1));
        let limit = if count == 1 { "True/GpuBudget" } else { "False" };
        world.expect("m", ScalingLimited, limit, "");
    }
}

#[test]
fn the_hold_gives_way_to_the_eviction_of_a_corrupted_replica() {
    let mut world = World::serving(held(3));
    let bad = world.pods("m", Pod::is_ready).remove(1);
    serve(&mut world, 20, |pod| pod == bad);
    let is_eviction = |(_, write): &(_, Write)| matches!(write, Write::Evict { .. });
    let before = &world.writes[world.writes.iter().position(is_eviction).unwrap() - 1].1;
    assert!(
        matches!(before, Write::Apply { manifest, .. } if manifest["spec"]["maxUnavailable"] == 1)
    );
}

#[test]
fn the_hold_outlasts_an_invalid_spec() {
    let mut world = World::serving(held(3));
    let mut spec = held(3);
    spec["resources"] = json!({"limits": {"memory": "2GB"}});
    world.apply("m", spec);
    world.run(3 * HOLD_LAPSES_AFTER.as_secs());
    world.expect("m", Degraded, "True/InvalidSpec", "2GB");
    assert_eq!(drain(&mut world, |_| {}).1, 3);
}

#[test]
fn replacements_that_the_api_server_refuses_allow_no_more_evictions() {
    let mut world = World::serving(json!({"replicas": 3}));
    world.refuse = |_, write| {
        matches!(write, Write::Scale { .. }).then(|| Failure::Rejected("forbidden".into()))
    };
    world.cordon();
    world.run(5);
    world.pods("m", Pod::is_ready).iter().for_each(|pod| world.try_to_evict("m", pod));
    assert_eq!(world.pods("m", Pod::is_ready).len(), 2);
}

#[test]
fn a_pod_that_tolerates_the_cordon_is_not_held_for_good() {
    let mut world = World::serving(held(1));
    world.cordon();
    world.node = "a";
    world.run(2 * PROVISION_TIMEOUT);
    world.expect("m", Degraded, "True/ReplacementOverdue", "uncordon");
    let pods = world.pods("m", Pod::is_ready);
    world.try_to_evict("m", &pods[0]);
    assert_ne!(world.pods("m", Pod::is_ready), pods);
}
