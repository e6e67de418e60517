//! The room on a replica that flex requests may take.
//!
//! A dispatch cannot be undone, and an answer may run for minutes. So flex leaves a reserve of
//! sequences and KV cache for the requests that come next, through this gateway or another.

use weir_metrics::Reading;

use crate::replica::{EngineLimits, InFlight};
use crate::request::Demand;

const SEQUENCE_RESERVE: f64 = 0.25;
const KV_RESERVE: f64 = 0.05;
/// Other gateways see the same free room, and readings lag, so each takes this share at a time.
const SHARE_PER_READING: f64 = 0.25;

/// A flex request may go while this gateway has less than this on the replica, in all tiers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FlexLimit {
    sequences: f64,
    tokens: f64,
    /// What `sequences` would be if this gateway took all that is free.
    most_sequences: f64,
}

impl FlexLimit {
    /// For a replica whose load is unknown.
    pub(crate) fn blind(sequences: f64) -> Self {
        let sequences = usable_sequences(sequences);
        Self { sequences, tokens: f64::INFINITY, most_sequences: sequences }
    }

    pub(crate) fn new(reading: &Reading, ours: &InFlight, shape: &EngineLimits) -> Self {
        let limit = |ours: u64, free: f64| ours as f64 + free.min(free * SHARE_PER_READING);
        let taken =
            (reading.requests_running + reading.requests_waiting).max(ours.sequences as f64);
        let free = usable_sequences(shape.sequences()) - taken;
        let kv = shape.token_capacity.zip(reading.kv_cache_usage);
        let tokens = kv.map_or(f64::INFINITY, |(capacity, usage)| {
            // The gauge does not show what running answers will grow to.
            let taken = (usage * capacity + reading.tokens_in_queue()).max(ours.flex_tokens as f64);
            limit(ours.tokens, (1.0 - KV_RESERVE) * capacity - taken)
        });
        let most_sequences = ours.sequences as f64 + free;
        Self { sequences: limit(ours.sequences, free), tokens, most_sequences }
    }

    /// A batch that does not fit goes when no other flex work is there, or it might never go.
    pub(crate) fn has_room(&self, ours: &InFlight, demand: &Demand) -> bool {
        let fits = (ours.sequences + demand.sequences) as f64 <= self.most_sequences.ceil();
        (fits || ours.flex_tokens == 0)
            && (ours.sequences as f64) < self.sequences
            && (ours.tokens as f64) < self.tokens
    }
}

fn usable_sequences(most: f64) -> f64 {
    ((1.0 - SEQUENCE_RESERVE) * most).floor().max(1.0)
}
