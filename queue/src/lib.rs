//! One Model's line of requests and the replicas that serve it. No I/O; time is an argument.
//!
//! ```text
//! join ──► waiting ──dispatch──► placed ──leave──► gone
//!             ▲                    │
//!             └───── put_back ─────┘   the replica was full, or failed before its first byte
//! ```
//!
//! A request is bound to a replica only when that replica has room, so one that starts later
//! finds the whole backlog here. Flex requests go last; within a tier, tenants have fair shares;
//! and of one tenant's requests, those that can still be on time go first.

mod deferred;
mod health;
mod pace;
mod replica;
mod replicas;
mod request;
mod reserve;
mod routing;
mod shares;
#[cfg(test)]
mod tests;
mod verdict;
mod waiting;

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use weir_metrics::{FlexLoad, GatewayCounters, HeldLoad, Objective, Reading, RequestTotals};

use deferred::Deferred;
pub use pace::Setback;
pub use replica::Endpoint;
use replica::{EngineLimits, Replica};
use replicas::Replicas;
use request::Request;
pub use request::{Demand, Tenant, Ticket, Tier};
pub use routing::Conversation;
use routing::PrefixAffinity;
use shares::FairQueue;
pub use shares::Resource;
pub use verdict::{Ending, is_slow};
pub use waiting::Backlog;
use waiting::Next;

/// More than any engine has waiting.
const ANY_QUEUE_TOKENS: u64 = u32::MAX as u64;

/// Where to send a request, and the value for its admission header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offer {
    pub engine: SocketAddr,
    pub max_queue_tokens: u64,
}

