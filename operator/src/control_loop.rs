//! Joins the watches, the polls and the writes to the [`Controller`], once a second.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval, timeout_at};

use crate::admin::Heartbeat;
use crate::clock::Clock;
use crate::cluster::{Cluster, Watches};
use crate::config::Config;
use crate::controller::Controller;
use crate::lease::Leadership;
use crate::loads::Collector;
use crate::metrics::Metrics;
use crate::writer::Writer;
use crate::writes::Receipt;

const PERIOD: Duration = Duration::from_secs(1);
/// The longest from asking the pods to deciding. An answer that takes longer counts in the next round.
const TIME_TO_ANSWER: Duration = Duration::from_millis(300);

pub(crate) struct ControlLoop {
    pub(crate) config: Arc<Config>,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) writer: Arc<Writer>,
    pub(crate) leadership: Leadership,
    pub(crate) heartbeat: Heartbeat,
    pub(crate) watches: Watches,
    pub(crate) cluster: Cluster,
}

/// All that ends with the Lease. A standby keeps only its watches warm.
struct LeaderState {
    controller: Controller,
    collector: Collector,
    last_round: Option<Instant>,
    /// When the pods were asked, until that round is decided.
    asked: Option<Instant>,
}

impl ControlLoop {
    pub(crate) async fn run(mut self) {
        let clock = Clock::start();
        let mut ask = interval(PERIOD);
        ask.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let mut term: Option<LeaderState> = None;
        let mut writes = JoinSet::<Receipt>::new();
        loop {
            tokio::select! {
                biased;
                _ = ask.tick() => {
                    self.heartbeat.beat();
                    if self.leadership.holds() != term.is_some() {
                        term = self.change_role(term.is_none(), clock);
                        writes = JoinSet::new();
                    }
                    if let Some(term) = &mut term {
                        term.collector.ask(&self.cluster);
                        // A round that is overdue keeps its deadline.
                        term.asked.get_or_insert_with(Instant::now);
                    }
                }
                () = time_to_decide(term.as_ref()) => {
                    if let Some(term) = &mut term {
                        self.decide(term, &mut writes, clock);
                    }
                }
                Some(receipt) = writes.join_next() => {
                    if let Some(term) = &mut term {
                        term.controller.record(receipt.expect("a write panicked"), clock.now());
                    }
                }
                () = self.watches.advance(&mut self.cluster) => {}
            }
        }
    }

    fn change_role(&self, leading: bool, clock: Clock) -> Option<LeaderState> {
        tracing::info!("{}", if leading { "leading" } else { "lost the Lease; standing by" });
        self.metrics.leader.set(leading.into());
        leading.then(|| LeaderState {
            controller: Controller::new(self.config.clone(), self.metrics.clone()),
            collector: Collector::new(clock),
            last_round: None,
            asked: None,
        })
    }

    fn decide(&self, term: &mut LeaderState, writes: &mut JoinSet<Receipt>, clock: Clock) {
        term.asked = None;
        let (loads, polls) = term.collector.gather();
        for batch in term.controller.round(&self.cluster, loads, clock.now()) {
            writes.spawn(self.writer.clone().run(batch));
        }
        let previous = term.last_round.replace(Instant::now());
        self.metrics.count_round(previous.map(|at| at.elapsed()), &polls);
    }
}

/// A burst is met as soon as the pods have told of it, and a silent pod holds nobody up for long.
async fn time_to_decide(term: Option<&LeaderState>) {
    match term {
        Some(LeaderState { collector, asked: Some(asked), .. }) => {
            _ = timeout_at(*asked + TIME_TO_ANSWER, collector.all_answered()).await;
        }
        _ => std::future::pending().await,
    }
}
