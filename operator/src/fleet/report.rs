//! A Model's status and Events, and when they are worth a write.

use std::collections::VecDeque;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use weir_crds::{ConditionType, ModelStatus, Scale};
use weir_metrics::Reading;

use super::conditions::{Facts, Verdict};
use super::objective;
use super::size::Sizer;
use crate::clock::Moment;
use crate::cluster::{ChildKind, Pod};
use crate::manifests::selector;
use crate::text::{MESSAGE_BYTES, clipped, counted};
use crate::writes::{Failure, Notice, Write, WriteResult};

/// For numbers that move all the time. A change of state is written at once.
const GAUGE_INTERVAL: Duration = Duration::from_secs(5);
/// For what was learned, and for attainment.
const LEARNED_INTERVAL: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(2);
const RECENT_SCALES: usize = 10;
/// While the API server is slow, older Events give way to newer ones.
const PENDING_NOTICES: usize = 16;

pub(super) struct Reporter {
    status: ModelStatus,
    /// `status` has changed since it was last sent.
    dirty: bool,
    writing: bool,
    retry_at: Duration,
    notices: VecDeque<Notice>,
    /// When a change to a gauge, to what was learned, and to attainment was last taken up.
    gauges_at: Option<Duration>,
    learned_at: Option<Duration>,
    objective_at: Option<Duration>,
    blind_since: Option<Duration>,
    /// The CRD is older than `pinned.templateVersion`, and refuses a status that has it.
    omits_version: bool,
}

impl Reporter {
    pub(super) fn new(status: ModelStatus) -> Self {
        Self {
            status,
            dirty: false,
            writing: false,
            retry_at: Duration::ZERO,
            notices: VecDeque::new(),
            gauges_at: None,
            learned_at: None,
            objective_at: None,
            blind_since: None,
            omits_version: false,
        }
    }

    pub(super) fn status(&self) -> &ModelStatus {
        &self.status
    }

    pub(super) fn notify(&mut self, notice: Notice) {
        if self.notices.len() == PENDING_NOTICES {
            self.notices.pop_front();
        }
        self.notices.push_back(notice);
    }

    pub(super) fn update(
        &mut self,
        facts: &Facts,
        sizer: &Sizer,
        scale: Option<Scale>,
    ) -> Vec<Write> {
        let now = facts.view.now;
        let due =
            |last: Option<Duration>, interval| last.is_none_or(|at| now.since(at) >= interval);
        let gauges_due = due(self.gauges_at, GAUGE_INTERVAL);
        if let Some(scale) = scale {
            self.add_scale(scale);
        }
        let is_new_spec = self.status.observed_generation != facts.view.model.metadata.generation;
        self.dirty |= set_state(&mut self.status, facts, sizer);
        let reworded = self.set_conditions(facts, gauges_due);
        if gauges_due && set_gauges(&mut self.status, facts) | reworded {
            (self.dirty, self.gauges_at) = (true, Some(now.uptime));
        }
        if self.dirty || due(self.learned_at, LEARNED_INTERVAL) {
            // Attainment goes with a write that is due anyway. Near its target the verdict would
            // otherwise change with every request.
            if is_new_spec || due(self.objective_at, LEARNED_INTERVAL) {
                self.set_objective(facts, sizer);
                self.objective_at = Some(now.uptime);
            }
            self.dirty |= set(&mut self.status.learned, sizer.learning.stored());
            self.learned_at = Some(now.uptime);
        }
        self.take_writes(now)
    }

    pub(super) fn record(&mut self, writes: Vec<Write>, results: &[WriteResult], now: Moment) {
        self.writing = false;
        if let Some(Err(Failure::Rejected(why))) = results.first() {
            self.omits_version |= why.contains("pinned.templateVersion");
        }
        let written = results.iter().take_while(|result| result.is_ok()).count();
        for (index, write) in writes.into_iter().enumerate().skip(written) {
            self.retry_at = now.uptime + RETRY;
            match write {
                Write::Status(_) => self.dirty = true,
                // An Event gets one try, so that one which is refused holds up nothing.
                Write::Event(notice) if index >= results.len() => self.notify(notice),
                _ => {}
            }
        }
    }

