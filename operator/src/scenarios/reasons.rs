//! Every reason can be produced and is documented, and the docs list no other.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, from_value, json};
use weir_crds::Reason::{self, *};
use weir_metrics::{Fault, FaultReason, Load};

use super::autoscalers::{permitted, spec};
use super::drains::held;
use super::failed_rollouts::with_flag;
use super::faults::serve;
use super::objective;
use super::scaling::{autoscaled, oversized};
use super::world::{BAD_FLAG, World};
use crate::cluster::{Change, FailedPod, Phase, Pod, PreStop, TargetFault};
use crate::writes::{Failure, Write};

const DOCS: [&str; 2] =
    [include_str!("../../../docs/operations.md"), include_str!("../../../docs/autoscaler.md")];

#[test]
fn every_reason_is_produced_by_its_cause() {
    for &reason in Reason::ALL {
        let mut world = cause(reason);
        world.run(1);
        world.run_until(reason.as_str(), |world| {
            let models = world.cluster.entries.values().filter_map(|it| it.model.as_ref());
            let autoscalers = world.cluster.autoscalers.values().map(|it| &it.autoscaler.status);
            let statuses = models.map(|model| &model.status).chain(autoscalers).flatten();
            statuses.flat_map(|status| &status.conditions).any(|it| it.reason == reason.as_str())
        });
    }
}

#[test]
fn the_docs_tables_list_every_reason_and_no_other() {
    let mut documented = BTreeSet::new();
    let mut column = None;
    for line in DOCS.iter().flat_map(|page| page.lines()) {
        let cells: Vec<_> = line.split('|').map(str::trim).collect();
        if !line.starts_with('|') {
            column = None;
        } else if let Some(column) = column {
            let cell: &str = cells[column];
            documented.extend(cell.split('`').skip(1).step_by(2));
        } else {
            column = cells.iter().position(|cell| *cell == "Reason");
        }
    }
    // As in "any of `Degraded`'s".
    documented.remove("Degraded");
    let known = Reason::ALL.iter().map(|reason| reason.as_str()).collect();
    let odd: Vec<_> = documented.symmetric_difference(&known).collect();
    assert!(odd.is_empty(), "in only one of the enum and the docs' Reason columns: {odd:?}");
}

/// A cluster in which some condition comes to have this reason.
fn cause(reason: Reason) -> World {
    let waiting = |reason| json!({"waiting": {"reason": reason}});
    let no_room = || Some(Phase::Unschedulable("Insufficient cpu".into()));
    match reason {
        Starting | NotYetChecked | Serving | Valid | WithinLimits | Healthy => {
            model(&[], json!({}))
        }
        ScaledToZero => model(&[], autoscaled(0, 1)),
        Unschedulable => with(model(&[], json!({})), |world| world.fate = no_room()),
        WaitingForGpus | GpuBudget => model(&["--gpu-budget=default=0"], json!({"gpus": 1})),
        UnknownGpuPool => model(&[], json!({"gpus": 1, "gpuPool": "typo"})),
        NoGateway => model(&["no gateway"], autoscaled(0, 1)),
        ContractBroken => sidecar_fault(FaultReason::ContractBroken),
        ScrapeUnreadable => sidecar_fault(FaultReason::ScrapeUnreadable),
        EngineUnreachable => sidecar_fault(FaultReason::EngineUnreachable),
        NoReading => sidecar_fault(FaultReason::Other),
        SidecarUnreachable => sidecar(|load| *load = None),
        Stale => sidecar(|load| load.as_mut().unwrap().age_seconds = 60.0),
        BrokenQueries => sidecar(|load| load.as_mut().unwrap().dashboard_faults = vec!["x".into()]),
        GatewayUnreachable => serving(|world| world.gateway = None),
        MaxReplicas => with(World::serving(autoscaled(1, 2)), |world| world.hold("m", 5e6)),
        Paused => serving(|world| world.pause("m", Some("2"))),
        InvalidPause => serving(|world| world.pause("m", Some("two"))),
        RolloutPending => with(oversized(), |world| {
            world.cold_start = 1000;
            world.apply("m", with_flag(autoscaled(1, 8), "--threads=2"));
        }),
        RolloutFailed => serving(|world| world.apply("m", with_flag(json!({}), BAD_FLAG))),
        RolloutWaiting | RolloutBlocked => serving(|world| {
            world.fate = no_room();
            world.apply("m", json!({"drainTimeout": "1m"}));
        }),
        NodeDraining | ReplacementOverdue => serving(|world| {
            world.fate = no_room();
            world.cordon();
        }),
        NodesUnknown => with(model(&[], held(1)), |world| world.cluster.knows_nodes = false),
        ReplicasIgnored => model(&[], json!({"replicas": 3, "autoscaling": {"maxReplicas": 2}})),
        EngineFailed => container(json!({"terminated": {"exitCode": 1}})),
        ContainerFailed => container(waiting("CreateContainerConfigError")),
        ImagePullFailed => container(waiting("ErrImagePull")),
        PodStuck => with(model(&[], json!({})), |world| {
            world.cold_start = 1000;
            world.run(1);
            first_pod(world).preparing_since = Some(world.now().wall);
        }),
        PodFailed => with(model(&[], json!({})), |world| {
            world.run(1);
            let Pod { name, template, .. } = first_pod(world).clone();
            let pod =
                api_pod(json!({"phase": "Failed", "reason": "Evicted", "message": "no disk"}));
            let failed = FailedPod::summarise(&pod).unwrap();
            let failed = FailedPod { template, created: world.now().wall, ..failed };
            world.cluster.apply(Change::FailedPod(
                weir_crds::ModelKey::new("team", "m"),
                name,
                failed,
            ));
        }),
        InvalidSpec => model(&[], json!({"resources": {"limits": {"memory": "2GB"}}})),
        PodsRefused => serving(|world| {
            let failure = json!({"type": "ReplicaFailure", "status": "True", "message": "quota"});
            world.edit_deployment("m", |it| it["status"] = json!({"conditions": [failure]}));
        }),
        ScaleRefused => serving(|world| {
            world.refuse = |_, write| refuse(write, "scale", Failure::Rejected("no".into()));
            world.apply("m", json!({"replicas": 2}));
        }),
        WriteRefused => with(model(&[], json!({})), |world| {
            world.refuse = |_, write| refuse(write, "apply", Failure::Unavailable("no".into()));
        }),
        NameConflict => with(model(&[], json!({})), |world| {
            world.refuse = |_, write| refuse(write, "apply", Failure::Foreign);
        }),
        NameTaken => serving(|world| world.add_workload("m", 1, spec("Scale", 1, 2))),
        ServedNameTaken => serving(|world| world.apply("late", json!({"servedNames": ["m"]}))),
        CorruptedOutput => serving(|world| serve(world, 10, |_| true)),
        ReplicaEjected => serving(|world| {
            let address = [192, 0, 2, 1].into();
            first_pod(world).ip = Some(address);
            world.gateway.as_mut().unwrap().ejected.insert("team/m".into(), vec![address]);
        }),
        InvalidSchedule => {
            let schedule = json!({"start": "09:00", "end": "17:00", "minReplicas": 9});
            model(&[], json!({"autoscaling": {"maxReplicas": 2, "schedules": [schedule]}}))
        }
        TooFewRequests => judged(8, [0.0; 3]),
        Met => judged(8, [2000.0, 0.0, 0.0]),
        Missed => judged(8, [2000.0, 100.0, 0.0]),
        MissedAtMaximum => judged(1, [2000.0, 100.0, 0.0]),
        MissedAtAnySize => judged(8, [2000.0, 100.0, 100.0]),
        NoSource => with(objective::serving(&["no gateway"], objective::spec(8)), |world| {
            let pod = first_pod(world).name.clone();
            world.reading(&pod).served.prompt_tokens = 100.0;
        }),
        Scaling | StreamsWouldBeCut => workload(|_| {}),
        Observing => permitted(1, spec("Observe", 1, 2)),
        Rival => workload(|world| world.add_hpa("w", json!([]))),
        NotPermitted => workload(|world| world.target("w").permits = None),
        ObserveOnly => workload(|world| world.restart_operator(&["--observe-only"])),
        RivalsUnknown => workload(|world| world.cluster.apply(Change::HpasListed(false))),
        TargetNotFound => target_fault(TargetFault::NotFound),
        TargetUnreadable => target_fault(TargetFault::NoScale),
        KindNotAllowed => target_fault(TargetFault::KindNotAllowed),
        HostNetwork => user_pod(|pod| pod.scrape = Err(weir_scrape::HostNetwork)),
        Drains => user_pod(|pod| pod.pre_stop = PreStop::Sleep(Duration::from_secs(60))),
        _ => panic!("no test produces {reason}"),
    }
}

