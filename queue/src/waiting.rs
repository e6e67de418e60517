//! One tenant's waiting requests, and which of them is next.
//!
//! In order of arrival, an overload of a tenth soon makes every request late. So under an
//! objective a request that can no longer be on time steps aside for those that can, until it has
//! waited `max_late_wait`.

use std::collections::BTreeMap;
use std::ops::{Add, Sub};
use std::time::{Duration, Instant};

use weir_metrics::{Objective, RequestTotals};

use crate::request::{Demand, Request, Ticket};

/// How much later than its arrival a request of `size` times the mean takes its turn. When not all
/// can be on time, one large request that is late leaves room for several small ones.
pub(crate) fn handicap(objective: &Objective, size: f64) -> Duration {
    let most = objective.time_to_first_token.min(objective.max_late_wait);
    most.mul_f64((1.0 - 1.0 / size).max(0.0))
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

    pub(crate) fn of(demand: &Demand) -> Self {
        let Demand { prefill_tokens, decode_tokens, bytes, .. } = *demand;
        Self { requests: 1, prefill_tokens, decode_tokens, bytes }
    }

    pub(crate) fn totals(&self) -> RequestTotals {
        RequestTotals {
            requests: self.requests as f64,
            prefill_tokens: self.prefill_tokens as f64,
            decode_tokens: self.decode_tokens as f64,
        }
    }

    fn zip_with(self, other: Self, join: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            requests: join(self.requests, other.requests),
            prefill_tokens: join(self.prefill_tokens, other.prefill_tokens),
            decode_tokens: join(self.decode_tokens, other.decode_tokens),
            bytes: join(self.bytes, other.bytes),
        }
    }
}

impl Add for Backlog {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.zip_with(other, u64::add)
    }
}

impl Sub for Backlog {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.zip_with(other, u64::sub)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Waiting {
    in_order: BTreeMap<Ticket, Request>,
    late: BTreeMap<Ticket, Request>,
    backlog: Backlog,
}

/// The request to offer next.
pub(crate) struct Next<'a> {
    pub ticket: Ticket,
    pub request: &'a Request,
    /// It may take only room that is free now, since one that is on time may be about to come.
    pub gives_way: bool,
}

impl Waiting {
    pub(crate) fn insert(&mut self, ticket: Ticket, request: Request) {
        self.backlog = self.backlog + Backlog::of(&request.demand);
        self.in_order.insert(ticket, request);
    }

    pub(crate) fn remove(&mut self, ticket: Ticket) -> Option<Request> {
        let request = self.in_order.remove(&ticket).or_else(|| self.late.remove(&ticket))?;
        self.backlog = self.backlog - Backlog::of(&request.demand);
        Some(request)
    }

    pub(crate) fn contains(&self, ticket: Ticket) -> bool {
        self.in_order.contains_key(&ticket) || self.late.contains_key(&ticket)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.backlog.requests == 0
    }

    /// As of the last `set_late_ones_aside`.
    pub(crate) fn has_on_time(&self) -> bool {
        !self.in_order.is_empty()
    }

    pub(crate) fn newest(&self) -> Option<Ticket> {
        self.in_order.keys().next_back().max(self.late.keys().next_back()).copied()
    }

    #[cfg(test)]
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Ticket, &Request)> {
        self.in_order.iter().chain(&self.late)
    }

    pub(crate) fn backlog(&self) -> Backlog {
        self.backlog
    }

    pub(crate) fn longest_wait(&self, now: Instant) -> Duration {
        let firsts = [&self.in_order, &self.late].map(|requests| requests.values().next());
        firsts.into_iter().flatten().map(|first| now - first.arrived).max().unwrap_or_default()
    }

    /// `prefill` estimates the time that a request takes from its dispatch to its first token.
    pub(crate) fn set_late_ones_aside(
        &mut self,
        objective: Option<&Objective>,
        prefill: impl Fn(&Demand) -> Duration,
        now: Instant,
    ) {
        let Some(deadline) = objective.map(|it| it.time_to_first_token) else { return };
        // A prompt that is too long to be on time anywhere still gets its turn.
        let is_late = |request: &Request| {
            now - request.arrived + prefill(&request.demand).min(deadline / 2) > deadline
        };
        while let Some(first) = self.in_order.first_entry()
            && !first.get().found_no_replica
            && is_late(first.get())
        {
            let (ticket, request) = first.remove_entry();
            self.late.insert(ticket, request);
        }
    }

    pub(crate) fn next(&self, objective: Option<&Objective>, now: Instant) -> Option<Next<'_>> {
        let max_late_wait = objective.map_or(Duration::ZERO, |it| it.max_late_wait);
        let (in_order, late) = (self.in_order.first_key_value(), self.late.first_key_value());
        let is_due = late.is_some_and(|(_, request)| now - request.arrived >= max_late_wait);
        let (&ticket, request) = match is_due {
            true => late.into_iter().chain(in_order).min_by_key(|(ticket, _)| **ticket),
            false => in_order.or(late),
        }?;
        Some(Next { ticket, request, gives_way: !is_due && in_order.is_none() })
    }
}
