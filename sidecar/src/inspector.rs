//! Turns the outcome of a scrape into what the sidecar knows.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use axum::body::Bytes;
use axum::http::StatusCode;
use tokio::sync::watch;
use tokio::time::Instant;
use weir_check::{Engine, Finding, Schema, check_contract, check_scrape};
use weir_engines::Adapter;
use weir_metrics::catalogue::sidecar;
use weir_metrics::exposition::{self, Exposition};
use weir_metrics::{Fault, FaultReason, Histogram, Reading};

use crate::client::FetchError;
use crate::estimates::{self, Estimate};

/// How many broken metrics a fault's message names; `/report` has them all.
const NAMED_FAULTS: usize = 3;
/// Real lines reach the limit on bytes first. Short ones would cost far more memory than they.
const MAX_LINES: usize = 50_000;
const MAX_LABELS: usize = 250_000;

/// One scrape, judged.
pub(crate) struct Snapshot {
    pub taken: Instant,
    pub reading: Result<Reading, Fault>,
    pub first_token_seconds: Option<Histogram>,
    /// The engine is known to hold no request: it says so, is still loading, or is gone.
    pub is_idle: bool,
    /// The engine's metrics as Prometheus text; empty if they could not be read.
    pub text: Bytes,
    /// The gauges that the engine lacks, in the same form.
    pub estimates: String,
    /// Why there is no reading.
    pub scaling_faults: Vec<Finding>,
    pub other_findings: Vec<Finding>,
}

impl Snapshot {
    pub(crate) fn failed(
        reason: FaultReason,
        url: &str,
        line: usize,
        message: String,
        now: Instant,
    ) -> Self {
        Self {
            taken: now,
            scaling_faults: vec![Finding::unreadable(url, line, &message)],
            reading: Err(Fault { reason, message }),
            first_token_seconds: None,
            is_idle: false,
            text: Bytes::new(),
            estimates: String::new(),
            other_findings: Vec::new(),
        }
    }
}

pub(crate) struct Inspector {
    engine: Engine,
    url: String,
    pub adapter: Adapter,
    /// The zero of the adapter's clock.
    started: Instant,
    schema: watch::Sender<Arc<Schema>>,
    /// A hash of the names, types and labels that `schema` was made from.
    shape: Option<u64>,
}

impl Inspector {
    pub(crate) fn new(
        engine: Engine,
        url: String,
        adapter: Adapter,
        schema: watch::Sender<Arc<Schema>>,
    ) -> Self {
        Self { engine, url, adapter, started: Instant::now(), schema, shape: None }
    }

    pub(crate) fn inspect(&mut self, fetched: Result<Bytes, FetchError>, now: Instant) -> Snapshot {
        let body = match fetched {
            Ok(body) => body,
            Err(error) => return self.unanswered(&error, now),
        };
        let text = String::from_utf8_lossy(&body);
        if text.lines().count() > MAX_LINES || text.matches('"').count() / 2 > MAX_LABELS {
            let message = format!(
                "{} is over the limit of {MAX_LINES} lines or {MAX_LABELS} labels",
                self.url
            );
            return Snapshot::failed(FaultReason::ScrapeUnreadable, &self.url, 1, message, now);
        }
        let scrape = match Exposition::parse(&text) {
            Ok(scrape) => scrape,
            Err(error) => {
                let message = format!("{} is not valid Prometheus text: {error}", self.url);
                return Snapshot::failed(
                    FaultReason::ScrapeUnreadable,
                    &self.url,
                    error.line,
                    message,
                    now,
                );
            }
        };
        let scaling_faults = check_contract(&self.url, &scrape, self.engine);
        let reading = match &scaling_faults[..] {
            [] => Ok(self.adapter.read(&scrape, (now - self.started).as_secs_f64())),
            faults => Err(broken_contract(faults)),
        };
        let estimates =
            reading.as_ref().map(|reading| estimates::of(reading, &scrape, self.engine));
        let estimates = estimates.unwrap_or_default();
        self.publish_schema(&scrape, &estimates);
        // The sidecar's own series follow the engine's, which OpenMetrics's `# EOF` forbids.
        let is_plain = text.ends_with('\n') && !exposition::is_open_metrics(&text);
        Snapshot {
            taken: now,
            is_idle: reading
                .as_ref()
                .map_or_else(|_| self.adapter.says_idle(&scrape), Reading::is_idle),
            reading,
            first_token_seconds: self.engine.first_token_seconds(&scrape),
            text: if is_plain { body.clone() } else { scrape.to_string().into() },
            estimates: estimates.iter().map(Estimate::to_string).collect(),
            scaling_faults,
            other_findings: check_scrape(&self.url, &scrape, Some(self.engine), None),
        }
    }

    fn unanswered(&self, error: &FetchError, now: Instant) -> Snapshot {
        use FaultReason::{EngineUnreachable, ScrapeUnreadable};
        let (reason, hint) = match error {
            FetchError::Status(StatusCode::NOT_FOUND | StatusCode::NOT_IMPLEMENTED) => {
                (ScrapeUnreadable, self.how_to_enable())
            }
            FetchError::Status(status) if status.is_server_error() => {
                (EngineUnreachable, String::new())
            }
            FetchError::Status(_) | FetchError::TooLarge => (ScrapeUnreadable, String::new()),
            FetchError::NotListening | FetchError::Broken | FetchError::TimedOut => {
                (EngineUnreachable, String::new())
            }
        };
        let message = format!("cannot scrape {}: {error}{hint}", self.url);
        // An engine that has served and now answers 503 may be overloaded, not loading.
        let is_loading = self.shape.is_none()
            && matches!(error, FetchError::Status(StatusCode::SERVICE_UNAVAILABLE));
        let is_idle = is_loading || matches!(error, FetchError::NotListening);
        Snapshot { is_idle, ..Snapshot::failed(reason, &self.url, 1, message, now) }
    }

    fn how_to_enable(&self) -> String {
        let flag = self.engine.launch().metrics_flag;
        flag.map(|flag| format!("; start the engine with {flag}")).unwrap_or_default()
    }

    /// Values change with each scrape and names hardly ever, so the schema is seldom rebuilt.
    fn publish_schema(&mut self, scrape: &Exposition<'_>, estimates: &[Estimate<'_>]) {
        let mut hasher = DefaultHasher::new();
        estimates.iter().for_each(|estimate| estimate.spec.name.hash(&mut hasher));
        for family in scrape.families() {
            (&family.name, family.kind, family.samples.len()).hash(&mut hasher);
            let first_labels = family.samples.iter().take(1).flat_map(|sample| &sample.labels);
            first_labels.for_each(|(key, _)| key.hash(&mut hasher));
        }
        let shape = Some(hasher.finish());
        if self.shape != shape {
            self.shape = shape;
            let mut schema = Schema::default();
            schema.add_scrape(scrape);
            schema.expect(self.engine);
            schema.expect_weir_pod();
            let added = estimates.iter().map(|estimate| &estimate.spec);
            added.chain(sidecar::ALL).for_each(|spec| schema.add_from_sidecar(spec));
            self.schema.send_replace(Arc::new(schema));
        }
    }
}

fn broken_contract(faults: &[Finding]) -> Fault {
    let mut parts: Vec<_> =
        faults.iter().take(NAMED_FAULTS).map(|fault| fault.message.clone()).collect();
    if faults.len() > NAMED_FAULTS {
        parts
            .push(format!("and {} more: is the engine's type right?", faults.len() - NAMED_FAULTS));
    }
    Fault { reason: FaultReason::ContractBroken, message: parts.join("; ") }
}
