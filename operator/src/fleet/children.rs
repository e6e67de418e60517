//! Keeps a Model's children as its blueprint says, and writes nothing while they are.

use std::time::Duration;

use serde_json::Value;

use crate::clock::Moment;
use crate::cluster::{Child, ChildKind, Entry};
use crate::manifests::DIGEST_ANNOTATION;
use crate::writes::{Failure, Write, WriteResult};

/// How long we believe our own write over a watch that has not shown it.
pub(super) const WATCH_LAG: Duration = Duration::from_secs(10);
/// Looking at a foreign object is a read; being rejected again is a failed write.
const RETRY_FOREIGN: Duration = Duration::from_secs(5);
const RETRY_REJECTED: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Children([Slot; ChildKind::ALL.len()]);

#[derive(Default)]
struct Slot {
    /// The object, if it exists and is ours.
    live: Option<Child>,
    /// When `live` came from our own write, which the watch has yet to show.
    written_at: Option<Duration>,
    /// Its fingerprint as we left or first found it. Any other means that someone edited it.
    intact: Option<u64>,
    refusal: Option<Refusal>,
}

struct Refusal {
    failure: Failure,
    /// Of the manifest that was refused. Another is tried at once.
    digest: String,
    retry_at: Duration,
}

impl Children {
    pub(super) fn observe(&mut self, entry: &Entry, uid: &str, now: Moment) {
        for (slot, watched) in self.0.iter_mut().zip(&entry.children) {
            let version = |child: &Option<Child>| child.as_ref().map(|child| child.version);
            let lagging = version(watched) < version(&slot.live);
            slot.written_at.take_if(|at| !lagging || now.since(*at) > WATCH_LAG);
            if slot.written_at.is_none() && slot.live != *watched {
                slot.live = watched.clone().filter(|child| child.is_owned_by(uid));
            }
            slot.intact = slot.live.as_ref().map(|live| slot.intact.unwrap_or(live.fingerprint));
        }
    }

    pub(super) fn live(&self, kind: ChildKind) -> Option<&Child> {
        self.0[kind as usize].live.as_ref()
    }

    pub(super) fn refusals(&self) -> impl Iterator<Item = (ChildKind, &Failure)> {
        let slots = ChildKind::ALL.into_iter().zip(&self.0);
        slots.filter_map(|(kind, slot)| Some((kind, &slot.refusal.as_ref()?.failure)))
    }

    /// It is as the manifest of this digest left it.
    pub(super) fn matches(&self, kind: ChildKind, digest: &str) -> bool {
        let slot = &self.0[kind as usize];
        slot.live.as_ref().is_some_and(|live| {
            live.digest.as_deref() == Some(digest) && slot.intact == Some(live.fingerprint)
        })
    }

    /// The manifest of this digest was refused, and it is too soon to try it again.
    pub(super) fn is_refused(&self, kind: ChildKind, digest: &str, now: Moment) -> bool {
        let refusal = self.0[kind as usize].refusal.as_ref();
        refusal.is_some_and(|refusal| refusal.digest == digest && now.uptime < refusal.retry_at)
    }

    pub(super) fn forget_refusal(&mut self, kind: ChildKind) {
        self.0[kind as usize].refusal = None;
    }

    /// The write that gives it the manifest of this digest, if one is due.
    pub(super) fn apply(
        &mut self,
        kind: ChildKind,
        digest: &str,
        now: Moment,
        manifest: impl FnOnce() -> Value,
    ) -> Option<Write> {
        if self.matches(kind, digest) {
            self.forget_refusal(kind);
            return None;
        }
        let known = self.live(kind).is_some();
        let is_due = !self.is_refused(kind, digest, now);
        is_due.then(|| Write::Apply { kind, manifest: manifest(), known })
    }

    /// Returns whether the write undid someone's edit.
    pub(super) fn record_apply(
        &mut self,
        kind: ChildKind,
        manifest: &Value,
        result: WriteResult,
        now: Moment,
    ) -> bool {
        let slot = &mut self.0[kind as usize];
        match result {
            Ok(live) => {
                slot.refusal = None;
                return slot.replace(live, now);
            }
            Err(Failure::Unavailable(_)) => {}
            Err(failure) => {
                let digest = &manifest["metadata"]["annotations"][DIGEST_ANNOTATION];
                let digest = digest.as_str().unwrap_or_default().to_owned();
                let wait = if failure == Failure::Foreign { RETRY_FOREIGN } else { RETRY_REJECTED };
                slot.refusal = Some(Refusal { failure, digest, retry_at: now.uptime + wait });
            }
        }
        false
    }

    /// The refusal of a newer spec stands. Returns whether the write undid someone's edit.
    pub(super) fn record_restore(&mut self, live: Option<Child>, now: Moment) -> bool {
        self.0[ChildKind::Deployment as usize].replace(live, now)
    }

    pub(super) fn record_scale(&mut self, result: WriteResult, now: Moment) {
        if let Ok(live) = result {
            let slot = &mut self.0[ChildKind::Deployment as usize];
            (slot.live, slot.written_at) = (live, Some(now.uptime));
        }
    }
}

impl Slot {
    /// Returns whether an edit was undone. One to a field that we do not set survives our write.
    fn replace(&mut self, live: Option<Child>, now: Moment) -> bool {
        let [before, after] = [&self.live, &live].map(|it| it.as_ref().map(|it| it.fingerprint));
        let was_edited = before != self.intact;
        (self.live, self.written_at, self.intact) = (live, Some(now.uptime), after);
        was_edited && before != after
    }
}
