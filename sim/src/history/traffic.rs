//! Makes up requests that add up to what was counted.
//!
//! Counters tell how many came between two scrapes, and their tokens. Their moments within that
//! time are drawn at random, and their sizes from the engine's histograms.

use std::ops::Range;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use weir_metrics::Histogram;

use super::timeline::{SLICE_SECONDS, Sums};
use super::{History, HistoryError};
use crate::{Request, Trace};

const FEWEST_REQUESTS: u64 = 50;
const MOST_REQUESTS: u64 = 50_000_000;
const FEWEST_SCRAPES: f64 = 10.0;
/// A mean size is taken over at least so many requests.
const REQUESTS_IN_A_MEAN: f64 = 20.0;
/// Tokens are counted after their request starts: a prompt's soon, and an answer's until it ends.
/// So a mean also spans this many times the requests that are running at its edges.
const PROMPT_TURNOVER: f64 = 2.0;
const OUTPUT_TURNOVER: f64 = 10.0;

#[non_exhaustive]
pub struct Traffic {
    /// Its prompts leave out the tokens that were found in the prefix cache.
    pub trace: Trace,
    /// The Unix time of its first request.
    pub start: f64,
    /// Those tokens, as a share of all prompt tokens.
    pub cached_share: f64,
    pub is_embeddings: bool,
}

impl History {
    /// Without a histogram, sizes are drawn from an exponential distribution.
    pub fn traffic(
        &self,
        prompts: Option<&Histogram>,
        outputs: Option<&Histogram>,
    ) -> Result<Traffic, HistoryError> {
        let (slices, mut rng) = (&self.timeline.slices, SmallRng::seed_from_u64(0));
        let per_scrape = (self.scrape_seconds / SLICE_SECONDS).round().max(1.0) as usize;
        let counts = arrivals(slices, per_scrape);
        let found = counts.iter().fold(0, |sum: u64, &count| sum.saturating_add(count));
        let too_few = HistoryError::TooFewRequests { found, needed: FEWEST_REQUESTS };
        if found < FEWEST_REQUESTS {
            return Err(too_few);
        } else if found > MOST_REQUESTS {
            return Err(HistoryError::TooManyRequests { found, most: MOST_REQUESTS });
        }
        let mut requests = Vec::with_capacity(found as usize);
        for (index, (group, count)) in slices.chunks(per_scrape).zip(counts).enumerate() {
            let moments = moments(group, count, &mut rng).into_iter();
            requests.extend(moments.map(|slice| Request {
                arrival: ((index * per_scrape) as f64 + slice) * SLICE_SECONDS,
                prompt_tokens: 1,
                output_tokens: 1,
            }));
        }
        for (sums, range) in blocks(slices, per_scrape, PROMPT_TURNOVER, &requests) {
            let sizes = sizes(range.len(), sums.prompt_tokens / sums.started, prompts, &mut rng);
            requests[range].iter_mut().zip(sizes).for_each(|(it, size)| it.prompt_tokens = size);
        }
        for (sums, range) in blocks(slices, per_scrape, OUTPUT_TURNOVER, &requests) {
            let mean = 1.0 + sums.decoded_tokens / sums.started;
            let sizes = sizes(range.len(), mean, outputs, &mut rng);
            requests[range].iter_mut().zip(sizes).for_each(|(it, size)| it.output_tokens = size);
        }

        let start = self.timeline.start + requests[0].arrival;
        let trace = Trace::new(requests).ok_or(too_few)?;
        let needed = FEWEST_SCRAPES * self.scrape_seconds;
        if trace.span() < needed {
            return Err(HistoryError::TooShort { found: trace.span(), needed });
        }
        let total = Sums::of(slices);
        let cached_share =
            total.cached_tokens / (total.cached_tokens + total.prompt_tokens).max(1.0);
        Ok(Traffic { trace, start, cached_share, is_embeddings: total.decoded_tokens == 0.0 })
    }
}

