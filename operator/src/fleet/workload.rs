//! What the scaling loop needs to know of whatever makes a fleet's pods.

use std::time::Duration;

use weir_crds::ModelStatus;

use super::View;
use super::conditions::{Problem, Verdict};
use crate::clock::Moment;
use crate::config::Config;
use crate::manifests::FailedRollout;
use crate::writes::{EventNote, Write, WriteResult};

pub(super) trait Workload {
    /// Called first in every round.
    fn observe(&mut self, view: &View, status: &ModelStatus, config: &Config);

    fn deployed(&self) -> Deployed<'_>;

    /// What gives it `count` replicas and keeps it in order. Called only under [`Control::Scale`].
    /// Its live count already includes `replacements` for pods on cordoned nodes.
    fn writes(&mut self, view: &View, count: u32, replacements: u32) -> Vec<Write>;

    fn record(&mut self, write: Write, result: WriteResult, now: Moment) -> Option<EventNote>;

    /// Why it has no pods, or not those that were asked for.
    fn refusals(&self, view: &View) -> Vec<Problem>;

    /// What else needs attention.
    fn faults(&self, view: &View) -> Vec<Problem>;

    /// What is worth a Warning, and does not make it Degraded.
    fn warnings(&self, _: &View) -> Vec<Problem> {
        Vec::new()
    }

    /// Its own conditions. `None` leaves one as it was.
    fn conditions(&self, view: &View) -> Vec<(&'static str, Option<Verdict>)>;

    /// Sets its own fields of the status. Returns whether any changed.
    fn describe(&self, view: &View, status: &mut ModelStatus) -> bool;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Control {
    /// Weir sets the size.
    #[default]
    Scale,
    /// Weir only recommends one.
    Observe,
    /// There is nothing to size.
    Missing,
}

/// Where a workload stands.
#[derive(Clone, Copy, Default)]
pub(super) struct Deployed<'a> {
    pub(super) control: Control,
    /// Its count, if it exists.
    pub(super) replicas: Option<u32>,
    /// It is another object than in the last round.
    pub(super) is_replaced: bool,
    /// None of its pods can be read, and waiting is not known to help.
    pub(super) is_unreadable: bool,
    /// It drops its pods in an order of its own, whatever their deletion cost.
    pub(super) chooses_victims: bool,
    /// The digest of the current spec's pods.
    pub(super) template: Option<&'a str>,
    /// That of the pods which it makes now. They differ until the spec has been applied.
    pub(super) live_template: Option<&'a str>,
    /// Set while a new count goes to the template that works, and not to the current spec's.
    pub(super) failed_rollout: Option<&'a FailedRollout>,
    pub(super) gpus_per_replica: u32,
    /// How long an idle pod takes to leave, as far as is known.
    pub(super) drain: Duration,
}
