//! The autoscaler: how many replicas a Model needs, judged from its fleet's gauges. There is no
//! I/O here and time is an argument, so the operator and the simulator run the same code.
//!
//! ```text
//! Observation ─► Meter ─► demand ─┬─► Planner: the best shadow fleet's plan ─┬─► Decision
//!                                 └─► Backlog: what the queue needs ─────────┘
//! Outcomes ─► Promise ─► the price of a miss, by which shadow fleets are ranked
//! ```
//!
//! Work is measured in replica-seconds: the time it would take a replica whose every step was
//! full. A rate of work is therefore a number of replicas. docs/scaling.md has the formulas.

mod abandonment;
mod attainment;
mod backlog;
mod cold_start;
mod decision;
mod demand;
mod feedback;
mod flex;
mod learned;
mod limit;
mod meter;
mod objective_tracker;
mod observation;
mod peak;
mod planner;
mod queue;
mod reason;
mod rows;
mod scaler;
mod schedule;
mod settings;
mod shadow;
mod sizing;
mod tuning;
mod victims;

pub use attainment::{Attainment, Verdict};
pub use decision::{Decision, Limit, LimitReason};
pub use learned::{History, Learned};
pub use observation::{Observation, Replica, ReplicaState, Sample};
pub use scaler::Scaler;
pub use schedule::{InvalidSchedule, Schedule, ScheduledMinimum};
pub use settings::{Settings, Target};
pub use victims::removal_order;
pub use weir_metrics::{Objective, Outcomes};