#[derive(Debug, Default)]
pub struct Pool {
    replicas: Replicas,
    waiting: [FairQueue; Tier::ALL.len()],
    deferred: Deferred,
    placed: FxHashMap<Ticket, (Request, SocketAddr)>,
    objective: Option<Objective>,
    prefill_price: PrefillPrice,
    counters: GatewayCounters,
    affinity: PrefixAffinity,
    /// Replicas of a Model are alike, so what one reports holds for the next to start.
    shape: EngineLimits,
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
        self.replicas.set_ready(ready);
    }

    pub fn ready_replicas(&self) -> usize {
        self.replicas.ready().count()
    }

    /// The replicas that are out of rotation, because they fail while their peers serve.
    pub fn ejected(&self, now: Instant) -> impl Iterator<Item = SocketAddr> {
        let ejected = self.replicas.ready().filter(move |replica| replica.health.is_ejected(now));
        ejected.map(Replica::address)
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

        let found_no_replica = self.replicas.ready().next().is_none();
        let objective = self.objective_of(demand.tier).filter(|_| !found_no_replica);
        let size = demand.tokens() as f64 / self.mean_request_tokens;
        let ticket = Ticket {
            turn: now + objective.map_or(Duration::ZERO, |it| waiting::handicap(&it, size)),
            number: self.tickets_issued,
            tier: demand.tier,
            tenant: demand.tenant.id,
        };
        let GatewayCounters { arrived, flex_arrived, .. } = &mut self.counters;
        count(&demand, arrived, flex_arrived);
        let request = Request::new(demand, found_no_replica, now);
        self.waiting[ticket.tier as usize].join(ticket, request, self.mean_request_tokens as u64);
        ticket
    }

    /// Places the next request, if a replica has room. Call it until it is `None`.
    pub fn dispatch(&mut self, now: Instant) -> Option<(Ticket, Offer)> {
        while let Some((_, ticket)) = self.deferred.first().filter(|(due, _)| *due <= now) {
            self.resume(ticket);
        }
        let has_waiting = |tier: &Tier| self.waiting[*tier as usize].backlog().requests > 0;
        let tier = Tier::ALL.into_iter().find(has_waiting)?;
        let (objective, waiting) = (self.objective_of(tier), &mut self.waiting[tier as usize]);
        let prefill = |demand: &Demand| self.prefill_price.time(demand);
        let Next { ticket, request, gives_way } = waiting.next(objective.as_ref(), prefill, now)?;
        let gives_way = gives_way || tier == Tier::Flex;
        let has_room =
            |replica: &Replica| replica.has_room(&self.shape, &request.demand, gives_way, now);
        let place = routing::choose(&self.replicas.0, request, &self.affinity, has_room, now)?;

        let replica = &mut self.replicas.0[place];
        let request =
            Request { last_offered: now, gave_way: gives_way, ..waiting.dispatch(ticket)? };
        let max_queue_tokens = if gives_way {
            0
        } else if request.was_refused && replica.in_flight.has_none_waiting() {
            ANY_QUEUE_TOKENS
        } else {
            self.shape.queue_allowance(self.mean_request_tokens)
        };
        replica.offer(&request, now);
        self.placed.insert(ticket, (request, replica.address()));
        Some((ticket, Offer { engine: replica.address(), max_queue_tokens }))
    }

    /// The replica sent a first token, or the start of an answer that is not streamed: it has the
    /// prefix, its queue moved, and the request was not the reason why other replicas failed it.
    pub fn began(&mut self, ticket: Ticket, now: Instant) {
        let Some((request, engine)) = self.placed.get_mut(&ticket) else { return };
        if request.began.is_some() {
            return;
        }
        request.began = Some(now);
        self.waiting[ticket.tier as usize].confirm(ticket, &request.demand);
        if let Some(conversation) = request.demand.conversation {
            self.affinity.remember(conversation, *engine);
        }
        if let Some(replica) = self.replicas.find(*engine) {
            replica.begin(request);
        }
        for failed in request.failed_on.drain(..).filter(|failed| failed != engine) {
            self.replicas.blame(failed, now);
        }
    }

    /// The replica's error goes to the client. It may be the request's doing, so the replica is only
    /// avoided by requests that have failed elsewhere.
    pub fn errored(&mut self, ticket: Ticket, now: Instant) {
        let Some((_, engine)) = self.placed.get(&ticket) else { return };
        self.replicas.health(*engine, |health| health.errored(now));
    }

    /// The replica broke off an answer that had begun, and so cannot be tried elsewhere.
    pub fn broke(&mut self, ticket: Ticket, now: Instant) {
        let Some((request, engine)) = self.placed.get(&ticket) else { return };
        self.replicas.health(*engine, |health| {
            health.errored(now);
            health.failed_conversation = request.demand.conversation.map(|it| it.key);
        });
        self.replicas.blame(*engine, now);
    }

    /// Returns a placed request to the place in the queue that it had.
    pub fn put_back(&mut self, ticket: Ticket, setback: Setback, now: Instant) {
        let Some((mut request, engine)) = self.placed.remove(&ticket) else { return };
        let may_be_its_own_fault = request.was_refused && self.deferred.count() < deferred::FEW;
        // Only Weir's engine judges by its queue alone. vLLM is always too busy for a large batch.
        let admits = self.replicas.find(engine).is_some_and(|replica| replica.admits());
        let setback = match setback {
            Setback::Full if may_be_its_own_fault && !admits => Setback::Declined,
            Setback::Declined if !may_be_its_own_fault => Setback::Full,
            setback => setback,
        };
        if matches!(setback, Setback::Down | Setback::Errored) {
            self.replicas.health(engine, |health| health.errored(now));
        }
        self.replicas.release(&request, engine, Some(setback), now);
        self.waiting[ticket.tier as usize].refund(ticket, &request);
        request.began = None;
        match setback {
            Setback::Full | Setback::Declined => request.was_refused = true,
            _ if request.failed_on.contains(&engine) => {}
            _ => request.failed_on.push(engine),
        }
        match setback {
            Setback::Declined | Setback::UnknownModel => self.deferred.insert(ticket, request, now),
            _ => self.waiting[ticket.tier as usize].put_back(ticket, request),
        }
    }

    pub fn leave(&mut self, ticket: Ticket, ending: Ending, now: Instant) {
        self.resume(ticket);
        let (request, placed) = if let Some((request, engine)) = self.placed.remove(&ticket) {
            self.end_on_replica(ticket, &request, engine, ending, now);
            (request, true)
        } else if let Some(request) = self.waiting[ticket.tier as usize].cancel(ticket) {
            (request, false)
        } else {
            return;
        };
        if request.began.is_none() {
            let GatewayCounters { abandoned, flex_abandoned, .. } = &mut self.counters;
            count(&request.demand, abandoned, flex_abandoned);
        }
        if let Some(objective) = self.objective_of(ticket.tier) {
            let prefill = self.prefill_price.time(&request.demand);
            let outcome = verdict::judge(&objective, &request, placed, prefill, ending, now);
            self.counters.outcomes = self.counters.outcomes + outcome;
        }
    }

    pub fn is_waiting(&self, ticket: Ticket) -> bool {
        self.waiting[ticket.tier as usize].contains(ticket) || self.deferred.contains(ticket)
    }

    /// The request to refuse when the queue is full: the newest of the tenant that holds most in
    /// one tier.
    pub fn first_to_refuse(&self, resource: Resource) -> Option<Ticket> {
        let largest = self.waiting.iter().filter_map(|tier| tier.largest_holder(resource));
        largest.max().map(|(_, ticket)| ticket)
    }

    /// How long the oldest request of this one's tenant and tier has waited.
    pub fn longest_wait_beside(&self, ticket: Ticket, now: Instant) -> Duration {
        self.waiting[ticket.tier as usize].longest_wait_of(ticket.tenant, now)
    }

    /// When the passing of time alone may let a waiting request go.
    pub fn next_chance(&self, now: Instant) -> Option<Instant> {
        if self.backlog().requests == 0 {
            return None;
        }
        let replicas = self.replicas.ready().filter_map(|replica| replica.next_chance(now));
        replicas.chain(self.deferred.first().map(|(due, _)| due)).min()
    }

    /// The replicas whose sidecars should be asked now. Each must be answered by `observe`.
    pub fn readings_wanted(&mut self) -> Vec<Endpoint> {
        if self.backlog().requests == 0 && self.placed.is_empty() {
            return Vec::new();
        }
        let has_flex = self.has_had_flex();
        self.replicas.0.iter_mut().filter_map(|replica| replica.ask(has_flex)).collect()
    }

    pub fn observe(&mut self, engine: SocketAddr, reading: Option<&Reading>) {
        let reading = reading.filter(|reading| reading.is_plausible());
        if let Some(reading) = reading {
            self.shape.learn(reading);
        }
        if let Some(replica) = self.replicas.find(engine) {
            replica.observe(reading, &self.shape);
        }
    }

    pub fn backlog(&self) -> Backlog {
        self.backlog_of(Tier::Default) + self.backlog_of(Tier::Flex)
    }

    /// `None` until the first request. `max_wait` is how long the caller lets a request wait.
    pub fn load(&self, max_wait: Duration, now: Instant) -> Option<HeldLoad> {
        let backlog = self.backlog();
        let longest_wait = |tier: Tier| self.waiting[tier as usize].longest_wait(now).as_secs_f64();
        (self.tickets_issued > 0).then(|| HeldLoad {
            prefill_tokens_in_queue: backlog.prefill_tokens as f64,
            decode_tokens_in_queue: backlog.decode_tokens as f64,
            requests_waiting: backlog.requests as f64,
            requests_in_flight: self.placed.len() as f64,
            longest_wait_seconds: longest_wait(Tier::Default),
            counters: Some(self.counters),
            flex: self.has_had_flex().then(|| FlexLoad {
                waiting: self.backlog_of(Tier::Flex).totals(),
                longest_wait_seconds: longest_wait(Tier::Flex),
                max_wait_seconds: max_wait.as_secs_f64(),
            }),
            ..HeldLoad::default()
        })
    }

    fn end_on_replica(
        &mut self,
        ticket: Ticket,
        request: &Request,
        engine: SocketAddr,
        ending: Ending,
        now: Instant,
    ) {
        let Demand { sequences, decode_tokens, .. } = request.demand;
        let mut extra_tokens = 0;
        if let Ending::Served { output_tokens } = ending {
            if !request.demand.only_tokenizes {
                self.replicas.health(engine, |health| health.served(now));
            }
            let generated =
                output_tokens.map_or(decode_tokens, |each| each.saturating_mul(sequences));
            extra_tokens = generated.min(u32::MAX.into()) as i64 - decode_tokens as i64;
        }
        self.replicas.release(request, engine, None, now);
        let waiting = &mut self.waiting[ticket.tier as usize];
        if request.began.is_none() {
            waiting.confirm(ticket, &request.demand);
        }
        waiting.settle(ticket, &request.demand, extra_tokens);
        // A full replica may have been the reason after all, and now it has room.
        for _ in 0..deferred::FEW {
            let Some((_, ticket)) = self.deferred.first() else { break };
            self.resume(ticket);
        }
    }

    fn resume(&mut self, ticket: Ticket) {
        if let Some(request) = self.deferred.remove(ticket) {
            self.waiting[ticket.tier as usize].put_back(ticket, request);
        }
    }

    fn objective_of(&self, tier: Tier) -> Option<Objective> {
        self.objective.filter(|_| tier != Tier::Flex)
    }

    fn backlog_of(&self, tier: Tier) -> Backlog {
        self.waiting[tier as usize].backlog() + self.deferred.backlog(tier)
    }

    fn has_had_flex(&self) -> bool {
        self.counters.flex_arrived.requests > 0.0
    }
}

fn count(demand: &Demand, all: &mut RequestTotals, flex: &mut RequestTotals) {
    let totals = Backlog::of(demand).totals();
    *all = *all + totals;
    if demand.tier == Tier::Flex {
        *flex = *flex + totals;
    }
}
