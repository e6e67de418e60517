//! The sidecar, over HTTP.

mod corpus;
mod dashboards;
mod drain;
mod estimates;
mod harness;
mod load;
