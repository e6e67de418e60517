//! One Model's line of requests and the replicas that serve it. No I/O; time is an argument.
//!
//! ```text
//! join ──► waiting ──dispatch──► placed ──leave──► gone
//!             ▲                    │
//!             └───── put_back ─────┘   the replica was full, or failed before its first byte
//! ```
//!
//! A request is bound to a replica only when that replica has room, so one that starts later
//! finds the whole backlog here, in order of arrival.

mod pace;
mod replica;
mod routing;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Instant;

use rustc_hash::FxHashMap;
use weir_metrics::{GatewayCounters, HeldLoad, Reading, RequestTotals};

use pace::Pace;
pub use pace::Setback;
pub use replica::Endpoint;
use replica::{Replica, Shape};
pub use routing::Conversation;
use routing::Homes;

/// A request's place in line. Lower tickets go first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(u64);

/// What a request is expected to cost.
#[derive(Clone, Copy, Debug, Default)]
pub struct Demand {
    pub prefill_tokens: u64,
    pub decode_tokens: u64,
    /// What an engine's request gauges count it as: one for each choice, prompt or input.
    pub sequences: u64,
    /// The memory that it takes while it waits.
    pub bytes: u64,
    pub conversation: Option<Conversation>,
}

impl Demand {
    fn tokens(&self) -> u64 {
        self.prefill_tokens + self.decode_tokens
    }

    fn totals(&self) -> RequestTotals {
        RequestTotals {
            requests: 1.0,
            prefill_tokens: self.prefill_tokens as f64,
            decode_tokens: self.decode_tokens as f64,
        }
    }
}

/// Where to send a request, and the value for its admission header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offer {
    pub engine: SocketAddr,
    pub max_queue_tokens: u64,
}

/// Totals over the waiting requests, kept as they come and go.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Backlog {
    pub requests: u64,
    pub prefill_tokens: u64,
    pub decode_tokens: u64,
    pub bytes: u64,
}

impl Backlog {
    pub fn tokens(&self) -> u64 {
        self.prefill_tokens + self.decode_tokens
    }

    fn add(&mut self, demand: &Demand) {
        self.requests += 1;
        self.prefill_tokens += demand.prefill_tokens;
        self.decode_tokens += demand.decode_tokens;
        self.bytes += demand.bytes;
    }

    fn remove(&mut self, demand: &Demand) {
        self.requests -= 1;
        self.prefill_tokens -= demand.prefill_tokens;
        self.decode_tokens -= demand.decode_tokens;
        self.bytes -= demand.bytes;
    }
}

#[derive(Debug)]
struct Entry {
    demand: Demand,
    arrived: Instant,
    last_offered: Instant,
    /// The replica that last failed this request.
    failed_on: Option<SocketAddr>,
    has_begun: bool,
}

#[derive(Debug, Default)]
pub struct Pool {
    /// The ready replicas, and former ones that still have requests of ours, by address.
    replicas: Vec<Replica>,
    waiting: BTreeMap<Ticket, Entry>,
    placed: FxHashMap<Ticket, (Entry, SocketAddr)>,
    backlog: Backlog,
    counters: GatewayCounters,
    homes: Homes,
    /// Replicas of a Model are alike, so what one reports holds for the next to start.
    shape: Shape,
    mean_request_tokens: f64,
    tickets_issued: u64,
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

    pub fn join(&mut self, demand: Demand, now: Instant) -> Ticket {
        self.tickets_issued += 1;
        let weight = self.tickets_issued.min(Self::MEMORY) as f64;
        self.mean_request_tokens += (demand.tokens() as f64 - self.mean_request_tokens) / weight;

        let ticket = Ticket(self.tickets_issued);
        self.backlog.add(&demand);
        self.counters.arrived = self.counters.arrived + demand.totals();
        self.waiting.insert(
            ticket,
            Entry { demand, arrived: now, last_offered: now, failed_on: None, has_begun: false },
        );
        ticket
    }

