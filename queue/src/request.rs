//! What the queue knows of one request.

use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::time::Instant;

use crate::Conversation;

/// A request's place in the queue. Of one tenant and tier, lower tickets go first, unless late.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket {
    /// Its arrival, or a little later for a large request.
    pub(crate) turn: Instant,
    /// Counts up with each arrival.
    pub(crate) number: u64,
    pub(crate) tier: Tier,
    pub(crate) tenant: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Tier {
    #[default]
    Default,
    /// Takes only room that nobody else wants, and is not judged against the objective.
    Flex,
}

impl Tier {
    /// In the order in which they are served.
    pub const ALL: [Self; 2] = [Self::Default, Self::Flex];

    /// OpenAI's `service_tier` gains values, and all but one are served alike.
    pub fn of_service_tier(name: &str) -> Self {
        if name.eq_ignore_ascii_case(Self::Flex.name()) { Self::Flex } else { Self::Default }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Default => "default",
            Self::Flex => "flex",
        }
    }
}

/// Whose share of the fleet a request uses.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tenant {
    pub id: u64,
    /// Within [`Tenant::WEIGHTS`]. Tenants that wait get work in the ratio of their weights.
    pub weight: f64,
}

impl Tenant {
    pub const WEIGHTS: RangeInclusive<f64> = 0.01..=1000.0;

    pub fn new(id: u64) -> Self {
        Self { id, weight: 1.0 }
    }
}

impl Default for Tenant {
    fn default() -> Self {
        Self::new(0)
    }
}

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
    /// Its tokens are sent as they come, so the first can be timed.
    pub streamed: bool,
    pub tenant: Tenant,
    pub tier: Tier,
    /// It does not run the model, so its success says nothing of a replica's health.
    pub only_tokenizes: bool,
}

impl Demand {
    pub(crate) fn tokens(&self) -> u64 {
        self.prefill_tokens + self.decode_tokens
    }
}

#[derive(Debug)]
pub(crate) struct Request {
    pub demand: Demand,
    pub arrived: Instant,
    pub last_offered: Instant,
    /// When its first token came or, if it is not streamed, its answer.
    pub began: Option<Instant>,
    /// The replicas that have failed it.
    pub failed_on: Vec<SocketAddr>,
    /// A replica has had no room for it.
    pub was_refused: bool,
    /// Its last offer was only for room that was free at once.
    pub gave_way: bool,
    /// No replica was ready when it arrived.
    pub found_no_replica: bool,
}

impl Request {
    pub(crate) fn new(demand: Demand, found_no_replica: bool, now: Instant) -> Self {
        Self {
            demand,
            arrived: now,
            last_offered: now,
            began: None,
            failed_on: Vec::new(),
            was_refused: false,
            gave_way: false,
            found_no_replica,
        }
    }
}
