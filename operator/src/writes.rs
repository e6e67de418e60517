//! What decisions ask of the API server, as plain values.

use kube::api::ApiResource;
use serde_json::Value;
use weir_crds::{Autoscaler, Model, ModelKey, ModelStatus, Scalable};

use crate::cluster::{Child, ChildKind};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Write {
    /// `known` is false for an object that we have not seen to be ours, so we look first.
    Apply {
        kind: ChildKind,
        manifest: Value,
        known: bool,
    },
    /// A Deployment's manifest, with the pod template of the ReplicaSet that has this digest.
    Restore {
        manifest: Value,
        template: String,
    },
    /// Creates the Job of an eviction hold, or extends its time to live.
    RenewHold {
        manifest: Value,
    },
    /// The count alone, so that a fleet whose new spec is refused still scales.
    Scale {
        replicas: u32,
    },
    /// The scale subresource of an Autoscaler's workload.
    ScaleTarget {
        resource: ApiResource,
        name: String,
        uid: String,
        replicas: u32,
    },
    DeletionCost {
        pod: String,
        cost: Option<i32>,
    },
    Evict {
        pod: String,
    },
    Status(Box<ModelStatus>),
    Event(EventNote),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct EventNote {
    pub(crate) warning: bool,
    pub(crate) reason: String,
    pub(crate) note: String,
}

/// Reports never stand in the way of actions: each has its own queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lane {
    Actions,
    Reports,
}

/// The kind of resource that a batch is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Owner {
    Model,
    Autoscaler,
}

impl Owner {
    pub(crate) fn of(subject: Scalable) -> Self {
        match subject {
            Scalable::Model(_) => Self::Model,
            Scalable::Autoscaler(_) => Self::Autoscaler,
        }
    }

    pub(crate) fn resource(self) -> ApiResource {
        match self {
            Self::Model => ApiResource::erase::<Model>(&()),
            Self::Autoscaler => ApiResource::erase::<Autoscaler>(&()),
        }
    }
}

/// Writes for one fleet, made in order until one fails. A fleet has at most one batch under
/// way in each lane, which bounds the work that waits for a slow API server.
#[derive(Debug)]
pub(crate) struct Batch {
    pub(crate) key: ModelKey,
    pub(crate) owner: Owner,
    pub(crate) uid: String,
    pub(crate) lane: Lane,
    pub(crate) writes: Vec<Write>,
}

/// A batch, and how each write that was tried ended. Writing a child returns its new state.
#[derive(Debug)]
pub(crate) struct Receipt {
    pub(crate) batch: Batch,
    pub(crate) results: Vec<WriteResult>,
}

pub(crate) type WriteResult = Result<Option<Child>, Failure>;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Failure {
    #[error("an object of that name exists and is not this Model's")]
    Foreign,
    /// Trying again will not help until something changes.
    #[error("{0}")]
    Rejected(String),
    #[error("{0}")]
    Unavailable(String),
}

impl Write {
    pub(crate) const ACTIONS: [&str; 6] =
        ["apply", "scale", "deletion_cost", "evict", "status", "event"];

    pub(crate) const SCALE: &str = "change the number of replicas";

    /// Completes "The API server refuses to".
    pub(crate) fn purpose(&self) -> &'static str {
        match self {
            Self::Apply { kind: ChildKind::Service, .. } => "apply the Service",
            Self::Apply { kind: ChildKind::Deployment, .. } => "apply the Deployment",
            Self::Apply { .. } => "apply the PodDisruptionBudget",
            Self::Restore { .. } => "restore the Deployment's working pod template",
            Self::RenewHold { .. } => "write the Job that rollout.holdEviction needs",
            Self::Scale { .. } | Self::ScaleTarget { .. } => Self::SCALE,
            Self::DeletionCost { .. } => "set a pod's deletion cost",
            Self::Evict { .. } => "evict a pod that produces corrupted output",
            Self::Status(_) => "write the status",
            Self::Event(_) => "create an Event",
        }
    }

    /// As a metric's label.
    pub(crate) fn action(&self) -> &'static str {
        match self {
            Self::Apply { .. } | Self::Restore { .. } | Self::RenewHold { .. } => "apply",
            Self::Scale { .. } | Self::ScaleTarget { .. } => "scale",
            Self::DeletionCost { .. } => "deletion_cost",
            Self::Evict { .. } => "evict",
            Self::Status(_) => "status",
            Self::Event(_) => "event",
        }
    }
}
