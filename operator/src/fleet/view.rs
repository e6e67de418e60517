//! One Model at one moment: its pods, joined with what they and the gateways last said.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use weir_crds::Model;
use weir_metrics::{FaultReason, HeldLoad, Histogram, Load, Reading};
use weir_policy::{Replica, ReplicaState, Sample};

use super::Gateways;
use crate::clock::Moment;
use crate::cluster::{Entry, Phase, Pod};
use crate::loads::{Heard, Loads};

/// Older numbers are unknown. This forgives one missed scrape or poll, and not two.
pub(super) const FRESH: Duration = Duration::from_millis(3500);
/// A shrink asks for more: an answer to the latest round or the one before.
pub(super) const CURRENT: Duration = Duration::from_millis(1750);

pub(crate) struct View<'a> {
    pub(crate) model: &'a Model,
    pub(crate) entry: &'a Entry,
    pub(crate) now: Moment,
    pub(crate) members: Vec<Member<'a>>,
    pub(crate) gateways: &'a Gateways<'a>,
    /// What the gateways that answered hold for this Model.
    pub(crate) held: HeldLoad,
    /// Every served name in the cluster, and who answers to it.
    pub(crate) name_owners: &'a BTreeMap<&'a str, &'a Model>,
}

pub(crate) struct Member<'a> {
    pub(crate) pod: &'a Pod,
    pub(crate) sample: Result<Sample, Blind<'a>>,
    pub(crate) dashboard_faults: &'a [String],
    /// Absent whenever `sample` is.
    pub(super) first_token_seconds: Option<&'a Histogram>,
    /// It is Ready, but a gateway has taken it out of rotation.
    pub(super) is_ejected: bool,
    is_current: bool,
}

/// Why a pod's load is unknown.
#[derive(Clone, Copy)]
pub(crate) struct Blind<'a> {
    pub(crate) reason: &'static str,
    pub(crate) cause: &'a str,
    /// A restart or a busy moment could explain it.
    pub(crate) may_pass: bool,
}

