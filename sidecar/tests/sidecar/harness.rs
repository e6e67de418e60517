//! The real sidecar binary, beside a fake engine that serves whatever a test gives it.

use std::collections::HashMap;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpListener;
use tokio::process::{Child, Command};
use weir_metrics::catalogue::{Kind, engine};
use weir_metrics::{Load, Registry};

const DEADLINE: Duration = Duration::from_secs(60);

#[derive(Default)]
struct Answers {
    by_path: HashMap<String, (StatusCode, String)>,
    requests: usize,
    is_frozen: bool,
}

#[derive(Clone)]
pub(crate) struct FakeEngine {
    pub url: String,
    answers: Arc<Mutex<Answers>>,
}

impl FakeEngine {
    pub(crate) async fn serving(metrics: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let engine = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            answers: Arc::default(),
        };
        engine.serve(metrics);
        let router = Router::new().fallback(Self::answer).with_state(engine.clone());
        tokio::spawn(async { axum::serve(listener, router).await });
        engine
    }

    async fn answer(engine: State<Self>, uri: Uri) -> Response {
        if engine.answers.lock().unwrap().is_frozen {
            std::future::pending::<()>().await;
        }
        let mut answers = engine.answers.lock().unwrap();
        answers.requests += 1;
        match answers.by_path.get(uri.path()).cloned() {
            Some((status, to)) if status.is_redirection() => {
                (status, [(header::LOCATION, to)]).into_response()
            }
            Some(answer) => answer.into_response(),
            None => StatusCode::NOT_FOUND.into_response(),
        }
    }

    pub(crate) fn serve(&self, metrics: &str) {
        self.route("/metrics", StatusCode::OK, metrics);
    }

    /// The body of a redirect is where it leads.
    pub(crate) fn route(&self, path: &str, status: StatusCode, body: &str) {
        self.answers.lock().unwrap().by_path.insert(path.into(), (status, body.into()));
    }

    pub(crate) fn freeze(&self) {
        self.answers.lock().unwrap().is_frozen = true;
    }

    pub(crate) fn requests(&self) -> usize {
        self.answers.lock().unwrap().requests
    }

    pub(crate) async fn wait_for_scrapes(&self, count: usize) {
        let goal = self.requests() + count;
        eventually(async || (self.requests() >= goal).then_some(())).await;
    }
}

pub(crate) struct Sidecar {
    pub process: Child,
    url: String,
    http: reqwest::Client,
}

impl Sidecar {
    pub(crate) async fn start(engine_url: &str, args: &[&str]) -> Self {
        let mut process = Command::new(env!("CARGO_BIN_EXE_weir-sidecar"))
            .args(["--engine-url", engine_url, "--port", "0", "--log-format", "text"])
            .args(args)
            .env_remove("RUST_LOG")
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let mut log = BufReader::new(process.stderr.take().unwrap()).lines();
        let first = log.next_line().await.unwrap().unwrap();
        let url = format!("http://{}", first.split_once("address=").expect(&first).1);
        tokio::spawn(async move { while let Ok(Some(_)) = log.next_line().await {} });
        Self {
            process,
            url,
            http: reqwest::Client::builder().no_proxy().timeout(DEADLINE).build().unwrap(),
        }
    }

    pub(crate) fn get(&self, path: &str) -> impl Future<Output = (StatusCode, String)> + use<> {
        let request = self.http.get(format!("{}{path}", self.url)).send();
        async {
            let response = request.await.unwrap();
            (response.status(), response.text().await.unwrap())
        }
    }

    pub(crate) async fn load(&self) -> Load {
        serde_json::from_str(&self.get("/load").await.1).unwrap()
    }

    pub(crate) async fn load_when(&self, holds: impl Fn(&Load) -> bool) -> Load {
        eventually(async || Some(self.load().await).filter(&holds)).await
    }
}

async fn eventually<T>(probe: impl AsyncFn() -> Option<T>) -> T {
    let polling = async {
        loop {
            match probe().await {
                Some(value) => return value,
                None => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
    };
    tokio::time::timeout(DEADLINE, polling).await.expect("the condition never held")
}

/// A scrape of Weir's engine, with `waiting` requests of 100 prompt and 20 output tokens.
pub(crate) fn weir_scrape(waiting: f64) -> String {
    let registry = Registry::default();
    for spec in engine::ALL {
        let labels = vec!["decode"; spec.labels.len()];
        let value = match *spec {
            spec if spec == engine::REQUESTS_WAITING => waiting,
            spec if spec == engine::TOKENS_IN_QUEUE => waiting * 120.0,
            spec if spec == engine::TOKENS_IN_QUEUE_BY_PHASE => waiting * 20.0,
            _ => 0.0,
        };
        match spec.kind {
            Kind::Gauge => registry.gauge(spec).with_label_values(&labels).set(value),
            Kind::Counter => drop(registry.counter(spec).with_label_values(&labels)),
            Kind::Histogram => drop(registry.histogram(spec).with_label_values(&labels)),
        }
    }
    registry.render()
}
