//! A Model's [`Pool`] with a clock, a lock, and the requests that sleep on it. Each Model has
//! its own, so one backlog delays no other.

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::{oneshot, watch};
use weir_crds::ModelKey;
use weir_metrics::HeldLoad;
use weir_queue::{Demand, Ending, Endpoint, Offer, Pool, Resource, Setback, Tenant, Ticket};

use crate::estimate::Estimator;
use crate::metrics::ModelMetrics;
use crate::refusal::Refusal;
use crate::request::Summary;
use crate::usage::Usage;

/// Brings a replica, or a refusal because the queue is full. It is closed if the Model is deleted.
pub(crate) type Turn = oneshot::Receiver<Result<Offer, Refusal>>;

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
    sleepers: HashMap<Ticket, oneshot::Sender<Result<Offer, Refusal>>>,
    /// When a timer that is already set will dispatch again.
    alarm: Option<Instant>,
    deleted: bool,
}

pub(crate) struct Arrival {
    pub(crate) request: Summary,
    pub(crate) tenant: Tenant,
    /// The memory that it takes.
    pub(crate) bytes: u64,
    /// A Model may hold no more bytes than the gateway has free, so backlogs, however many,
    /// always leave room for another Model's request.
    pub(crate) max_queue_bytes: u64,
    pub(crate) max_queue_tokens: u64,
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
    pub(crate) fn join(self: &Arc<Self>, arrival: &Arrival, now: Instant) -> (Ticket, Turn) {
        let mut state = self.state();
        let demand = state.estimator.demand(&arrival.request, arrival.bytes);
        let ticket = state.pool.join(Demand { tenant: arrival.tenant, ..demand }, now);
        let turn = state.sleep(ticket);
        self.dispatch(&mut state, now);
        state.make_room(ticket, arrival, now);
        (ticket, turn)
    }

    pub(crate) fn put_back(self: &Arc<Self>, ticket: Ticket, setback: Setback) -> Turn {
        let (mut state, now) = (self.state(), Instant::now());
        state.pool.put_back(ticket, setback, now);
        let turn = state.sleep(ticket);
        self.dispatch(&mut state, now);
        turn
    }

    pub(crate) fn leave(self: &Arc<Self>, ticket: Ticket, ending: Ending) {
        let (mut state, now) = (self.state(), Instant::now());
        state.sleepers.remove(&ticket);
        state.pool.leave(ticket, ending, now);
        self.dispatch(&mut state, now);
    }

    pub(crate) fn learn(&self, request: &Summary, usage: Usage) {
        self.state().estimator.learn(request, usage);
    }

    pub(crate) fn prompt_tokens(&self, request: &Summary) -> usize {
        self.state().estimator.demand(request, 0).prefill_tokens as usize
    }

    pub(crate) fn ready_replicas(&self) -> usize {
        self.state().pool.ready_replicas()
    }

    pub(crate) fn is_serving(&self, engine: SocketAddr) -> bool {
        self.serving.borrow().contains(&engine)
    }

    /// Ends when the replica is neither Ready nor draining.
    pub(crate) async fn lost(&self, engine: SocketAddr) {
        _ = self.serving.subscribe().wait_for(|serving| !serving.contains(&engine)).await;
    }

    pub(crate) fn is_rolling_out(&self) -> bool {
        self.is_rolling_out.load(Relaxed)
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

    /// What is held, and the pods that are ejected. `None` until the first request.
    pub(crate) fn load(&self, max_wait: Duration) -> Option<(HeldLoad, Vec<IpAddr>)> {
        let (state, now) = (self.state(), Instant::now());
        let ejected = state.pool.ejected(now).map(|engine| engine.ip());
        Some((state.pool.load(max_wait, now)?, ejected.collect()))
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
            // A sleeper that has just gone is cleaned up by its `QueueEntry`.
            state.sleepers.remove(&ticket).map(|sleeper| sleeper.send(Ok(offer)));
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
    fn sleep(&mut self, ticket: Ticket) -> Turn {
        let (sleeper, turn) = oneshot::channel();
        if !self.deleted {
            self.sleepers.insert(ticket, sleeper);
        }
        turn
    }

    /// Refuses the tenant that holds most until the queue is within its limits, or the newcomer is
    /// no longer in it. A lone request may have any number of tokens, since no retry would make it
    /// smaller.
    fn make_room(&mut self, newcomer: Ticket, arrival: &Arrival, now: Instant) {
        while self.pool.is_waiting(newcomer) {
            let backlog = self.pool.backlog();
            let (resource, limit, unit) =
                if backlog.requests > 1 && backlog.tokens() > arrival.max_queue_tokens {
                    (Resource::Tokens, arrival.max_queue_tokens, "tokens")
                } else if backlog.bytes > arrival.max_queue_bytes {
                    (Resource::Bytes, arrival.max_queue_bytes, "bytes")
                } else {
                    return;
                };
            let ticket = self.pool.first_to_refuse(resource).unwrap_or(newcomer);
            let longest_wait = self.pool.longest_wait_beside(ticket, now);
            self.pool.leave(ticket, Ending::Refused, now);
            let refusal = Refusal::QueueFull { limit, unit, longest_wait };
            self.sleepers.remove(&ticket).map(|sleeper| sleeper.send(Err(refusal)));
        }
    }
}
