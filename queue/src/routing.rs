//! Which replica gets a request: the one with the fewest tokens in flight, or the one that
//! has its prefix, unless that one is overloaded.

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::SocketAddr;
use std::time::Instant;

use super::Entry;
use super::replica::{Replica, Shape};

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
pub(crate) struct Homes {
    newer: HashMap<u64, SocketAddr>,
    older: HashMap<u64, SocketAddr>,
}

impl Homes {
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

pub(crate) fn choose(
    replicas: &BTreeMap<SocketAddr, Replica>,
    entry: &Entry,
    homes: &Homes,
    shape: &Shape,
    now: Instant,
) -> Option<SocketAddr> {
    let open = || replicas.iter().filter(|(_, replica)| replica.has_room(shape, now));
    // A request returns to the replica that failed it only when no other has room, since
    // waiting for a better one would hold up the whole line.
    let avoided = entry.failed_on.filter(|failed| open().any(|(engine, _)| engine != failed));
    let candidates = || {
        let loads = open().map(|(engine, replica)| (*engine, replica.in_flight.tokens));
        loads.filter(|(engine, _)| Some(*engine) != avoided)
    };

    let (idlest, least) = candidates().min_by_key(|(_, tokens)| *tokens)?;
    let Some(conversation) = entry.demand.conversation else { return Some(idlest) };

    let home = homes.of(conversation);
    let prefix_is_cached = home.is_some() || conversation.continued;
    let worth_of_prefix = if prefix_is_cached { 2 * entry.demand.tokens() } else { 0 };
    let overloaded_above = least + least / 4 + worth_of_prefix;
    candidates()
        .filter(|(_, tokens)| *tokens <= overloaded_above)
        .map(|(engine, _)| engine)
        .max_by_key(|engine| (Some(*engine) == home, rank(conversation, *engine)))
}

/// Rendezvous hashing: gateways that have never met rank the replicas alike.
fn rank(conversation: Conversation, engine: SocketAddr) -> u64 {
    let mut hasher = DefaultHasher::new();
    (conversation.key, engine).hash(&mut hasher);
    hasher.finish()
}
