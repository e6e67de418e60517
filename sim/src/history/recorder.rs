//! Follows each pod from scrape to scrape. Its memory does not grow with the samples.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;
use weir_engines::{Adapter, AssumedLengths, Scrape};
use weir_metrics::Reading;

use super::fit::Observations;
use super::scrape::{Sample, StoredScrape};
use super::timeline::{Sums, Timeline};
use super::{History, HistoryError, Names, Series};

const MOST_PODS: usize = 100_000;
/// So many scrape intervals between two samples mean that one is missing.
const GAP_INTERVALS: f64 = 1.5;
/// A pod that comes back sooner with new counters kept its GPU. A later one only has its name.
const LONGEST_RESTART_SECONDS: f64 = 300.0;
/// No engine that serves anything restarts at such a share of its scrapes.
const MOST_RESTARTS: f64 = 0.2;

pub struct Recorder {
    names: &'static Names,
    spellings: BTreeMap<String, &'static str>,
    period: (f64, f64),
    seen: BTreeSet<&'static str>,
    pods: BTreeMap<[String; 2], Pod>,
    intervals: Intervals,
    restarts: usize,
    starts: Vec<f64>,
    timeline: Timeline,
    observations: Observations,
}

struct Pod {
    adapter: Adapter,
    last: Option<Scraped>,
}

impl Pod {
    /// A live SGLang tells on a route how many data-parallel ranks it has. Here only labels do.
    fn learn_ranks(&mut self, series: &[&Series]) {
        let ranks: BTreeSet<&str> = series.iter().map(|series| series.label("dp_rank")).collect();
        let ranks: Vec<&str> = ranks.into_iter().filter(|rank| !rank.is_empty()).collect();
        self.adapter.learn_sizes(json!({"internal_states": ranks}).to_string().as_bytes());
    }
}

#[derive(Clone, Copy)]
struct Scraped {
    time: f64,
    /// As the engine counts them. An adapter's counters go on across a restart.
    prompt_tokens: f64,
    reading: Reading,
}

/// How often each whole number of seconds lay between two scrapes.
#[derive(Default)]
struct Intervals {
    counts: BTreeMap<u64, usize>,
    /// The greatest count, and its seconds.
    usual: (usize, u64),
}

impl Intervals {
    /// Returns the usual interval so far.
    fn add(&mut self, seconds: f64) -> f64 {
        let seconds = seconds.round().max(1.0) as u64;
        let count = self.counts.entry(seconds).or_default();
        *count += 1;
        self.usual = self.usual.max((*count, seconds));
        self.usual.1 as f64
    }
}

impl Recorder {
    /// Samples outside these Unix times are ignored.
    pub fn new(names: &'static Names, from: f64, until: f64) -> Self {
        Self {
            names,
            spellings: names.spellings(),
            period: (from, until),
            seen: BTreeSet::new(),
            pods: BTreeMap::new(),
            intervals: Intervals::default(),
            restarts: 0,
            starts: Vec::new(),
            timeline: Timeline::new(from, until),
            observations: Observations::default(),
        }
    }

    /// Takes every series of one stretch of time. Pages come oldest first, and may overlap.
    pub fn add(&mut self, page: &[Series]) -> Result<(), HistoryError> {
        let mut by_pod: BTreeMap<_, Vec<&Series>> = BTreeMap::new();
        page.iter().for_each(|series| by_pod.entry(series.pod()).or_default().push(series));
        for (id, series) in by_pod {
            let (id, samples) = (id.map(str::to_owned), self.samples_in_order(&series));
            let mut pod = self.pods.remove(&id).unwrap_or_else(|| Pod {
                adapter: Adapter::new(self.names.engine, AssumedLengths::default()),
                last: None,
            });
            pod.learn_ranks(&series);
            for scrape in samples.chunk_by(|a, b| a.time == b.time) {
                self.read(&mut pod, scrape[0].time, &StoredScrape(scrape));
            }
            if pod.last.is_some() {
                self.seen.extend(series.iter().filter_map(|it| self.spellings.get(&it.name())));
                self.pods.insert(id, pod);
            }
        }
        if self.pods.len() > MOST_PODS { Err(HistoryError::TooManyPods(MOST_PODS)) } else { Ok(()) }
    }

