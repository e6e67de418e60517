//! Grants each fleet its share of its GPU pool.

use std::collections::{BTreeMap, HashMap, HashSet};

use weir_crds::ModelKey;

use super::FleetRound;
use crate::budget::{self, Claim};
use crate::cluster::{Cluster, Pod};
use crate::config::Config;
use crate::fleet::{Control, Grant};

/// The pool of each deleted Model whose pods still hold GPUs, and of each Model that exists.
#[derive(Default)]
pub(super) struct Pools(HashMap<ModelKey, String>);

impl Pools {
    /// A workload that Weir only observes draws on no budget.
    pub(super) fn grant<'a>(
        &mut self,
        config: &Config,
        cluster: &Cluster,
        rounds: &mut [FleetRound<'a>],
    ) {
        self.0.retain(|key, _| cluster.entries.contains_key(key));
        let mut members: BTreeMap<&str, Vec<&mut FleetRound<'a>>> = BTreeMap::new();
        let mut claimants = HashSet::new();
        for round in rounds.iter_mut().filter(|round| round.proposal.control == Control::Scale) {
            if let Some(pool) = config.pool_of(round.view.subject.budget().0, round.gpus) {
                self.0.insert(round.key.clone(), pool.to_owned());
                claimants.extend(round.view.is_model().then_some(round.key));
                members.entry(pool).or_default().push(round);
            }
        }
        let budgets = config.budgets();
        for (pool, rounds) in members {
            match budgets.get(pool) {
                Some(&budget) => {
                    share(pool, budget, rounds, self.leftovers(cluster, pool, &claimants))
                }
                None => rounds.into_iter().for_each(|round| round.grant = Grant::UnknownPool(pool)),
            }
        }
    }

    /// The GPUs still in the pods of Models that claim none: they were deleted, or gave up `gpus`.
    fn leftovers(&self, cluster: &Cluster, pool: &str, claimants: &HashSet<&ModelKey>) -> Claim {
        let former = self.0.iter().filter(|(key, it)| *it == pool && !claimants.contains(key));
        let entries = former.filter_map(|(key, _)| cluster.entries.get(key));
        let draining_gpus = entries.flat_map(|entry| entry.pods.values()).map(|pod| pod.gpus).sum();
        Claim { draining_gpus, ..Claim::default() }
    }
}

fn share<'a>(pool: &'a str, budget: u32, rounds: Vec<&mut FleetRound<'a>>, leftovers: Claim) {
    let claims: Vec<_> = rounds.iter().map(|round| claim(round)).chain([leftovers]).collect();
    let sizes = budget::grant(budget, &claims);
    let replacements = budget::grant_replacements(budget, &claims, &sizes);
    for ((round, size), replacements) in rounds.into_iter().zip(sizes).zip(replacements) {
        let replicas = former_gpus(round).map_or(size, |_| round.proposal.current);
        round.grant = Grant::Share { pool, budget, replicas, replacements };
    }
}

fn claim(round @ FleetRound { view, proposal, .. }: &FleetRound) -> Claim {
    let former = former_gpus(round);
    let gpus_per_replica = former.unwrap_or(round.gpus);
    // A replacement holds its GPUs from when it is granted, before its pod exists.
    let promised = match proposal.current_replacements {
        0 => 0,
        replacements => (proposal.current + replacements) * gpus_per_replica,
    };
    Claim {
        gpus_per_replica,
        replacements: proposal.replacements,
        priority: view.subject.budget().1,
        longest_wait: proposal.longest_wait,
        minimum: proposal.minimum,
        granted: proposal.current,
        wanted: former.map_or(proposal.replicas, |_| proposal.replicas.min(proposal.current)),
        active_gpus: gpus(view.pods, false).max(promised),
        draining_gpus: gpus(view.pods, true),
    }
}

/// What each replica holds, while all that serve predate a change of `spec.gpus`. The fleet then
/// keeps its size: at the new price, a mistyped number would cost it every working replica.
fn former_gpus(round: &FleetRound) -> Option<u32> {
    let mut held = round.view.pods().filter(|pod| pod.is_loaded()).map(|pod| pod.gpus);
    let most = held.clone().max();
    most.filter(|_| held.all(|gpus| gpus != round.gpus))
}

fn gpus(pods: &BTreeMap<String, Pod>, draining: bool) -> u32 {
    pods.values().filter(|pod| pod.is_draining() == draining).map(|pod| pod.gpus).sum()
}