    /// Places the first request in line, if a replica has room. Call it until it is `None`.
    pub fn dispatch(&mut self, now: Instant) -> Option<(Ticket, Offer)> {
        let first = self.waiting.first_entry()?;
        let place = routing::choose(&self.replicas, first.get(), &self.homes, &self.shape, now)?;
        let replica = &mut self.replicas[place];
        let engine = replica.address();
        let (ticket, mut entry) = first.remove_entry();
        entry.last_offered = now;
        replica.in_flight.add(&entry.demand);
        replica.pace.offered(now);
        self.backlog.remove(&entry.demand);
        self.placed.insert(ticket, (entry, engine));
        let max_queue_tokens = self.shape.queue_allowance(self.mean_request_tokens);
        Some((ticket, Offer { engine, max_queue_tokens }))
    }

    /// The replica sent the first byte of an answer: it has the prefix, and its queue moved.
    pub fn began(&mut self, ticket: Ticket) {
        let Some((entry, engine)) = self.placed.get_mut(&ticket) else { return };
        if let Some(conversation) = entry.demand.conversation {
            self.homes.remember(conversation, *engine);
        }
        if let Some(replica) = find(&mut self.replicas, *engine) {
            if !std::mem::replace(&mut entry.has_begun, true) {
                replica.in_flight.begin(&entry.demand);
            }
            replica.pace.answered();
        }
    }

    /// Returns a placed request to the place in line that it had.
    pub fn put_back(&mut self, ticket: Ticket, setback: Setback, now: Instant) {
        let Some((mut entry, engine)) = self.placed.remove(&ticket) else { return };
        self.release(&entry, engine, |pace| pace.set_back(setback, entry.last_offered, now));
        entry.has_begun = false;
        if setback != Setback::Full {
            entry.failed_on = Some(engine);
        }
        self.backlog.add(&entry.demand);
        self.waiting.insert(ticket, entry);
    }

    /// The request ended, or its client went away.
    pub fn leave(&mut self, ticket: Ticket) {
        let entry = if let Some((entry, engine)) = self.placed.remove(&ticket) {
            self.release(&entry, engine, Pace::room_made);
            entry
        } else if let Some(entry) = self.waiting.remove(&ticket) {
            self.backlog.remove(&entry.demand);
            entry
        } else {
            return;
        };
        if !entry.has_begun {
            self.counters.abandoned = self.counters.abandoned + entry.demand.totals();
        }
    }

    pub fn is_waiting(&self, ticket: Ticket) -> bool {
        self.waiting.contains_key(&ticket)
    }

    /// When the passing of time alone may let a waiting request go.
    pub fn next_chance(&self, now: Instant) -> Option<Instant> {
        if self.waiting.is_empty() {
            return None;
        }
        let replicas = self.replicas.iter().filter(|replica| replica.ready);
        replicas.filter_map(|replica| replica.pace.closed_until(now)).min()
    }

    /// The replicas whose sidecars should be asked now. Each must be answered by `observe`.
    pub fn readings_wanted(&mut self) -> Vec<Endpoint> {
        if self.waiting.is_empty() && self.placed.is_empty() {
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
        self.backlog
    }

    /// `None` until the first request.
    pub fn load(&self, now: Instant) -> Option<HeldLoad> {
        let waited = |entry: &Entry| now.saturating_duration_since(entry.arrived).as_secs_f64();
        (self.tickets_issued > 0).then(|| HeldLoad {
            prefill_tokens_in_queue: self.backlog.prefill_tokens as f64,
            decode_tokens_in_queue: self.backlog.decode_tokens as f64,
            requests_waiting: self.backlog.requests as f64,
            requests_in_flight: self.placed.len() as f64,
            longest_wait_seconds: self.waiting.values().next().map_or(0.0, waited),
            counters: Some(self.counters),
        })
    }

    /// Takes a request off its replica, and tells the replica's pace why.
    fn release(&mut self, entry: &Entry, engine: SocketAddr, tell: impl FnOnce(&mut Pace)) {
        let Some(replica) = find(&mut self.replicas, engine) else { return };
        replica.in_flight.remove(&entry.demand, entry.has_begun);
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
