//! Reads `/load` from every sidecar and gateway, and scrapes every Autoscaler's pods, once a round.
//!
//! Each pod has a task and a connection of its own, and no round needs every answer: a slow or
//! dead pod leaves its own entry stale, and that is all.

mod connection;
mod poller;

use std::collections::HashMap;
use std::marker::PhantomData;
use std::net::SocketAddr;
use std::time::Duration;

use serde::de::DeserializeOwned;
use weir_crds::{GATEWAY_ADMIN_PORT, SIDECAR_PORT};
use weir_metrics::{GatewayLoad, Load};
use weir_scrape::{Scraped, Scraper};

use crate::clock::Clock;
use crate::cluster::{Cluster, Pod};
use connection::Connection;
use poller::{Poller, Source};

const SIDECAR_BODY_BYTES: usize = 256 << 10;
const GATEWAY_BODY_BYTES: usize = 16 << 20;

/// What each pod has said, by its UID.
#[derive(Default)]
pub(crate) struct Loads {
    pub(crate) sidecars: HashMap<String, Heard<Load>>,
    pub(crate) engines: HashMap<String, Heard<Scraped>>,
    pub(crate) gateways: HashMap<String, Heard<GatewayLoad>>,
}

#[derive(Default)]
pub(crate) struct Heard<T> {
    /// The latest answer, and the uptime at which it came.
    pub(crate) answer: Option<(T, Duration)>,
    /// Why the latest attempt failed, if it did.
    pub(crate) error: Option<String>,
}

pub(crate) struct Collector {
    loads: Loads,
    sidecars: Poller<LoadRoute<Load>>,
    engines: Poller<weir_scrape::Target>,
    gateways: Poller<LoadRoute<GatewayLoad>>,
}

/// How the attempts since the last look ended.
#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) answered: u32,
    pub(crate) failed: u32,
}

impl Collector {
    pub(crate) fn new(clock: Clock) -> Self {
        Self {
            loads: Loads::default(),
            sidecars: Poller::new(clock),
            engines: Poller::new(clock),
            gateways: Poller::new(clock),
        }
    }

    /// Asks every pod, and returns at once.
    pub(crate) fn ask(&mut self, cluster: &Cluster) {
        let sidecars = LoadRoute::of(cluster.replicas(), SIDECAR_PORT, SIDECAR_BODY_BYTES);
        self.sidecars.ask(sidecars, &mut self.loads.sidecars);
        self.engines.ask(cluster.scrape_targets(), &mut self.loads.engines);
        let gateways = cluster.gateways.values();
        let gateways = LoadRoute::of(gateways, GATEWAY_ADMIN_PORT, GATEWAY_BODY_BYTES);
        self.gateways.ask(gateways, &mut self.loads.gateways);
    }

    /// Ends when every pod has answered the last `ask`, or failed to. It may be dropped and
    /// called again.
    pub(crate) async fn all_answered(&self) {
        self.sidecars.all_answered().await;
        self.engines.all_answered().await;
        self.gateways.all_answered().await;
    }

    /// The answers that have come so far.
    pub(crate) fn gather(&mut self) -> (&Loads, Tally) {
        let mut tally = Tally::default();
        self.sidecars.gather(&mut self.loads.sidecars, &mut tally);
        self.engines.gather(&mut self.loads.engines, &mut tally);
        self.gateways.gather(&mut self.loads.gateways, &mut tally);
        (&self.loads, tally)
    }
}

/// The `/load` of a sidecar or a gateway.
#[derive(Clone, PartialEq)]
struct LoadRoute<T> {
    address: SocketAddr,
    body_bytes: usize,
    answer: PhantomData<T>,
}

impl<T> LoadRoute<T> {
    fn of<'a>(
        pods: impl Iterator<Item = &'a Pod>,
        port: u16,
        body_bytes: usize,
    ) -> impl Iterator<Item = (&'a Pod, Self)> {
        pods.filter_map(move |pod| {
            let address = SocketAddr::new(pod.ip?, port);
            Some((pod, Self { address, body_bytes, answer: PhantomData }))
        })
    }
}

impl<T: DeserializeOwned + Clone + Default + PartialEq + Send + 'static> Source for LoadRoute<T> {
    type Reader = Connection;
    type Answer = T;

    fn open(&self) -> Connection {
        Connection::new(self.address, self.body_bytes)
    }

    async fn read(connection: &mut Connection) -> Result<T, String> {
        connection.get_load().await
    }
}

impl Source for weir_scrape::Target {
    type Reader = Scraper;
    type Answer = Scraped;

    fn open(&self) -> Scraper {
        Scraper::new(self.clone())
    }

    async fn read(scraper: &mut Scraper) -> Result<Scraped, String> {
        Ok(scraper.scrape().await)
    }
}

#[cfg(test)]
mod tests;