impl<'a> View<'a> {
    pub(crate) fn members_of(
        entry: &'a Entry,
        loads: &'a Loads,
        ejected: &[IpAddr],
        now: Moment,
    ) -> Vec<Member<'a>> {
        let member = |pod: &'a Pod| {
            let heard = loads.sidecars.get(&pod.uid);
            let answer = heard.and_then(|heard| heard.answer.as_ref());
            let dashboard_faults = answer.map_or(&[][..], |(load, _)| &load.dashboard_faults);
            let is_current = answer.is_some_and(|(_, at)| now.since(*at) <= CURRENT);
            let sample = sample(heard, now);
            let first_token_seconds = (answer.filter(|_| sample.is_ok()))
                .and_then(|(load, _)| load.first_token_seconds.as_ref())
                .filter(|histogram| histogram.is_plausible());
            let is_ejected = pod.is_ready() && pod.ip.is_some_and(|ip| ejected.contains(&ip));
            Member { pod, sample, dashboard_faults, first_token_seconds, is_ejected, is_current }
        };
        entry.pods.values().map(member).collect()
    }

    pub(crate) fn pods(&self) -> impl Iterator<Item = &'a Pod> + Clone + use<'a> {
        self.entry.pods.values()
    }

    pub(crate) fn count(&self, wanted: impl Fn(&Pod) -> bool) -> u32 {
        self.pods().filter(|pod| wanted(pod)).count() as u32
    }

    /// The pods whose numbers scaling needs and does not have.
    pub(crate) fn blind_spots(&self) -> impl Iterator<Item = (&Pod, Blind<'a>)> {
        let loaded = self.members.iter().filter(|member| member.pod.is_loaded());
        loaded.filter_map(|member| Some((member.pod, member.sample.err()?)))
    }

    /// Every Ready replica and every gateway has just given valid numbers.
    pub(crate) fn is_complete(&self) -> bool {
        let mut loaded = self.members.iter().filter(|member| member.pod.is_loaded());
        loaded.all(|member| member.is_current && member.sample.is_ok())
            && self.gateways.are_current()
    }

    pub(crate) fn readings(&self) -> impl Iterator<Item = (&Pod, &Reading)> {
        self.members.iter().filter_map(|m| Some((m.pod, &m.sample.as_ref().ok()?.reading)))
    }

    /// The sum over the engines. A partial sum still says "at least", unless it is zero.
    pub(crate) fn total(&self, gauge: impl Fn(&Reading) -> f64) -> Option<f64> {
        let sum = self.readings().fold(0.0, |sum, (_, reading)| sum + gauge(reading));
        (sum > 0.0 || self.blind_spots().next().is_none()).then_some(sum)
    }

    pub(crate) fn tokens_at_gateways(&self) -> Option<f64> {
        let tokens = self.held.tokens_in_queue();
        (tokens > 0.0 || self.gateways.fault.is_none()).then_some(tokens)
    }

    /// What the gateways hold, and how many replicas they do not use.
    pub(crate) fn held_and_ejected(&self) -> HeldLoad {
        let ejected = self.members.iter().filter(|member| member.is_ejected);
        HeldLoad { replicas_ejected: ejected.count() as u32, ..self.held }
    }

    /// The fleet in the scaling law's terms, in the order of `members`.
    pub(crate) fn replicas(&self) -> Vec<Replica> {
        let replica = |member: &Member| {
            let age = self.now.age_of(member.pod.created);
            let state = match member.pod.phase {
                _ if member.is_ejected => ReplicaState::Failing,
                Phase::Unschedulable(_) => ReplicaState::Unschedulable { age },
                Phase::Starting => ReplicaState::Starting { age },
                Phase::Ready { .. } | Phase::Unready => ReplicaState::Ready(member.sample.ok()),
                Phase::Failing { .. } => ReplicaState::Failing,
                Phase::Draining => ReplicaState::Draining(member.sample.ok()),
            };
            Replica { id: member.pod.uid.clone(), state }
        };
        self.members.iter().map(replica).collect()
    }
}

fn sample(heard: Option<&Heard<Load>>, now: Moment) -> Result<Sample, Blind<'_>> {
    let passing = |reason, cause| Blind { reason, cause, may_pass: true };
    let lasting = |reason, cause| Blind { reason, cause, may_pass: false };
    let (load, waited) = fresh(heard, now).map_err(|cause| passing("SidecarUnreachable", cause))?;
    let Some(reading) = load.reading else {
        let cause = load.fault.as_ref().map_or("it gave no reason", |fault| &fault.message);
        return Err(match load.fault.as_ref().map(|fault| fault.reason) {
            Some(FaultReason::ContractBroken) => lasting("ContractBroken", cause),
            Some(FaultReason::ScrapeUnreadable) => lasting("ScrapeUnreadable", cause),
            Some(FaultReason::EngineUnreachable) => passing("EngineUnreachable", cause),
            Some(FaultReason::Other) | None => passing("NoReading", cause),
        });
    };
    if !reading.is_plausible() {
        return Err(lasting("ContractBroken", "it reports a negative or impossibly large number"));
    }
    match Duration::try_from_secs_f64(load.age_seconds).map(|age| age.saturating_add(waited)) {
        Ok(age) if age <= FRESH => Ok(Sample { reading, age }),
        _ => Err(passing("Stale", "its sidecar has not scraped the engine lately")),
    }
}

/// The latest answer and how long ago it came, or why there is no recent one.
pub(super) fn fresh<T>(heard: Option<&Heard<T>>, now: Moment) -> Result<(&T, Duration), &str> {
    let answer = heard.and_then(|heard| heard.answer.as_ref());
    match answer.map(|(load, at)| (load, now.since(*at))) {
        Some((load, waited)) if waited <= FRESH => Ok((load, waited)),
        _ => Err(heard.and_then(|heard| heard.error.as_deref()).unwrap_or("no answer yet")),
    }
}
