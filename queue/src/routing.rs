//! Which replica gets a request: the one with the fewest tokens in flight, or the one that
//! has its prefix, unless that one is overloaded. Replicas that are in doubt come last.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::SocketAddr;
use std::time::Instant;

use crate::replica::Replica;
use crate::request::Request;

/// Requests that begin alike, and so can share an engine's prefix cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Conversation {
    /// A hash of the opening, the same in every turn and at every gateway.
    pub key: u64,
    /// The request goes on past its opening, so an earlier turn was served somewhere.
    pub continued: bool,
}

/// Where recent conversations were served. Two generations bound the memory: when the newer
/// is full, the older is dropped.
#[derive(Debug, Default)]
pub(crate) struct PrefixAffinity {
    newer: HashMap<u64, SocketAddr>,
    older: HashMap<u64, SocketAddr>,
}

impl PrefixAffinity {
    const GENERATION: usize = 1750;

    pub(crate) fn remember(&mut self, conversation: Conversation, engine: SocketAddr) {
        if self.newer.len() >= Self::GENERATION {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.insert(conversation.key, engine);
    }

    fn of(&self, conversation: Conversation) -> Option<SocketAddr> {
        let key = &conversation.key;
        self.newer.get(key).or_else(|| self.older.get(key)).copied()
    }
}

/// Returns a place in `replicas`.
pub(crate) fn choose(
    replicas: &[Replica],
    request: &Request,
    affinity: &PrefixAffinity,
    has_room: impl Fn(&Replica) -> bool,
    now: Instant,
) -> Option<usize> {
    let mut best = None;
    for (place, replica) in replicas.iter().enumerate() {
        let key = (HealthRank::of(replica, request, now), replica.in_flight.tokens, place);
        if best.is_none_or(|best| key < best) && has_room(replica) {
            best = Some(key);
        }
    }
    let (health_rank, least, idlest) = best?;
    let Some(conversation) = request.demand.conversation else { return Some(idlest) };
    let is_candidate = |replica: &Replica| {
        HealthRank::of(replica, request, now) == health_rank && has_room(replica)
    };

    let home = affinity.of(conversation);
    let prefix_is_cached = home.is_some() || conversation.continued;
    let worth_of_prefix = if prefix_is_cached { 2 * request.demand.tokens() } else { 0 };
    let overloaded_above = least + least / 4 + worth_of_prefix;
    let candidates = replicas.iter().enumerate().filter(|(_, replica)| {
        replica.in_flight.tokens <= overloaded_above && is_candidate(replica)
    });
    let preference = |engine| (Some(engine) == home, rank(conversation, engine));
    candidates.max_by_key(|(_, replica)| preference(replica.address())).map(|(place, _)| place)
}

/// The least is chosen. A request goes to a doubtful replica when no other has room, since waiting
/// for a better one would hold up the whole queue.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum HealthRank {
    ProbeIsDue,
    /// The replica's recent errors count for a request that has met one already.
    None {
        errors: u32,
    },
    Suspect,
    FailedThisRequest,
}

impl HealthRank {
    fn of(replica: &Replica, request: &Request, now: Instant) -> Self {
        let (health, is_retry) = (&replica.health, !request.failed_on.is_empty());
        let conversation = request.demand.conversation.map(|conversation| conversation.key);
        if request.failed_on.contains(&replica.address()) {
            Self::FailedThisRequest
        } else if health.is_probe_due(now) && !is_retry && !request.demand.only_tokenizes {
            Self::ProbeIsDue
        } else if health.is_suspect()
            || conversation.is_some() && conversation == health.failed_conversation
        {
            Self::Suspect
        } else {
            Self::None { errors: if is_retry { health.errors } else { 0 } }
        }
    }
}

/// Rendezvous hashing: gateways that have never met rank the replicas alike.
fn rank(conversation: Conversation, engine: SocketAddr) -> u64 {
    let mut hasher = DefaultHasher::new();
    (conversation.key, engine).hash(&mut hasher);
    hasher.finish()
}
