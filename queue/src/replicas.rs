//! A Model's replicas: the ready ones, and former ones that still have requests of ours.

use std::net::SocketAddr;
use std::time::Instant;

use crate::health::{Health, HealthRecord};
use crate::pace::Setback;
use crate::replica::{Endpoint, Replica};
use crate::request::Request;

/// In order of their addresses.
#[derive(Debug, Default)]
pub(crate) struct Replicas(pub(crate) Vec<Replica>);

impl Replicas {
    pub(crate) fn set_ready(&mut self, ready: &[Endpoint]) {
        self.0.iter_mut().for_each(|replica| replica.ready = false);
        for &endpoint in ready {
            match self.0.binary_search_by_key(&endpoint.engine, Replica::address) {
                Ok(place) => self.0[place].ready = true,
                Err(place) => self.0.insert(place, Replica::new(endpoint)),
            }
        }
        self.0.retain(|replica| !replica.is_drained());
        self.0.shrink_to_fit();
        self.keep_some_in_rotation();
    }

    pub(crate) fn ready(&self) -> impl Iterator<Item = &Replica> {
        self.0.iter().filter(|replica| replica.ready)
    }

    /// Choosing a replica looks at each of them too, and this is quicker than a map for a usual
    /// fleet.
    pub(crate) fn find(&mut self, engine: SocketAddr) -> Option<&mut Replica> {
        self.0.iter_mut().find(|replica| replica.address() == engine)
    }

    /// Takes a request off its replica.
    pub(crate) fn release(
        &mut self,
        request: &Request,
        engine: SocketAddr,
        setback: Option<Setback>,
        now: Instant,
    ) {
        let Some(replica) = self.find(engine) else { return };
        replica.release(request, setback, now);
        if replica.is_drained() {
            self.0.retain(|replica| !replica.is_drained());
        }
    }

    pub(crate) fn health(&mut self, engine: SocketAddr, change: impl FnOnce(&mut Health)) {
        self.find(engine).map(|replica| &mut replica.health).map(change);
    }

    /// Holds an error against the replica that made it.
    pub(crate) fn blame(&mut self, engine: SocketAddr, now: Instant) {
        let peers = self.ready().filter(|peer| peer.address() != engine);
        let peers = peers.filter_map(|peer| peer.health.record()).reduce(HealthRecord::best);
        self.health(engine, |health| health.blame(peers, now));
        self.keep_some_in_rotation();
    }

    /// When every replica fails, none is worse than its peers.
    fn keep_some_in_rotation(&mut self) {
        if self.ready().all(|replica| replica.health.is_suspect()) {
            self.0.iter_mut().for_each(|replica| replica.health = Health::default());
        }
    }
}
