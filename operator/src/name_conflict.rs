//! A Model and an Autoscaler may not share a name, or `namespace/name` would be ambiguous in API
//! keys and in metrics. The newer is told so, and is otherwise left alone.

use std::collections::HashMap;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use weir_crds::{AutoscalerCondition, ConditionType, ModelStatus, Reason, Scalable};

use crate::clock::Moment;
use crate::cluster::Cluster;
use crate::writes::{Batch, EventNote, Lane, Owner, Write};

const REASON: &str = Reason::NameTaken.as_str();
/// Longer than a write may take.
const RETRY: Duration = Duration::from_secs(30);

/// When each was last told, by its UID.
#[derive(Default)]
pub(crate) struct NameConflicts(HashMap<String, Duration>);

impl NameConflicts {
    pub(crate) fn report(&mut self, cluster: &Cluster, now: Moment) -> Vec<Batch> {
        self.0.retain(|_, told_at| now.since(*told_at) < RETRY);
        let mut batches = Vec::new();
        for (key, tracked) in &cluster.autoscalers {
            let Some((model, holder)) = cluster.model(key).zip(cluster.holder(key)) else {
                continue;
            };
            let loser = match holder {
                Scalable::Model(_) => Scalable::Autoscaler(&tracked.autoscaler),
                Scalable::Autoscaler(_) => Scalable::Model(model),
            };
            let uid = loser.metadata().uid.clone().unwrap_or_default();
            if !knows(loser) && !self.0.contains_key(&uid) {
                self.0.insert(uid.clone(), now.uptime);
                let (key, owner, writes) =
                    (key.clone(), Owner::of(loser), tell(loser, holder, now));
                batches.push(Batch { key, owner, uid, lane: Lane::Reports, writes });
            }
        }
        batches
    }
}

fn knows(loser: Scalable) -> bool {
    let degraded = loser.status().and_then(|status| status.condition(ConditionType::Degraded));
    degraded.is_some_and(|it| {
        it.reason == REASON && it.observed_generation == loser.metadata().generation
    })
}

fn tell(loser: Scalable, holder: Scalable, now: Moment) -> Vec<Write> {
    let observed_generation = loser.metadata().generation;
    let note = format!(
        "{holder} is older and keeps the name, so this {} does nothing. Give it another name.",
        loser.kind()
    );
    let condition = |(kind, status): (&str, &str)| Condition {
        type_: kind.to_owned(),
        status: status.to_owned(),
        reason: REASON.to_owned(),
        message: note.clone(),
        observed_generation,
        last_transition_time: Time(now.wall),
    };
    let both =
        [(ConditionType::Ready.as_str(), "False"), (ConditionType::Degraded.as_str(), "True")];
    let is_autoscaler = matches!(loser, Scalable::Autoscaler(_));
    let own = is_autoscaler.then_some((AutoscalerCondition::ScalingActive.as_str(), "False"));
    let conditions = both.into_iter().chain(own).map(condition).collect();
    // With no `observedGeneration`, a Model that inherits the name starts as a new one does.
    let status = ModelStatus { conditions, ..ModelStatus::default() };
    let notice = EventNote { warning: true, reason: REASON.to_owned(), note };
    vec![Write::Status(Box::new(status)), Write::Event(notice)]
}
