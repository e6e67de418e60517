//! A fake Kubernetes, with just enough of a Deployment controller, and fake sidecars.

mod nodes;
mod workloads;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use jiff::Timestamp;
use serde_json::{Value, json};
use weir_crds::{
    ConditionType, MODEL_ANNOTATION, Model, ModelKey, ModelStatus, PAUSED_REPLICAS_ANNOTATION,
    Reason,
};
use weir_metrics::{Fault, FaultReason, GatewayLoad, HeldLoad, Load, Reading};

use crate::Args;
use crate::clock::Moment;
use crate::cluster::{Child, ChildKind, Cluster, Entry, Phase, Pod};
use crate::controller::Controller;
use crate::loads::{Loads, Polled};
use crate::manifests::DIGEST_ANNOTATION;
use crate::metrics::Metrics;
use crate::writes::{EventNote, Failure, Owner, Receipt, Write, WriteResult};

pub(super) const COLD_START: u64 = 20;
pub(super) const DRAIN: u64 = 8;
/// An engine that is given this argument crashes, some seconds after it starts.
pub(super) const BAD_FLAG: &str = "--nope";
const CRASH: u64 = 5;

pub(super) struct World {
    pub(super) cluster: Cluster,
    pub(super) metrics: Arc<Metrics>,
    controller: Controller,
    loads: Loads,
    pub(super) second: u64,
    serial: u64,
    deployments: BTreeMap<String, Value>,
    /// Every pod template so far by its digest, as ReplicaSets keep them.
    templates: BTreeMap<String, Value>,
    budgets: BTreeMap<String, Value>,
    /// When the Job of each Model's eviction hold expires.
    holds: BTreeMap<String, u64>,
    drained_at: BTreeMap<String, u64>,
    /// Where new pods go.
    pub(super) node: &'static str,
    pub(super) crashes_on_bad_flag: bool,
    pub(super) has_operator: bool,
    /// Every write that succeeded, with its Model's name.
    pub(super) writes: Vec<(String, Write)>,
    /// What the API server refuses.
    pub(super) refuse: fn(&str, &Write) -> Option<Failure>,
    /// What becomes of new pods, if they do not start.
    pub(super) fate: Option<Phase>,
    /// How long they take if they do.
    pub(super) cold_start: u64,
    /// By pod name; idle by default. `None` is a sidecar that does not answer.
    pub(super) sidecars: BTreeMap<String, Option<Load>>,
    pub(super) gateway: Option<GatewayLoad>,
}

impl World {
    pub(super) fn new(flags: &[&str]) -> Self {
        let metrics = Arc::new(Metrics::new());
        let mut world = Self {
            cluster: Cluster::default(),
            controller: controller(flags, &metrics),
            metrics,
            loads: Loads::default(),
            second: 0,
            serial: 0,
            deployments: BTreeMap::new(),
            templates: BTreeMap::new(),
            budgets: BTreeMap::new(),
            holds: BTreeMap::new(),
            drained_at: BTreeMap::new(),
            node: "a",
            crashes_on_bad_flag: true,
            has_operator: true,
            writes: Vec::new(),
            refuse: |_, _| None,
            fate: None,
            cold_start: COLD_START,
            sidecars: BTreeMap::new(),
            gateway: Some(GatewayLoad::default()),
        };
        let gateway = Pod { phase: Phase::Ready { since: world.now().wall }, ..world.pod("gw") };
        world.cluster.knows_nodes = true;
        world.cluster.gateways.insert(gateway.name.clone(), gateway);
        world
    }

    /// A world with the Model `m`, whose first replicas are Ready.
    pub(super) fn serving(spec: Value) -> Self {
        let mut world = Self::new(&[]);
        world.apply("m", spec);
        world.run(COLD_START + 10);
        world
    }

    pub(super) fn restart_operator(&mut self, flags: &[&str]) {
        self.controller = controller(flags, &self.metrics);
        self.loads = Loads::default();
    }

    /// Creates a Model, or replaces its spec.
    pub(super) fn apply(&mut self, name: &str, mut spec: Value) {
        spec.as_object_mut().unwrap().entry("source").or_insert("hf://owner/model".into());
        let created = self.now().wall;
        let metadata = json!({
            "namespace": "team", "name": name, "uid": name, "generation": 0,
            "creationTimestamp": created,
        });
        let new: Model =
            serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap();
        let model = self.entry(name).model.get_or_insert_with(|| Box::new(new.clone()));
        model.spec = new.spec;
        *model.metadata.generation.as_mut().unwrap() += 1;
    }

