//! The queue of every Model, and the names by which clients ask for them.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use weir_crds::ModelKey;

use crate::discovery::Scrapers;
use crate::metrics::Metrics;
use crate::queue::Queue;
use crate::refusal::Refusal;

/// What a served name stands for.
#[derive(Clone)]
pub(crate) struct Listing {
    pub(crate) queue: Arc<Queue>,
    /// When the Model was created, in seconds since 1970.
    pub(crate) created: i64,
    /// Where its weights are published, if they are.
    pub(crate) root: Option<String>,
    /// For an adapter, the name of the model beneath.
    pub(crate) parent: Option<String>,
}

pub(crate) type Names = BTreeMap<String, Listing>;

pub(crate) struct Directory {
    metrics: Arc<Metrics>,
    contents: RwLock<Contents>,
    pub(crate) scrapers: Scrapers,
}

#[derive(Default)]
struct Contents {
    queues: HashMap<ModelKey, Arc<Queue>>,
    /// `None` until every Model has been listed: part of a list could give a name to the wrong one.
    names: Option<Arc<Names>>,
}

impl Directory {
    pub(crate) fn new(metrics: Arc<Metrics>) -> Self {
        Self { metrics, contents: RwLock::default(), scrapers: Scrapers::default() }
    }

    pub(crate) fn names(&self) -> Result<Arc<Names>, Refusal> {
        self.read().names.clone().ok_or(Refusal::Starting)
    }

    pub(crate) fn set_names(&self, names: Names) {
        self.write().names = Some(Arc::new(names));
    }

    pub(crate) fn queues(&self) -> Vec<Arc<Queue>> {
        self.read().queues.values().cloned().collect()
    }

    /// The Model's queue, made on first use.
    pub(crate) fn open(&self, key: &ModelKey) -> Arc<Queue> {
        let new = || Queue::new(key.clone(), self.metrics.add_model(key));
        self.write().queues.entry(key.clone()).or_insert_with(new).clone()
    }

    pub(crate) fn close(&self, key: &ModelKey) {
        let Some(queue) = self.write().queues.remove(key) else { return };
        queue.close();
        self.metrics.remove_model(key, &queue.metrics);
    }

    fn read(&self) -> RwLockReadGuard<'_, Contents> {
        self.contents.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, Contents> {
        self.contents.write().unwrap_or_else(PoisonError::into_inner)
    }
}
