//! Weir's autoscaler and its peers against simulated traffic.

mod bug_reports;
mod comparison;
mod demand;
mod flex;
mod law;
mod measurement;
mod objective;
mod real_gpu;
mod schedule;
mod step;
mod traffic;
