//! The autoscaler against scripted readings. `weir-sim` tests it against traffic.

mod bad_readings;
mod bug_reports;
mod decisions;
mod faults;
mod learned;
mod measurement;
mod objective;
mod reasons;
mod script;
