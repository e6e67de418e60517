//! The size that a fleet asks for in one round, the size that it gets, and why.

use std::time::Duration;

use weir_crds::{Reason, Scalable};

use super::workload::Control;
use crate::text::counted;

#[derive(Clone, Debug)]
pub(crate) struct Proposal {
    /// Only under [`Control::Scale`] is `replicas` more than a recommendation.
    pub(crate) control: Control,
    /// The size until now; 0 for a Model that has no Deployment yet.
    pub(crate) current: u32,
    pub(crate) replicas: u32,
    /// Pods on top of `replicas`, for those on cordoned nodes.
    pub(crate) replacements: u32,
    /// How many of those the workload has already.
    pub(crate) current_replacements: u32,
    /// What a GPU budget grants before it looks at priorities.
    pub(crate) minimum: u32,
    pub(crate) cause: Cause,
    /// A sentence, for when the size changes.
    pub(crate) why: String,
    /// The reason and the message of `ScalingLimited`.
    pub(crate) limit: Option<(Reason, String)>,
    pub(crate) target_tokens_in_queue: Option<f64>,
    pub(crate) longest_wait: Duration,
}

/// What a fleet's GPU pool allows it.
#[derive(Clone, Copy)]
pub(crate) enum Grant<'a> {
    Unlimited,
    Share { pool: &'a str, budget: u32, replicas: u32, replacements: u32 },
    UnknownPool(&'a str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    Demand,
    Schedule,
    Spec,
    Paused,
    GpuBudget,
}

impl Cause {
    pub(crate) const ALL: [Self; 5] =
        [Self::Demand, Self::Schedule, Self::Spec, Self::Paused, Self::GpuBudget];

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Demand => "Demand",
            Self::Schedule => "Schedule",
            Self::Spec => "Spec",
            Self::Paused => "Paused",
            Self::GpuBudget => "GpuBudget",
        }
    }
}

impl Proposal {
    pub(super) fn fixed(current: u32, replicas: u32) -> Self {
        Self {
            control: Control::Scale,
            current,
            replicas,
            replacements: 0,
            current_replacements: 0,
            minimum: replicas,
            cause: Cause::Spec,
            why: format!("spec.replicas is {replicas}."),
            limit: None,
            target_tokens_in_queue: None,
            longest_wait: Duration::ZERO,
        }
    }

    /// The fleet's size: what it asked for, with its schedule and any pause, within its GPU
    /// budget. Nothing changes the size after this.
    pub(crate) fn settle(mut self, grant: Grant, subject: Scalable) -> Self {
        let (replicas, replacements, limit) = match grant {
            Grant::Unlimited => return self,
            // A misspelt pool must not be a way around the budgets, nor stop a fleet that serves.
            Grant::UnknownPool(pool) => {
                let message = format!(
                    "The chart's gpuBudgets has no pool {pool:?}, so the fleet does not grow. \
                     Correct spec.gpuPool, or add that budget."
                );
                (self.current, 0, (Reason::UnknownGpuPool, message))
            }
            Grant::Share { pool, budget, replicas, replacements } => {
                let denied = if replicas < self.replicas {
                    let asked = counted(self.replicas, "replica");
                    format!("The {} asks for {asked} and is granted {replicas}", subject.kind())
                } else if replacements < self.replacements {
                    "A pod on a cordoned node gets no replacement".to_owned()
                } else {
                    return self;
                };
                let message = format!(
                    "{denied}: the rest of the {} in budget {pool:?} is taken. Raise \
                     budgetPriority, or the budget in the chart's gpuBudgets.",
                    counted(budget, "GPU"),
                );
                (replicas, replacements, (Reason::GpuBudget, message))
            }
        };
        self.replacements = replacements;
        if replicas < self.replicas {
            self.hold_at(replicas, Cause::GpuBudget, limit);
        } else {
            self.limit = Some(limit);
        }
        self
    }

    /// What the workload is scaled to.
    pub(super) fn count(&self) -> u32 {
        self.replicas + self.replacements
    }

    /// Overrules the size, and says so.
    pub(super) fn hold_at(&mut self, replicas: u32, cause: Cause, limit: (Reason, String)) {
        (self.replicas, self.cause, self.why) = (replicas, cause, limit.1.clone());
        self.limit = Some(limit);
    }
}
