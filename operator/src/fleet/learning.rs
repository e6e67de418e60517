//! Keeps what the autoscaler learns to one pod template.
//!
//! While two templates serve, all their pods count as load and supply, and the prices describe
//! the mixture. They are dropped when one template is left. A rollout whose pods never serve
//! changes nothing, so neither does undoing it.

use std::collections::HashMap;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use weir_crds::ModelStatus;
use weir_policy::{Learned, Scaler};

use super::View;
use super::view::Member;
use crate::clock::between;
use crate::cluster::{Phase, Pod};

/// The key in `status.learned` that says which template the rest belongs to.
const TEMPLATE_KEY: &str = "template";
/// In place of a template's digest, once several have served together.
const MIXED: &str = "mixed";

pub(super) struct Learning {
    pub(super) scaler: Scaler,
    /// The digest of the template that `scaler` describes. An older operator stored none, and
    /// what it learned is taken to be about the pods that we find.
    template: Option<String>,
    /// The cold start of each pod that has been Ready, if it had one; `None` before the first look.
    cold_starts: Option<HashMap<String, Option<Duration>>>,
    pub(super) last_cold_start: Option<f64>,
    /// The pods that became Ready in this round.
    pub(super) just_started: u32,
}

impl Learning {
    pub(super) fn new(status: &ModelStatus) -> Self {
        let stored = status.learned.as_ref().unwrap_or(&Value::Null);
        Self {
            scaler: Scaler::new(Learned::deserialize(stored).unwrap_or_default()),
            template: stored[TEMPLATE_KEY].as_str().map(str::to_owned),
            cold_starts: None,
            last_cold_start: status.cold_start_seconds,
            just_started: 0,
        }
    }

    pub(super) fn planned_cold_start(&self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.scaler.learned().cold_start_seconds?).ok()
    }

    /// For `status.learned`.
    pub(super) fn stored(&self) -> Option<Value> {
        let learned = Some(self.scaler.learned()).filter(|learned| *learned != Learned::default());
        let mut stored = json!(learned?);
        let fields = stored.as_object_mut()?;
        fields.insert(TEMPLATE_KEY.to_owned(), json!(self.template));
        fields.retain(|_, field| !field.is_null());
        write_whole_numbers_plainly(&mut stored);
        Some(stored)
    }

    /// `deployed` is the digest of the Deployment's template.
    pub(super) fn observe(&mut self, view: &View, deployed: Option<&str>) {
        self.time_cold_starts(view);
        let Some(template) = self.template_in_use(view, deployed) else { return };
        if self.template.as_deref() == Some(template) {
            return;
        }
        let is_first = self.template.replace(template.to_owned()).is_none();
        if !is_first && template != MIXED {
            self.scaler.forget_replica_type();
            // The first pods of a template are Ready before the last of the old one have gone.
            let pods = view.pods().filter(|pod| template_of(pod) == template);
            let times = pods.filter_map(|pod| *self.cold_starts.as_ref()?.get(&pod.uid)?);
            times.for_each(|took| self.scaler.record_cold_start(took));
        }
    }

    /// That of the pods which serve. With none, that of the next to start, unless a pod that we
    /// have learned from may yet recover.
    fn template_in_use<'a>(&self, view: &View<'a>, deployed: Option<&'a str>) -> Option<&'a str> {
        let serving = view.members.iter().filter(|member| serves(member));
        let mut templates = serving.map(|member| template_of(member.pod));
        match templates.next() {
            Some(first) if templates.all(|other| other == first) => Some(first),
            Some(_) => Some(MIXED),
            None => {
                let may_recover = |pod: &Pod| !pod.is_draining() && pod.template == self.template;
                deployed.filter(|_| !view.pods().any(may_recover))
            }
        }
    }

    fn time_cold_starts(&mut self, view: &View) {
        // A pod that was Ready before we first looked may have lost and regained readiness.
        let has_looked = self.cold_starts.is_some();
        let trusted = has_looked || self.scaler.learned().cold_start_seconds.is_none();
        self.just_started = 0;
        let timed = self.cold_starts.get_or_insert_default();
        for pod in view.pods() {
            if let Phase::Ready { since } = pod.phase
                && !timed.contains_key(&pod.uid)
            {
                // Kubernetes keeps both times in whole seconds.
                let took = between(pod.created, since).max(Duration::from_secs(1));
                timed.insert(pod.uid.clone(), (!pod.restarted).then_some(took));
                self.just_started += u32::from(has_looked);
                if trusted && !pod.restarted {
                    self.last_cold_start = Some(took.as_secs_f64());
                    if self.template.as_ref().is_none_or(|ours| ours == template_of(pod)) {
                        self.scaler.record_cold_start(took);
                    }
                }
            }
        }
        if timed.len() > 2 * view.members.len() {
            *timed = view.pods().filter_map(|pod| timed.remove_entry(&pod.uid)).collect();
        }
    }
}

/// The API server returns 2.0 as 2. A new leader would take that for a change, and write it.
fn write_whole_numbers_plainly(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.values_mut().for_each(write_whole_numbers_plainly),
        Value::Array(items) => items.iter_mut().for_each(write_whole_numbers_plainly),
        _ => {
            if let Some(whole) = value.as_f64().filter(|n| n.fract() == 0.0 && n.abs() < 1e15) {
                *value = (whole as i64).into();
            }
        }
    }
}

/// A pod that is leaving teaches prices until its last request ends.
fn serves(member: &Member) -> bool {
    member.pod.is_ready() || member.sample.is_ok_and(|sample| !sample.reading.is_idle())
}

fn template_of(pod: &Pod) -> &str {
    pod.template.as_deref().unwrap_or_default()
}
