//! Weir's law and its peers against simulated traffic.

mod bug_reports;
mod comparison;
mod law;
mod step;
mod traffic;
