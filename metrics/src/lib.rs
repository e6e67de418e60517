//! The vocabulary that Weir's processes share: which metrics exist, how a scrape is read,
//! and the load snapshot that scaling runs on.

pub mod catalogue;
pub mod exposition;
mod histogram;
mod load;
mod objective;
mod output_estimate;
mod registry;

pub use histogram::Histogram;
pub use load::{
    CostCounters, Fault, FaultReason, FlexLoad, GatewayCounters, GatewayLoad, HeldLoad, Load,
    Reading, RequestTotals, TokenCounters,
};
pub use objective::{Objective, Outcomes};
pub use output_estimate::OutputEstimate;
pub use registry::Registry;
