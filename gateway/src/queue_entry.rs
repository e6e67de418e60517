//! A request's hold on its queue, from arrival to last byte.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use weir_queue::{Ending, Offer, Setback, Ticket};

use crate::metrics::{KeyUsage, Outcome};
use crate::queue::{Arrival, Queue, Turn};
use crate::refusal::Refusal;
use crate::request::Summary;
use crate::route::Route;
use crate::usage::Usage;

/// Dropping it gives up the place in the queue or on the replica, which is how a disconnect frees
/// its tokens.
pub(crate) struct QueueEntry {
    pub(crate) queue: Arc<Queue>,
    pub(crate) request: Summary,
    /// What is counted when this is dropped. It is `Cancelled` until something else happens.
    pub(crate) outcome: Outcome,
    pub(crate) usage: Usage,
    key_name: Option<Arc<str>>,
    ticket: Ticket,
    arrived: Instant,
    /// On replicas that then failed, which is no part of its time in the queue.
    time_lost: Duration,
    turn: Turn,
    /// The replica that has it, and since when.
    placed: Option<(SocketAddr, Instant)>,
    has_begun: bool,
}

impl QueueEntry {
    pub(crate) fn join(queue: Arc<Queue>, arrival: Arrival, key_name: Option<Arc<str>>) -> Self {
        let arrived = Instant::now();
        let (ticket, turn) = queue.join(&arrival, arrived);
        Self {
            queue,
            request: arrival.request,
            outcome: Outcome::Cancelled,
            usage: Usage::default(),
            key_name,
            ticket,
            arrived,
            time_lost: Duration::ZERO,
            turn,
            placed: None,
            has_begun: false,
        }
    }

    pub(crate) fn route(&self) -> Route {
        self.request.route
    }

    /// Waits for a replica. Call it once after joining, and once after each `put_back`.
    pub(crate) async fn offer(&mut self, max_wait: Duration) -> Result<Offer, Refusal> {
        // Or a replica that always has room and always fails would have it for ever.
        let time_left = max_wait
            .checked_sub(self.arrived.elapsed() - self.time_lost)
            .or(self.placed.is_none().then_some(Duration::ZERO));
        self.placed = None;
        let turn = match time_left {
            Some(time_left) => tokio::time::timeout(time_left, &mut self.turn).await.ok(),
            None => None,
        };
        let (outcome, refusal) = match turn {
            Some(Ok(Ok(offer))) => {
                self.placed = Some((offer.engine, Instant::now()));
                return Ok(offer);
            }
            Some(Ok(Err(refusal))) => (Outcome::QueueFull, refusal),
            Some(Err(_)) => (Outcome::Failed, Refusal::ModelDeleted),
            None => {
                let ready = self.queue.ready_replicas();
                (Outcome::TimedOut, Refusal::WaitedTooLong { waited: max_wait, ready })
            }
        };
        self.outcome = outcome;
        Err(refusal)
    }

    /// Its replica was lost with the request on it, which may happen only a few times.
    pub(crate) fn lose_attempt(&mut self) {
        self.time_lost += self.placed.map_or(Duration::ZERO, |(_, since)| since.elapsed());
    }

    pub(crate) fn put_back(&mut self, setback: Setback) {
        self.turn = self.queue.put_back(self.ticket, setback);
    }

    /// Its replica is Ready or draining.
    pub(crate) fn replica_serves(&self) -> bool {
        self.placed.is_some_and(|(engine, _)| self.queue.is_serving(engine))
    }

    /// A stream has sent its first token, or another good answer its first byte.
    pub(crate) fn begin(&mut self) {
        if self.outcome == Outcome::Cancelled && !std::mem::replace(&mut self.has_begun, true) {
            self.queue.metrics.time_first_token(self.request.tier, self.arrived.elapsed());
            self.queue.update(|pool| pool.began(self.ticket, Instant::now()));
        }
    }

    pub(crate) fn complete(&mut self) {
        self.begin();
        if self.outcome == Outcome::Cancelled {
            self.outcome = Outcome::Served;
            self.queue.learn(&self.request, self.usage);
        }
    }

    /// The replica's error is the answer.
    pub(crate) fn errored(&mut self, outcome: Outcome) {
        self.outcome = outcome;
        self.queue.update(|pool| pool.errored(self.ticket, Instant::now()));
    }

    /// The replica failed after the client had been sent something.
    pub(crate) fn broke(&mut self) {
        if self.outcome == Outcome::Cancelled {
            self.outcome = Outcome::Failed;
            self.queue.update(|pool| pool.broke(self.ticket, Instant::now()));
        }
    }

    /// The first outcome stands.
    pub(crate) fn end_as(&mut self, outcome: Outcome) {
        if self.outcome == Outcome::Cancelled {
            self.outcome = outcome;
        }
    }

    fn ending(&self) -> Ending {
        match self.outcome {
            Outcome::Served => {
                let each = self.request.tokens_per_answer(self.usage);
                Ending::Served { output_tokens: each.map(|tokens| tokens as u64) }
            }
            Outcome::Cancelled => Ending::Cancelled,
            Outcome::QueueFull | Outcome::TimedOut => Ending::Refused,
            Outcome::Invalid | Outcome::Failed => Ending::Failed,
        }
    }

    fn key_usage(&self) -> KeyUsage {
        let estimate = || self.queue.prompt_tokens(&self.request);
        let did_work = self.has_begun && self.route() != Route::Tokenizer;
        let tokens =
            || [self.usage.prompt().unwrap_or_else(estimate), self.usage.output().unwrap_or(0)];
        KeyUsage {
            tokens: if did_work { tokens() } else { [0, 0] },
            wait: self.placed.map_or_else(Instant::now, |(_, since)| since) - self.arrived,
        }
    }
}

impl Drop for QueueEntry {
    fn drop(&mut self) {
        let (metrics, usage) = (&self.queue.metrics, self.key_usage());
        metrics.count_key(self.key_name.take(), self.request.tier, usage);
        metrics.count(self.outcome);
        self.queue.leave(self.ticket, self.ending());
    }
}
