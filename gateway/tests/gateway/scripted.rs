//! An engine that hands each request to the test, which answers it as it pleases.

use std::io;
use std::net::SocketAddr;

use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde_json::Value;
use tokio::sync::{mpsc, oneshot, watch};
use weir_metrics::{Load, Reading};

use crate::support::{FakeCluster, Gateway, PATIENCE, eventually, model, pod, serve};

pub(crate) const TOKEN: &str = "data: {}\n\n";
pub(crate) const DONE: &str = "data: [DONE]\n\n";

pub(crate) struct ScriptedEngine {
    /// One for each replica that it plays.
    pub(crate) addresses: Vec<SocketAddr>,
    /// What its sidecars report.
    pub(crate) reading: watch::Sender<Option<Reading>>,
    calls: mpsc::UnboundedReceiver<Call>,
}

pub(crate) struct Call {
    pub(crate) replica: usize,
    pub(crate) uri: Uri,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
    response: oneshot::Sender<Response>,
}

/// Dropping it ends the stream properly.
pub(crate) struct Stream(mpsc::UnboundedSender<io::Result<&'static str>>);

/// A gateway in front of the Model `chat`.
pub(crate) async fn setup(replicas: usize, flags: &str) -> (FakeCluster, Gateway, ScriptedEngine) {
    let engine = ScriptedEngine::start(replicas).await;
    let pods = engine.addresses.iter().map(|address| pod("chat", *address));
    let cluster = FakeCluster::with(pods.chain([model("chat")])).await;
    let gateway = Gateway::start(&cluster, flags).await;
    (cluster, gateway, engine)
}

impl ScriptedEngine {
    pub(crate) async fn start(replicas: usize) -> Self {
        let (sender, calls) = mpsc::unbounded_channel();
        let reading = watch::Sender::new(None);
        let mut addresses = Vec::new();
        for replica in 0..replicas {
            let (sender, reading) = (sender.clone(), reading.subscribe());
            let load = async move || Json(Load { reading: *reading.borrow(), ..Load::default() });
            let call = async move |uri, headers, body| {
                let (response, answered) = oneshot::channel();
                let _ = sender.send(Call { replica, uri, headers, body, response });
                answered.await.unwrap_or_else(|_| StatusCode::IM_A_TEAPOT.into_response())
            };
            addresses.push(serve(Router::new().route("/load", get(load)).fallback(call)).await);
        }
        Self { addresses, reading, calls }
    }

    pub(crate) async fn call(&mut self) -> Call {
        tokio::time::timeout(PATIENCE, self.calls.recv()).await.expect("no request came").unwrap()
    }

    pub(crate) fn is_untouched(&self) -> bool {
        self.calls.is_empty()
    }
}

impl Call {
    pub(crate) fn reply(self, status: u16, body: &'static str) {
        self.respond((StatusCode::from_u16(status).unwrap(), body));
    }

    pub(crate) fn respond(self, response: impl IntoResponse) {
        let _ = self.response.send(response.into_response());
    }

    /// Sends the status and the headers, and no byte of the body.
    pub(crate) fn stream(self) -> Stream {
        let (sender, mut pieces) = mpsc::unbounded_channel();
        let body = Body::from_stream(futures::stream::poll_fn(move |cx| pieces.poll_recv(cx)));
        self.respond(([(header::CONTENT_TYPE, "text/event-stream")], body));
        Stream(sender)
    }

    pub(crate) async fn abandoned(mut self) {
        tokio::time::timeout(PATIENCE, self.response.closed()).await.expect("it stayed open");
    }
}

impl Stream {
    pub(crate) fn send(&self, piece: &'static str) {
        self.0.send(Ok(piece)).unwrap();
    }

    /// Until the gateway gives up on it.
    pub(crate) async fn only_comment(self) {
        eventually("it is abandoned", async || self.0.send(Ok(": ping\n\n")).is_err()).await;
    }

    /// Drops the connection, as a crash does.
    pub(crate) fn cut(self) {
        self.0.send(Err(io::ErrorKind::Other.into())).unwrap();
    }

    pub(crate) async fn abandoned(self) {
        tokio::time::timeout(PATIENCE, self.0.closed()).await.expect("it stayed open");
    }
}

/// The status and the code of an error in OpenAI's shape.
pub(crate) async fn refusal(response: reqwest::Response) -> String {
    let status = response.status().as_u16();
    let body: Value = response.json().await.unwrap();
    assert!(body["error"]["message"].is_string(), "{body}");
    format!("{status} {}", body["error"]["code"].as_str().unwrap())
}
