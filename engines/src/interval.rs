//! What an engine's reader is given: the change between two scrapes.

use weir_metrics::{CostCounters, Reading};

use crate::adapter::Sizes;
use crate::{AssumedLengths, Scrape};

/// One engine's way of reading its metrics.
pub(crate) trait Read: Copy + Default {
    type Counters: CounterSet;

    /// The gauges now, with the counters of this interval alone.
    fn read(&mut self, scrape: &impl Scrape, interval: &Interval<'_, Self::Counters>) -> Reading;
}

/// The engine's counters that a reader follows. An absent one is zero.
pub(crate) trait CounterSet: Copy + Default {
    fn read(scrape: &impl Scrape) -> Self;

    /// What each has gained; nothing if one has gone back.
    fn since(&self, earlier: &Self) -> Option<Self>;
}

/// Declares `Counters`, with a field for each expression over the scrape.
macro_rules! counter_set {
    (|$scrape:ident| $($field:ident: $value:expr,)*) => {
        #[derive(Clone, Copy, Default)]
        pub(crate) struct Counters {
            $($field: f64,)*
        }

        impl $crate::interval::CounterSet for Counters {
            fn read($scrape: &impl $crate::Scrape) -> Self {
                Self { $($field: $value.unwrap_or(0.0),)* }
            }

            fn since(&self, earlier: &Self) -> Option<Self> {
                let gain = Self { $($field: self.$field - earlier.$field,)* };
                ($(gain.$field >= 0.0)&&*).then_some(gain)
            }
        }
    };
}
pub(crate) use counter_set;

pub(crate) struct Interval<'a, C> {
    /// Zero at the first scrape, where the gain is the engine's whole past, and at a restart.
    pub seconds: f64,
    pub gain: C,
    pub total: &'a C,
    /// The reading at its start.
    pub before: &'a Reading,
    pub assumed: AssumedLengths,
    pub sizes: &'a Sizes,
}

impl<C> Interval<'_, C> {
    /// Whether there was work throughout: a queue at both ends, or a request that outlasted it.
    /// A queue of less than two batches may only be waiting for a step to end.
    pub(crate) fn was_never_idle(&self, now: &Reading, finished: f64) -> bool {
        let before = self.before;
        let has_queue = |it: &Reading| it.requests_waiting > 2.0 * it.requests_running.max(1.0);
        (has_queue(before) && has_queue(now))
            || (before.requests_running > finished && now.requests_running > 0.0)
    }

    /// Busy time by the gauges alone, which is right only on average.
    pub(crate) fn sampled_busy_seconds(&self, now: &Reading) -> f64 {
        let busy = |reading: &Reading| if reading.is_idle() { 0.0 } else { 0.5 };
        self.seconds * (busy(self.before) + busy(now))
    }

    /// The sequences in a step. An idle end says nothing of the steps that did run.
    pub(crate) fn batch_size(&self, now: &Reading) -> f64 {
        let (old, new) = (self.before.requests_running, now.requests_running);
        if old > 0.0 && new > 0.0 { old.midpoint(new) } else { old.max(new).max(1.0) }
    }
}

/// Data-parallel engines read as one, whose step is a step of each of them.
pub(crate) fn side_by_side(reading: Reading, engines: usize) -> Reading {
    let engines = engines.max(1) as f64;
    Reading {
        batch_token_budget: reading.batch_token_budget.map(|each| each * engines),
        max_sequences: reading.max_sequences.map(|each| each * engines),
        cost: reading.cost.map(|cost| CostCounters { steps: cost.steps / engines, ..cost }),
        ..reading
    }
}

/// The requests that share a step, for each of which an engine adds the step's time to a sum.
/// Large batches are the slow ones, so where arrivals are random this is above their `mean`.
pub(crate) fn sharing_a_step(mean: f64) -> f64 {
    let mean = mean.max(1.0);
    mean + 0.5 * (1.0 - 1.0 / mean)
}

/// A quotient, unless there is nothing to divide by.
pub(crate) fn ratio(sum: f64, count: f64) -> Option<f64> {
    (count > 1e-9).then(|| sum / count)
}
