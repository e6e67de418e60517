//! One round of decisions over every Model and Autoscaler. No I/O, so a test plays an hour in a
//! moment.

mod pools;

use std::collections::HashMap;
use std::sync::Arc;

use weir_crds::{ModelKey, Scalable, name_owners};

use crate::clock::Moment;
use crate::cluster::{Cluster, Tracked};
use crate::config::Config;
use crate::fleet::{Fleet, Gateways, Grant, Proposal, View};
use crate::loads::Loads;
use crate::metrics::Metrics;
use crate::name_conflict::NameConflicts;
use crate::rivals::Rivals;
use crate::unreadable::UnreadableReports;
use crate::writes::{Batch, Receipt};
use pools::Pools;

/// What a leader remembers. It is dropped with the Lease, and rebuilt from the cluster.
pub(crate) struct Controller {
    config: Arc<Config>,
    metrics: Arc<Metrics>,
    fleets: HashMap<ModelKey, Fleet>,
    pools: Pools,
    conflicts: NameConflicts,
    unreadable: UnreadableReports,
}

struct FleetRound<'a> {
    key: &'a ModelKey,
    view: View<'a>,
    proposal: Proposal,
    /// For each replica.
    gpus: u32,
    grant: Grant<'a>,
}

impl Controller {
    pub(crate) fn new(config: Arc<Config>, metrics: Arc<Metrics>) -> Self {
        let (fleets, pools, conflicts, unreadable) = Default::default();
        Self { config, metrics, fleets, pools, conflicts, unreadable }
    }

    pub(crate) fn round(&mut self, cluster: &Cluster, loads: &Loads, now: Moment) -> Vec<Batch> {
        self.forget_deleted(cluster);
        let tracked = |key, subject| match subject {
            Scalable::Autoscaler(_) => cluster.autoscalers.get(key),
            Scalable::Model(_) => None,
        };
        // While its workload is being looked up, an Autoscaler keeps what it was granted.
        let claimants = cluster.fleets().filter(|(key, subject, _)| {
            let has_names = subject.status().is_some_and(|it| !it.served_names.is_empty());
            tracked(*key, *subject)
                .is_none_or(|it| it.is_permitted() || it.target.is_none() && has_names)
        });
        let name_owners = name_owners(claimants.map(|(_, subject, _)| subject));
        let (rivals, no_gateways) = (Rivals::find(cluster), Gateways::default());
        let gateways = match self.config.gateway_selector {
            Some(_) => Gateways::read(cluster, loads, now),
            None => Gateways::default(),
        };
        let mut rounds = Vec::with_capacity(self.fleets.len());
        for (key, subject, pods) in cluster.fleets() {
            let tracked = tracked(key, subject);
            if tracked.is_some_and(|tracked| tracked.target.is_none()) {
                continue;
            }
            let owns = |name: &String| name_owners.get(&**name).is_some_and(|it| it.is(subject));
            let is_fronted = tracked.is_none() || subject.routed_names().any(owns);
            let gateways = if is_fronted { &gateways } else { &no_gateways };
            let fleet = self.fleets.entry(key.clone()).or_insert_with(|| {
                self.metrics.introduce(key);
                Fleet::new(subject, cluster, &self.config, now)
            });
            let may_scrape = tracked.is_some_and(Tracked::may_scrape);
            let view = View {
                subject,
                cluster,
                pods,
                now,
                members: View::members_of(pods, loads, &gateways.ejected(key), may_scrape, now),
                held: fleet.read_gateways(gateways),
                gateways,
                name_owners: &name_owners,
                rivals: &rivals,
            };
            let proposal = fleet.propose(&view, &self.config);
            let gpus = fleet.gpus_per_replica();
            rounds.push(FleetRound { key, view, proposal, gpus, grant: Grant::Unlimited });
        }
        self.pools.grant(&self.config, cluster, &mut rounds);
        let mut reports = self.conflicts.report(cluster, now);
        reports.extend(self.unreadable.report(cluster, now));
        rounds.into_iter().flat_map(|round| self.act(round)).chain(reports).collect()
    }

    pub(crate) fn record(&mut self, receipt: Receipt, now: Moment) {
        if let Some(fleet) = self.fleets.get_mut(&receipt.batch.key) {
            fleet.record(receipt, now);
        }
    }

    fn act(&mut self, round: FleetRound) -> Vec<Batch> {
        let FleetRound { key, view, proposal, grant, .. } = round;
        let (view, proposal) = (&view, &proposal.settle(grant, view.subject));
        let Some(fleet) = self.fleets.get_mut(key) else { return Vec::new() };
        let outcome = fleet.act(view, proposal);
        if let Some((up, cause)) = outcome.scaled {
            let Proposal { current: from, replicas: to, why, .. } = proposal;
            tracing::info!(model = %key, from, to, "{why}");
            self.metrics.count_scale(key, up, cause);
        }
        self.metrics.describe(key, view, proposal, fleet);
        outcome.batches
    }

    fn forget_deleted(&mut self, cluster: &Cluster) {
        self.fleets.retain(|key, fleet| {
            let stays = cluster.holder(key).is_some_and(|holder| fleet.is_of(holder));
            if !stays {
                self.metrics.forget(key);
            }
            stays
        });
    }
}

impl Drop for Controller {
    /// Only the leader speaks for fleets, or sums over the replicas would count them twice.
    fn drop(&mut self) {
        self.fleets.keys().for_each(|key| self.metrics.forget(key));
    }
}