fn with(mut world: World, change: impl FnOnce(&mut World)) -> World {
    change(&mut world);
    world
}

fn model(flags: &[&str], spec: Value) -> World {
    with(World::new(flags), |world| world.apply("m", spec))
}

fn serving(change: impl FnOnce(&mut World)) -> World {
    with(World::serving(json!({})), change)
}

fn first_pod(world: &mut World) -> &mut Pod {
    world.entry("m").pods.values_mut().next().unwrap()
}

fn sidecar(change: impl FnOnce(&mut Option<Load>)) -> World {
    serving(|world| {
        let pod = first_pod(world).name.clone();
        world.reading(&pod);
        change(world.sidecars.get_mut(&pod).unwrap());
    })
}

fn sidecar_fault(reason: FaultReason) -> World {
    let fault = Some(Fault { reason, message: "a fault".to_owned() });
    sidecar(|load| *load = Some(Load { fault, ..Load::default() }))
}

fn api_pod(status: Value) -> k8s_openapi::api::core::v1::Pod {
    let metadata = json!({"name": "p", "uid": "u", "creationTimestamp": "2026-01-01T00:00:00Z"});
    from_value(json!({"metadata": metadata, "status": status})).unwrap()
}

/// The kubelet reports this state for each engine.
fn container(state: Value) -> World {
    let pod = api_pod(json!({"containerStatuses": [{"name": "engine", "state": state}]}));
    with(model(&[], json!({})), |world| world.fate = Pod::summarise(&pod).map(|pod| pod.phase))
}

fn refuse(write: &Write, action: &str, failure: Failure) -> Option<Failure> {
    (write.action() == action).then_some(failure)
}

fn judged(max: u32, [requests, late, unavoidable]: [f64; 3]) -> World {
    with(objective::serving(&[], objective::spec(max)), |world| {
        objective::gateway_judges(world, requests, late, unavoidable);
    })
}

fn workload(change: impl FnOnce(&mut World)) -> World {
    with(permitted(1, spec("Scale", 1, 2)), change)
}

fn target_fault(fault: TargetFault) -> World {
    workload(|world| world.tracked("w").target = Some(Err(fault)))
}

fn user_pod(change: impl FnOnce(&mut crate::cluster::UserPod)) -> World {
    workload(|world| {
        change(world.tracked("w").pods.values_mut().next().unwrap().user.as_mut().unwrap());
    })
}
