//! One Model's line of requests and the replicas that serve it. No I/O; time is an argument.
//!
//! ```text
//! join ──► waiting ──dispatch──► placed ──leave──► gone
//!             ▲                    │
//!             └───── put_back ─────┘   the replica was full, or failed before its first byte
//! ```
//!
//! A request is bound to a replica only when that replica has room, so one that starts later
//! finds the whole backlog here.

mod pace;
mod replica;
mod request;
mod routing;
#[cfg(test)]
mod tests;
mod verdict;
mod waiting;

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use weir_metrics::{GatewayCounters, HeldLoad, Objective, Reading};

use pace::Pace;
pub use pace::Setback;
pub use replica::Endpoint;
use replica::{Replica, Shape};
use request::Request;
pub use request::{Demand, Ticket};
pub use routing::Conversation;
use routing::Homes;
pub use verdict::{Ending, is_slow};
pub use waiting::Backlog;
use waiting::{Next, Waiting};

/// Where to send a request, and the value for its admission header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offer {
    pub engine: SocketAddr,
    pub max_queue_tokens: u64,
}

#[derive(Debug, Default)]
pub struct Pool {
    /// The ready replicas, and former ones that still have requests of ours, by address.
    replicas: Vec<Replica>,
    waiting: Waiting,
    placed: FxHashMap<Ticket, (Request, SocketAddr)>,
    objective: Option<Objective>,
    prefill_price: PrefillPrice,
    counters: GatewayCounters,
    homes: Homes,
    /// Replicas of a Model are alike, so what one reports holds for the next to start.
    shape: Shape,
    mean_request_tokens: f64,
    tickets_issued: u64,
}

/// Seconds for each prompt token; zero while that is unknown.
#[derive(Clone, Copy, Debug, Default)]
struct PrefillPrice(f64);

impl PrefillPrice {
    fn time(self, demand: &Demand) -> Duration {
        let prompt_tokens = demand.prefill_tokens as f64 / demand.sequences.max(1) as f64;
        Duration::try_from_secs_f64(self.0 * prompt_tokens).unwrap_or_default()
    }
}

impl Pool {
    /// The mean request size is exact over this many requests, and then forgets at this pace.
    const MEMORY: u64 = 32;

    /// A replica that is no longer listed gets no more work. What it has, it may finish.
    pub fn set_replicas(&mut self, ready: &[Endpoint]) {
        self.replicas.iter_mut().for_each(|replica| replica.ready = false);
        for &endpoint in ready {
            match self.replicas.binary_search_by_key(&endpoint.engine, Replica::address) {
                Ok(place) => self.replicas[place].ready = true,
                Err(place) => self.replicas.insert(place, Replica::new(endpoint)),
            }
        }
        self.replicas.retain(|replica| !replica.is_drained());
    }

    pub fn ready_replicas(&self) -> usize {
        self.replicas.iter().filter(|replica| replica.ready).count()
    }

    /// Without an objective, requests go in order of arrival and none is judged.
    pub fn set_objective(&mut self, objective: Option<Objective>) {
        self.objective = objective;
    }

    /// What the autoscaler has learned that one prompt token takes.
    pub fn set_prefill_token_seconds(&mut self, seconds: Option<f64>) {
        self.prefill_price = PrefillPrice(seconds.filter(|s| *s <= 1.0).unwrap_or(0.0));
    }

    pub fn join(&mut self, demand: Demand, now: Instant) -> Ticket {
        self.tickets_issued += 1;
        let weight = self.tickets_issued.min(Self::MEMORY) as f64;
        self.mean_request_tokens += (demand.tokens() as f64 - self.mean_request_tokens) / weight;

        let found_no_replica = !self.replicas.iter().any(|replica| replica.ready);
        let objective = self.objective.filter(|_| !found_no_replica);
        let size = demand.tokens() as f64 / self.mean_request_tokens;
        let turn = now + objective.map_or(Duration::ZERO, |it| waiting::handicap(&it, size));
        let ticket = Ticket { turn, number: self.tickets_issued };
        self.counters.arrived = self.counters.arrived + demand.totals();
        let request = Request {
            demand,
            arrived: now,
            last_offered: now,
            began: None,
            failed_on: None,
            found_no_replica,
        };
        self.waiting.insert(ticket, request);
        ticket
    }

    /// Places the next request, if a replica has room. Call it until it is `None`.
    pub fn dispatch(&mut self, now: Instant) -> Option<(Ticket, Offer)> {
        let prefill = |demand: &Demand| self.prefill_price.time(demand);
        let Next { ticket, request, gives_way } =
            self.waiting.next(self.objective.as_ref(), prefill, now)?;
        let has_room = |replica: &Replica| replica.has_room(&self.shape, gives_way, now);
        let place = routing::choose(&self.replicas, request, &self.homes, has_room)?;
        let replica = &mut self.replicas[place];
        let engine = replica.address();
        let mut request = self.waiting.remove(ticket)?;
        request.last_offered = now;
        replica.in_flight.add(&request.demand);
        replica.pace.offered(now);
        self.placed.insert(ticket, (request, engine));
        let max_queue_tokens =
            if gives_way { 0 } else { self.shape.queue_allowance(self.mean_request_tokens) };
        Some((ticket, Offer { engine, max_queue_tokens }))
    }

