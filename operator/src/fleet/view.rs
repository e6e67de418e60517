//! One fleet at one moment: its pods, joined with what they and the gateways last said.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use weir_crds::{Reason, Scalable};
use weir_engines::Engine;
use weir_metrics::{FaultReason, HeldLoad, Histogram, Load, Reading};
use weir_policy::{Replica, ReplicaState, Sample};

use super::Gateways;
use crate::clock::Moment;
use crate::cluster::{Cluster, Phase, Pod};
use crate::loads::{Loads, Polled};
use crate::rivals::Rivals;

/// Older numbers are unknown. This forgives one missed scrape or poll, and not two.
pub(super) const FRESH: Duration = Duration::from_millis(3500);
/// A shrink asks for more: an answer to the latest round or the one before.
pub(super) const CURRENT: Duration = Duration::from_millis(1750);

/// `provisionTimeout`, for a Model of fixed size.
const PROVISION_TIMEOUT: Duration = Duration::from_secs(15 * 60);

const HOST_NETWORK: &str =
    "it is on the host's network, where Weir scrapes nothing. Remove hostNetwork from the workload";
const OTHER_PATH: &str = "a spec.engine.path that ends in neither /metrics nor /prometheus is read \
                          only if the workload's annotation weir.dev/autoscaler names this Autoscaler";
const NO_ANSWER: &str = "its metrics have not answered lately. The engine may be hung or short of \
                         CPU, or a NetworkPolicy may keep the operator out";

pub(crate) struct View<'a> {
    pub(crate) subject: Scalable<'a>,
    pub(crate) cluster: &'a Cluster,
    pub(crate) pods: &'a BTreeMap<String, Pod>,
    pub(crate) now: Moment,
    pub(crate) members: Vec<Member<'a>>,
    /// None is installed, as far as a fleet that they do not front can tell.
    pub(crate) gateways: &'a Gateways<'a>,
    /// What the gateways that answered hold for this fleet.
    pub(crate) held: HeldLoad,
    /// Every served name in the cluster, and who answers to it.
    pub(crate) name_owners: &'a BTreeMap<&'a str, Scalable<'a>>,
    pub(crate) rivals: &'a Rivals<'a>,
}

pub(crate) struct Member<'a> {
    pub(crate) pod: &'a Pod,
    pub(crate) sample: Result<Sample, MissingMetrics<'a>>,
    pub(crate) dashboard_faults: &'a [String],
    /// What a scrape has shown a user's pod to run.
    pub(super) engine: Option<Engine>,
    /// Absent whenever `sample` is.
    pub(super) first_token_seconds: Option<&'a Histogram>,
    /// It is Ready, but a gateway has taken it out of rotation.
    pub(super) is_ejected: bool,
    is_current: bool,
}

/// Why a pod's load is unknown.
#[derive(Clone, Copy)]
pub(crate) struct MissingMetrics<'a> {
    pub(crate) reason: Reason,
    pub(crate) cause: &'a str,
    /// A restart or a busy moment could explain it.
    pub(crate) may_pass: bool,
}

