//! Adds up a reader's intervals, and takes back one that a bad scrape spoiled.
//!
//! A bad scrape is known only by the next. Counters that fell and then return had not restarted,
//! and counters that leapt and then return had not leapt. Either way the new scrape follows on
//! from the one before the bad one, so the state at that scrape is kept too.

use weir_metrics::{CostCounters, Reading, TokenCounters};

use crate::adapter::Sizes;
use crate::interval::{CounterSet, Interval, Read};
use crate::{AssumedLengths, Scrape};

#[derive(Clone, Default)]
pub(crate) struct Tracker<R: Read> {
    last: State<R>,
    before_last: State<R>,
    /// The counters in `last` are below those in `before_last`.
    has_fallen: bool,
}

/// All that is known at one scrape.
#[derive(Clone, Copy, Default)]
struct State<R: Read> {
    reader: R,
    counters: R::Counters,
    read_at: Option<f64>,
    reading: Reading,
    /// A scrape can catch cache hits counted before their prompts. The excess waits here.
    early_hits: f64,
}

impl<R: Read> Tracker<R> {
    pub(crate) fn read(
        &mut self,
        scrape: &impl Scrape,
        now: f64,
        assumed: AssumedLengths,
        sizes: &Sizes,
    ) -> Reading {
        let total = R::Counters::read(scrape);
        let mut gain = total.since(&self.last.counters);
        let is_suspect = self.has_fallen || gain.is_none();
        match is_suspect.then(|| total.since(&self.before_last.counters)).flatten() {
            Some(since_before) => (self.last, gain) = (self.before_last, Some(since_before)),
            None => self.before_last = self.last,
        }
        self.has_fallen = gain.is_none();

        let state = &mut self.last;
        let seconds = gain.and(state.read_at).map_or(0.0, |then| (now - then).max(0.0));
        let (gain, before) = (gain.unwrap_or_default(), &state.reading);
        let interval = Interval { seconds, gain, total: &total, before, assumed, sizes };
        let reading = state.reader.read(scrape, &interval);
        state.add(reading);
        (state.counters, state.read_at) = (total, Some(now));
        state.reading
    }
}

impl<R: Read> State<R> {
    fn add(&mut self, new: Reading) {
        let (served, cost) = (self.reading.served, self.reading.cost.unwrap_or_default());
        let prompt = new.served.prompt_tokens - self.early_hits;
        self.early_hits = (-prompt).max(0.0);
        let plus = |total: Option<f64>, gain: Option<f64>| {
            gain.map(|gain| total.unwrap_or(0.0) + gain).or(total)
        };
        self.reading = Reading {
            served: TokenCounters {
                prompt_tokens: served.prompt_tokens + prompt.max(0.0),
                cached_prompt_tokens: plus(
                    served.cached_prompt_tokens,
                    new.served.cached_prompt_tokens,
                ),
                generated_tokens: served.generated_tokens + new.served.generated_tokens,
                requests_finished: plus(served.requests_finished, new.served.requests_finished),
                requests_aborted: plus(served.requests_aborted, new.served.requests_aborted),
                requests_corrupted: plus(served.requests_corrupted, new.served.requests_corrupted),
            },
            cost: new.cost.or(self.reading.cost.and(Some(CostCounters::default()))).map(|gain| {
                CostCounters {
                    steps: cost.steps + gain.steps,
                    busy_seconds: cost.busy_seconds + gain.busy_seconds,
                    context_tokens: cost.context_tokens + gain.context_tokens,
                }
            }),
            ..new
        };
    }
}