    /// The replica sent a first token, or the start of an answer that is not streamed: it has the
    /// prefix, and its queue moved.
    pub fn began(&mut self, ticket: Ticket, now: Instant) {
        let Some((request, engine)) = self.placed.get_mut(&ticket) else { return };
        if request.began.is_some() {
            return;
        }
        request.began = Some(now);
        if let Some(conversation) = request.demand.conversation {
            self.homes.remember(conversation, *engine);
        }
        if let Some(replica) = find(&mut self.replicas, *engine) {
            replica.in_flight.begin(&request.demand);
            replica.pace.answered();
        }
    }

    /// Returns a placed request to the place in the queue that it had.
    pub fn put_back(&mut self, ticket: Ticket, setback: Setback, now: Instant) {
        let Some((mut request, engine)) = self.placed.remove(&ticket) else { return };
        self.release(&request, engine, |pace| pace.set_back(setback, request.last_offered, now));
        request.began = None;
        if setback != Setback::Full {
            request.failed_on = Some(engine);
        }
        self.waiting.insert(ticket, request);
    }

    pub fn leave(&mut self, ticket: Ticket, ending: Ending, now: Instant) {
        let (request, placed) = if let Some((request, engine)) = self.placed.remove(&ticket) {
            self.release(&request, engine, Pace::room_made);
            (request, true)
        } else if let Some(request) = self.waiting.remove(ticket) {
            (request, false)
        } else {
            return;
        };
        if request.began.is_none() {
            self.counters.abandoned = self.counters.abandoned + request.demand.totals();
        }
        if let Some(objective) = &self.objective {
            let prefill = self.prefill_price.time(&request.demand);
            let outcome = verdict::judge(objective, &request, placed, prefill, ending, now);
            self.counters.outcomes = self.counters.outcomes + outcome;
        }
    }

    pub fn is_waiting(&self, ticket: Ticket) -> bool {
        self.waiting.contains(ticket)
    }

    /// When the passing of time alone may let a waiting request go.
    pub fn next_chance(&self, now: Instant) -> Option<Instant> {
        if self.backlog().requests == 0 {
            return None;
        }
        let replicas = self.replicas.iter().filter(|replica| replica.ready);
        replicas.filter_map(|replica| replica.pace.closed_until(now)).min()
    }

    /// The replicas whose sidecars should be asked now. Each must be answered by `observe`.
    pub fn readings_wanted(&mut self) -> Vec<Endpoint> {
        if self.backlog().requests == 0 && self.placed.is_empty() {
            return Vec::new();
        }
        self.replicas.iter_mut().filter_map(Replica::ask).collect()
    }

    pub fn observe(&mut self, engine: SocketAddr, reading: Option<&Reading>) {
        let reading = reading.filter(|reading| reading.is_plausible());
        if let Some(reading) = reading {
            self.shape.learn(reading);
        }
        if let Some(replica) = find(&mut self.replicas, engine) {
            replica.observe(reading, &self.shape);
        }
    }

    pub fn backlog(&self) -> Backlog {
        self.waiting.backlog()
    }

    /// `None` until the first request.
    pub fn load(&self, now: Instant) -> Option<HeldLoad> {
        let backlog = self.backlog();
        (self.tickets_issued > 0).then(|| HeldLoad {
            prefill_tokens_in_queue: backlog.prefill_tokens as f64,
            decode_tokens_in_queue: backlog.decode_tokens as f64,
            requests_waiting: backlog.requests as f64,
            requests_in_flight: self.placed.len() as f64,
            longest_wait_seconds: self.waiting.longest_wait(now).as_secs_f64(),
            counters: Some(self.counters),
        })
    }

    /// Takes a request off its replica, and tells the replica's pace why.
    fn release(&mut self, request: &Request, engine: SocketAddr, tell: impl FnOnce(&mut Pace)) {
        let Some(replica) = find(&mut self.replicas, engine) else { return };
        replica.in_flight.remove(&request.demand, request.began.is_some());
        tell(&mut replica.pace);
        if replica.is_drained() {
            self.replicas.retain(|replica| !replica.is_drained());
        }
    }
}

/// Choosing a replica looks at each of them too, and this is quicker than a map for a usual fleet.
fn find(replicas: &mut [Replica], engine: SocketAddr) -> Option<&mut Replica> {
    replicas.iter_mut().find(|replica| replica.address() == engine)
}
