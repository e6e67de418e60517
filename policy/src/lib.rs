//! The scaling law: how many replicas a Model needs, judged from its fleet's gauges. There is no
//! I/O here and time is an argument, so the operator and the simulator run the same code.
//!
//! ```text
//! Observation ─► Meter ─► demand ─┬─► Forecast + Drift, Shortfall ─► plan ─┬─► Decision
//!                                 └─► Surge ─────────► the backlog's need ─┘
//! ```
//!
//! Work is measured in replica-seconds: the time it would take a replica whose every step was
//! full. A rate of work is therefore a number of replicas.
//!
//! The constants were chosen by simulation. After changing one, run the benchmark that
//! docs/scaling.md describes.

mod abandonment;
mod attainment;
mod cold_start;
mod decision;
mod drift;
mod episode;
mod forecast;
mod learned;
mod limit;
mod lull;
mod meter;
mod observation;
mod pace;
mod peak;
mod plan;
mod queue;
mod reason;
mod scaler;
mod schedule;
mod settings;
mod shortfall;
mod surge;
mod victims;

pub use attainment::{Attainment, Verdict};
pub use decision::{Decision, Limit, LimitReason};
pub use learned::Learned;
pub use observation::{Observation, Replica, ReplicaState, Sample};
pub use scaler::Scaler;
pub use schedule::{InvalidSchedule, Schedule, scheduled_replicas};
pub use settings::{Settings, Target};
pub use victims::removal_order;
pub use weir_metrics::{Objective, Outcomes};
