//! What waits, in the tokens that will really be computed.

use weir_metrics::{HeldLoad, Reading, RequestTotals};

use super::prices::Prices;
use crate::tuning::FEWEST_SAMPLES;

/// The queues of the replicas and gateways that were read both last time and now. Flex requests
/// that wait at the gateways are no part of them.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct QueueChange {
    pub before: RequestTotals,
    pub after: RequestTotals,
    /// From the gateways to the engines.
    pub dispatched: RequestTotals,
    pub flex_arrived: RequestTotals,
    pub flex_dispatched: RequestTotals,
    abandoned_at_gateways: RequestTotals,
    aborted_in_full_engines: f64,
}

impl QueueChange {
    pub(super) fn add_engine(
        &mut self,
        old: &Reading,
        new: &Reading,
        aborted: f64,
        prices: &Prices,
    ) {
        self.before = self.before + in_engine(old, prices);
        self.after = self.after + in_engine(new, prices);
        self.aborted_in_full_engines += aborted;
    }

    pub(super) fn add_gateways(&mut self, old: &HeldLoad, new: &HeldLoad, prices: &Prices) {
        let (before, after) = (at_gateways(old), at_gateways(new));
        self.before = self.before + prices.to_compute(before);
        self.after = self.after + prices.to_compute(after);
        let flex_growth = flex_at_gateways(new) - flex_at_gateways(old);
        if let Some((old, new)) = old.counters.zip(new.counters)
            && let Some(arrived) = new.arrived.since(old.arrived)
            && let Some(abandoned) = new.abandoned.since(old.abandoned)
            && let Some(flex_arrived) = new.flex_arrived.since(old.flex_arrived)
            && let Some(flex_abandoned) = new.flex_abandoned.since(old.flex_abandoned)
        {
            let to_compute = |totals| prices.to_compute(not_negative(totals));
            self.dispatched = to_compute(before + arrived - abandoned - after - flex_growth);
            self.abandoned_at_gateways = to_compute(abandoned - flex_abandoned);
            self.flex_arrived = to_compute(flex_arrived);
            self.flex_dispatched = to_compute(flex_arrived - flex_abandoned - flex_growth);
        }
    }

    /// The gateways and the engines may both have counted a request, so the larger count is taken.
    /// It is no more than waited: what comes and goes between two readings needs no replica.
    pub(super) fn abandoned(&self) -> RequestTotals {
        let aborted = self.before * (self.aborted_in_full_engines / self.before.requests.max(1.0));
        aborted.zip_with(self.abandoned_at_gateways, f64::max).zip_with(self.before, f64::min)
    }
}

fn not_negative(totals: RequestTotals) -> RequestTotals {
    totals.zip_with(RequestTotals::default(), f64::max)
}

pub(super) fn flex_at_gateways(held: &HeldLoad) -> RequestTotals {
    held.flex.unwrap_or_default().waiting
}

/// All but flex, in whole prompts: a gateway does not know what the engines have cached.
pub(super) fn at_gateways(held: &HeldLoad) -> RequestTotals {
    let all = RequestTotals {
        requests: held.requests_waiting,
        prefill_tokens: held.prefill_tokens_in_queue,
        decode_tokens: held.decode_tokens_in_queue,
    };
    not_negative(all - flex_at_gateways(held))
}

/// A sidecar that has seen few requests end only guesses at their lengths.
pub(super) fn in_engine(reading: &Reading, prices: &Prices) -> RequestTotals {
    let is_new = reading.served.requests_finished.is_some_and(|count| count < FEWEST_SAMPLES);
    match (reading.estimated && is_new).then(|| prices.mean_request()).flatten() {
        Some(mean) => mean * reading.requests_waiting,
        None => RequestTotals {
            requests: reading.requests_waiting,
            prefill_tokens: reading.prefill_tokens_in_queue,
            decode_tokens: reading.decode_tokens_in_queue,
        },
    }
}
