//! Keeps a fresh snapshot of the engine.
//!
//! Two unrelated one-second clocks, the operator's and ours, would make a reading up to a
//! second old when it is read. So a reader that finds an old snapshot brings the next scrape
//! forward. The two clocks then run together, and the engine is still scraped once a second.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep_until, timeout, timeout_at};
use weir_metrics::FaultReason;

use crate::client::{EngineClient, FetchError};
use crate::inspector::{Inspector, Snapshot};
use crate::metrics::Metrics;

const INTERVAL: Duration = Duration::from_secs(1);
/// A snapshot this young is served as it is, which bounds what readers can cost the engine.
const FRESH: Duration = Duration::from_millis(500);
/// How long a reader waits for a new snapshot before it takes the old one, with its age.
const PATIENCE: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub(crate) struct Monitor {
    snapshots: watch::Receiver<Arc<Snapshot>>,
    hurry: Arc<Notify>,
}

impl Monitor {
    pub(crate) fn start(client: EngineClient, inspector: Inspector, metrics: Arc<Metrics>) -> Self {
        let url = client.metrics_url();
        let message = format!("{url} has not answered yet");
        let first =
            Snapshot::failed(FaultReason::EngineUnreachable, &url, 1, message, Instant::now());
        let (publisher, snapshots) = watch::channel(Arc::new(first));
        let hurry = Arc::new(Notify::new());
        let scraper = Scraper { client, inspector, metrics, publisher, knows_sizes: false };
        tokio::spawn(scraper.run(hurry.clone()));
        Self { snapshots, hurry }
    }

    pub(crate) async fn latest(&self) -> Arc<Snapshot> {
        let mut snapshots = self.snapshots.clone();
        let is_old = snapshots.borrow_and_update().taken.elapsed() > FRESH;
        if is_old {
            self.hurry.notify_waiters();
            let _ = timeout(PATIENCE, snapshots.changed()).await;
        }
        snapshots.borrow().clone()
    }

    /// Returns once two scrapes in a row, both ended after this call, find the engine idle.
    /// One could miss a request that is still being tokenised, or whose end is being sent.
    pub(crate) async fn until_idle(&self) {
        let mut snapshots = self.snapshots.clone();
        snapshots.mark_unchanged();
        let mut idle_scrapes = 0;
        while idle_scrapes < 2 {
            if timeout(FRESH, snapshots.changed()).await.is_ok() {
                idle_scrapes = if snapshots.borrow().is_idle { idle_scrapes + 1 } else { 0 };
            } else {
                self.hurry.notify_waiters();
            }
        }
    }
}

struct Scraper {
    client: EngineClient,
    inspector: Inspector,
    metrics: Arc<Metrics>,
    publisher: watch::Sender<Arc<Snapshot>>,
    knows_sizes: bool,
}

impl Scraper {
    async fn run(mut self, hurry: Arc<Notify>) {
        loop {
            let started = Instant::now();
            self.scrape().await;
            sleep_until(started + FRESH).await;
            let _ = timeout_at(started + INTERVAL, hurry.notified()).await;
        }
    }

    async fn scrape(&mut self) {
        let started = Instant::now();
        let fetched = self.client.get("/metrics").await;
        let ended = Instant::now();
        match &fetched {
            Ok(_) if !self.knows_sizes => self.ask_for_sizes().await,
            // It may come back with other settings.
            Err(FetchError::NotListening) => self.knows_sizes = false,
            _ => {}
        }
        let snapshot = Arc::new(self.inspector.inspect(fetched, ended));
        self.metrics.record_scrape(&snapshot, ended - started);
        log_change(&self.publisher.send_replace(snapshot.clone()), &snapshot);
    }

    async fn ask_for_sizes(&mut self) {
        let adapter = &mut self.inspector.adapter;
        let Some(path) = adapter.sizes_path() else { return };
        match self.client.get(path).await {
            Ok(body) => adapter.learn_sizes(&body),
            Err(error @ (FetchError::Status(_) | FetchError::TooLarge)) => {
                tracing::warn!("the engine's limits stay unknown: cannot read {path}: {error}");
            }
            Err(_) => return,
        }
        self.knows_sizes = true;
    }
}

fn log_change(before: &Snapshot, after: &Snapshot) {
    match (&before.reading, &after.reading) {
        (Err(_), Ok(_)) => tracing::info!("the engine's metrics are valid"),
        (before, Err(fault)) if before.as_ref().err() != Some(fault) => match fault.reason {
            FaultReason::EngineUnreachable => tracing::info!("{}", fault.message),
            _ => tracing::warn!("{}", fault.message),
        },
        _ => {}
    }
}
