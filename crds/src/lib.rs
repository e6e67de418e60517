//! The `Model` resource, and the names by which everything that belongs to one is found.
//!
//! Doc comments on the spec and the status become `kubectl explain` text.

mod autoscaling;
mod claims;
mod duration;
mod guard;
mod manifest;
mod names;
mod percentage;
mod source;
mod spec;
mod status;

pub use autoscaling::{Autoscaling, Objective, Schedule};
pub use claims::served_name_owners;
pub use duration::DurationText;
pub use guard::GuardedModel;
pub use manifest::crd_yaml;
pub use names::*;
pub use percentage::Percentage;
pub use source::{InvalidSource, Source};
pub use spec::{Cache, Engine, EngineType, Model, ModelSpec, Resources, Rollout, SecretKeyRef};
pub use status::{ConditionType, ModelStatus, ObjectiveStatus, Pinned, PodDefaults, Scale};
