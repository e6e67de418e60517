//! The operator's own metrics.

use std::time::Duration;

use prometheus::{Counter, CounterVec, Gauge, GaugeVec, Histogram};
use weir_crds::{AutoscalerCondition, ConditionType, ModelKey, Objective};
use weir_metrics::catalogue::operator as catalogue;
use weir_metrics::{Reading, Registry};

use crate::cluster::Phase;
use crate::fleet::{Cause, Control, Fleet, Proposal, View};
use crate::loads::PollCounts;
use crate::writes::Write;

const NO_LABELS: &[&str] = &[];
const LOCATIONS: [&str; 2] = ["gateway", "engine"];
const STATES: [&str; 5] = ["ready", "starting", "unschedulable", "failing", "draining"];
const DIRECTIONS: [&str; 2] = ["down", "up"];
const CONDITIONS: [&str; 8] = [
    ConditionType::Ready.as_str(),
    ConditionType::MetricsValid.as_str(),
    ConditionType::DashboardsValid.as_str(),
    ConditionType::ScalingLimited.as_str(),
    ConditionType::Degraded.as_str(),
    ConditionType::ObjectiveMet.as_str(),
    AutoscalerCondition::ScalingActive.as_str(),
    AutoscalerCondition::ScaleDownSafe.as_str(),
];

pub(crate) struct Metrics {
    pub(crate) registry: Registry,
    pub(crate) leader: Gauge,
    tokens_in_queue: GaugeVec,
    target: GaugeVec,
    replicas: GaugeVec,
    desired: GaugeVec,
    cold_start: GaugeVec,
    attainment: GaugeVec,
    target_attainment: GaugeVec,
    conditions: GaugeVec,
    scale_events: CounterVec,
    errors: CounterVec,
    polls: CounterVec,
    decisions: Counter,
    decision_interval: Histogram,
}

