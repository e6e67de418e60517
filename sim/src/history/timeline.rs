//! The fleet's sums in slices of equal length. Pods are scraped at different moments, so what one
//! did between two scrapes is shared among the slices that they span.

use super::Usage;

pub(super) const SLICE_SECONDS: f64 = 5.0;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Sums {
    /// Requests. Gauges lag counters, so either can be below zero for a moment.
    pub arrived: f64,
    pub started: f64,
    /// Those that were computed, and those that were found in the prefix cache.
    pub prompt_tokens: f64,
    pub cached_tokens: f64,
    /// Output tokens, less each request's first.
    pub decoded_tokens: f64,
    pub running_seconds: f64,
    pub replica_seconds: f64,
    pub gap_seconds: f64,
}

impl Sums {
    pub(super) fn of(slices: &[Self]) -> Self {
        let mut total = Self::default();
        slices.iter().for_each(|slice| total.add(slice, 1.0));
        total
    }

    pub(super) fn add(&mut self, other: &Self, share: f64) {
        self.arrived += share * other.arrived;
        self.started += share * other.started;
        self.prompt_tokens += share * other.prompt_tokens;
        self.cached_tokens += share * other.cached_tokens;
        self.decoded_tokens += share * other.decoded_tokens;
        self.running_seconds += share * other.running_seconds;
        self.replica_seconds += share * other.replica_seconds;
        self.gap_seconds += share * other.gap_seconds;
    }
}

pub(super) struct Timeline {
    pub start: f64,
    pub slices: Vec<Sums>,
}

impl Timeline {
    pub(super) fn new(start: f64, end: f64) -> Self {
        let slices = ((end - start) / SLICE_SECONDS).ceil() as usize;
        Self { start, slices: vec![Sums::default(); slices] }
    }

    pub(super) fn spread(&mut self, from: f64, until: f64, sums: &Sums) {
        for (index, seconds) in self.overlaps(from, until) {
            self.slices[index].add(sums, seconds / (until - from));
        }
    }

    pub(super) fn usage(&self, from: f64, until: f64) -> Usage {
        let (mut total, mut most, mut empty_seconds) = (Sums::default(), 0.0, 0.0);
        for (index, seconds) in self.overlaps(from, until) {
            let slice = &self.slices[index];
            total.add(slice, seconds / SLICE_SECONDS);
            most = slice.replica_seconds.max(most);
            empty_seconds += if slice.replica_seconds == 0.0 { seconds } else { 0.0 };
        }
        // Within a minute, each pod that is there has had its first scrape.
        let first = self.overlaps(from, from + 60.0).map(|(at, _)| self.slices[at].replica_seconds);
        let replicas = |seconds: f64| (seconds / SLICE_SECONDS).round() as u32;
        Usage {
            replica_seconds: total.replica_seconds,
            first_replicas: replicas(first.fold(0.0, f64::max)),
            most_replicas: replicas(most),
            starts: 0,
            gap_seconds: total.gap_seconds,
            empty_seconds,
        }
    }

    /// Each slice in this period, with the seconds that they share.
    fn overlaps(&self, from: f64, until: f64) -> impl Iterator<Item = (usize, f64)> + use<> {
        let [from, until] = [from, until].map(|time| (time - self.start) / SLICE_SECONDS);
        (from as usize..(until.ceil() as usize).min(self.slices.len())).map(move |index| {
            (index, SLICE_SECONDS * (until.min(index as f64 + 1.0) - from.max(index as f64)))
        })
    }
}
