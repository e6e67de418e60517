//! Keeps a Model's children as its blueprint says, and writes nothing while they are.

use std::time::Duration;

use serde_json::Value;
use weir_crds::Model;

use crate::clock::Moment;
use crate::cluster::{Child, ChildKind, Entry};
use crate::manifests::{Blueprint, DIGEST_ANNOTATION};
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

    pub(super) fn applies(
        &mut self,
        model: &Model,
        blueprint: &Blueprint,
        count: u32,
        now: Moment,
    ) -> Vec<Write> {
        let is_new = self.live(ChildKind::Deployment).is_none();
        let mut writes = Vec::new();
        for (kind, slot) in ChildKind::ALL.into_iter().zip(&mut self.0) {
            let digest = blueprint.digest(kind);
            let is_kept = kind == ChildKind::Deployment && blueprint.keeps_deployment;
            if is_kept || slot.matches(digest) {
                slot.refusal = None;
            } else if !slot.is_refused(digest, now) {
                let manifest = blueprint.manifest(kind, model, count);
                writes.push(Write::Apply { kind, manifest, known: slot.live.is_some() });
            } else if is_new {
                break;
            }
        }
        writes
    }

    pub(super) fn record_apply(
        &mut self,
        kind: ChildKind,
        manifest: &Value,
        result: WriteResult,
        now: Moment,
    ) {
        let slot = &mut self.0[kind as usize];
        match result {
            Ok(live) => {
                let intact = live.as_ref().map(|live| live.fingerprint);
                *slot = Slot { live, written_at: Some(now.uptime), intact, refusal: None };
            }
            Err(Failure::Unavailable(_)) => {}
            Err(failure) => {
                let digest = &manifest["metadata"]["annotations"][DIGEST_ANNOTATION];
                let digest = digest.as_str().unwrap_or_default().to_owned();
                let wait = if failure == Failure::Foreign { RETRY_FOREIGN } else { RETRY_REJECTED };
                slot.refusal = Some(Refusal { failure, digest, retry_at: now.uptime + wait });
            }
        }
    }

    pub(super) fn record_scale(&mut self, result: WriteResult, now: Moment) {
        if let Ok(live) = result {
            let slot = &mut self.0[ChildKind::Deployment as usize];
            (slot.live, slot.written_at) = (live, Some(now.uptime));
        }
    }
}

impl Slot {
    fn matches(&self, digest: &str) -> bool {
        self.live.as_ref().is_some_and(|live| {
            live.digest.as_deref() == Some(digest) && self.intact == Some(live.fingerprint)
        })
    }

    fn is_refused(&self, digest: &str, now: Moment) -> bool {
        let refusal = self.refusal.as_ref();
        refusal.is_some_and(|refusal| refusal.digest == digest && now.uptime < refusal.retry_at)
    }
}