    fn samples_in_order<'a>(&self, series: &[&'a Series]) -> Vec<Sample<'a>> {
        let mut samples = Vec::new();
        for &series in series {
            let stored = series.name();
            let Some(&name) = self.spellings.get(&stored) else { continue };
            let is_former = stored != name;
            let sample = |&(time, value)| Sample { time, name, is_former, series, value };
            samples.extend(series.samples.iter().map(sample));
        }
        samples.retain(|sample| (self.period.0..=self.period.1).contains(&sample.time));
        samples.sort_by(|a, b| a.time.total_cmp(&b.time));
        samples
    }

    fn read(&mut self, pod: &mut Pod, time: f64, scrape: &StoredScrape<'_>) {
        let is_replica = self.names.replica_markers.iter().any(|name| scrape.series(name) > 0);
        if !is_replica || pod.last.is_some_and(|last| time <= last.time) {
            return;
        }
        let prompt_tokens = scrape.total(self.names.prompt_tokens).unwrap_or(0.0);
        let now = Scraped { time, prompt_tokens, reading: pod.adapter.read(scrape, time) };
        self.observations.add_gauges(&now.reading);
        match pod.last.replace(now) {
            Some(before) => self.add_interval(&before, &now),
            None => self.starts.push(time),
        }
    }

    fn add_interval(&mut self, before: &Scraped, now: &Scraped) {
        let seconds = now.time - before.time;
        let is_gap = seconds > GAP_INTERVALS * self.intervals.add(seconds);
        let has_restarted = now.prompt_tokens < before.prompt_tokens;
        let is_same_process = !has_restarted && before.prompt_tokens > 0.0;
        if is_gap && seconds > LONGEST_RESTART_SECONDS && !is_same_process {
            return self.starts.push(now.time);
        }
        self.restarts += usize::from(has_restarted);
        let work =
            if has_restarted { Sums::default() } else { self.work(&before.reading, &now.reading) };
        let running = before.reading.requests_running.midpoint(now.reading.requests_running);
        let sums = Sums {
            running_seconds: running * seconds,
            replica_seconds: seconds,
            gap_seconds: if is_gap { seconds } else { 0.0 },
            ..work
        };
        self.timeline.spread(before.time, now.time, &sums);
    }

    /// What arrived is what ended, plus the growth of what the pod holds.
    fn work(&mut self, before: &Reading, now: &Reading) -> Sums {
        let gain = |of: fn(&Reading) -> Option<f64>| {
            (of(now).unwrap_or(0.0) - of(before).unwrap_or(0.0)).max(0.0)
        };
        let finished = gain(|it| it.served.requests_finished);
        let started = finished + now.requests_running - before.requests_running;
        let first_tokens = if self.names.counts_first_token { started } else { 0.0 };
        let decoded = (gain(|it| Some(it.served.generated_tokens)) - first_tokens).max(0.0);
        let computed = gain(|it| Some(it.served.prompt_tokens));
        let steps = gain(|it| Some(it.cost?.steps));
        let context = gain(|it| Some(it.cost?.context_tokens));
        let busy_seconds = gain(|it| Some(it.cost?.busy_seconds));
        self.observations.add_work([steps, computed, decoded, context], busy_seconds);
        Sums {
            arrived: started + now.requests_waiting - before.requests_waiting,
            started,
            prompt_tokens: computed,
            cached_tokens: gain(|it| it.served.cached_prompt_tokens),
            decoded_tokens: decoded,
            ..Sums::default()
        }
    }

    pub fn finish(mut self) -> Result<History, HistoryError> {
        let (restarts, scrapes) = (self.restarts, self.intervals.counts.values().sum());
        let missing = self.names.required().filter(|name| !self.seen.contains(name));
        let missing: Vec<_> = missing.map(str::to_owned).collect();
        if scrapes == 0 {
            return Err(HistoryError::NoScrapes);
        } else if !missing.is_empty() {
            return Err(HistoryError::MissingMetrics(missing));
        } else if restarts as f64 > MOST_RESTARTS * scrapes as f64 {
            return Err(HistoryError::MixedPods { restarts, scrapes });
        }
        let scrape_seconds = self.intervals.usual.1 as f64;
        let first = self.starts.iter().copied().fold(f64::INFINITY, f64::min);
        self.starts.retain(|&time| time > first + GAP_INTERVALS * scrape_seconds);
        Ok(History {
            scrape_seconds,
            pods: self.pods.len(),
            restarts,
            missing_steps: Some(self.names.steps).filter(|name| !self.seen.contains(name)),
            starts: self.starts,
            timeline: self.timeline,
            observations: self.observations,
        })
    }
}
