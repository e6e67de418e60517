//! Weir's law and its peers against simulated traffic.

mod bug_reports;
mod comparison;
mod demand;
mod law;
mod measurement;
mod real_gpu;
mod step;
mod traffic;
