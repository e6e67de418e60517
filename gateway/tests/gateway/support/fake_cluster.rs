//! A fake Kubernetes API server: list and watch, for Models, Autoscalers and pods.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::net::SocketAddr;

use axum::body::Body;
use axum::extract::{Query, State};
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use futures::StreamExt;
use serde_json::{Value, json};
use tokio::sync::watch;

/// `name` is `namespace/name`, or a name in `default`.
fn metadata(name: &str) -> Value {
    let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
    json!({"namespace": namespace, "name": name, "creationTimestamp": "2026-01-01T00:00:00Z"})
}

pub(crate) fn model(name: &str) -> Value {
    json!({
        "apiVersion": "weir.dev/v1alpha1",
        "kind": "Model",
        "metadata": metadata(name),
        "spec": {"source": "hf://fake/model"},
    })
}

/// A Ready pod whose engine and sidecar both answer at `server`.
pub(crate) fn pod(model: &str, server: SocketAddr) -> Value {
    let mut metadata = metadata(model);
    let model = metadata["name"].take();
    metadata["name"] =
        format!("{}-{}-{}", model.as_str().unwrap(), server.ip(), server.port()).into();
    metadata["labels"] = json!({"app.kubernetes.io/managed-by": "weir", "weir.dev/model": model});
    let container = |name, port| json!({"name": name, "ports": [{"name": port, "containerPort": server.port()}]});
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata,
        "spec": {
            "containers": [container("engine", "http")],
            "initContainers": [container("sidecar", "metrics")],
        },
        "status": {"podIP": server.ip(), "conditions": [{"type": "Ready", "status": "True"}]},
    })
}

#[derive(Default)]
struct Store {
    objects: BTreeMap<String, Value>,
    /// An event's resource version is its position here, from 1.
    events: Vec<Value>,
    /// A watch from before this version is told that it has expired.
    oldest_version: usize,
    autoscaler_refusal: Option<StatusCode>,
}

pub(crate) struct FakeCluster {
    pub(super) address: SocketAddr,
    store: watch::Sender<Store>,
}

impl FakeCluster {
    pub(crate) async fn with(objects: impl IntoIterator<Item = Value>) -> Self {
        let (store, reader) = watch::channel(Store::default());
        let address = super::serve(Router::new().fallback(read).with_state(reader)).await;
        let cluster = Self { address, store };
        objects.into_iter().for_each(|object| cluster.apply(object));
        cluster
    }

    pub(crate) fn apply(&self, object: Value) {
        self.store.send_modify(|store| store.record("MODIFIED", object));
    }

    pub(crate) fn delete(&self, object: Value) {
        self.store.send_modify(|store| store.record("DELETED", object));
    }

    /// As where the Autoscaler's CRD or its RBAC is missing. `None` installs them.
    pub(crate) fn refuse_autoscalers(&self, code: Option<StatusCode>) {
        self.store.send_modify(|store| store.autoscaler_refusal = code);
    }

    /// As during an outage: no watch hears of it, and each must list again.
    pub(crate) fn delete_unheard(&self, object: Value) {
        self.store.send_modify(|store| {
            store.record("DELETED", object);
            store.oldest_version = store.events.len();
        });
    }
}

impl Store {
    fn record(&mut self, event: &str, mut object: Value) {
        object["metadata"]["resourceVersion"] = (self.events.len() + 1).to_string().into();
        let metadata = &object["metadata"];
        let key = format!("{}{}{}", object["kind"], metadata["namespace"], metadata["name"]);
        if event == "DELETED" {
            self.objects.remove(&key);
        } else {
            self.objects.insert(key, object.clone());
        }
        self.events.push(json!({"type": event, "object": object}));
    }
}

async fn read(
    State(store): State<watch::Receiver<Store>>,
    Query(query): Query<HashMap<String, String>>,
    uri: Uri,
) -> Response {
    let kind = match uri.path().rsplit('/').next() {
        Some("pods") => "Pod",
        Some("autoscalers") => "Autoscaler",
        _ => "Model",
    };
    if let Some(code) = store.borrow().autoscaler_refusal.filter(|_| kind == "Autoscaler") {
        return (code, Json(json!({"status": "Failure", "code": code.as_u16()}))).into_response();
    }
    let namespace =
        uri.path().split('/').skip_while(|part| *part != "namespaces").nth(1).map(str::to_owned);
    let wanted = move |object: &Value| {
        object["kind"] == kind
            && namespace.as_ref().is_none_or(|n| object["metadata"]["namespace"] == *n)
    };
    let number = |name: &str| query.get(name).map(|text| text.parse::<usize>().unwrap());
    if query.contains_key("watch") {
        return follow(store, number("resourceVersion").unwrap(), wanted);
    }

    let (start, limit) = (number("continue").unwrap_or(0), number("limit").unwrap());
    let store = store.borrow();
    let items: Vec<_> =
        store.objects.values().filter(|o| wanted(o)).skip(start).take(limit).collect();
    let next = (items.len() == limit).then(|| (start + limit).to_string());
    let metadata = json!({"resourceVersion": store.events.len().to_string(), "continue": next});
    Json(json!({"apiVersion": "v1", "kind": "List", "metadata": metadata, "items": items}))
        .into_response()
}

fn follow(
    store: watch::Receiver<Store>,
    since: usize,
    wanted: impl Fn(&Value) -> bool + Send + 'static,
) -> Response {
    let events = futures::stream::unfold((store, since), |(mut reader, seen)| async move {
        let event = {
            let store = reader.wait_for(|store| store.events.len() > seen).await.ok()?;
            let expired = json!({"type": "ERROR", "object": {"status": "Failure", "code": 410}});
            if seen < store.oldest_version { expired } else { store.events[seen].clone() }
        };
        Some((event, (reader, seen + 1)))
    });
    let lines = events
        .filter(move |event| {
            std::future::ready(event["type"] == "ERROR" || wanted(&event["object"]))
        })
        .map(|event| Ok::<_, Infallible>(format!("{event}\n")));
    Body::from_stream(lines).into_response()
}
