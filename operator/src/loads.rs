//! Reads `/load` from every sidecar and gateway, once a round.
//!
//! Each pod has a task and a connection of its own, and no round needs every answer: a slow or
//! dead pod leaves its own entry stale, and that is all.

mod connection;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use tokio::sync::{Semaphore, mpsc, watch};
use tokio_util::task::AbortOnDropHandle;
use weir_crds::{GATEWAY_ADMIN_PORT, SIDECAR_PORT};
use weir_metrics::{GatewayLoad, Load};

use crate::clock::Clock;
use crate::cluster::{Cluster, Pod};
use connection::Connection;

const SIDECAR_BODY_BYTES: usize = 256 << 10;
const GATEWAY_BODY_BYTES: usize = 16 << 20;

/// What each pod has said, by its UID.
#[derive(Default)]
pub(crate) struct Loads {
    pub(crate) sidecars: HashMap<String, Heard<Load>>,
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
    sidecars: Poller<Load>,
    gateways: Poller<GatewayLoad>,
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
            sidecars: Poller::new(SIDECAR_PORT, SIDECAR_BODY_BYTES, clock),
            gateways: Poller::new(GATEWAY_ADMIN_PORT, GATEWAY_BODY_BYTES, clock),
        }
    }

    /// Asks every pod, and returns at once.
    pub(crate) fn ask(&mut self, cluster: &Cluster) {
        self.sidecars.ask(cluster.replicas(), &mut self.loads.sidecars);
        self.gateways.ask(cluster.gateways.values(), &mut self.loads.gateways);
    }

    /// Ends when every pod has answered the last `ask`, or failed to. It may be dropped and
    /// called again.
    pub(crate) async fn all_answered(&self) {
        self.sidecars.all_answered().await;
        self.gateways.all_answered().await;
    }

    /// The answers that have come so far.
    pub(crate) fn gather(&mut self) -> (&Loads, Tally) {
        let mut tally = Tally::default();
        self.sidecars.gather(&mut self.loads.sidecars, &mut tally);
        self.gateways.gather(&mut self.loads.gateways, &mut tally);
        (&self.loads, tally)
    }
}

type Attempt<T> = (String, Result<(T, Duration), String>);

struct Poller<T> {
    port: u16,
    body_bytes: usize,
    clock: Clock,
    round: u64,
    /// Starts a round. Each pod's task adds a permit when its attempt has ended.
    rounds: watch::Sender<Arc<Semaphore>>,
    targets: HashMap<String, Target>,
    /// Holds at most one attempt for each pod and round, and is emptied every round.
    sender: mpsc::UnboundedSender<Attempt<T>>,
    attempts: mpsc::UnboundedReceiver<Attempt<T>>,
}

struct Target {
    address: SocketAddr,
    last_round: u64,
    _task: AbortOnDropHandle<()>,
}

impl<T: DeserializeOwned + Default + Send + 'static> Poller<T> {
    fn new(port: u16, body_bytes: usize, clock: Clock) -> Self {
        let (sender, attempts) = mpsc::unbounded_channel();
        let rounds = watch::Sender::new(Arc::new(Semaphore::new(0)));
        Self {
            port,
            body_bytes,
            clock,
            round: 0,
            rounds,
            targets: HashMap::new(),
            sender,
            attempts,
        }
    }

    fn ask<'a>(
        &mut self,
        pods: impl Iterator<Item = &'a Pod>,
        heard: &mut HashMap<String, Heard<T>>,
    ) {
        self.round += 1;
        let round = self.round;
        for pod in pods {
            let Some(address) = pod.ip.map(|ip| SocketAddr::new(ip, self.port)) else { continue };
            match self.targets.get_mut(&pod.uid) {
                Some(target) if target.address == address => target.last_round = round,
                _ => {
                    let _task = self.spawn(pod.uid.clone(), address);
                    let target = Target { address, last_round: round, _task };
                    self.targets.insert(pod.uid.clone(), target);
                }
            }
        }
        self.targets.retain(|_, target| target.last_round == round);
        heard.retain(|uid, _| self.targets.contains_key(uid));
        self.rounds.send_replace(Arc::new(Semaphore::new(0)));
    }

    async fn all_answered(&self) {
        let ended = self.rounds.borrow().clone();
        _ = ended.acquire_many(self.targets.len() as u32).await;
    }

    fn spawn(&self, uid: String, address: SocketAddr) -> AbortOnDropHandle<()> {
        let (mut rounds, sender, clock) =
            (self.rounds.subscribe(), self.sender.clone(), self.clock);
        let mut connection = Connection::new(address, self.body_bytes);
        AbortOnDropHandle::new(tokio::spawn(async move {
            while rounds.changed().await.is_ok() {
                let ended = rounds.borrow_and_update().clone();
                let answer = connection.get_load().await;
                let _ = sender.send((uid.clone(), answer.map(|load| (load, clock.uptime()))));
                ended.add_permits(1);
            }
        }))
    }

    fn gather(&mut self, heard: &mut HashMap<String, Heard<T>>, tally: &mut Tally) {
        while let Ok((uid, attempt)) = self.attempts.try_recv() {
            let heard = heard.entry(uid).or_default();
            match attempt {
                Ok(answer) => {
                    tally.answered += 1;
                    *heard = Heard { answer: Some(answer), error: None };
                }
                Err(error) => {
                    tally.failed += 1;
                    heard.error = Some(error);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests;
