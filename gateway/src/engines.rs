//! The HTTP client by which the gateway reaches engines and their sidecars.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::http::{Request, Uri};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::{Client, ResponseFuture};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use tokio::time::{MissedTickBehavior, interval, timeout};
use weir_metrics::{Load, Reading};

use crate::directory::Directory;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// An answer may rightly take an hour, so TCP is the first to notice a lost node: in about 25 s.
const KEEPALIVE_IDLE: Duration = Duration::from_secs(10);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(5);
const KEEPALIVE_PROBES: u32 = 3;
/// vLLM closes an idle connection after 5 s, and a request sent just then would be lost.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
const IDLE_CONNECTIONS: usize = 64;

const READING_INTERVAL: Duration = Duration::from_millis(500);
const READING_TIMEOUT: Duration = Duration::from_secs(1);
const READING_BYTES: usize = 1 << 20;
const OLDEST_READING_SECONDS: f64 = 5.0;

#[derive(Clone)]
pub(crate) struct Engines(Client<HttpConnector, Full<Bytes>>);

impl Engines {
    /// `read_bytes` is the most that is read of an answer at once, and so the limit on its headers.
    pub(crate) fn new(read_bytes: usize) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
        connector.set_keepalive(Some(KEEPALIVE_IDLE));
        connector.set_keepalive_interval(Some(KEEPALIVE_INTERVAL));
        connector.set_keepalive_retries(Some(KEEPALIVE_PROBES));
        // Keep-alive probes stop while a request is unacknowledged, as on a pooled connection.
        #[cfg(target_os = "linux")]
        connector
            .set_tcp_user_timeout(Some(KEEPALIVE_IDLE + KEEPALIVE_INTERVAL * KEEPALIVE_PROBES));
        let client = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .pool_max_idle_per_host(IDLE_CONNECTIONS)
            .http1_read_buf_exact_size(read_bytes)
            .build(connector);
        Self(client)
    }

    pub(crate) fn send(
        &self,
        address: SocketAddr,
        path: &'static str,
        request: Request<Bytes>,
    ) -> ResponseFuture {
        let mut request = request.map(Full::new);
        // The client refuses the default, so there is one way to fail and not two.
        *request.uri_mut() = Uri::try_from(format!("http://{address}{path}")).unwrap_or_default();
        self.0.request(request)
    }

    /// Keeps the pools that have traffic told of their engines' load. Every sidecar is asked
    /// in a task of its own, so a slow one delays no other.
    pub(crate) async fn follow_load(self, directory: Arc<Directory>) {
        let mut ticks = interval(READING_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            for queue in directory.queues() {
                for endpoint in queue.update(|pool| pool.readings_wanted()) {
                    let (engines, queue) = (self.clone(), queue.clone());
                    let scrape = directory.scrapers.read(&queue.key, endpoint.engine);
                    tokio::spawn(async move {
                        let reading = match scrape {
                            Some(scrape) => scrape.await,
                            None => {
                                let reading = engines.read(endpoint.sidecar);
                                timeout(READING_TIMEOUT, reading).await.ok().flatten()
                            }
                        };
                        queue.update(|pool| pool.observe(endpoint.engine, reading.as_ref()));
                    });
                }
            }
        }
    }

    async fn read(&self, sidecar: SocketAddr) -> Option<Reading> {
        let response = self.send(sidecar, "/load", Request::default()).await.ok()?;
        let body = Limited::new(response.into_body(), READING_BYTES).collect().await.ok()?;
        let load: Load = serde_json::from_slice(&body.to_bytes()).ok()?;
        load.reading.filter(|_| load.age_seconds <= OLDEST_READING_SECONDS)
    }
}
