//! A fleet's status and Events, and when they are worth a write.

use std::collections::VecDeque;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use weir_crds::{ConditionType, ModelStatus, Reason, Scale, Usage};

use super::conditions::{Facts, Verdict};
use super::objective;
use super::size::Sizer;
use super::status::{set, set_gauges, set_state};
use crate::clock::Moment;
use crate::text::{MESSAGE_BYTES, clipped};
use crate::writes::{EventNote, Failure, Write, WriteResult};

/// For numbers that move all the time. A change of state is written at once.
const GAUGE_INTERVAL: Duration = Duration::from_secs(5);
/// For what was learned, and for attainment.
const LEARNED_INTERVAL: Duration = Duration::from_secs(30);
/// A status that is written this often anyway needs no heartbeat.
const BUSY_INTERVAL: Duration = Duration::from_secs(60);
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
    notices: VecDeque<EventNote>,
    /// When a change to a gauge, to what was learned, and to attainment was last taken up.
    gauges_at: Option<Duration>,
    learned_at: Option<Duration>,
    objective_at: Option<Duration>,
    missing_since: Option<Duration>,
    /// The CRD is older than `pinned.templateVersion`, and refuses a status that has it.
    omits_version: bool,
    /// The same for `usage`.
    omits_usage: bool,
    /// The API server refuses the status, which only an Event can then say.
    is_refused: bool,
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
            missing_since: None,
            omits_version: false,
            omits_usage: false,
            is_refused: false,
        }
    }

    pub(super) fn status(&self) -> &ModelStatus {
        &self.status
    }

    pub(super) fn notify(&mut self, notice: EventNote) {
        if self.notices.len() == PENDING_NOTICES {
            self.notices.pop_front();
        }
        self.notices.push_back(notice);
    }

    pub(super) fn update(
        &mut self,
        facts: &Facts,
        sizer: &Sizer,
        usage: &Usage,
        scale: Option<Scale>,
    ) -> Vec<Write> {
        let now = facts.view.now;
        let due =
            |last: Option<Duration>, interval| last.is_none_or(|at| now.since(at) >= interval);
        let gauges_due = due(self.gauges_at, GAUGE_INTERVAL);
        if let Some(scale) = scale {
            self.add_scale(scale);
        }
        let is_new_spec =
            self.status.observed_generation != facts.view.subject.metadata().generation;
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
        // The totals follow from these and the time, so only they and the heartbeat call for a write.
        let rates = |it: &Usage| (it.current, it.predicted, it.is_forecast, it.assumes_cold_start);
        let uid = facts.view.subject.metadata().uid.as_deref().unwrap_or_default();
        self.dirty |= self.status.usage.as_ref().is_none_or(|written| {
            rates(written) != rates(usage)
                || !self.omits_usage && is_heartbeat_due(uid, written, now)
        });
        if self.dirty {
            self.status.usage = Some(usage.clone());
        }
        self.take_writes(now)
    }

    pub(super) fn record(&mut self, writes: Vec<Write>, results: &[WriteResult], now: Moment) {
        self.writing = false;
        let mut tried = writes.iter().zip(results);
        match tried.find(|(write, _)| matches!(write, Write::Status(_))) {
            Some((_, Err(Failure::Rejected(why)))) => self.record_refusal(why),
            Some((_, Ok(_))) => self.is_refused = false,
            _ => {}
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

    fn record_refusal(&mut self, why: &str) {
        if why.contains("pinned.templateVersion") {
            self.omits_version = true;
        } else if why.contains("status.usage: field not declared") {
            self.omits_usage = true;
        } else if !std::mem::replace(&mut self.is_refused, true) {
            let note = format!(
                "The API server refuses the status, so the one shown is out of date: {why}. Check \
                 admission policies, the chart's RBAC, and that the CRD was upgraded."
            );
            self.notify(EventNote {
                warning: true,
                reason: Reason::WriteRefused.to_string(),
                note,
            });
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
        if let Some(status) = status.as_mut().filter(|_| self.omits_usage) {
            status.usage = None;
        }
        let events = self.notices.drain(..).map(Write::Event);
        let mut writes = Vec::from_iter(events);
        // A batch ends at its first failure.
        let place = if self.is_refused { writes.len() } else { 0 };
        writes.splice(place..place, status.map(Write::Status));
        self.writing = !writes.is_empty();
        writes
    }

    fn add_scale(&mut self, scale: Scale) {
        self.status.recent_scales.insert(0, scale.clone());
        self.status.recent_scales.truncate(RECENT_SCALES);
        self.status.last_scale = Some(scale);
        self.dirty = true;
    }

    /// Returns whether a message alone changed, which only happens if `may_reword`.
    fn set_conditions(&mut self, facts: &Facts, may_reword: bool) -> bool {
        let now = facts.view.now;
        self.missing_since =
            facts.lacks_metrics().then(|| self.missing_since.unwrap_or(now.uptime));
        let missing_for = self.missing_since.map(|since| now.since(since)).unwrap_or_default();
        let problems = facts.problems(&self.status);
        let mut verdicts = vec![
            (ConditionType::Ready.as_str(), Some(facts.ready(&problems, &self.status))),
            (ConditionType::MetricsValid.as_str(), facts.metrics_valid(missing_for)),
        ];
        verdicts.extend(facts.workload.conditions(facts.view));
        verdicts.push((ConditionType::ScalingLimited.as_str(), Some(facts.scaling_limited())));
        verdicts.push((ConditionType::Degraded.as_str(), Some(facts.degraded(problems))));
        // A message is as current as the counts that it is written with.
        let (may_reword, mut reworded) = (may_reword || self.dirty, false);
        for (kind, verdict) in verdicts {
            reworded |= self.set_condition(kind, verdict, facts, may_reword);
        }
        reworded
    }

    fn set_objective(&mut self, facts: &Facts, sizer: &Sizer) {
        let kind = ConditionType::ObjectiveMet;
        let Some(objective) = facts.view.subject.objective() else {
            self.dirty |= self.status.condition(kind).is_some();
            self.status.conditions.retain(|condition| condition.type_ != kind.as_str());
            return self.status.objective = None;
        };
        let attainment = sizer.learning.scaler.attainment(&objective.get());
        let (status, verdict) =
            objective::report(objective, attainment, self.status.condition(kind), facts);
        let reworded = self.set_condition(kind.as_str(), Some(verdict), facts, true);
        self.dirty |= set(&mut self.status.objective, Some(status)) | reworded;
    }

    fn set_condition(
        &mut self,
        kind: &str,
        verdict: Option<Verdict>,
        facts: &Facts,
        may_reword: bool,
    ) -> bool {
        let is_warning = verdict.as_ref().is_some_and(|verdict| verdict.is_warning);
        let old = self.status.condition_named(kind);
        let new = condition(kind, verdict, old, facts);
        let changed =
            old.is_none_or(|old| (&old.status, &old.reason) != (&new.status, &new.reason));
        if changed {
            if let Some(notice) = notice(kind, old, &new, is_warning) {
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

/// Each fleet has its own second in the period, so that idle ones do not all write at once.
fn is_heartbeat_due(uid: &str, written: &Usage, now: Moment) -> bool {
    let period = Usage::HEARTBEAT_SECONDS;
    let offset = uid.bytes().fold(0, |hash, byte| (hash * 31 + i64::from(byte)) % period);
    let beat = |time: Timestamp| (time.as_second() + offset) / period;
    beat(now.wall) > beat(written.until.0) && now.age_of(written.until.0) > BUSY_INTERVAL
}

fn condition(
    kind: &str,
    verdict: Option<Verdict>,
    old: Option<&Condition>,
    facts: &Facts,
) -> Condition {
    let (status, reason, message) = match (&verdict, old) {
        (Some(Verdict { holds, reason, message, .. }), _) => {
            let status = holds.map_or("Unknown", |holds| if holds { "True" } else { "False" });
            (status, reason.as_str(), message.as_str())
        }
        (None, Some(old)) => return old.clone(),
        (None, None) => ("Unknown", Reason::NotYetChecked.as_str(), "No replica has reported yet."),
    };
    let since = old.filter(|old| old.status == status).map(|old| old.last_transition_time.0);
    Condition {
        type_: kind.to_owned(),
        status: status.to_owned(),
        reason: reason.to_owned(),
        message: clipped(message, MESSAGE_BYTES),
        observed_generation: facts.view.subject.metadata().generation,
        last_transition_time: Time(since.unwrap_or(facts.view.now.wall)),
    }
}

/// A Warning when a problem appears or changes, and a Normal Event when it ends.
fn notice(
    kind: &str,
    old: Option<&Condition>,
    new: &Condition,
    is_warning: bool,
) -> Option<EventNote> {
    let inverted =
        [ConditionType::ScalingLimited, ConditionType::Degraded].map(ConditionType::as_str);
    let inverted = inverted.contains(&kind);
    let (bad, good) = if inverted { ("True", "False") } else { ("False", "True") };
    let recovered = old.is_some_and(|old| old.status == bad) && new.status == good;
    (is_warning || recovered).then(|| EventNote {
        warning: is_warning,
        reason: new.reason.clone(),
        note: format!("{}={}: {}", new.type_, new.status, new.message),
    })
}
