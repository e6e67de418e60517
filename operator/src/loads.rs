//! Reads `/load` from every sidecar and gateway, and scrapes every Autoscaler's pods, once a round.
//!
//! Each pod has a task and a connection of its own, and no round needs every answer: a slow or
//! dead pod leaves its own entry stale, and that is all.

mod poller;

use std::collections::HashMap;
use std::marker::PhantomData;
use std::net::SocketAddr;
use std::time::Duration;

use serde::de::DeserializeOwned;
use weir_crds::{GATEWAY_ADMIN_PORT, SIDECAR_PORT};
use weir_metrics::{GatewayLoad, Load};
use weir_scrape::{Bounds, Connection, Scraped, Scraper};

use crate::clock::Clock;
use crate::cluster::{Cluster, Pod};
use poller::{Poller, Source};

const LOAD_TIMEOUT: Duration = Duration::from_secs(2);
/// Holds a sidecar's whole answer.
const LOAD_BUFFER_BYTES: usize = 2048;
const SIDECAR_BODY_BYTES: usize = 256 << 10;
const GATEWAY_BODY_BYTES: usize = 16 << 20;

/// What each pod has said, by its UID.
#[derive(Default)]
pub(crate) struct Loads {
    pub(crate) sidecars: HashMap<String, Polled<Load>>,
    pub(crate) engines: HashMap<String, Polled<Scraped>>,
    pub(crate) gateways: HashMap<String, Polled<GatewayLoad>>,
}

#[derive(Default)]
pub(crate) struct Polled<T> {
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
pub(crate) struct PollCounts {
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
    pub(crate) fn gather(&mut self) -> (&Loads, PollCounts) {
        let mut counts = PollCounts::default();
        self.sidecars.gather(&mut self.loads.sidecars, &mut counts);
        self.engines.gather(&mut self.loads.engines, &mut counts);
        self.gateways.gather(&mut self.loads.gateways, &mut counts);
        (&self.loads, counts)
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
        let bounds = Bounds {
            timeout: LOAD_TIMEOUT,
            buffer_bytes: LOAD_BUFFER_BYTES,
            usual_body_bytes: self.body_bytes,
            max_body_bytes: self.body_bytes,
        };
        Connection::new(self.address, bounds)
    }

    async fn read(connection: &mut Connection) -> Result<T, String> {
        let body = connection.get("/load").await.map_err(|error| error.to_string())?;
        // serde's message would quote the body, and the pod's owner chooses that.
        serde_json::from_slice(&body).map_err(|_| "its answer is not a load report".to_owned())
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
