//! One trace, one autoscaler, and what came of it.

use std::time::Duration;

use jiff::Timestamp;
use weir_policy::ScheduledMinimum;

use crate::clients::{Action, Clients};
use crate::engine::Job;
use crate::fleet::Fleet;
use crate::tally::{RunStatistics, Timeline};
use crate::{Scenario, Trace};

/// Requests that still wait this long after the trace has ended are given up.
const PATIENCE_SECONDS: f64 = 3600.0;

/// An autoscaler, consulted once a second.
pub(crate) trait Autoscaler {
    /// The size to ask for, and why if the autoscaler can say.
    fn decide(&mut self, second: u64, fleet: &Fleet) -> (u32, Option<String>);

    /// The minimum that the schedules ask for now. It binds whether or not the autoscaler knows of it.
    fn set_scheduled_replicas(&mut self, _replicas: u32) {}

    /// What it took the demand of the last second to be, in replicas, if it measures that.
    fn demand(&self) -> Option<f64> {
        None
    }

    /// The price of a prompt token that it tells the gateway, if it learns one.
    fn prefill_token_seconds(&self) -> Option<f64> {
        None
    }

    /// An autoscaler that does not spares the run the work of the sidecars.
    fn reads_sidecars(&self) -> bool {
        false
    }
}

/// The shares and waits are over the requests that are not flex.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// The share of requests whose first token met the deadline, and whose other tokens kept the
    /// objective's pace if it has one.
    pub attainment: f64,
    /// Starting and draining replicas included.
    pub mean_replicas: f64,
    pub replica_seconds: f64,
    /// The 95th percentile of the time to first token, unless over 5% were never served.
    pub p95_seconds: Option<f64>,
    /// The 99.9th percentile, unless over 0.1% were never served.
    pub p999_seconds: Option<f64>,
    /// The longest time to a first token, of the requests that had one.
    pub longest_wait_seconds: f64,
    /// The share of requests that never had a token.
    pub failed: f64,
    /// The mean of the demand that Weir measured, in replicas. The peers measure none.
    pub mean_demand: Option<f64>,
    /// Absent when no flex request was measured.
    pub flex: Option<FlexOutcome>,
    /// Every change of size, those of the warm-up included.
    pub changes: Vec<Change>,
    pub(crate) timeline: Timeline,
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct FlexOutcome {
    pub requests: usize,
    /// The share whose first token came within [`crate::MAX_QUEUE_WAIT`].
    pub attainment: f64,
    /// The 99th percentile of the time to first token, unless over 1% were never served.
    pub p99_seconds: Option<f64>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub second: u64,
    pub from: u32,
    pub to: u32,
    /// Only Weir gives one.
    pub reason: Option<String>,
}

pub(crate) fn run(trace: &Trace, scenario: &Scenario, autoscaler: &mut dyn Autoscaler) -> Outcome {
    let within_limits =
        |size: u32| size.clamp(scenario.settings.min_replicas, scenario.settings.max_replicas);
    let end = trace.span() + scenario.cool_down.as_secs_f64();
    let mut run = Run {
        trace,
        scenario,
        fleet: Fleet::new(scenario, within_limits(scenario.initial_replicas)),
        clients: Clients::new(trace.requests(), scenario),
        tally: RunStatistics::new(trace, scenario, end),
    };
    let (mut changes, mut scheduled) = (Vec::new(), ScheduledMinimum::default());
    for second in 0.. {
        let (now, fleet) = (second as f64, &mut run.fleet);
        let uptime = Duration::from_secs(second);
        let clock = trace.start.checked_add(uptime).unwrap_or(Timestamp::MAX);
        scheduled.update(&trace.schedules, clock, uptime, scenario.cold_start);
        autoscaler.set_scheduled_replicas(scheduled.replicas());
        fleet.scrape(autoscaler.reads_sidecars());
        let (from, (wanted, reason)) = (fleet.desired(), autoscaler.decide(second, fleet));
        if let Some(seconds) = autoscaler.prefill_token_seconds() {
            fleet.set_prefill_token_seconds(seconds);
        }
        let to = within_limits(wanted.max(scheduled.replicas()));
        if to != from {
            fleet.resize(to);
            changes.push(Change { second, from, to, reason });
        }
        run.tally.count_second(now, fleet.pods(), autoscaler.demand());
        run.serve_until(now + 1.0);
        if now + 1.0 >= end && run.tally.is_complete() || now >= end + PATIENCE_SECONDS {
            break;
        }
    }
    run.tally.outcome(changes)
}

struct Run<'a> {
    trace: &'a Trace,
    scenario: &'a Scenario,
    fleet: Fleet<'a>,
    clients: Clients<'a>,
    tally: RunStatistics,
}

impl Run<'_> {
    fn serve_until(&mut self, end: f64) {
        while let Some((now, action)) = self.clients.next_before(end) {
            self.fleet.advance(now, &mut self.tally);
            match action {
                Action::Send { index } => self.send(index, now),
                Action::GiveUp { index, .. } if self.tally.is_settled(index) => {}
                Action::GiveUp { index, route, again } => {
                    self.fleet.cancel(index, route);
                    if again { self.send(index, now) } else { self.tally.settle(index) }
                }
            }
        }
        self.fleet.advance(end, &mut self.tally);
    }

    fn send(&mut self, index: usize, now: f64) {
        let Self { trace, scenario, .. } = *self;
        let sender = scenario.sender(trace, index);
        let job = Job {
            index,
            sender,
            request: scenario.served(trace.requests()[index]),
            prefix: if scenario.profile.is_formula() { &[] } else { trace.prefix(index) },
            expected_output: if scenario.serves_embeddings() {
                0
            } else {
                self.tally.expected_output(sender.tier)
            },
            ticket: None,
        };
        let route = self.fleet.send(job);
        self.clients.start_waiting(index, route, now);
    }
}
