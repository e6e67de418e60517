//! Tells a Model or an Autoscaler that cannot be parsed that Weir leaves it alone.

use std::collections::HashMap;
use std::time::Duration;

use crate::clock::Moment;
use crate::cluster::{Cluster, Unreadable};
use crate::writes::{Batch, EventNote, Lane, Write};

/// Well within the hour for which Kubernetes keeps an Event.
const REPEAT: Duration = Duration::from_secs(10 * 60);

/// When each was last told, by its UID.
#[derive(Default)]
pub(crate) struct UnreadableReports(HashMap<String, Duration>);

impl UnreadableReports {
    pub(crate) fn report(&mut self, cluster: &Cluster, now: Moment) -> Vec<Batch> {
        self.0.retain(|_, told_at| now.since(*told_at) < REPEAT);
        let mut batches = Vec::new();
        for ((owner, key), Unreadable { uid, error }) in &cluster.unreadable {
            if self.0.contains_key(uid) {
                continue;
            }
            self.0.insert(uid.clone(), now.uptime);
            let note = format!(
                "Weir cannot parse this {owner:?}, so it does not scale it or update its status. \
                 Correct the spec: {error}"
            );
            let notice = EventNote { warning: true, reason: "Unreadable".to_owned(), note };
            let (key, uid, writes) = (key.clone(), uid.clone(), vec![Write::Event(notice)]);
            batches.push(Batch { key, owner: *owner, uid, lane: Lane::Reports, writes });
        }
        batches
    }
}
