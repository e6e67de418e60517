//! What the autoscaler answers.

use std::time::Duration;

#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    /// The size to ask for, within the Model's limits.
    pub replicas: u32,
    /// Why, as a sentence with its numbers. Present when `replicas` differs from the size now
    /// asked for.
    pub reason: Option<String>,
    /// What holds the Model back, for the `ScalingLimited` condition.
    pub limit: Option<Limit>,
    /// The size that demand calls for, before the limits and before any wait to shrink.
    pub wanted: u32,
    /// The tokens that may wait for each replica. Under a delay target it is unknown until
    /// the fleet has served something.
    pub target_tokens_in_queue: Option<f64>,
    /// How long the oldest request has waited, or the queue will take to serve.
    pub longest_wait: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limit {
    pub reason: LimitReason,
    /// A sentence with the numbers and the remedy.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LimitReason {
    /// Demand calls for more than `max_replicas`.
    MaxReplicas,
    /// Pods have found no node for longer than `provision_timeout`.
    Unschedulable,
}

impl LimitReason {
    /// The reason as a Kubernetes condition spells it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::MaxReplicas => "MaxReplicas",
            Self::Unschedulable => "Unschedulable",
        }
    }
}
