//! Replays a trace of requests against a simulated fleet, under Weir's autoscaler and under
//! HPA, KEDA and Knative.
//!
//! ```text
//! Trace ─► Clients ─► Gateway ─► Pod: Engine ─► Exporter ─► adapter ─► Autoscaler
//!                                 ▲                                        │
//!                                 └──────────── size, each second ─────────┘
//! ```
//!
//! The gateway's queue, the adapters and Weir's autoscaler are the product's own code. Only the
//! clients, the engines and Kubernetes are modelled.

mod clients;
mod engine;
mod exporter;
mod fleet;
mod gateway;
mod histogram;
pub mod history;
mod peers;
mod plot;
mod pod;
mod policy;
mod profile;
mod run;
mod scenario;
mod sweep;
mod tally;
mod threshold;
mod trace;
mod weir_autoscaler;

pub use gateway::MAX_QUEUE_WAIT;
pub use plot::plot;
pub use policy::{Policy, UnknownPolicy};
pub use profile::{Behavior, Profile, UnknownProfile};
pub use run::{Change, FlexOutcome, Outcome};
pub use scenario::{Scenario, ScenarioError};
pub use sweep::{Sweep, Trial, compare};
pub use trace::{Columns, Layout, Request, Sender, TimeUnit, Trace, TraceError};
pub use weir_engines::Engine;
pub use weir_policy::{Objective, Schedule, Settings, Target};
pub use weir_queue::Tier;