    /// Adds a Model or one of its children as an API server had it. A Deployment's pods are Ready.
    pub(super) fn restore(&mut self, object: Value) {
        let metadata = &object["metadata"];
        let name = metadata["annotations"][MODEL_ANNOTATION].as_str().or(metadata["name"].as_str());
        let name = name.unwrap().to_owned();
        match ChildKind::ALL.into_iter().find(|kind| object["kind"] == kind.resource().kind) {
            None => self.entry(&name).model = Some(serde_json::from_value(object).unwrap()),
            Some(kind) => {
                self.store(&name, kind, object);
                if kind == ChildKind::Deployment {
                    let fate = self.fate.replace(Phase::Ready { since: self.now().wall });
                    self.follow_deployment(&name);
                    self.fate = fate;
                }
            }
        }
    }

    pub(super) fn stored_status(&mut self, name: &str) -> &mut Option<ModelStatus> {
        &mut self.entry(name).model.as_mut().unwrap().status
    }

    pub(super) fn pause(&mut self, name: &str, replicas: Option<&str>) {
        let annotation = |text: &str| [(PAUSED_REPLICAS_ANNOTATION.into(), text.into())].into();
        self.entry(name).model.as_mut().unwrap().metadata.annotations = replicas.map(annotation);
    }

    /// Has the gateway hold this many tokens for a Model.
    pub(super) fn hold(&mut self, name: &str, tokens: f64) {
        let held = HeldLoad {
            prefill_tokens_in_queue: tokens,
            requests_waiting: (tokens / 500.0).ceil(),
            longest_wait_seconds: tokens.min(30.0),
            ..HeldLoad::default()
        };
        self.gateway.as_mut().unwrap().models.insert(format!("team/{name}"), held);
    }

    pub(super) fn reading(&mut self, pod: &str) -> &mut Reading {
        let load = self.sidecars.entry(pod.to_owned()).or_default().get_or_insert_with(idle);
        load.reading.as_mut().unwrap()
    }

    pub(super) fn break_contract(&mut self, pod: &str, message: &str) {
        let fault = Fault { reason: FaultReason::ContractBroken, message: message.to_owned() };
        self.sidecars.insert(pod.to_owned(), Some(Load { fault: Some(fault), ..Load::default() }));
    }