impl<'a> View<'a> {
    /// `may_scrape` is false for an Autoscaler whose path needs a permission that it lacks.
    pub(crate) fn members_of(
        pods: &'a BTreeMap<String, Pod>,
        loads: &'a Loads,
        ejected: &[IpAddr],
        may_scrape: bool,
        now: Moment,
    ) -> Vec<Member<'a>> {
        let member = |pod: &'a Pod| {
            let (answer, engine, sample) = match &pod.user {
                None => {
                    let polled = loads.sidecars.get(&pod.uid);
                    let fresh =
                        fresh(polled, now).map_err(|why| passing(Reason::SidecarUnreachable, why));
                    (latest(polled), None, fresh.and_then(sample))
                }
                Some(user) => {
                    let polled = loads.engines.get(&pod.uid);
                    let fresh = match fresh(polled, now) {
                        _ if user.scrape.is_err() => {
                            Err(lasting(Reason::HostNetwork, HOST_NETWORK))
                        }
                        _ if !may_scrape => Err(lasting(Reason::NotPermitted, OTHER_PATH)),
                        Ok((scraped, waited)) => Ok((&scraped.load, waited)),
                        Err(_) => Err(passing(Reason::EngineUnreachable, NO_ANSWER)),
                    };
                    let latest = latest(polled);
                    let engine = latest.and_then(|(scraped, _)| scraped.engine);
                    (latest.map(|(it, at)| (&it.load, at)), engine, fresh.and_then(sample))
                }
            };
            let first_token_seconds = (answer.filter(|_| sample.is_ok()))
                .and_then(|(load, _)| load.first_token_seconds.as_ref())
                .filter(|histogram| histogram.is_plausible());
            Member {
                pod,
                sample,
                dashboard_faults: answer.map_or(&[][..], |(load, _)| &load.dashboard_faults),
                engine,
                first_token_seconds,
                is_ejected: pod.is_ready() && pod.ip.is_some_and(|ip| ejected.contains(&ip)),
                is_current: answer.is_some_and(|(_, at)| now.since(at) <= CURRENT),
            }
        };
        pods.values().map(member).collect()
    }

    pub(crate) fn pods(&self) -> impl Iterator<Item = &'a Pod> + Clone + use<'a> {
        self.pods.values()
    }

    /// The names under which the gateway routes to it.
    pub(crate) fn served_names(&self) -> impl Iterator<Item = &'a String> {
        let is_ours = |name: &&String| {
            self.name_owners.get(name.as_str()).is_some_and(|owner| owner.is(self.subject))
        };
        self.subject.routed_names().filter(is_ours)
    }

    pub(crate) fn is_model(&self) -> bool {
        matches!(self.subject, Scalable::Model(_))
    }

    pub(super) fn provision_timeout(&self) -> Duration {
        self.subject.autoscaling().map_or(PROVISION_TIMEOUT, |spec| spec.provision_timeout.get())
    }

    pub(crate) fn count(&self, wanted: impl Fn(&Pod) -> bool) -> u32 {
        self.pods().filter(|pod| wanted(pod)).count() as u32
    }

    /// The pods whose numbers scaling needs and does not have.
    pub(crate) fn unreported(&self) -> impl Iterator<Item = (&Pod, MissingMetrics<'a>)> {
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
        (sum > 0.0 || self.unreported().next().is_none()).then_some(sum)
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

    /// The fleet in the autoscaler's terms, without the pods of the template `except`.
    pub(crate) fn replicas(&self, except: Option<&str>) -> Vec<Replica> {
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
        let is_shown = |it: &&Member| except.is_none() || it.pod.template.as_deref() != except;
        self.members.iter().filter(is_shown).map(replica).collect()
    }
}

fn passing<'a>(reason: Reason, cause: &'a str) -> MissingMetrics<'a> {
    MissingMetrics { reason, cause, may_pass: true }
}

fn lasting<'a>(reason: Reason, cause: &'a str) -> MissingMetrics<'a> {
    MissingMetrics { reason, cause, may_pass: false }
}

/// However old, with the uptime at which it came.
fn latest<T>(polled: Option<&Polled<T>>) -> Option<(&T, Duration)> {
    polled?.answer.as_ref().map(|(answer, at)| (answer, *at))
}

fn sample((load, waited): (&Load, Duration)) -> Result<Sample, MissingMetrics<'_>> {
    let Some(reading) = load.reading else {
        let cause = load.fault.as_ref().map_or("it gave no reason", |fault| &fault.message);
        return Err(match load.fault.as_ref().map(|fault| fault.reason) {
            Some(FaultReason::ContractBroken) => lasting(Reason::ContractBroken, cause),
            Some(FaultReason::ScrapeUnreadable) => lasting(Reason::ScrapeUnreadable, cause),
            Some(FaultReason::EngineUnreachable) => passing(Reason::EngineUnreachable, cause),
            Some(FaultReason::Other) | None => passing(Reason::NoReading, cause),
        });
    };
    if !reading.is_plausible() {
        return Err(lasting(
            Reason::ContractBroken,
            "it reports a negative or impossibly large number",
        ));
    }
    match Duration::try_from_secs_f64(load.age_seconds).map(|age| age.saturating_add(waited)) {
        Ok(age) if age <= FRESH => Ok(Sample { reading, age }),
        _ => Err(passing(Reason::Stale, "its sidecar has not scraped the engine lately")),
    }
}

/// The latest answer and how long ago it came, or why there is no recent one.
pub(super) fn fresh<T>(polled: Option<&Polled<T>>, now: Moment) -> Result<(&T, Duration), &str> {
    match latest(polled).map(|(load, at)| (load, now.since(at))) {
        Some((load, waited)) if waited <= FRESH => Ok((load, waited)),
        _ => Err(polled.and_then(|polled| polled.error.as_deref()).unwrap_or("no answer yet")),
    }
}