    fn take_writes(&mut self, now: Moment) -> Vec<Write> {
        if self.writing || now.uptime < self.retry_at {
            return Vec::new();
        }
        let mut status = std::mem::take(&mut self.dirty).then(|| Box::new(self.status.clone()));
        if self.omits_version
            && let Some(pinned) = status.as_mut().and_then(|s| s.pinned.as_mut())
        {
            pinned.defaults.template_version = None;
        }
        let events = self.notices.drain(..).map(Write::Event);
        let writes: Vec<_> = status.map(Write::Status).into_iter().chain(events).collect();
        self.writing = !writes.is_empty();
        writes
    }

    fn add_scale(&mut self, scale: Scale) {
        let reason = if scale.to > scale.from { "ScaledUp" } else { "ScaledDown" };
        let to = counted(scale.to as u32, "replica");
        let note = format!("Scaled from {} to {to}. {}", scale.from, scale.reason);
        self.notify(Notice { warning: false, reason: reason.to_owned(), note });
        self.status.recent_scales.insert(0, scale.clone());
        self.status.recent_scales.truncate(RECENT_SCALES);
        self.status.last_scale = Some(scale);
        self.dirty = true;
    }

    /// Returns whether a message alone changed, which only happens if `may_reword`.
    fn set_conditions(&mut self, facts: &Facts, may_reword: bool) -> bool {
        let now = facts.view.now;
        self.blind_since = facts.is_blind().then(|| self.blind_since.unwrap_or(now.uptime));
        let blind_for = self.blind_since.map(|since| now.since(since)).unwrap_or_default();
        let verdicts = [
            (ConditionType::Ready, Some(facts.ready())),
            (ConditionType::MetricsValid, facts.metrics_valid(blind_for)),
            (ConditionType::DashboardsValid, facts.dashboards_valid()),
            (ConditionType::ScalingLimited, Some(facts.scaling_limited())),
            (ConditionType::Degraded, Some(facts.degraded())),
        ];
        // A message is as current as the counts that it is written with.
        let (may_reword, mut reworded) = (may_reword || self.dirty, false);
        for (kind, verdict) in verdicts {
            reworded |= self.set_condition(kind, verdict, facts, may_reword);
        }
        reworded
    }

    fn set_objective(&mut self, facts: &Facts, sizer: &Sizer) {
        let kind = ConditionType::ObjectiveMet;
        let Some(objective) = facts.view.model.objective() else {
            self.dirty |= self.status.condition(kind).is_some();
            self.status.conditions.retain(|condition| condition.type_ != kind.as_str());
            return self.status.objective = None;
        };
        let attainment = sizer.learning.scaler.attainment(&objective.get());
        let (status, verdict) =
            objective::report(objective, attainment, self.status.condition(kind), facts);
        let reworded = self.set_condition(kind, Some(verdict), facts, true);
        self.dirty |= set(&mut self.status.objective, Some(status)) | reworded;
    }

    fn set_condition(
        &mut self,
        kind: ConditionType,
        verdict: Option<Verdict>,
        facts: &Facts,
        may_reword: bool,
    ) -> bool {
        let alarming = verdict.as_ref().is_some_and(|verdict| verdict.alarming);
        let old = self.status.condition(kind);
        let new = condition(kind, verdict, old, facts);
        let changed =
            old.is_none_or(|old| (&old.status, &old.reason) != (&new.status, &new.reason));
        if changed {
            if let Some(notice) = notice(kind, old, &new, alarming) {
                self.notify(notice);
            }
            self.dirty = true;
        } else if !may_reword || old == Some(&new) {
            return false;
        }
        match self.status.conditions.iter_mut().find(|old| old.type_ == new.type_) {
            Some(old) => *old = new,
            None => self.status.conditions.push(new),
        }
        !changed
    }
}

fn condition(
    kind: ConditionType,
    verdict: Option<Verdict>,
    old: Option<&Condition>,
    facts: &Facts,
) -> Condition {
    let (status, reason, message) = match (&verdict, old) {
        (Some(Verdict { holds, reason, message, .. }), _) => {
            let status = holds.map_or("Unknown", |holds| if holds { "True" } else { "False" });
            (status, *reason, message.as_str())
        }
        (None, Some(old)) => return old.clone(),
        (None, None) => ("Unknown", "NotYetChecked", "No replica has reported yet."),
    };
    let since = old.filter(|old| old.status == status).map(|old| old.last_transition_time.0);
    Condition {
        type_: kind.as_str().to_owned(),
        status: status.to_owned(),
        reason: reason.to_owned(),
        message: clipped(message, MESSAGE_BYTES),
        observed_generation: facts.view.model.metadata.generation,
        last_transition_time: Time(since.unwrap_or(facts.view.now.wall)),
    }
}

