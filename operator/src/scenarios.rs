//! The controller played against a fake cluster, a second at a time.
//!
//! A test named after a project and a number replays that public bug report.

mod budgets;
mod children;
mod faults;
mod learning;
mod objective;
mod released;
mod reporting;
mod scaling;
mod schedules;
mod template_versions;
mod world;
