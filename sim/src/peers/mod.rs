//! The laws of other autoscalers, written from their source. Each is given Weir's gateway and
//! its choice of victims, so that only the autoscaler differs.

mod hpa;
mod kpa;

use std::collections::VecDeque;

pub(crate) use hpa::{Behavior, Hpa, Signal};
pub(crate) use kpa::Kpa;

use crate::fleet::Fleet;
use crate::run::Autoscaler;

pub(crate) struct Fixed(pub u32);

impl Autoscaler for Fixed {
    fn decide(&mut self, _: u64, _: &Fleet) -> (u32, Option<String>) {
        (self.0, None)
    }
}

/// The largest recommendation of the last `seconds`.
struct StabilizationWindow {
    seconds: u64,
    /// Falling sizes: whatever a later, larger one outlives is dropped.
    peaks: VecDeque<(u64, u32)>,
}

impl StabilizationWindow {
    fn new(seconds: u64) -> Self {
        Self { seconds, peaks: VecDeque::new() }
    }

    fn apply(&mut self, second: u64, size: u32) -> u32 {
        self.peaks.retain(|&(then, peak)| second - then < self.seconds && peak > size);
        self.peaks.push_back((second, size));
        self.peaks[0].1
    }
}
