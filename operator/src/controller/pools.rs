//! Holds the proposals of each GPU pool to its budget.

use std::collections::{BTreeMap, HashMap};

use weir_crds::{ModelKey, Reason};

use super::FleetRound;
use crate::budget::{self, Claim};
use crate::cluster::{Cluster, Pod};
use crate::config::Config;
use crate::fleet::{Cause, Control, Proposal};
use crate::text::counted;

/// The pool of each deleted Model whose pods still hold GPUs, and of each Model that exists.
#[derive(Default)]
pub(super) struct Pools(HashMap<ModelKey, String>);

impl Pools {
    /// A workload that Weir only observes draws on no budget.
    pub(super) fn apply(&mut self, config: &Config, cluster: &Cluster, turns: &mut [FleetRound]) {
        self.0.retain(|key, _| cluster.entries.contains_key(key));
        let mut members: BTreeMap<&str, Vec<&mut FleetRound>> = BTreeMap::new();
        for turn in turns.iter_mut().filter(|turn| turn.proposal.control == Control::Scale) {
            if let Some(pool) = config.pool_of(turn.view.subject.budget().0, turn.gpus) {
                self.0.insert(turn.key.clone(), pool.to_owned());
                members.entry(pool).or_default().push(turn);
            }
        }
        let budgets = config.budgets();
        for (pool, turns) in members {
            match budgets.get(pool) {
                Some(&budget) => share(pool, budget, turns, self.leftovers(config, cluster, pool)),
                None => turns.into_iter().for_each(|turn| freeze(pool, &mut turn.proposal)),
            }
        }
    }

    /// The GPUs still in the pods of Models that were deleted, or that gave up their `gpus`.
    fn leftovers(&self, config: &Config, cluster: &Cluster, pool: &str) -> Claim {
        let former = self.0.iter().filter(|(_, former)| *former == pool);
        let entries = former.filter_map(|(key, _)| cluster.entries.get(key)).filter(|entry| {
            let spec = entry.model.as_ref().map(|model| &model.spec);
            spec.is_none_or(|it| config.pool_of(it.gpu_pool.as_deref(), it.gpus as u32).is_none())
        });
        let draining_gpus = entries.flat_map(|entry| entry.pods.values()).map(|pod| pod.gpus).sum();
        Claim { draining_gpus, ..Claim::default() }
    }
}

fn share(pool: &str, budget: u32, turns: Vec<&mut FleetRound>, leftovers: Claim) {
    let claims: Vec<_> = turns.iter().map(|turn| claim(turn)).chain([leftovers]).collect();
    let sizes = budget::grant(budget, &claims);
    let replacements = budget::grant_replacements(budget, &claims, &sizes);
    for ((turn, granted), replacements) in turns.into_iter().zip(sizes).zip(replacements) {
        let Proposal { current, replicas, .. } = turn.proposal;
        if replacements < turn.proposal.replacements {
            let message = format!(
                "A pod on a cordoned node gets no replacement: the {} in budget {pool:?} are \
                 taken. Raise the budget in the chart's gpuBudgets.",
                counted(budget, "GPU"),
            );
            turn.proposal.replacements = replacements;
            turn.proposal.limit = Some((Reason::GpuBudget, message));
        }
        let granted = former_gpus(turn).map_or(granted, |_| current.min(replicas));
        if granted < replicas {
            let message = format!(
                "The {} asks for {} and is granted {granted}: the rest of the {} in budget \
                 {pool:?} is taken. Raise budgetPriority, or the budget in the chart's gpuBudgets.",
                turn.view.subject.kind(),
                counted(turn.proposal.replicas, "replica"),
                counted(budget, "GPU"),
            );
            turn.proposal.hold_at(granted, Cause::GpuBudget, (Reason::GpuBudget, message));
        }
    }
}

/// A misspelt pool must not be a way around the budgets, nor take down a fleet that serves.
fn freeze(pool: &str, proposal: &mut Proposal) {
    let message = format!(
        "The chart's gpuBudgets has no pool {pool:?}, so the fleet does not grow. Correct \
         spec.gpuPool, or add that budget."
    );
    proposal.replacements = 0;
    if proposal.replicas > proposal.current {
        proposal.hold_at(proposal.current, Cause::GpuBudget, (Reason::UnknownGpuPool, message));
    } else {
        proposal.limit = Some((Reason::UnknownGpuPool, message));
    }
}

fn claim(turn @ FleetRound { view, proposal, .. }: &FleetRound) -> Claim {
    let former = former_gpus(turn);
    let gpus_per_replica = former.unwrap_or(turn.gpus);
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
fn former_gpus(turn: &FleetRound) -> Option<u32> {
    let mut held = turn.view.pods().filter(|pod| pod.is_loaded()).map(|pod| pod.gpus);
    let most = held.clone().max();
    most.filter(|_| held.all(|gpus| gpus != turn.gpus))
}

fn gpus(pods: &BTreeMap<String, Pod>, draining: bool) -> u32 {
    pods.values().filter(|pod| pod.is_draining() == draining).map(|pod| pod.gpus).sum()
}
