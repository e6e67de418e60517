//! Requests that engines turn down for reasons of their own. They wait out of line, so that those
//! behind them can go.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use crate::request::{Request, Ticket, Tier};
use crate::waiting::Backlog;

/// When engines decline more than this many at once, the requests are not the reason.
pub(crate) const FEW: usize = 8;
/// A request is deferred for as long as it has waited so far, within these bounds.
const SHORTEST: Duration = Duration::from_millis(20);
const LONGEST: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(crate) struct Deferred {
    requests: BTreeMap<Ticket, (Request, Instant)>,
    by_due_time: BTreeSet<(Instant, Ticket)>,
    backlogs: [Backlog; Tier::ALL.len()],
}

impl Deferred {
    pub(crate) fn insert(&mut self, ticket: Ticket, request: Request, now: Instant) {
        let due = now + (now - request.arrived).clamp(SHORTEST, LONGEST);
        let backlog = &mut self.backlogs[ticket.tier as usize];
        *backlog = *backlog + Backlog::of(&request.demand);
        self.by_due_time.insert((due, ticket));
        self.requests.insert(ticket, (request, due));
    }

    pub(crate) fn remove(&mut self, ticket: Ticket) -> Option<Request> {
        let (request, due) = self.requests.remove(&ticket)?;
        self.by_due_time.remove(&(due, ticket));
        let backlog = &mut self.backlogs[ticket.tier as usize];
        *backlog = *backlog - Backlog::of(&request.demand);
        Some(request)
    }

    pub(crate) fn contains(&self, ticket: Ticket) -> bool {
        self.requests.contains_key(&ticket)
    }

    pub(crate) fn count(&self) -> usize {
        self.requests.len()
    }

    pub(crate) fn backlog(&self, tier: Tier) -> Backlog {
        self.backlogs[tier as usize]
    }

    /// The one that is due first, and when.
    pub(crate) fn first(&self) -> Option<(Instant, Ticket)> {
        self.by_due_time.first().copied()
    }
}
