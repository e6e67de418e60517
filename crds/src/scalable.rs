//! What a Model and an Autoscaler have in common.

use kube::core::ObjectMeta;

use crate::{Autoscaler, Autoscaling, Model, ModelKey, ModelStatus, Objective};

/// A resource that names a fleet.
#[derive(Clone, Copy, Debug)]
pub enum Scalable<'a> {
    Model(&'a Model),
    Autoscaler(&'a Autoscaler),
}

impl<'a> Scalable<'a> {
    pub fn kind(self) -> &'static str {
        match self {
            Self::Model(_) => "Model",
            Self::Autoscaler(_) => "Autoscaler",
        }
    }

    pub fn model(self) -> Option<&'a Model> {
        match self {
            Self::Model(model) => Some(model),
            Self::Autoscaler(_) => None,
        }
    }

    pub fn metadata(self) -> &'a ObjectMeta {
        match self {
            Self::Model(model) => &model.metadata,
            Self::Autoscaler(autoscaler) => &autoscaler.metadata,
        }
    }

    pub fn key(self) -> ModelKey {
        match self {
            Self::Model(model) => model.key(),
            Self::Autoscaler(autoscaler) => autoscaler.key(),
        }
    }

    pub fn status(self) -> Option<&'a ModelStatus> {
        match self {
            Self::Model(model) => model.status.as_ref(),
            Self::Autoscaler(autoscaler) => autoscaler.status.as_ref(),
        }
    }

    /// Absent for a Model of fixed size.
    pub fn autoscaling(self) -> Option<&'a Autoscaling> {
        match self {
            Self::Model(model) => model.spec.autoscaling.as_ref(),
            Self::Autoscaler(autoscaler) => Some(&autoscaler.spec.autoscaling),
        }
    }

    pub fn objective(self) -> Option<&'a Objective> {
        self.autoscaling()?.objective.as_ref()
    }

    /// The GPU budget that it names, and its rank there.
    pub fn budget(self) -> (Option<&'a str>, i32) {
        match self {
            Self::Model(Model { spec, .. }) => (spec.gpu_pool.as_deref(), spec.budget_priority),
            Self::Autoscaler(Autoscaler { spec, .. }) => {
                (spec.gpu_pool.as_deref(), spec.budget_priority)
            }
        }
    }

    pub fn annotation(self, key: &str) -> Option<&'a str> {
        self.metadata().annotations.as_ref()?.get(key).map(String::as_str)
    }

    /// Whether both are the same object.
    pub fn is(self, other: Scalable<'_>) -> bool {
        self.kind() == other.kind() && self.metadata().uid == other.metadata().uid
    }

    /// Which of a Model and an Autoscaler of one name keeps it: the older, or else the Model.
    pub fn holder(model: Option<&'a Model>, autoscaler: Option<&'a Autoscaler>) -> Option<Self> {
        let both = [model.map(Self::Model), autoscaler.map(Self::Autoscaler)];
        both.into_iter().flatten().min_by_key(|it| &it.metadata().creation_timestamp)
    }
}

/// As in "Model team/chat".
impl std::fmt::Display for Scalable<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} {}", self.kind(), self.key())
    }
}
