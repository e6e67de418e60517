//! One tier's waiting requests, shared fairly among tenants: start-time fair queueing, in tokens.
//!
//! The tenant that has had the least work for its weight goes first. One that had nothing waiting
//! starts level with the others, so idleness earns no credit. Each step takes a time that is
//! logarithmic in the tenants, and a tenant is forgotten with its last request.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use weir_metrics::Objective;

use crate::request::{Demand, Request, Tenant, Ticket};
use crate::waiting::{Backlog, Next, Waiting};

/// What a queue can be full of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    Tokens,
    Bytes,
}

impl Resource {
    const ALL: [Self; 2] = [Self::Tokens, Self::Bytes];

    fn held_by(self, backlog: &Backlog) -> u64 {
        match self {
            Self::Tokens => backlog.tokens(),
            Self::Bytes => backlog.bytes,
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct FairQueue {
    shares: FxHashMap<u64, Share>,
    index: Index,
    /// How far the tenants whose answers have begun had come. Offers do not move it: hundreds may
    /// be on their way to being refused.
    virtual_time: u64,
}

#[derive(Debug, Default)]
struct Share {
    waiting: Waiting,
    /// Those that have joined and not left, wherever they are.
    requests: u64,
    /// The work that it has had, over its weight.
    virtual_time: u64,
    /// The part of that for requests whose answers have not begun.
    unconfirmed: i64,
}

/// The tenants that have requests waiting.
#[derive(Debug, Default)]
struct Index {
    by_virtual_time: BTreeSet<(u64, u64)>,
    by_holding: [BTreeSet<(u64, u64)>; Resource::ALL.len()],
    with_on_time_requests: usize,
    backlog: Backlog,
}

impl FairQueue {
    /// A newcomer starts one request behind the first in the queue, or a stream of newcomers would
    /// hold everybody else up for ever.
    pub(crate) fn join(&mut self, ticket: Ticket, request: Request, mean_request_tokens: u64) {
        let first_in_line = self.index.by_virtual_time.first().map_or(u64::MAX, |first| first.0);
        let first = first_in_line.min(self.virtual_time);
        let entry = request.demand.tokens().min(mean_request_tokens);
        let start = first.saturating_add_signed(cost(request.demand.tenant, entry as i64));
        self.change(ticket, |share| {
            if share.waiting.is_empty() {
                share.virtual_time = share.virtual_time.max(start);
            }
            share.requests += 1;
            share.waiting.insert(ticket, request);
        });
    }

    /// `prefill` estimates the time that a request takes from its dispatch to its first token.
    pub(crate) fn next(
        &mut self,
        objective: Option<&Objective>,
        prefill: impl Fn(&Demand) -> Duration,
        now: Instant,
    ) -> Option<Next<'_>> {
        let (_, tenant) = self.index.by_virtual_time.first()?;
        let waiting = &mut self.shares.get_mut(tenant)?.waiting;
        let on_time = &mut self.index.with_on_time_requests;
        *on_time -= usize::from(waiting.has_on_time());
        let others_on_time = *on_time > 0;
        waiting.set_late_ones_aside(objective, prefill, now);
        *on_time += usize::from(waiting.has_on_time());
        // If it gave way in its own turn, it would keep the others waiting behind it.
        let next = waiting.next(objective, now)?;
        Some(Next { gives_way: next.gives_way && !others_on_time, ..next })
    }

    /// Takes a request to a replica, and charges its tenant for it.
    pub(crate) fn dispatch(&mut self, ticket: Ticket) -> Option<Request> {
        self.change(ticket, |share| {
            let request = share.waiting.remove(ticket)?;
            share.charge(&request.demand, request.demand.tokens() as i64);
            share.unconfirmed += whole_cost(&request.demand);
            Some(request)
        })
    }

    /// A dispatched request has had its turn: it has begun, or has ended without beginning.
    pub(crate) fn confirm(&mut self, ticket: Ticket, demand: &Demand) {
        let Some(share) = self.shares.get_mut(&ticket.tenant) else { return };
        let confirmed = share.virtual_time.saturating_add_signed(-share.unconfirmed);
        self.virtual_time = self.virtual_time.max(confirmed);
        share.unconfirmed -= whole_cost(demand);
    }

    /// Undoes `dispatch`.
    pub(crate) fn refund(&mut self, ticket: Ticket, request: &Request) {
        self.change(ticket, |share| {
            share.charge(&request.demand, -(request.demand.tokens() as i64));
            share.unconfirmed -= request.began.map_or(whole_cost(&request.demand), |_| 0);
        });
    }

    /// A request that was refunded waits again.
    pub(crate) fn put_back(&mut self, ticket: Ticket, request: Request) {
        self.change(ticket, |share| share.waiting.insert(ticket, request));
    }

    /// Takes a request out for good, if it waits here.
    pub(crate) fn cancel(&mut self, ticket: Ticket) -> Option<Request> {
        self.change(ticket, |share| share.waiting.remove(ticket).inspect(|_| share.requests -= 1))
    }

    /// A dispatched request has ended, and took `extra_tokens` more than it was charged for.
    pub(crate) fn settle(&mut self, ticket: Ticket, demand: &Demand, extra_tokens: i64) {
        self.change(ticket, |share| {
            share.charge(demand, extra_tokens);
            share.requests -= 1;
        });
    }

    pub(crate) fn contains(&self, ticket: Ticket) -> bool {
        self.shares.get(&ticket.tenant).is_some_and(|share| share.waiting.contains(ticket))
    }

    pub(crate) fn backlog(&self) -> Backlog {
        self.index.backlog
    }

    /// The most that one tenant holds, and its newest request.
    pub(crate) fn largest_holder(&self, resource: Resource) -> Option<(u64, Ticket)> {
        let (held, tenant) = self.index.by_holding[resource as usize].last()?;
        Some((*held, self.shares.get(tenant)?.waiting.newest()?))
    }

    pub(crate) fn longest_wait_of(&self, tenant: u64, now: Instant) -> Duration {
        self.shares.get(&tenant).map_or(Duration::ZERO, |share| share.waiting.longest_wait(now))
    }

    /// Looks at every tenant that waits.
    pub(crate) fn longest_wait(&self, now: Instant) -> Duration {
        let tenants = self.index.by_virtual_time.iter();
        tenants.map(|(_, tenant)| self.longest_wait_of(*tenant, now)).max().unwrap_or_default()
    }

    #[cfg(test)]
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Ticket, &Request)> {
        self.shares.values().flat_map(|share| share.waiting.iter())
    }

    #[cfg(test)]
    pub(crate) fn tenants(&self) -> usize {
        self.shares.len()
    }

    fn change<T>(&mut self, ticket: Ticket, change: impl FnOnce(&mut Share) -> T) -> T {
        let share = self.shares.entry(ticket.tenant).or_default();
        self.index.remove(ticket.tenant, share);
        let result = change(share);
        self.index.insert(ticket.tenant, share);
        if share.requests == 0 {
            self.shares.remove(&ticket.tenant);
        }
        result
    }
}

impl Share {
    fn charge(&mut self, demand: &Demand, tokens: i64) {
        self.virtual_time = self.virtual_time.saturating_add_signed(cost(demand.tenant, tokens));
    }
}

/// Fine enough that one token counts at the largest weight.
fn cost(tenant: Tenant, tokens: i64) -> i64 {
    (tokens as f64 * Tenant::WEIGHTS.end() / tenant.weight) as i64
}

fn whole_cost(demand: &Demand) -> i64 {
    cost(demand.tenant, demand.tokens() as i64)
}

impl Index {
    fn insert(&mut self, tenant: u64, Share { waiting, virtual_time, .. }: &Share) {
        if waiting.is_empty() {
            return;
        }
        self.by_virtual_time.insert((*virtual_time, tenant));
        for (holders, resource) in self.by_holding.iter_mut().zip(Resource::ALL) {
            holders.insert((resource.held_by(&waiting.backlog()), tenant));
        }
        self.with_on_time_requests += usize::from(waiting.has_on_time());
        self.backlog = self.backlog + waiting.backlog();
    }

    fn remove(&mut self, tenant: u64, Share { waiting, virtual_time, .. }: &Share) {
        if waiting.is_empty() {
            return;
        }
        self.by_virtual_time.remove(&(*virtual_time, tenant));
        for (holders, resource) in self.by_holding.iter_mut().zip(Resource::ALL) {
            holders.remove(&(resource.held_by(&waiting.backlog()), tenant));
        }
        self.with_on_time_requests -= usize::from(waiting.has_on_time());
        self.backlog = self.backlog - waiting.backlog();
    }
}
