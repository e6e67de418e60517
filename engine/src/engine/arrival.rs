//! Requests that have been read, and wait to be tokenised or to have their schema compiled.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::metrics::Gauges;

/// What one request, or all of them, add to the queue.
#[derive(Clone, Copy, Default)]
pub(crate) struct Backlog {
    pub(crate) sequences: usize,
    pub(crate) prefill: usize,
    pub(crate) decode: usize,
}

#[derive(Clone, Default)]
pub(super) struct Arrivals(Arc<Mutex<Backlog>>);

/// Counts a request as queued until it is submitted or dropped.
pub(crate) struct Arrival {
    all: Arrivals,
    own: Backlog,
    /// Its `weir-max-queue-tokens`.
    pub(super) allowed_in_queue: Option<usize>,
}

impl Arrivals {
    pub(super) fn add(&self, backlog: Backlog, allowed_in_queue: Option<usize>) -> Arrival {
        let mut arrival = Arrival { all: self.clone(), own: Backlog::default(), allowed_in_queue };
        arrival.revise(backlog);
        arrival
    }

    /// Each holds a reference, as the engine does.
    pub(super) fn requests(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }

    pub(super) fn added_to(&self, queue: Gauges) -> Gauges {
        let all = self.lock();
        Gauges {
            waiting: queue.waiting + all.sequences,
            prefill_in_queue: queue.prefill_in_queue + all.prefill,
            decode_in_queue: queue.decode_in_queue + all.decode,
            ..queue
        }
    }

    fn lock(&self) -> MutexGuard<'_, Backlog> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Arrival {
    /// Replaces the estimate, once more is known.
    pub(crate) fn revise(&mut self, new: Backlog) {
        let (mut all, old) = (self.all.lock(), std::mem::replace(&mut self.own, new));
        all.sequences = all.sequences + new.sequences - old.sequences;
        all.prefill = all.prefill + new.prefill - old.prefill;
        all.decode = all.decode + new.decode - old.decode;
    }
}

impl Drop for Arrival {
    fn drop(&mut self) {
        self.revise(Backlog::default());
    }
}
