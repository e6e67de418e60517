//! Counts what became of a run's requests, and what they cost.

use std::collections::HashMap;
use std::time::Duration;

use weir_metrics::OutputEstimate;
use weir_queue::Tier;

use crate::engine::{Job, Listener};
use crate::histogram::Histogram;
use crate::{Change, FlexOutcome, MAX_QUEUE_WAIT, Outcome, Scenario, Trace};

const TIMELINE_POINTS: f64 = 480.0;

/// The run in equal slices of time.
#[derive(Clone, Debug)]
pub(crate) struct Timeline {
    pub slice_seconds: f64,
    pub mean_replicas: Vec<f64>,
    /// The longest time to first token among each slice's arrivals.
    pub worst_wait: Vec<f64>,
}

pub(crate) struct RunStatistics {
    warm_up: f64,
    deadline: f64,
    time_per_output_token: Option<Duration>,
    /// When the running requests that began on time had their first tokens, if their pace counts.
    first_tokens: HashMap<usize, f64>,
    /// For each request, whether it has had a token or been given up for good.
    settled: Vec<bool>,
    unsettled: usize,
    urgent: Waits,
    flex: Waits,
    replicas: Mean,
    demand: Mean,
    outputs: [OutputEstimate; Tier::ALL.len()],
    timeline: Timeline,
}

/// One tier's requests after the warm-up.
struct Waits {
    measured: usize,
    answered: usize,
    attained: usize,
    histogram: Histogram,
    longest: f64,
}

impl Waits {
    fn new(measured: usize) -> Self {
        Self { measured, answered: 0, attained: 0, histogram: Histogram::new(), longest: 0.0 }
    }

    fn record(&mut self, wait: f64, deadline: f64) {
        self.answered += 1;
        self.attained += usize::from(wait <= deadline);
        self.histogram.record(wait);
        self.longest = self.longest.max(wait);
    }

    fn attainment(&self) -> f64 {
        if self.measured == 0 { 1.0 } else { self.share(self.attained) }
    }

    fn share(&self, requests: usize) -> f64 {
        requests as f64 / self.measured.max(1) as f64
    }

    fn quantile(&self, share: f64) -> Option<f64> {
        self.histogram.quantile(share, self.measured)
    }
}

#[derive(Default)]
struct Mean {
    sum: f64,
    count: f64,
}

impl Mean {
    fn add(&mut self, value: f64) {
        self.sum += value;
        self.count += 1.0;
    }

    fn get(&self) -> Option<f64> {
        (self.count > 0.0).then(|| self.sum / self.count)
    }
}

impl Listener for RunStatistics {
    fn first_token(&mut self, job: &Job, now: f64) {
        let (arrival, wait) = (job.request.arrival, now - job.request.arrival);
        self.settle(job.index);
        if job.sender.tier == Tier::Flex {
            if arrival >= self.warm_up {
                self.flex.record(wait, MAX_QUEUE_WAIT.as_secs_f64());
            }
            return;
        }
        let worst = &mut self.timeline.worst_wait[(arrival / self.timeline.slice_seconds) as usize];
        *worst = worst.max(wait);
        if arrival >= self.warm_up {
            self.urgent.record(wait, self.deadline);
            if self.time_per_output_token.is_some() && wait <= self.deadline {
                self.first_tokens.insert(job.index, now);
            }
        }
    }

    fn finished(&mut self, job: &Job, now: f64) {
        let tokens = job.request.output_tokens;
        self.outputs[job.sender.tier as usize].record(tokens as usize);
        if let Some(most) = self.time_per_output_token
            && let Some(first) = self.first_tokens.remove(&job.index)
        {
            let seconds = Duration::from_secs_f64(now - first);
            self.urgent.attained -= usize::from(weir_queue::is_slow(tokens.into(), seconds, most));
        }
    }
}

impl RunStatistics {
    pub(crate) fn new(trace: &Trace, scenario: &Scenario, end: f64) -> Self {
        let slice_seconds = (end / TIMELINE_POINTS).ceil().max(1.0);
        // A Model that is worth simulating has served some requests before.
        let mut outputs = OutputEstimate::default();
        trace.requests().iter().take(20).for_each(|r| outputs.record(r.output_tokens as usize));
        let slices = (end / slice_seconds) as usize + 1;
        let warm_up = scenario.warm_up_seconds(trace);
        let (all, measured) = (trace.requests().len(), trace.between(warm_up, f64::INFINITY).len());
        let is_flex = |index: &usize| scenario.sender(trace, *index).tier == Tier::Flex;
        let flex = (all - measured..all).filter(is_flex).count();
        Self {
            warm_up,
            deadline: scenario.deadline.as_secs_f64(),
            time_per_output_token: scenario
                .settings
                .objective
                .and_then(|it| it.time_per_output_token),
            first_tokens: HashMap::new(),
            settled: vec![false; trace.requests().len()],
            unsettled: trace.requests().len(),
            urgent: Waits::new(measured - flex),
            flex: Waits::new(flex),
            replicas: Mean::default(),
            demand: Mean::default(),
            outputs: Tier::ALL.map(|_| outputs),
            timeline: Timeline {
                slice_seconds,
                mean_replicas: vec![0.0; slices],
                worst_wait: vec![0.0; slices],
            },
        }
    }

    /// What the gateway and the engines expect of the next request.
    pub(crate) fn expected_output(&self, tier: Tier) -> u32 {
        self.outputs[tier as usize].expected(usize::MAX, false) as u32
    }

    pub(crate) fn count_second(&mut self, now: f64, pods: u32, demand: Option<f64>) {
        let Timeline { slice_seconds, mean_replicas, .. } = &mut self.timeline;
        if let Some(mean) = mean_replicas.get_mut((now / *slice_seconds) as usize) {
            *mean += (f64::from(pods) - *mean) / (now % *slice_seconds + 1.0);
        }
        if now + 1.0 > self.warm_up {
            self.replicas.add(pods.into());
            demand.into_iter().for_each(|demand| self.demand.add(demand));
        }
    }

    pub(crate) fn settle(&mut self, index: usize) {
        self.settled[index] = true;
        self.unsettled -= 1;
    }

    pub(crate) fn is_settled(&self, index: usize) -> bool {
        self.settled[index]
    }

    pub(crate) fn is_complete(&self) -> bool {
        self.unsettled == 0
    }

    pub(crate) fn outcome(self, changes: Vec<Change>) -> Outcome {
        let Self { urgent, flex, .. } = &self;
        Outcome {
            attainment: urgent.attainment(),
            mean_replicas: self.replicas.get().unwrap_or_default(),
            replica_seconds: self.replicas.sum,
            p95_seconds: urgent.quantile(0.95),
            p999_seconds: urgent.quantile(0.999),
            longest_wait_seconds: urgent.longest,
            failed: urgent.share(urgent.measured - urgent.answered),
            flex: (flex.measured > 0).then(|| FlexOutcome {
                requests: flex.measured,
                attainment: flex.attainment(),
                p99_seconds: flex.quantile(0.99),
            }),
            mean_demand: self.demand.get(),
            changes,
            timeline: self.timeline,
        }
    }
}
