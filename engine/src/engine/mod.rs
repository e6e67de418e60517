//! The thread that owns the model, and the queue that it shares with the HTTP tasks.
//!
//! The queue is behind one lock. The loop holds it to plan a step and to hand out the results,
//! never while the model runs, so arrivals, disconnects and scrapes do not wait for a step.

mod arrival;
mod embedder;
mod generator;
mod request;
mod sampler;
mod ticket;
mod watch;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};

pub(crate) use arrival::{Arrival, Backlog};
pub(crate) use embedder::Embedder;
pub(crate) use generator::Generator;
pub(crate) use request::{Finish, Generation, Token};
pub(crate) use sampler::Sampling;
pub(crate) use ticket::Ticket;
pub(crate) use watch::{log_activity, watch_for_hang};

use self::arrival::Arrivals;
use crate::grammar::GrammarError;
use crate::metrics::{Gauges, Metrics};

/// The requests of one kind of model.
pub(crate) trait Queue: Send + 'static {
    fn gauges(&self) -> Gauges;

    /// The sequences and the tokens that a new request would wait behind.
    fn ahead(&self) -> (usize, usize) {
        let gauges = self.gauges();
        (gauges.waiting, gauges.tokens_in_queue())
    }

    fn has_work(&self) -> bool {
        !self.gauges().is_idle()
    }

    /// Ends every request with `failure`.
    fn fail_all(&mut self, failure: &Failure);
}

/// Why a request was not accepted, or was not completed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Failure {
    #[error(
        "{waiting} tokens are waiting, more than the {allowed} that weir-max-queue-tokens allows"
    )]
    Busy { waiting: usize, allowed: usize },
    #[error(
        "the queue is full, with {sequences} sequences and {tokens} tokens waiting; retry later"
    )]
    QueueFull { sequences: usize, tokens: usize },
    #[error("the model's output held a NaN; its checkpoint or this replica's hardware is faulty")]
    Corrupted,
    #[error("the answer could not be held to its schema, which {0}")]
    Grammar(GrammarError),
    #[error("the engine has failed and must be restarted: {0}")]
    Engine(String),
}

/// The queue is full once either is reached, so that any one request can be served.
#[derive(Clone, Copy, Debug)]
pub(crate) struct QueueLimits {
    pub(crate) sequences: usize,
    pub(crate) tokens: usize,
}

pub(crate) struct Engine<Q: ?Sized> {
    pub(crate) metrics: Arc<Metrics>,
    limits: QueueLimits,
    /// Counts the beginnings and ends of steps, so it is odd during one.
    pulse: AtomicU64,
    failure: OnceLock<Failure>,
    arrivals: Arrivals,
    changed: Condvar,
    queue: Mutex<Q>,
}

impl<Q: Queue> Engine<Q> {
    /// Starts the thread that calls `step` for as long as there is work.
    fn start(
        queue: Q,
        metrics: Arc<Metrics>,
        limits: QueueLimits,
        mut step: impl FnMut(&Self) -> Result<(), weir_compute::Error> + Send + 'static,
    ) -> std::io::Result<Arc<Self>> {
        let engine = Arc::new(Self {
            metrics,
            limits,
            pulse: AtomicU64::new(0),
            failure: OnceLock::new(),
            arrivals: Arrivals::default(),
            changed: Condvar::new(),
            queue: Mutex::new(queue),
        });
        let shared = Arc::clone(&engine);
        std::thread::Builder::new().name("engine".into()).spawn(move || {
            let reason = match catch_unwind(AssertUnwindSafe(|| shared.run(&mut step))) {
                Ok(error) => error.to_string(),
                Err(_) => "its loop panicked".into(),
            };
            shared.fail(reason);
        })?;
        Ok(engine)
    }

    fn run(
        &self,
        step: &mut impl FnMut(&Self) -> Result<(), weir_compute::Error>,
    ) -> weir_compute::Error {
        loop {
            drop(self.changed.wait_while(self.lock(), |queue| !queue.has_work()));
            self.pulse.fetch_add(1, Ordering::Relaxed);
            if let Err(error) = step(self) {
                return error;
            }
            self.pulse.fetch_add(1, Ordering::Relaxed);
        }
    }
}

impl<Q: Queue + ?Sized> Engine<Q> {
    pub(crate) fn gauges(&self) -> Gauges {
        let queue = self.lock();
        self.arrivals.added_to(queue.gauges())
    }

    /// Set for good once the device has failed or a step has hung.
    pub(crate) fn failure(&self) -> Option<&Failure> {
        self.failure.get()
    }

    /// Counts a request that is still to be prepared, unless it would be refused now. `allowed`
    /// is its `weir-max-queue-tokens`.
    pub(crate) fn arrive(
        &self,
        estimate: Backlog,
        allowed: Option<usize>,
    ) -> Result<Arrival, Failure> {
        let queue = self.lock();
        // The others count as one sequence and no tokens: slow schemas must turn nobody away.
        let (sequences, tokens) = queue.ahead();
        match self.refusal((sequences + self.arrivals.requests(), tokens), allowed) {
            Some(refusal) => Err(refusal),
            None => Ok(self.arrivals.add(estimate, allowed)),
        }
    }

    /// Checks for room and adds a request under one lock, as several gateways may be sending.
    fn admit<T>(&self, arrival: Arrival, add: impl FnOnce(&mut Q) -> T) -> Result<T, Failure> {
        self.update(|queue| {
            let refusal = self.refusal(queue.ahead(), arrival.allowed_in_queue);
            drop(arrival);
            refusal.map_or_else(|| Ok(add(queue)), Err)
        })
    }

    /// Changes the queue, and wakes the loop if it is waiting.
    fn update<T>(&self, change: impl FnOnce(&mut Q) -> T) -> T {
        let changed = change(&mut self.lock());
        self.changed.notify_one();
        changed
    }

    fn refusal(
        &self,
        (sequences, tokens): (usize, usize),
        allowed: Option<usize>,
    ) -> Option<Failure> {
        if let Some(failure) = self.failure() {
            Some(failure.clone())
        } else if let Some(allowed) = allowed.filter(|&allowed| tokens > allowed) {
            self.metrics.refused_as_busy.inc();
            Some(Failure::Busy { waiting: tokens, allowed })
        } else if sequences >= self.limits.sequences || tokens >= self.limits.tokens {
            self.metrics.refused_as_full.inc();
            Some(Failure::QueueFull { sequences, tokens })
        } else {
            None
        }
    }

    fn fail(&self, reason: String) {
        let failure = self.failure.get_or_init(|| Failure::Engine(reason));
        tracing::error!("{failure}");
        self.lock().fail_all(failure);
    }

    /// After a panic in the loop, the requests in the queue must still be told.
    fn lock(&self) -> MutexGuard<'_, Q> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
