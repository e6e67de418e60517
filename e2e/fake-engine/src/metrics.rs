//! The metrics that scaling reads, under each engine's names and with its timing.

mod series;
mod sglang;
#[cfg(test)]
mod tests;
mod vllm;
mod weir;

use std::time::Duration;

use crate::Profile;
use crate::batcher::{Batcher, Step};
use crate::profile::Dialect;
use crate::replica::Output;

/// A token that a step gave to a request.
pub(crate) struct Sampled {
    pub(crate) output: Output,
    pub(crate) prompt_tokens: usize,
    /// With this one.
    pub(crate) generated: usize,
    /// Since its last token, or for the first, since it arrived.
    pub(crate) waited: Duration,
}

/// A step that has ended. The batcher no longer holds the requests that it finished.
pub(crate) struct Ended<'a> {
    pub(crate) step: &'a Step,
    pub(crate) took: Duration,
    pub(crate) now: Duration,
    pub(crate) sampled: &'a [Sampled],
    pub(crate) batcher: &'a Batcher,
}

pub(crate) trait Metrics: Send {
    /// A step with no tokens means that the engine goes idle.
    fn planned(&mut self, step: &Step, batcher: &Batcher);
    fn ended(&mut self, ended: &Ended<'_>);
    fn aborted(&mut self);
    fn render(&mut self, batcher: &Batcher, now: Duration) -> String;
}

pub(crate) fn new(model: &str, profile: &Profile, load_time: Duration) -> Box<dyn Metrics> {
    match profile.dialect {
        Dialect::Weir => Box::new(weir::Weir::new(model, profile, load_time)),
        Dialect::Vllm => Box::new(vllm::Vllm::new(model, profile)),
        Dialect::Sglang => Box::new(sglang::Sglang::new(model, profile)),
    }
}
