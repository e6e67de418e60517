//! Replays a trace of requests against a simulated fleet, under Weir's scaling law and under
//! the laws of HPA, KEDA and Knative.
//!
//! ```text
//! Trace ──► Fleet: a gateway's queue and its Engines ──► Outcome
//!              ▲ size          │ gauges, each second
//!              └── Autoscaler ◄┘
//! ```

mod engine;
mod fleet;
mod histogram;
mod law;
mod peers;
mod plot;
mod policy;
mod profile;
mod run;
mod scenario;
mod sweep;
mod threshold;
mod trace;

pub use plot::plot;
pub use policy::{Policy, UnknownPolicy};
pub use profile::Profile;
pub use run::{Change, Outcome};
pub use scenario::{Scenario, ScenarioError};
pub use sweep::{Sweep, Trial, compare};
pub use trace::{Request, Trace, TraceError};
pub use weir_policy::{Settings, Target};
