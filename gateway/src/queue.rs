//! A Model's [`Pool`] with a clock, a lock, and the requests that sleep on it. Each Model has
//! its own, so one backlog delays no other.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::{oneshot, watch};
use weir_crds::ModelKey;
use weir_metrics::HeldLoad;
use weir_queue::{Ending, Endpoint, Offer, Pool, Setback, Ticket};

use crate::args::Limits;
use crate::estimate::{Estimator, Usage};
use crate::metrics::{ModelMetrics, Outcome};
use crate::refusal::Refusal;
use crate::request::Summary;

pub(crate) struct Queue {
    pub(crate) key: ModelKey,
    pub(crate) metrics: ModelMetrics,
    state: Mutex<State>,
    /// The engines that are Ready or draining.
    serving: watch::Sender<HashSet<SocketAddr>>,
    is_rolling_out: AtomicBool,
}

#[derive(Default)]
struct State {
    pool: Pool,
    estimator: Estimator,
    sleepers: HashMap<Ticket, oneshot::Sender<Offer>>,
    /// When a timer that is already set will dispatch again.
    alarm: Option<Instant>,
    deleted: bool,
}

/// A request's memory, and how much the gateway has left.
pub(crate) struct Footprint {
    pub(crate) bytes: u64,
    pub(crate) free_bytes: u64,
}

impl Queue {
    pub(crate) fn new(key: ModelKey, metrics: ModelMetrics) -> Arc<Self> {
        Arc::new(Self {
            key,
            metrics,
            state: Mutex::default(),
            serving: watch::Sender::default(),
            is_rolling_out: false.into(),
        })
    }

    /// A request that a replica can take at once is never refused for the queue's size.
    pub(crate) fn join(
        self: &Arc<Self>,
        request: Summary,
        footprint: Footprint,
        limits: &Limits,
    ) -> Result<Place, Refusal> {
        let now = Instant::now();
        let mut state = self.state();
        let demand = state.estimator.demand(&request, footprint.bytes);
        let ticket = state.pool.join(demand, now);
        let turn = state.sleep(ticket);
        self.dispatch(&mut state, now);

        if state.pool.is_waiting(ticket)
            && let Some(refusal) = state.overflow(footprint.free_bytes, limits, now)
        {
            state.leave(ticket, Ending::Refused);
            self.metrics.count(Outcome::QueueFull);
            return Err(refusal);
        }
        let queue = self.clone();
        Ok(Place {
            queue,
            ticket,
            request,
            arrived: now,
            turn,
            output_tokens: None,
            outcome: Outcome::Cancelled,
        })
    }

    pub(crate) fn set_rolling_out(&self, is_rolling_out: bool) {
        self.is_rolling_out.store(is_rolling_out, Relaxed);
    }

    /// `serving` is the engines of `ready`, and those that drain.
    pub(crate) fn set_replicas(self: &Arc<Self>, ready: &[Endpoint], serving: HashSet<SocketAddr>) {
        self.serving.send_replace(serving);
        self.update(|pool| pool.set_replicas(ready));
    }

    /// Changes the pool, and lets go whatever can go as a result.
    pub(crate) fn update<T>(self: &Arc<Self>, change: impl FnOnce(&mut Pool) -> T) -> T {
        let mut state = self.state();
        let result = change(&mut state.pool);
        self.dispatch(&mut state, Instant::now());
        result
    }

    pub(crate) fn load(&self) -> Option<HeldLoad> {
        self.state().pool.load(Duration::from_mins(10), Instant::now())
    }

    /// The Model is gone: waiting requests are told so, and placed ones may finish.
    pub(crate) fn close(&self) {
        let mut state = self.state();
        state.deleted = true;
        state.pool.set_replicas(&[]);
        state.sleepers.clear();
    }

