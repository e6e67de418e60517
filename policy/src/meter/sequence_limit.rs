//! The most requests that a replica runs at once, for an engine that does not say.

use weir_metrics::Reading;

use crate::tuning::{ENGINE_MEMORY_SECONDS, ROOM};

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct SequenceLimit {
    most_running: f64,
    reached_at: f64,
    /// Requests have waited while a replica ran just so many.
    confirmed: bool,
}

impl SequenceLimit {
    pub(super) fn get(&self) -> Option<f64> {
        self.confirmed.then_some(self.most_running)
    }

    /// `pinned`: the replica's running count has stood still while requests waited.
    pub(super) fn observe(&mut self, reading: &Reading, pinned: bool, now: f64) {
        let running = reading.requests_running;
        // A limit that no replica has reached for long may never have been one.
        if running > self.most_running || now - self.reached_at > ENGINE_MEMORY_SECONDS {
            (self.most_running, self.confirmed) = (running, false);
        }
        if running == self.most_running && running > 0.0 {
            self.reached_at = now;
            // Without room in the cache, it is the cache that keeps requests waiting.
            self.confirmed |= pinned && reading.kv_cache_usage.is_none_or(|used| used < 1.0 - ROOM);
        }
    }
}