/// One Model's gauges. An unknown one has no series, where zero would be a false answer.
#[derive(Default)]
struct Gauges {
    tokens_in_queue: [Option<f64>; LOCATIONS.len()],
    target: Option<f64>,
    replicas: [Option<f64>; STATES.len()],
    desired: Option<f64>,
    cold_start: Option<f64>,
    attainment: Option<f64>,
    target_attainment: Option<f64>,
    conditions: [Option<f64>; CONDITIONS.len()],
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let registry = Registry::default();
        let errors = registry.counter(&catalogue::ERRORS);
        for action in Write::ACTIONS {
            errors.with_label_values(&[action]);
        }
        let decision_interval = registry.histogram(&catalogue::DECISION_INTERVAL);
        let metrics = Self {
            leader: registry.gauge(&catalogue::LEADER).with_label_values(NO_LABELS),
            tokens_in_queue: registry.gauge(&catalogue::TOKENS_IN_QUEUE),
            target: registry.gauge(&catalogue::TARGET_TOKENS_IN_QUEUE),
            replicas: registry.gauge(&catalogue::REPLICAS),
            desired: registry.gauge(&catalogue::DESIRED_REPLICAS),
            cold_start: registry.gauge(&catalogue::COLD_START),
            attainment: registry.gauge(&catalogue::ATTAINMENT),
            target_attainment: registry.gauge(&catalogue::TARGET_ATTAINMENT),
            conditions: registry.gauge(&catalogue::CONDITION),
            scale_events: registry.counter(&catalogue::SCALE_EVENTS),
            errors,
            polls: registry.counter(&catalogue::POLLS),
            decisions: registry.counter(&catalogue::DECISIONS).with_label_values(NO_LABELS),
            decision_interval: decision_interval.with_label_values(NO_LABELS),
            registry,
        };
        metrics.count_round(None, &PollCounts::default());
        metrics
    }

    pub(crate) fn count_round(&self, since_last: Option<Duration>, polls: &PollCounts) {
        if let Some(interval) = since_last {
            self.decision_interval.observe(interval.as_secs_f64());
        }
        self.polls.with_label_values(&["answered"]).inc_by(polls.answered.into());
        self.polls.with_label_values(&["failed"]).inc_by(polls.failed.into());
    }

    pub(crate) fn count_error(&self, action: &str) {
        self.errors.with_label_values(&[action]).inc();
    }

    pub(crate) fn count_scale(&self, key: &ModelKey, up: bool, cause: Cause) {
        self.scale_events.with_label_values(&scale_labels(key, up, cause)).inc();
    }

    /// A counter that is born at 1 hides its first event from `increase()`.
    pub(crate) fn introduce(&self, key: &ModelKey) {
        for labels in all_scale_labels(key) {
            self.scale_events.with_label_values(&labels);
        }
    }

    pub(crate) fn forget(&self, key: &ModelKey) {
        self.set(key, &Gauges::default());
        for labels in all_scale_labels(key) {
            let _ = self.scale_events.remove_label_values(&labels);
        }
    }

    pub(crate) fn describe(&self, key: &ModelKey, view: &View, proposal: &Proposal, fleet: &Fleet) {
        let holds = |kind| match fleet.status().condition_named(kind)?.status.as_str() {
            "True" => Some(1.0),
            "False" => Some(0.0),
            _ => None,
        };
        let objective = view.subject.objective().map(Objective::get);
        let gauges = Gauges {
            tokens_in_queue: [view.tokens_at_gateways(), view.total(Reading::tokens_in_queue)],
            target: proposal.target_tokens_in_queue,
            replicas: STATES.map(|name| Some(view.count(|pod| state(&pod.phase) == name).into())),
            // Another autoscaler may follow this gauge, and would take a zero at its word.
            desired: (proposal.control != Control::Missing).then_some(proposal.replicas.into()),
            cold_start: fleet.planned_cold_start().map(|took| took.as_secs_f64()),
            attainment: objective.and_then(|objective| fleet.attainment(&objective)),
            target_attainment: objective.map(|objective| objective.attainment),
            conditions: CONDITIONS.map(holds),
        };
        self.set(key, &gauges);
        self.decisions.inc();
    }

    fn set(&self, key: &ModelKey, gauges: &Gauges) {
        let (namespace, model) = (key.namespace.as_str(), key.name.as_str());
        put(&self.target, &[namespace, model], gauges.target);
        put(&self.desired, &[namespace, model], gauges.desired);
        put(&self.cold_start, &[namespace, model], gauges.cold_start);
        put(&self.attainment, &[namespace, model], gauges.attainment);
        put(&self.target_attainment, &[namespace, model], gauges.target_attainment);
        for (location, tokens) in LOCATIONS.into_iter().zip(gauges.tokens_in_queue) {
            put(&self.tokens_in_queue, &[namespace, model, location], tokens);
        }
        for (state, pods) in STATES.into_iter().zip(gauges.replicas) {
            put(&self.replicas, &[namespace, model, state], pods);
        }
        for (kind, holds) in CONDITIONS.into_iter().zip(gauges.conditions) {
            put(&self.conditions, &[namespace, model, kind], holds);
        }
    }
}

fn put(gauge: &GaugeVec, labels: &[&str], value: Option<f64>) {
    match value {
        Some(value) => gauge.with_label_values(labels).set(value),
        None => drop(gauge.remove_label_values(labels)),
    }
}

fn state(phase: &Phase) -> &'static str {
    match phase {
        Phase::Ready { .. } => "ready",
        Phase::Starting | Phase::Unready => "starting",
        Phase::Unschedulable(_) => "unschedulable",
        Phase::Failing { .. } => "failing",
        Phase::Draining => "draining",
    }
}

fn scale_labels(key: &ModelKey, up: bool, cause: Cause) -> [&str; 4] {
    [&key.namespace, &key.name, DIRECTIONS[usize::from(up)], cause.as_str()]
}

fn all_scale_labels(key: &ModelKey) -> impl Iterator<Item = [&str; 4]> {
    Cause::ALL.into_iter().flat_map(|cause| [false, true].map(|up| scale_labels(key, up, cause)))
}
