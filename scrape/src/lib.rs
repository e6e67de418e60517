//! Reads the load of an Autoscaler's pods, which have no sidecar, through the same metric contract
//! and the same adapters. The operator and the gateway both do.
//!
//! Whoever writes an Autoscaler chooses the port and the path, and may have no right to the pod.
//! So no request leaves the pod, and no fault quotes an answer.

mod fetch;
mod judge;
mod target;

use std::time::{Duration, Instant};

use weir_engines::{Adapter, AssumedLengths, Engine};
use weir_metrics::exposition::Exposition;
use weir_metrics::{Fault, Load};

pub use fetch::{Bounds, Connection, FetchError};
pub use target::{HostNetwork, Target};

const SCRAPE_BOUNDS: Bounds = Bounds {
    timeout: Duration::from_secs(10),
    buffer_bytes: 32 << 10,
    usual_body_bytes: 256 << 10,
    // Seventy times a vLLM scrape.
    max_body_bytes: 4 << 20,
};

/// What a sidecar would have answered.
#[derive(Clone, Debug, Default)]
pub struct Scraped {
    pub load: Load,
    /// As the spec says, or as the last valid scrape did.
    pub engine: Option<Engine>,
}

/// Follows one pod from scrape to scrape.
pub struct Scraper {
    target: Target,
    connection: Connection,
    adapter: Option<(Engine, Adapter)>,
    knows_sizes: bool,
    /// The zero of the adapter's clock.
    started: Instant,
}

impl Scraper {
    pub fn new(target: Target) -> Self {
        let connection = Connection::new(target.address, SCRAPE_BOUNDS);
        Self { target, connection, adapter: None, knows_sizes: false, started: Instant::now() }
    }

    /// Ends within 20 s: llama.cpp answers only between steps.
    pub async fn scrape(&mut self) -> Scraped {
        let load = self.load().await;
        let load = load.unwrap_or_else(|fault| Load { fault: Some(fault), ..Load::default() });
        Scraped { load, engine: self.adapter.as_ref().map(|(engine, _)| *engine) }
    }

    async fn load(&mut self) -> Result<Load, Fault> {
        self.ask_for_sizes().await;
        let body = self.connection.get(&self.target.path).await.map_err(|error| {
            // It may come back with other settings.
            self.knows_sizes &= !matches!(error, FetchError::NotListening);
            judge::unanswered(&self.target, &error)
        })?;
        let now = self.started.elapsed().as_secs_f64();
        let scrape = std::str::from_utf8(&body).ok().and_then(|text| Exposition::parse(text).ok());
        let scrape = scrape.ok_or_else(|| judge::unreadable(&self.target))?;
        let known = self.target.engine.or(self.adapter.as_ref().map(|(engine, _)| *engine));
        let engine = judge::engine_of(&self.target, &scrape, known)?;
        let (_, adapter) = self.adapter.get_or_insert_with(|| {
            let adapter = Adapter::new(engine, AssumedLengths::default());
            (engine, adapter.with_limits(self.target.limits(engine)))
        });
        Ok(Load {
            reading: Some(adapter.read(&scrape, now)),
            first_token_seconds: engine.first_token_seconds(&scrape),
            ..Load::default()
        })
    }

    async fn ask_for_sizes(&mut self) {
        let Some((_, adapter)) = self.adapter.as_mut().filter(|_| !self.knows_sizes) else {
            return;
        };
        let Some(path) = adapter.sizes_path() else { return };
        match self.connection.get(path).await {
            Ok(body) => adapter.learn_sizes(&body),
            Err(error) if error.may_pass() => return,
            Err(_) => {}
        }
        self.knows_sizes = true;
    }
}
