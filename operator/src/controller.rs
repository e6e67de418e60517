//! One round of decisions over every Model. No I/O, so a test plays an hour in a moment.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use weir_crds::{Model, ModelKey, served_name_owners};

use crate::budget::{self, Claim};
use crate::clock::Moment;
use crate::cluster::{Cluster, Entry};
use crate::config::Config;
use crate::fleet::{Cause, Fleet, Gateways, Proposal, View};
use crate::loads::Loads;
use crate::metrics::Metrics;
use crate::text::counted;
use crate::writes::{Batch, Receipt};

/// What a leader remembers. It is dropped with the Lease, and rebuilt from the cluster.
pub(crate) struct Controller {
    config: Arc<Config>,
    metrics: Arc<Metrics>,
    fleets: HashMap<ModelKey, Fleet>,
    /// The pool of each deleted Model whose pods still hold GPUs, and of each Model that exists.
    pools: HashMap<ModelKey, String>,
}

struct Turn<'a> {
    key: &'a ModelKey,
    view: View<'a>,
    proposal: Proposal,
}

impl Controller {
    pub(crate) fn new(config: Arc<Config>, metrics: Arc<Metrics>) -> Self {
        Self { config, metrics, fleets: HashMap::new(), pools: HashMap::new() }
    }

    pub(crate) fn round(&mut self, cluster: &Cluster, loads: &Loads, now: Moment) -> Vec<Batch> {
        self.forget_the_departed(cluster);
        let name_owners = served_name_owners(cluster.models());
        let gateways = match self.config.gateway_selector {
            Some(_) => Gateways::read(cluster, loads, now),
            None => Gateways::default(),
        };
        let mut turns = Vec::with_capacity(cluster.entries.len());
        for (key, entry) in &cluster.entries {
            let Some(model) = entry.model.as_deref() else { continue };
            let config = self.config.clone();
            let fleet = self.fleet(key, model, entry);
            let view = View {
                model,
                entry,
                now,
                members: View::members_of(entry, loads, &gateways.ejected(key), now),
                held: fleet.read_gateways(&gateways),
                gateways: &gateways,
                name_owners: &name_owners,
            };
            let proposal = fleet.propose(&view, &config);
            turns.push(Turn { key, view, proposal });
        }
        self.apply_budgets(cluster, &mut turns);
        turns.iter().flat_map(|turn| self.act(turn)).collect()
    }

    pub(crate) fn record(&mut self, receipt: Receipt, now: Moment) {
        if let Some(fleet) = self.fleets.get_mut(&receipt.batch.key) {
            fleet.record(receipt, now);
        }
    }

    fn fleet(&mut self, key: &ModelKey, model: &Model, entry: &Entry) -> &mut Fleet {
        self.fleets.entry(key.clone()).or_insert_with(|| {
            self.metrics.introduce(key);
            Fleet::new(model, entry, &self.config)
        })
    }

    fn act(&mut self, Turn { key, view, proposal }: &Turn) -> Vec<Batch> {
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

    fn forget_the_departed(&mut self, cluster: &Cluster) {
        self.pools.retain(|key, _| cluster.entries.contains_key(key));
        self.fleets.retain(|key, fleet| {
            let model = cluster.entries.get(key).and_then(|entry| entry.model.as_deref());
            let stays = model.is_some_and(|model| fleet.is_of(model));
            if !stays {
                self.metrics.forget(key);
            }
            stays
        });
    }

    fn apply_budgets(&mut self, cluster: &Cluster, turns: &mut [Turn]) {
        let mut members: BTreeMap<&str, Vec<&mut Turn>> = BTreeMap::new();
        for turn in turns {
            if let Some(pool) = self.config.pool_of(&turn.view.model.spec) {
                self.pools.insert(turn.key.clone(), pool.to_owned());
                members.entry(pool).or_default().push(turn);
            }
        }
        let budgets = self.config.budgets();
        for (pool, turns) in members {
            match budgets.get(pool) {
                Some(&budget) => share(pool, budget, turns, self.leftovers(cluster, pool)),
                None => turns.into_iter().for_each(|turn| freeze(pool, &mut turn.proposal)),
            }
        }
    }

    /// The GPUs still in the pods of Models that were deleted, or that gave up their `gpus`.
    fn leftovers(&self, cluster: &Cluster, pool: &str) -> Claim {
        let former = self.pools.iter().filter(|(_, former)| *former == pool);
        let entries = former.filter_map(|(key, _)| cluster.entries.get(key)).filter(|entry| {
            entry.model.as_ref().is_none_or(|model| self.config.pool_of(&model.spec).is_none())
        });
        let draining_gpus = entries.map(|entry| gpus(entry, true) + gpus(entry, false)).sum();
        Claim { draining_gpus, ..Claim::default() }
    }
}

impl Drop for Controller {
    /// Only the leader speaks for Models, or sums over the replicas would count them twice.
    fn drop(&mut self) {
        self.fleets.keys().for_each(|key| self.metrics.forget(key));
    }
}

fn share(pool: &str, budget: u32, turns: Vec<&mut Turn>, leftovers: Claim) {
    let claims: Vec<_> = turns.iter().map(|turn| claim(turn)).chain([leftovers]).collect();
    for (turn, granted) in turns.into_iter().zip(budget::grant(budget, &claims)) {
        let Proposal { current, replicas, .. } = turn.proposal;
        let granted = former_gpus(&turn.view).map_or(granted, |_| current.min(replicas));
        if granted < replicas {
            let message = format!(
                "The Model asks for {} and is granted {granted}: the rest of the {} in budget \
                 {pool:?} is taken. Raise budgetPriority, or the budget in the chart's gpuBudgets.",
                counted(turn.proposal.replicas, "replica"),
                counted(budget, "GPU"),
            );
            turn.proposal.hold_at(granted, Cause::GpuBudget, ("GpuBudget", message));
        }
    }
}

/// A misspelt pool must not be a way around the budgets, nor take down a fleet that serves.
fn freeze(pool: &str, proposal: &mut Proposal) {
    let message = format!(
        "The chart's gpuBudgets has no pool {pool:?}, so the fleet does not grow. Correct \
         spec.gpuPool, or add that budget."
    );
    if proposal.replicas > proposal.current {
        proposal.hold_at(proposal.current, Cause::GpuBudget, ("UnknownGpuPool", message));
    } else {
        proposal.limit = Some(("UnknownGpuPool", message));
    }
}

fn claim(Turn { view, proposal, .. }: &Turn) -> Claim {
    let former = former_gpus(view);
    Claim {
        gpus_per_replica: former.unwrap_or(view.model.spec.gpus.max(0) as u32),
        priority: view.model.spec.budget_priority,
        longest_wait: proposal.longest_wait,
        minimum: proposal.minimum,
        granted: proposal.current,
        wanted: former.map_or(proposal.replicas, |_| proposal.replicas.min(proposal.current)),
        active_gpus: gpus(view.entry, false),
        draining_gpus: gpus(view.entry, true),
    }
}

/// What each replica holds, while all that serve predate a change of `spec.gpus`. The fleet then
/// keeps its size: at the new price, a mistyped number would cost it every working replica.
fn former_gpus(view: &View) -> Option<u32> {
    let mut held = view.pods().filter(|pod| pod.is_loaded()).map(|pod| pod.gpus);
    let most = held.clone().max();
    most.filter(|_| held.all(|gpus| gpus as i32 != view.model.spec.gpus))
}

fn gpus(entry: &Entry, draining: bool) -> u32 {
    entry.pods.values().filter(|pod| pod.is_draining() == draining).map(|pod| pod.gpus).sum()
}