/// A Warning when a problem appears or changes, and a Normal Event when it ends.
fn notice(
    kind: ConditionType,
    old: Option<&Condition>,
    new: &Condition,
    alarming: bool,
) -> Option<Notice> {
    let inverted = matches!(kind, ConditionType::ScalingLimited | ConditionType::Degraded);
    let (bad, good) = if inverted { ("True", "False") } else { ("False", "True") };
    let recovered = old.is_some_and(|old| old.status == bad) && new.status == good;
    (alarming || recovered).then(|| Notice {
        warning: alarming,
        reason: new.reason.clone(),
        note: format!("{}={}: {}", new.type_, new.status, new.message),
    })
}

/// The fields that change with the fleet's state. Returns whether any did.
fn set_state(status: &mut ModelStatus, facts: &Facts, sizer: &Sizer) -> bool {
    let (view, key) = (facts.view, facts.view.model.key());
    let url = facts.children.live(ChildKind::Service).map(|_| facts.url.to_owned());
    let is_ours = |name: &&String| {
        let owner = view.name_owners.get(name.as_str());
        owner.is_some_and(|owner| owner.metadata.uid == view.model.metadata.uid)
    };
    let served_names = view.model.routed_names().filter(is_ours).cloned().collect();
    // Defaults that never gave a Ready pod stay open, so that a wrong registry can be corrected.
    let proven = view.pods().any(|pod| pod.is_ready() && facts.is_updated(pod));
    let blueprint = facts.blueprint.as_ref().ok().filter(|_| proven);
    let scheduled = facts.schedules.minimum.replicas();
    set(&mut status.observed_generation, view.model.metadata.generation)
        | set(&mut status.replicas, view.count(|pod| !pod.is_draining()) as i32)
        | set(&mut status.ready_replicas, view.count(Pod::is_ready) as i32)
        | set(&mut status.updated_replicas, view.count(|pod| facts.is_updated(pod)) as i32)
        | set(&mut status.desired_replicas, facts.proposal.replicas as i32)
        | set(&mut status.scheduled_replicas, (scheduled > 0).then_some(scheduled as i32))
        | set(&mut status.cold_start_seconds, sizer.learning.last_cold_start)
        | set(&mut status.url, url)
        | set(&mut status.selector, Some(selector(&key.name)))
        | set(&mut status.served_names, served_names)
        | blueprint.is_some_and(|plan| set(&mut status.pinned, Some(plan.pinned.clone())))
}

/// The fields that change with the traffic. Returns whether any did.
fn set_gauges(status: &mut ModelStatus, facts: &Facts) -> bool {
    let view = facts.view;
    let whole = |tokens: Option<f64>| tokens.map(|tokens| tokens.round() as i64);
    let queued = match (view.tokens_at_gateways(), view.total(Reading::tokens_in_queue)) {
        (Some(held), Some(in_engines)) => Some(held + in_engines),
        (held, in_engines) => held.or(in_engines).filter(|at_least| *at_least > 0.0),
    };
    let ready = || view.readings().filter(|(pod, _)| pod.is_ready());
    let capacity: Option<f64> = ready().map(|(_, reading)| reading.token_capacity).sum();
    let capacity = capacity.filter(|_| view.blind_spots().next().is_none());
    let newest = ready().max_by_key(|(pod, _)| pod.created);
    let load_seconds = newest.and_then(|(_, reading)| reading.model_load_seconds);
    let load_seconds = load_seconds.map(|seconds| (seconds * 100.0).round() / 100.0);
    set(&mut status.tokens_in_queue, whole(queued))
        | set(&mut status.tokens_in_batch, whole(view.total(|reading| reading.tokens_in_batch)))
        | set(&mut status.token_capacity, whole(capacity))
        | load_seconds.is_some_and(|seconds| set(&mut status.model_load_seconds, Some(seconds)))
}

fn set<T: PartialEq>(field: &mut T, value: T) -> bool {
    let changed = *field != value;
    *field = value;
    changed
}
