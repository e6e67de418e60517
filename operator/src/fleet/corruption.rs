//! Tells a bad replica from a bad checkpoint, by who else produces NaNs.

use std::collections::HashMap;
use std::time::Duration;

use super::View;
use crate::clock::Moment;
use crate::cluster::Pod;
use crate::writes::{EventNote, Write};

/// Corrupted requests that make a replica suspect, and clean ones that show a peer to be healthy.
const REQUESTS_TO_JUDGE: f64 = 3.0;
/// Clean requests in a row that clear a replica's record.
const CLEAN_REQUESTS_TO_RECOVER: f64 = 200.0;
/// One replacement for each Model in this time, whatever requests a client crafts.
const REPLACEMENT_INTERVAL: Duration = Duration::from_secs(5 * 60);

#[derive(Default)]
pub(super) struct Corruption {
    records: HashMap<String, Record>,
    not_before: Duration,
}

#[derive(Clone, Copy, Default)]
struct Record {
    /// The engine's counters at the last look.
    corrupted: f64,
    finished: f64,
    faults: f64,
    clean_since_fault: f64,
}

impl Record {
    fn advance(&mut self, corrupted: f64, finished: f64) {
        // A counter that falls belongs to a restarted engine, which may have the same fault.
        let restarted = corrupted < self.corrupted || finished < self.finished;
        let before = if restarted { Self::default() } else { *self };
        if corrupted > before.corrupted {
            self.faults += corrupted - before.corrupted;
            self.clean_since_fault = 0.0;
        } else {
            self.clean_since_fault += finished - before.finished;
        }
        if self.clean_since_fault >= CLEAN_REQUESTS_TO_RECOVER {
            self.faults = 0.0;
        }
        (self.corrupted, self.finished) = (corrupted, finished);
    }
}

impl Corruption {
    pub(super) fn observe(&mut self, view: &View) {
        for (pod, reading) in view.readings() {
            let served = reading.served;
            let Some((corrupted, finished)) =
                served.requests_corrupted.zip(served.requests_finished)
            else {
                continue;
            };
            match self.records.get_mut(&pod.uid) {
                Some(record) => record.advance(corrupted, finished),
                None => {
                    // What happened before we looked may be long past.
                    let record = Record { corrupted, finished, ..Record::default() };
                    self.records.insert(pod.uid.clone(), record);
                }
            }
        }
        if self.records.len() > view.members.len() {
            self.records.retain(|uid, _| view.pods().any(|pod| pod.uid == *uid));
        }
    }

    /// Replicas that keep producing NaNs with no clean peer to show that a new one would not.
    pub(super) fn unexplained(&self, view: &View) -> u32 {
        view.count(|pod| self.is_suspect(pod) && !self.has_clean_peer(view, pod))
    }

    pub(super) fn eviction(&self, view: &View) -> Option<Write> {
        if view.now.uptime < self.not_before {
            return None;
        }
        let pod = view.pods().find(|pod| self.is_suspect(pod) && self.has_clean_peer(view, pod))?;
        Some(Write::Evict { pod: pod.name.clone() })
    }

    pub(super) fn record_eviction(&mut self, pod: &str, now: Moment) -> EventNote {
        self.not_before = now.uptime + REPLACEMENT_INTERVAL;
        let note = format!(
            "Draining and replacing pod {pod}: it keeps producing corrupted requests (NaN logits) \
             while its peers do not. Check its node and GPU."
        );
        EventNote { warning: true, reason: "ReplacedCorruptedReplica".to_owned(), note }
    }

    fn is_suspect(&self, pod: &Pod) -> bool {
        self.record_of(pod).is_some_and(|record| record.faults >= REQUESTS_TO_JUDGE)
    }

    /// A peer of another spec runs another checkpoint, and proves nothing.
    fn has_clean_peer(&self, view: &View, suspect: &Pod) -> bool {
        let peers = view.pods().filter(|peer| peer.template == suspect.template);
        peers
            .filter_map(|peer| self.record_of(peer))
            .any(|record| record.faults == 0.0 && record.clean_since_fault >= REQUESTS_TO_JUDGE)
    }

    fn record_of(&self, pod: &Pod) -> Option<&Record> {
        self.records.get(&pod.uid).filter(|_| pod.is_ready())
    }
}