/// The whole requests of each scrape interval.
fn arrivals(slices: &[Sums], per_scrape: usize) -> Vec<u64> {
    let mut carried = 0.0;
    let count = |group| {
        let arrived = Sums::of(group).arrived;
        let whole = (arrived + carried).round().max(0.0);
        // A late gauge is made up for at the next scrape. A cancelled queue never is.
        carried = (arrived + carried - whole).max(arrived.min(0.0) - 0.5);
        whole as u64
    };
    slices.chunks(per_scrape).map(count).collect()
}

/// Rising times, in slices, that are as dense as each slice's arrivals.
fn moments(slices: &[Sums], count: u64, rng: &mut SmallRng) -> Vec<f64> {
    let weights = slices.iter().map(|slice| slice.arrived.max(f64::EPSILON));
    let cumulative = running_totals(weights);
    let mut moments: Vec<f64> =
        (0..count).map(|_| pick(&cumulative, rng) as f64 + rng.random::<f64>()).collect();
    moments.sort_by(f64::total_cmp);
    moments
}

/// Cuts the history into stretches that each give a sound mean, with the requests of each.
fn blocks(
    slices: &[Sums],
    per_scrape: usize,
    turnover: f64,
    requests: &[Request],
) -> Vec<(Sums, Range<usize>)> {
    let (mut blocks, mut sums) = (Vec::new(), Sums::default());
    let (mut first, mut running_before) = (0, 0.0);
    for (index, group) in slices.chunks(per_scrape).enumerate() {
        sums.add(&Sums::of(group), 1.0);
        let running = group[group.len() - 1].running_seconds / SLICE_SECONDS;
        if sums.started >= REQUESTS_IN_A_MEAN.max(turnover * running.max(running_before)) {
            let end = ((index + 1) * per_scrape) as f64 * SLICE_SECONDS;
            let next = requests.partition_point(|request| request.arrival < end);
            blocks.push((std::mem::take(&mut sums), first..next));
            (first, running_before) = (next, running);
        }
    }
    let (last, range) = blocks.pop().unwrap_or_default();
    sums.add(&last, 1.0);
    sums.started = sums.started.max(1.0);
    blocks.push((sums, range.start..requests.len()));
    blocks
}

/// Sizes in the shape of the histogram, stretched to have this mean.
fn sizes(count: usize, mean: f64, shape: Option<&Histogram>, rng: &mut SmallRng) -> Vec<u32> {
    let drawn: Vec<f64> = match shape.filter(|shape| !shape.buckets.is_empty()) {
        _ if mean <= 1.0 => vec![1.0; count],
        Some(Histogram { buckets, count: all }) => {
            let cumulative: Vec<f64> = buckets.iter().map(|it| it.1).chain([*all]).collect();
            let bound = |index: usize| buckets.get(index).map(|it| it.0.max(1.0));
            let draw = |_| {
                let index = pick(&cumulative, rng);
                let lower = index.checked_sub(1).and_then(bound).unwrap_or(1.0);
                lower * (bound(index).unwrap_or(2.0 * lower) / lower).powf(rng.random())
            };
            (0..count).map(draw).collect()
        }
        None => (0..count).map(|_| -(1.0 - rng.random::<f64>()).ln()).collect(),
    };
    let scale = mean * count as f64 / drawn.iter().sum::<f64>();
    drawn.into_iter().map(|size| (size * scale).round() as u32).collect()
}

fn running_totals(weights: impl Iterator<Item = f64>) -> Vec<f64> {
    let add = |total: &mut f64, weight| {
        *total += weight;
        Some(*total)
    };
    weights.scan(0.0, add).collect()
}

/// An index, as likely as its part of the running total.
fn pick(cumulative: &[f64], rng: &mut SmallRng) -> usize {
    let last = cumulative.len() - 1;
    let drawn = rng.random::<f64>() * cumulative[last];
    cumulative[..last].partition_point(|&total| total <= drawn)
}
