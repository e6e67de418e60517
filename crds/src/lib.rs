//! The `Model` and `Autoscaler` resources, and the names by which everything that belongs to one is found.
//!
//! Doc comments on the spec and the status become `kubectl explain` text.

mod autoscaler;
mod autoscaling;
mod claims;
mod duration;
mod guard;
mod manifest;
mod names;
mod percentage;
mod reason;
mod scalable;
mod source;
mod spec;
mod status;
mod usage;

pub use autoscaler::{
    AUTOSCALER_ANNOTATION, Autoscaler, AutoscalerCondition, AutoscalerSpec, Mode, ScaleTargetRef,
    ScrapedEngine, api_group,
};
pub use autoscaling::{Autoscaling, Objective, Schedule};
pub use claims::{name_owners, served_name_owners};
pub use duration::DurationText;
pub use guard::GuardedModel;
pub use manifest::{autoscaler_crd_yaml, crd_yaml};
pub use names::*;
pub use percentage::Percentage;
pub use reason::Reason;
pub use scalable::Scalable;
pub use source::{InvalidSource, Source};
pub use spec::{Cache, Engine, EngineType, Model, ModelSpec, Resources, Rollout, SecretKeyRef};
pub use status::{ConditionType, ModelStatus, ObjectiveStatus, Pinned, PodDefaults, Scale};
pub use usage::{Cost, Footprint, Timeline, Usage, UsageTotals};
