//! Reads the load of the pods that have no sidecar: those of Autoscalers.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, PoisonError};

use weir_crds::ModelKey;
use weir_metrics::Reading;
use weir_scrape::{Scraper, Target};

type Pods = HashMap<SocketAddr, (Target, Arc<tokio::sync::Mutex<Scraper>>)>;

#[derive(Default)]
pub(crate) struct Scrapers(Mutex<HashMap<ModelKey, Pods>>);

impl Scrapers {
    /// `None` for a pod that has a sidecar.
    pub(crate) fn read(
        &self,
        key: &ModelKey,
        engine: SocketAddr,
    ) -> Option<impl Future<Output = Option<Reading>> + use<>> {
        let fleets = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let scraper = fleets.get(key)?.get(&engine)?.1.clone();
        Some(async move { scraper.lock().await.scrape().await.load.reading })
    }

    /// A pod that stays keeps what its adapter has learned.
    pub(super) fn set<'a>(&self, key: &ModelKey, targets: impl Iterator<Item = &'a Target>) {
        let mut fleets = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut old = fleets.remove(key).unwrap_or_default();
        let pod = |target: &Target| {
            let kept = old.remove(&target.address).filter(|(known, _)| known == target);
            let new = || (target.clone(), Arc::new(Scraper::new(target.clone()).into()));
            (target.address, kept.unwrap_or_else(new))
        };
        let pods: Pods = targets.map(pod).collect();
        if !pods.is_empty() {
            fleets.insert(key.clone(), pods);
        }
    }
}
