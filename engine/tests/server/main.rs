//! The `weir-engine` program, run as its users run it.

mod bad_input;
mod checkpoint;
mod client;
mod download;
mod fake_hub;
mod isolation;
mod lifecycle;
mod metrics;
mod process;
mod real_models;
mod sampling;
