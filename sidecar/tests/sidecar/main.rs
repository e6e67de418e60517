//! The sidecar, over HTTP.

mod corpus;
mod dashboards;
mod drain;
mod harness;
mod load;
