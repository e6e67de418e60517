//! The controller played against a fake cluster, a second at a time.
//!
//! A test named after a project and a number replays that public bug report.

mod autoscalers;
mod budgets;
mod children;
mod drains;
mod failed_rollouts;
mod faults;
mod learning;
mod objective;
mod permissions;
mod prediction;
mod reasons;
mod refusals;
mod released;
mod reporting;
mod scaling;
mod schedules;
mod template_versions;
mod world;
