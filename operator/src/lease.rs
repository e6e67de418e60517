//! Leader election on a Lease, by the rules of Kubernetes' own controllers.
//!
//! Every write is a compare-and-swap. A candidate times an unchanged Lease on its own clock,
//! so skew between nodes does not matter. A leader that cannot renew stops leading before
//! anyone else may start.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

/// How long a Lease must stay unchanged before it is taken over.
const DURATION: Duration = Duration::from_secs(12);
/// How long one renewal entitles its holder to lead.
const TERM: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(2);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// Until when this process leads.
#[derive(Clone)]
pub(crate) struct Leadership(watch::Receiver<Option<Instant>>);

impl Leadership {
    pub(crate) fn holds(&self) -> bool {
        self.0.borrow().is_some_and(|until| Instant::now() < until)
    }
}

pub(crate) struct Candidate {
    leases: Api<Lease>,
    name: String,
    identity: String,
    leadership: watch::Sender<Option<Instant>>,
    /// The version last seen, and since when.
    unchanged: Option<(Option<String>, Instant)>,
}

impl Candidate {
    pub(crate) fn new(client: Client, name: String, identity: String) -> (Self, Leadership) {
        let (leadership, held) = watch::channel(None);
        let leases = Api::default_namespaced(client);
        (Self { leases, name, identity, leadership, unchanged: None }, Leadership(held))
    }

    /// Stands for election until `stop`, then hands the Lease back so that nobody waits for it.
    pub(crate) async fn run(mut self, stop: CancellationToken) {
        stop.run_until_cancelled(async {
            loop {
                let began = Instant::now();
                match timeout(REQUEST_TIMEOUT, self.try_to_hold()).await {
                    Ok(Ok(held)) => drop(self.leadership.send_replace(held.then(|| began + TERM))),
                    Ok(Err(kube::Error::Api(status))) if status.code == 409 => {}
                    Ok(Err(error)) => tracing::warn!("cannot read or renew the Lease: {error}"),
                    Err(_) => tracing::warn!("cannot read or renew the Lease: no answer"),
                }
                sleep(RETRY).await;
            }
        })
        .await;
        self.leadership.send_replace(None);
        if !matches!(timeout(REQUEST_TIMEOUT, self.release()).await, Ok(Ok(()))) {
            tracing::warn!("cannot release the Lease; it expires within {DURATION:?}");
        }
    }

    async fn try_to_hold(&mut self) -> kube::Result<bool> {
        let Some(mut lease) = self.leases.get_opt(&self.name).await? else {
            let metadata = ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() };
            let spec = claim(&LeaseSpec::default(), &self.identity, Duration::ZERO);
            self.leases.create(&PostParams::default(), &Lease { metadata, spec }).await?;
            return Ok(true);
        };
        let version = &lease.metadata.resource_version;
        self.unchanged.take_if(|(seen, _)| seen != version);
        let (_, since) = self.unchanged.get_or_insert_with(|| (version.clone(), Instant::now()));
        lease.spec = claim(&lease.spec.unwrap_or_default(), &self.identity, since.elapsed());
        if lease.spec.is_none() {
            return Ok(false);
        }
        self.leases.replace(&self.name, &PostParams::default(), &lease).await?;
        Ok(true)
    }

    async fn release(&self) -> kube::Result<()> {
        if let Some(mut lease) = self.leases.get_opt(&self.name).await?
            && let Some(spec) = &mut lease.spec
            && spec.holder_identity.take().as_ref() == Some(&self.identity)
        {
            self.leases.replace(&self.name, &PostParams::default(), &lease).await?;
        }
        Ok(())
    }
}

/// The Lease as `identity` would hold it, unless another still does.
fn claim(lease: &LeaseSpec, identity: &str, unchanged_for: Duration) -> Option<LeaseSpec> {
    let now = Some(MicroTime(Timestamp::now()));
    match lease.holder_identity.as_deref().filter(|holder| !holder.is_empty()) {
        Some(holder) if holder == identity => Some(LeaseSpec { renew_time: now, ..lease.clone() }),
        Some(_) if unchanged_for < DURATION => None,
        _ => Some(LeaseSpec {
            holder_identity: Some(identity.to_owned()),
            lease_duration_seconds: Some(DURATION.as_secs() as i32),
            lease_transitions: Some(lease.lease_transitions.map_or(0, |n| n.saturating_add(1))),
            acquire_time: now.clone(),
            renew_time: now,
            ..LeaseSpec::default()
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_is_taken_only_after_its_holders_term_has_run_out() {
        let held = claim(&LeaseSpec::default(), "a", Duration::ZERO).unwrap();
        assert_eq!(claim(&held, "b", TERM), None);
        let taken = claim(&held, "b", DURATION).unwrap();
        assert_eq!(taken.holder_identity.as_deref(), Some("b"));
        assert_eq!(taken.lease_transitions, Some(1));
    }

    #[test]
    fn a_renewal_is_no_transition() {
        let held = claim(&LeaseSpec::default(), "a", Duration::ZERO).unwrap();
        let renewed = claim(&held, "a", RETRY).unwrap();
        assert_eq!((renewed.lease_transitions, renewed.acquire_time), (Some(0), held.acquire_time));
    }
}
