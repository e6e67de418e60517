//! Keeps one [`Follower`] running for each Autoscaler.

use std::collections::HashMap;
use std::sync::Arc;

use kube::Client;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use weir_crds::{Autoscaler, ModelKey};

use super::follow::Follower;
use super::watch::Message;
use super::{Change, Cluster, TargetFault};
use crate::config::Config;

pub(super) struct Followers {
    client: Client,
    config: Arc<Config>,
    sender: mpsc::Sender<Message>,
    /// Each with the serial number that its messages carry.
    running: HashMap<ModelKey, (u64, AbortOnDropHandle<()>)>,
    serial: u64,
}

impl Followers {
    pub(super) fn new(client: Client, config: Arc<Config>, sender: mpsc::Sender<Message>) -> Self {
        Self { client, config, sender, running: HashMap::new(), serial: 0 }
    }

    /// One that has been replaced may have left messages in the channel.
    pub(super) fn is_current(&self, key: &ModelKey, serial: u64) -> bool {
        self.running.get(key).is_some_and(|(current, _)| *current == serial)
    }

    /// Stores an Autoscaler, and starts, replaces or ends the watches of its workload.
    pub(super) fn update(
        &mut self,
        key: ModelKey,
        new: Option<Box<Autoscaler>>,
        cluster: &mut Cluster,
    ) {
        let both = cluster.autoscalers.get(&key).zip(new.as_ref());
        let is_followed = both.is_some_and(|(old, new)| old.follows_the_same(new));
        cluster.apply(Change::Autoscaler(key.clone(), new));
        if is_followed {
            return;
        }
        self.running.remove(&key);
        let Some(autoscaler) = cluster.autoscalers.get(&key).map(|it| it.autoscaler.clone()) else {
            return;
        };
        let Some(resource) = self.config.scalable(&autoscaler.spec.scale_target_ref) else {
            return cluster.apply(Change::Target(key, Err(TargetFault::KindNotAllowed)));
        };
        self.serial += 1;
        let follower =
            Follower::new(&self.client, autoscaler, resource, self.serial, self.sender.clone());
        let task = AbortOnDropHandle::new(tokio::spawn(follower.run()));
        self.running.insert(key, (self.serial, task));
    }
}
