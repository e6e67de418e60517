//! A fake hub on the loopback interface. Like the real one, it answers for small files itself,
//! and sends a client to another server, its storage, for weights.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{Path, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use futures::{StreamExt, stream};
use sha2::{Digest, Sha256};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::process::Command;
use tokio::sync::Barrier;

use crate::checkpoint::tiny;
use crate::process::command;

pub(crate) const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

/// What is unusual about one download of weights.
#[derive(Clone)]
pub(crate) enum Fault {
    ErrorPage,
    RateLimit,
    /// The connection closes after half of what was asked for.
    Cut,
    /// Nothing follows the first half.
    Stall,
    /// Ten pieces, each after this pause.
    Slow(Duration),
    IgnoreRange,
    WrongByte,
    /// Nothing is sent until other downloads have started.
    Await(Arc<Barrier>),
}

pub(crate) struct FakeHub {
    address: String,
    storage: String,
    token: Option<&'static str>,
    faults: Mutex<VecDeque<Fault>>,
    pub(crate) model: TempDir,
    pub(crate) home: TempDir,
    pub(crate) requests: Mutex<Vec<(Method, String)>>,
    /// Where each download of weights asked to start.
    offsets: Mutex<Vec<usize>>,
}

impl FakeHub {
    pub(crate) async fn start(token: Option<&'static str>, faults: Vec<Fault>) -> Arc<Self> {
        let listen = async || TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (front, storage) = (listen().await, listen().await);
        let hub = Arc::new(Self {
            address: front.local_addr().unwrap().to_string(),
            storage: storage.local_addr().unwrap().to_string(),
            token,
            faults: Mutex::new(faults.into()),
            model: tiny(),
            home: tempfile::tempdir().unwrap(),
            requests: Mutex::default(),
            offsets: Mutex::default(),
        });
        let renamed = async |uri: Uri| Redirect::temporary(&uri.path().replace("/old/", "/tiny/"));
        let router = Router::new()
            .route("/org/tiny/resolve/{revision}/{*file}", get(resolve))
            .route("/org/old/{*rest}", get(renamed));
        for (listener, router) in
            [(front, router), (storage, Router::new().route("/{file}", get(weights)))]
        {
            tokio::spawn(axum::serve(listener, router.with_state(hub.clone())).into_future());
        }
        hub
    }

    pub(crate) fn command(&self, model: &str) -> Command {
        let mut command = command(model, "");
        command.env_remove("HF_HUB_OFFLINE").env("HF_HOME", self.home.path());
        command.env("HF_ENDPOINT", format!("http://{}", self.address));
        command
    }

    pub(crate) fn offsets(&self) -> Vec<usize> {
        self.offsets.lock().unwrap().clone()
    }

    pub(crate) fn weight_downloads(&self) -> usize {
        self.offsets().len()
    }
}

async fn resolve(
    State(hub): State<Arc<FakeHub>>,
    Path((revision, file)): Path<(String, String)>,
    method: Method,
    headers: HeaderMap,
) -> Response {
    hub.requests.lock().unwrap().push((method, file.clone()));
    let sent =
        headers.get("authorization").and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    if hub.token.is_some() && sent != hub.token {
        return StatusCode::UNAUTHORIZED.into_response();
    }
    let known = ["main", "v1", "refs/pr/3", COMMIT].contains(&revision.as_str());
    let Some(bytes) = std::fs::read(hub.model.path().join(&file)).ok().filter(|_| known) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let hash: String = Sha256::digest(&bytes).iter().map(|byte| format!("{byte:02x}")).collect();
    let commit = ("x-repo-commit", COMMIT.to_owned());
    if !file.ends_with(".safetensors") {
        return ([commit, ("etag", format!("W/\"{}\"", &hash[..40]))], bytes).into_response();
    }
    let headers = [
        commit,
        ("x-linked-etag", format!("\"{hash}\"")),
        ("x-linked-size", bytes.len().to_string()),
        ("x-xet-hash", "0".repeat(64)),
        ("location", format!("http://{}/{file}", hub.storage)),
    ];
    (StatusCode::FOUND, headers).into_response()
}

async fn weights(
    State(hub): State<Arc<FakeHub>>,
    Path(file): Path<String>,
    headers: HeaderMap,
) -> Response {
    assert!(!headers.contains_key("authorization"), "the token left the hub");
    let range = headers.get("range").map(|range| range.to_str().unwrap());
    let offset = range.map_or(0, |range| range["bytes=".len()..range.len() - 1].parse().unwrap());
    hub.offsets.lock().unwrap().push(offset);
    let whole = Bytes::from(std::fs::read(hub.model.path().join(file)).unwrap());
    let rest = whole.slice(offset..);
    let half = stream::iter([Ok(rest.slice(..rest.len() / 2))]);
    let fault = hub.faults.lock().unwrap().pop_front();
    let body = match fault {
        None => Body::from(rest),
        Some(Fault::ErrorPage) => return (StatusCode::BAD_GATEWAY, "try again").into_response(),
        Some(Fault::RateLimit) => {
            let limit = [("ratelimit", "\"resolvers\";r=0;t=0")];
            return (StatusCode::TOO_MANY_REQUESTS, limit).into_response();
        }
        Some(Fault::IgnoreRange) => return whole.into_response(),
        Some(Fault::WrongByte) => {
            Body::from([&rest[..rest.len() - 1], &[!rest[rest.len() - 1]]].concat())
        }
        Some(Fault::Cut) => {
            let cut = async {
                tokio::task::yield_now().await;
                Err(std::io::Error::other("cut"))
            };
            Body::from_stream(half.chain(stream::once(cut)))
        }
        Some(Fault::Stall) => Body::from_stream(half.chain(stream::pending())),
        Some(Fault::Slow(pause)) => {
            let pieces: Vec<_> = rest.chunks(rest.len().div_ceil(10)).map(<[u8]>::to_vec).collect();
            Body::from_stream(stream::iter(pieces).then(move |piece| async move {
                tokio::time::sleep(pause).await;
                std::io::Result::Ok(piece)
            }))
        }
        Some(Fault::Await(others)) => {
            others.wait().await;
            Body::from(rest)
        }
    };
    if offset == 0 {
        return body.into_response();
    }
    let range = format!("bytes {offset}-{}/{}", whole.len() - 1, whole.len());
    (StatusCode::PARTIAL_CONTENT, [("content-range", range)], body).into_response()
}
