//! Autoscalers in the fake cluster. Each has a workload of its own, of the same name.

use std::time::Duration;

use k8s_openapi::api::apps::v1::Deployment;
use kube::api::ApiResource;
use serde_json::{Value, from_value, json};
use weir_crds::{Autoscaler, AutoscalerCondition, ModelKey};
use weir_engines::Engine;
use weir_scrape::Scraped;

use super::{DRAIN, World, idle};
use crate::cluster::{Child, Hpa, Phase, Pod, PreStop, Target, Tracked, UserPod};
use crate::loads::Polled;
use crate::writes::Write;

impl World {
    /// A Deployment of Ready pods that permits nothing, and an Autoscaler for it.
    pub(in crate::scenarios) fn add_workload(&mut self, name: &str, replicas: u32, spec: Value) {
        self.autoscale(name, spec);
        self.tracked(name).target = Some(Ok(Target {
            resource: ApiResource::erase::<Deployment>(&()),
            uid: name.to_owned(),
            version: 0,
            replicas,
            selector: format!("app={name}"),
            permits: None,
            model: None,
            gpus: 1,
            worker_gpus: 0,
        }));
        let cold_start = Duration::from_secs(self.cold_start);
        for _ in 0..replicas {
            let (pod, since) = (self.user_pod(name), self.now().wall);
            let pod = Pod { created: since - cold_start, phase: Phase::Ready { since }, ..pod };
            self.tracked(name).pods.insert(pod.name.clone(), pod);
        }
    }

    /// Creates an Autoscaler, or replaces its spec.
    pub(in crate::scenarios) fn autoscale(&mut self, name: &str, mut spec: Value) {
        spec.as_object_mut().unwrap().entry("scaleTargetRef").or_insert(json!({"name": name}));
        let metadata = json!({
            "namespace": "team", "name": name, "uid": format!("autoscaler-{name}"), "generation": 0,
            "creationTimestamp": self.now().wall,
        });
        let new: Autoscaler = from_value(json!({"metadata": metadata, "spec": spec})).unwrap();
        let entry = self.cluster.autoscalers.entry(new.key());
        let autoscaler = &mut entry.or_insert_with(|| Tracked::new(new.clone().into())).autoscaler;
        autoscaler.spec = new.spec;
        *autoscaler.metadata.generation.as_mut().unwrap() += 1;
    }

    pub(in crate::scenarios) fn permit(&mut self, name: &str) {
        self.target(name).permits = Some(name.to_owned());
    }

    pub(in crate::scenarios) fn add_hpa(&mut self, name: &str, owners: Value) {
        let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": name});
        let hpa = json!({
            "metadata": {"name": "theirs", "ownerReferences": owners},
            "spec": {"maxReplicas": 9, "scaleTargetRef": target},
        });
        let hpa = Hpa::summarise(from_value(hpa).unwrap()).unwrap();
        self.cluster.hpas.insert(ModelKey::new("team", "theirs"), hpa);
    }

    pub(in crate::scenarios) fn tracked(&mut self, name: &str) -> &mut Tracked {
        self.cluster.autoscalers.get_mut(&ModelKey::new("team", name)).unwrap()
    }

    pub(in crate::scenarios) fn target(&mut self, name: &str) -> &mut Target {
        self.tracked(name).target.as_mut().unwrap().as_mut().unwrap()
    }

    pub(in crate::scenarios) fn workload_size(&self, name: &str) -> u32 {
        self.cluster.autoscalers[&ModelKey::new("team", name)].found().unwrap().replicas
    }

    pub(in crate::scenarios) fn user_pods(&mut self, name: &str) -> Vec<String> {
        self.tracked(name).pods.keys().cloned().collect()
    }

    /// Those that change a workload or its pods.
    pub(in crate::scenarios) fn actions(&self) -> usize {
        self.writes.len() - self.count_writes("status") - self.count_writes("event")
    }

    #[track_caller]
    pub(in crate::scenarios) fn expect_active(&self, name: &str, start: &str, saying: &str) {
        let condition = self.condition_named(name, AutoscalerCondition::ScalingActive.as_str());
        assert!(condition.starts_with(start) && condition.contains(saying), "{condition}");
    }

    pub(super) fn scrape(&mut self) {
        let at = self.now().uptime;
        let running = self.cluster.scrape_targets().filter(|(pod, _)| pod.phase != Phase::Starting);
        for (pod, _) in running {
            if let Some(load) = self.sidecars.get(&pod.name).cloned().unwrap_or(Some(idle())) {
                let answer = Some((Scraped { load, engine: Some(Engine::Vllm) }, at));
                self.loads.engines.insert(pod.uid.clone(), Polled { answer, error: None });
            }
        }
    }

    pub(super) fn write_for_autoscaler(&mut self, name: &str, write: Write) -> Option<Child> {
        match write {
            Write::ScaleTarget { replicas, .. } => {
                let target = self.target(name);
                (target.replicas, target.version) = (replicas, target.version + 1);
                let metadata = json!({"resourceVersion": target.version.to_string()});
                return Some(Child::summarise(from_value(json!({"metadata": metadata})).unwrap()));
            }
            Write::DeletionCost { pod, cost } => {
                self.tracked(name).pods.get_mut(&pod).unwrap().deletion_cost = cost;
            }
            // Through JSON, which keeps times in whole seconds.
            Write::Status(it) => {
                self.tracked(name).autoscaler.status = from_value(json!(it)).unwrap()
            }
            Write::Event(_) => {}
            other => panic!("an Autoscaler wrote {other:?}"),
        }
        None
    }

    pub(super) fn follow_workloads(&mut self) {
        let (now, second, cold_start) = (self.now(), self.second, self.cold_start);
        for key in self.cluster.autoscalers.keys().cloned().collect::<Vec<_>>() {
            let tracked = self.cluster.autoscalers.get_mut(&key).unwrap();
            let Some(size) = tracked.found().map(|it| it.replicas as usize) else { continue };
            tracked.pods.retain(|pod, _| self.drained_at.get(pod).is_none_or(|at| *at > second));
            let mut pods: Vec<_> =
                tracked.pods.values_mut().filter(|it| !it.is_draining()).collect();
            pods.sort_by_key(|pod| (pod.is_ready(), pod.deletion_cost.unwrap_or(0)));
            let (present, excess) = (pods.len(), pods.len().saturating_sub(size));
            for (index, pod) in pods.into_iter().enumerate() {
                let has_loaded = now.age_of(pod.created).as_secs() >= cold_start;
                if index < excess {
                    pod.phase = Phase::Draining;
                    self.drained_at.insert(pod.name.clone(), second + DRAIN);
                } else if pod.phase == Phase::Starting && has_loaded {
                    pod.phase = Phase::Ready { since: now.wall };
                }
            }
            for _ in present..size {
                let pod = self.user_pod(&key.name);
                self.tracked(&key.name).pods.insert(pod.name.clone(), pod);
            }
        }
    }

    fn user_pod(&mut self, name: &str) -> Pod {
        let addressed = from_value(json!({"status": {"podIP": "192.0.2.1"}})).unwrap();
        let user = UserPod {
            scrape: weir_scrape::Target::of(&addressed, &Default::default()),
            grace: Duration::from_secs(30),
            pre_stop: PreStop::Sleep(Duration::from_secs(DRAIN)),
        };
        Pod { template: Some(String::new()), gpus: 1, user: Some(user.into()), ..self.pod(name) }
    }
}