    pub(super) fn run(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.second += 1;
            self.listen();
            let now = self.now();
            let round = || self.controller.round(&self.cluster, &self.loads, now);
            for batch in self.has_operator.then(round).into_iter().flatten() {
                let mut results: Vec<WriteResult> = Vec::new();
                for write in &batch.writes {
                    if results.iter().all(Result::is_ok) {
                        results.push(self.write(batch.owner, &batch.key.name, write));
                    }
                }
                self.controller.record(Receipt { batch, results }, self.now());
            }
            for name in self.deployments.keys().cloned().collect::<Vec<_>>() {
                self.age_pods(&name);
                self.follow_deployment(&name);
            }
            self.follow_workloads();
            self.expire_holds();
        }
    }

    #[track_caller]
    pub(super) fn run_until(&mut self, what: &str, done: impl Fn(&Self) -> bool) {
        let deadline = self.second + 3600;
        while !done(self) {
            assert!(self.second < deadline, "an hour passed without {what}");
            self.run(1);
        }
    }

    pub(super) fn entry(&mut self, name: &str) -> &mut Entry {
        self.cluster.entries.entry(ModelKey::new("team", name)).or_default()
    }

    /// The count in the Deployment.
    pub(super) fn size(&self, name: &str) -> u64 {
        self.deployments[name]["spec"]["replicas"].as_u64().unwrap()
    }

    pub(super) fn template(&self, name: &str) -> &Value {
        &self.deployments[name]["spec"]["template"]
    }

    pub(super) fn engine_image(&self, name: &str) -> &str {
        let pod = &self.template(name)["spec"];
        pod["containers"][0]["image"].as_str().unwrap()
    }

    pub(super) fn pods(&self, name: &str, wanted: impl Fn(&Pod) -> bool) -> Vec<String> {
        let pods = self.cluster.entries[&ModelKey::new("team", name)].pods.values();
        pods.filter(|pod| wanted(pod)).map(|pod| pod.name.clone()).collect()
    }

    pub(super) fn status(&self, name: &str) -> &ModelStatus {
        self.cluster.holder(&ModelKey::new("team", name)).unwrap().status().unwrap()
    }

    /// As `status/reason: message`.
    pub(super) fn condition(&self, name: &str, kind: ConditionType) -> String {
        self.condition_named(name, kind.as_str())
    }

    pub(super) fn condition_named(&self, name: &str, kind: &str) -> String {
        let condition = self.status(name).condition_named(kind).unwrap();
        format!("{}/{}: {}", condition.status, condition.reason, condition.message)
    }

    #[track_caller]
    pub(super) fn expect(&self, name: &str, kind: ConditionType, start: &str, saying: &str) {
        let condition = self.condition(name, kind);
        assert!(condition.starts_with(start) && condition.contains(saying), "{condition}");
    }

    pub(super) fn events(&self, reason: &str) -> Vec<&EventNote> {
        let events = self.writes.iter().filter_map(|(_, write)| match write {
            Write::Event(notice) => Some(notice),
            _ => None,
        });
        events.filter(|notice| notice.reason == reason).collect()
    }

    pub(super) fn count_writes(&self, action: &str) -> usize {
        self.writes.iter().filter(|(_, write)| write.action() == action).count()
    }

    /// Changes a Deployment as `kubectl edit` would.
    pub(super) fn edit_deployment(&mut self, name: &str, edit: impl FnOnce(&mut Value)) -> Child {
        let mut manifest = self.deployments[name].clone();
        edit(&mut manifest);
        self.store(name, ChildKind::Deployment, manifest)
    }

    pub(super) fn now(&self) -> Moment {
        let wall = Timestamp::from_second(1_800_000_000 + self.second as i64).unwrap();
        Moment { uptime: Duration::from_secs(self.second), wall }
    }

    fn listen(&mut self) {
        let at = self.now().uptime;
        for pod in self.cluster.replicas().filter(|pod| pod.is_loaded() || pod.is_draining()) {
            if let Some(load) = self.sidecars.get(&pod.name).cloned().unwrap_or(Some(idle())) {
                let polled = Polled { answer: Some((load, at)), error: None };
                self.loads.sidecars.insert(pod.uid.clone(), polled);
            }
        }
        self.scrape();
        for (pod, load) in self.cluster.gateways.values().zip(self.gateway.clone()) {
            let polled = Polled { answer: Some((load, at)), error: None };
            self.loads.gateways.insert(pod.uid.clone(), polled);
        }
    }

    fn write(&mut self, owner: Owner, name: &str, write: &Write) -> WriteResult {
        if let Some(failure) = (self.refuse)(name, write) {
            return Err(failure);
        }
        self.writes.push((name.to_owned(), write.clone()));
        match write.clone() {
            write if owner == Owner::Autoscaler => {
                return Ok(self.write_for_autoscaler(name, write));
            }
            Write::ScaleTarget { .. } => panic!("a Model has no target"),
            Write::Apply { kind, manifest, .. } => {
                return Ok(Some(self.store(name, kind, manifest)));
            }
            Write::Restore { mut manifest, template } => {
                manifest["spec"]["template"] = self.templates[&template].clone();
                return Ok(Some(self.store(name, ChildKind::Deployment, manifest)));
            }
            Write::RenewHold { .. } => return Ok(Some(self.renew_hold(name))),
            Write::Scale { replicas } => {
                let scale = |manifest: &mut Value| manifest["spec"]["replicas"] = replicas.into();
                return Ok(Some(self.edit_deployment(name, scale)));
            }
            Write::DeletionCost { pod, cost } => {
                self.entry(name).pods.get_mut(&pod).unwrap().deletion_cost = cost;
            }
            Write::Evict { pod } => self.drain(name, &pod),
            Write::Status(mut status) => {
                // The API server returns 2.0 as 2.
                let text = json!(status.learned).to_string();
                let text = [",", "}", "]"]
                    .iter()
                    .fold(text, |text, end| text.replace(&format!(".0{end}"), end));
                status.learned = serde_json::from_str(&text).unwrap();
                self.entry(name).model.as_mut().unwrap().status = Some(*status)
            }
            Write::Event(_) => {}
        }
        Ok(None)
    }

    fn store(&mut self, name: &str, kind: ChildKind, mut manifest: Value) -> Child {
        self.serial += 1;
        manifest["metadata"]["resourceVersion"] = self.serial.to_string().into();
        let child = Child::summarise(serde_json::from_value(manifest.clone()).unwrap());
        self.entry(name).children[kind as usize] = Some(child.clone());
        if kind == ChildKind::Deployment {
            let digest = child.template_digest().unwrap_or_default().to_owned();
            self.templates.insert(digest, manifest["spec"]["template"].clone());
            self.deployments.insert(name.to_owned(), manifest);
        } else if kind == ChildKind::PodDisruptionBudget {
            self.budgets.insert(name.to_owned(), manifest);
        }
        child
    }

    fn age_pods(&mut self, name: &str) {
        let now = self.now();
        let drained: Vec<_> = self
            .drained_at
            .extract_if(.., |pod, at| {
                pod.starts_with(&format!("{name}-")) && *at <= now.uptime.as_secs()
            })
            .collect();
        let cold_start = self.cold_start;
        let has_bad_flag = |template: &Value| {
            let args = template["spec"]["containers"][0]["args"].as_array();
            self.crashes_on_bad_flag
                && args.is_some_and(|args| args.iter().any(|it| it == BAD_FLAG))
        };
        let broken = self.templates.iter().filter(|(_, template)| has_bad_flag(template));
        let broken: Vec<_> = broken.map(|(digest, _)| digest.clone()).collect();
        let pods = &mut self.entry(name).pods;
        pods.retain(|pod, _| drained.iter().all(|(gone, _)| gone != pod));
        for pod in pods.values_mut().filter(|pod| pod.phase == Phase::Starting) {
            let age = now.age_of(pod.created).as_secs();
            if age >= CRASH && pod.template.as_ref().is_some_and(|it| broken.contains(it)) {
                let cause = format!("unexpected argument {BAD_FLAG}");
                pod.phase = Phase::Failing { reason: Reason::EngineFailed, cause };
            } else if age >= cold_start {
                pod.phase = Phase::Ready { since: now.wall };
            }
        }
    }

    /// A rollout surges by one pod, and an old pod leaves only when a new one is Ready, or if it
    /// fails. Growth all goes to the newest template, where Kubernetes would give it a share.
    fn follow_deployment(&mut self, name: &str) {
        let exists = self.entry(name).model.is_some();
        let size = if exists { self.size(name) as usize } else { 0 };
        let template = self.deployments[name]["spec"]["template"].clone();
        let digest = template["metadata"]["annotations"][DIGEST_ANNOTATION].as_str();
        let mut pods: Vec<_> = self.entry(name).pods.values().cloned().collect();
        pods.retain(|pod| !pod.is_draining());
        let is_new = |pod: &Pod| pod.template.as_deref() == digest;
        for pod in
            pods.extract_if(.., |it| !is_new(it) && matches!(it.phase, Phase::Failing { .. }))
        {
            self.drain(name, &pod.name);
        }
        let surge = pods.iter().any(|pod| !is_new(pod) && pod.is_ready())
            && pods.iter().filter(|pod| pod.is_ready()).count() <= size;
        let allowed = size + usize::from(surge);
        pods.sort_by_key(|pod| (pod.is_ready(), is_new(pod), pod.deletion_cost.unwrap_or(0)));
        for pod in &pods[..pods.len().saturating_sub(allowed)] {
            self.drain(name, &pod.name);
        }
        let limits = &template["spec"]["containers"][0]["resources"]["limits"];
        let gpus = limits["nvidia.com/gpu"].as_str().map_or(0, |gpus| gpus.parse().unwrap());
        for _ in pods.len()..allowed {
            let pod = Pod { template: digest.map(str::to_owned), gpus, ..self.pod(name) };
            self.entry(name).pods.insert(pod.name.clone(), pod);
        }
    }

    fn drain(&mut self, name: &str, pod: &str) {
        self.entry(name).pods.get_mut(pod).unwrap().phase = Phase::Draining;
        self.drained_at.insert(pod.to_owned(), self.second + DRAIN);
    }

    fn pod(&mut self, prefix: &str) -> Pod {
        self.serial += 1;
        let name = format!("{prefix}-{:04}", self.serial);
        Pod {
            uid: name.clone(),
            name,
            ip: None,
            node: Some(self.node.to_owned()),
            created: self.now().wall,
            phase: self.fate.clone().unwrap_or(Phase::Starting),
            template: None,
            gpus: 0,
            deletion_cost: None,
            restarted: false,
            preparing_since: None,
            unready_container: None,
            user: None,
        }
    }
}

fn controller(flags: &[&str], metrics: &Arc<Metrics>) -> Controller {
    let gateway = ["weir-operator", "--gateway-selector=gateway"];
    let flags = match flags {
        ["no gateway"] => gateway[..1].to_vec(),
        _ => [&gateway, flags].concat(),
    };
    Controller::new(Arc::new(Args::parse_from(flags).config), metrics.clone())
}

fn idle() -> Load {
    let reading = Reading {
        token_capacity: Some(50_000.0),
        batch_token_budget: Some(2048.0),
        max_sequences: Some(64.0),
        model_load_seconds: Some(12.5),
        ..Reading::default()
    };
    Load { reading: Some(reading), ..Load::default() }
}
