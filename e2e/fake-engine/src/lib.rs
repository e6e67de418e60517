//! A paced fake engine, for tests of scale and of faults. It runs no model: a step is a sleep,
//! a prompt has one token for every four bytes, and every answer runs to its `max_tokens`.
//! Queueing, batching, admission and the gauges are real, so replicas add capacity on a
//! machine that has no cores to spare. Its metrics can be vLLM's or SGLang's, with their timing.

mod answer;
mod api;
mod batcher;
mod engine;
mod metrics;
mod profile;
mod replica;

pub use api::router;
pub use profile::Profile;