    fn dispatch(self: &Arc<Self>, state: &mut State, now: Instant) {
        while let Some((ticket, offer)) = state.pool.dispatch(now) {
            // A sleeper that has just gone is cleaned up by its `Place`.
            state.sleepers.remove(&ticket).map(|sleeper| sleeper.send(offer));
        }
        let Some(chance) = state.pool.next_chance(now) else { return };
        if state.alarm.is_none_or(|alarm| chance < alarm) {
            state.alarm = Some(chance);
            let queue = self.clone();
            tokio::spawn(async move {
                tokio::time::sleep_until(chance.into()).await;
                let mut state = queue.state();
                state.alarm.take_if(|alarm| *alarm == chance);
                queue.dispatch(&mut state, Instant::now());
            });
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn sleep(&mut self, ticket: Ticket) -> oneshot::Receiver<Offer> {
        let (sleeper, turn) = oneshot::channel();
        if !self.deleted {
            self.sleepers.insert(ticket, sleeper);
        }
        turn
    }

    fn leave(&mut self, ticket: Ticket, ending: Ending) {
        self.sleepers.remove(&ticket);
        self.pool.leave(ticket, ending, Instant::now());
    }

    /// A Model may hold no more bytes than the gateway has free, so backlogs, however many,
    /// always leave room for another Model's request. The first in line may have any number
    /// of tokens, since no retry would make it smaller.
    fn overflow(&self, free_bytes: u64, limits: &Limits, now: Instant) -> Option<Refusal> {
        let backlog = self.pool.backlog();
        let (limit, unit) = if backlog.requests > 1 && backlog.tokens() > limits.max_queue_tokens {
            (limits.max_queue_tokens, "tokens")
        } else if backlog.bytes > free_bytes {
            (free_bytes, "bytes")
        } else {
            return None;
        };
        let longest_wait = Duration::from_secs_f64(
            self.pool.load(limits.max_queue_wait, now)?.longest_wait_seconds,
        );
        Some(Refusal::QueueFull { limit, unit, longest_wait })
    }
}

/// A request's hold on its queue, from arrival to last byte. Dropping it gives up the place
/// in line or on the replica, which is how a disconnect frees its tokens.
pub(crate) struct Place {
    pub(crate) queue: Arc<Queue>,
    /// What is counted when this is dropped.
    pub(crate) outcome: Outcome,
    ticket: Ticket,
    request: Summary,
    arrived: Instant,
    turn: oneshot::Receiver<Offer>,
    /// For each choice, once it is served.
    output_tokens: Option<u64>,
}

impl Place {
    /// Waits for a replica. Call it once after joining, and once after each `put_back`.
    pub(crate) async fn offer(&mut self, max_wait: Duration) -> Result<Offer, Refusal> {
        let time_left = max_wait.saturating_sub(self.arrived.elapsed());
        match tokio::time::timeout(time_left, &mut self.turn).await {
            Ok(Ok(offer)) => Ok(offer),
            Ok(Err(_)) => {
                self.outcome = Outcome::Failed;
                Err(Refusal::ModelDeleted)
            }
            Err(_) => {
                self.outcome = Outcome::TimedOut;
                Err(Refusal::WaitedTooLong { waited: max_wait, ready: self.ready_replicas() })
            }
        }
    }

    pub(crate) fn put_back(&mut self, setback: Setback) {
        let now = Instant::now();
        let mut state = self.queue.state();
        state.pool.put_back(self.ticket, setback, now);
        self.turn = state.sleep(self.ticket);
        self.queue.dispatch(&mut state, now);
    }

    pub(crate) fn ready_replicas(&self) -> usize {
        self.queue.state().pool.ready_replicas()
    }

    /// A stream has sent its first token, or another good answer its first byte.
    pub(crate) fn began(&self) {
        self.queue.metrics.time_to_first_token.observe(self.arrived.elapsed().as_secs_f64());
        self.queue.update(|pool| pool.began(self.ticket, Instant::now()));
    }

    pub(crate) fn served(&mut self, usage: Usage) {
        self.outcome = Outcome::Served;
        self.output_tokens = usage.tokens_per_answer(&self.request).map(|tokens| tokens as u64);
        self.queue.state().estimator.learn(&self.request, usage);
    }

    fn ending(&self) -> Ending {
        match self.outcome {
            Outcome::Served => Ending::Served { output_tokens: self.output_tokens },
            Outcome::Cancelled => Ending::Cancelled,
            Outcome::QueueFull | Outcome::TimedOut => Ending::Refused,
            Outcome::Invalid | Outcome::Failed => Ending::Failed,
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.queue.metrics.count(self.outcome);
        let mut state = self.queue.state();
        state.leave(self.ticket, self.ending());
        self.queue.dispatch(&mut state, Instant::now());
    }
}
