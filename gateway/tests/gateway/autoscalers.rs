//! The pods of an Autoscaler, which have no label of Weir's and no sidecar.

use std::net::SocketAddr;

use serde_json::{Value, json};

use crate::support::{FakeCluster, Gateway, eventually, fake_engine, model, pod};

pub(crate) fn autoscaler(engine: SocketAddr, granted: &[&str]) -> Value {
    let mut autoscaler = model("own");
    autoscaler["kind"] = "Autoscaler".into();
    autoscaler["spec"] = json!({
        "scaleTargetRef": {"name": "vllm"},
        "autoscaling": {"maxReplicas": 2},
        "engine": {"port": engine.port()},
        "servedNames": ["chat"],
    });
    autoscaler["status"] = json!({"selector": "app=vllm", "servedNames": granted});
    autoscaler
}

fn user_pod(engine: SocketAddr) -> Value {
    let mut pod = pod("vllm", engine);
    pod["metadata"]["labels"] = json!({"app": "vllm"});
    pod["spec"] = json!({"containers": [{"name": "vllm"}]});
    pod
}

pub(crate) async fn is_listed(gateway: &Gateway, name: &str) -> bool {
    gateway.get(&format!("/v1/models/{name}")).send().await.unwrap().status() == 200
}

#[tokio::test]
async fn a_name_is_routed_only_while_the_operator_grants_it() {
    let engine = fake_engine("chat", "--dialect=vllm").await;
    let cluster = FakeCluster::with([autoscaler(engine, &[]), user_pod(engine)]).await;
    let gateway = Gateway::start(&cluster, "").await;
    assert!(!is_listed(&gateway, "chat").await && !is_listed(&gateway, "own").await);

    cluster.apply(autoscaler(engine, &["chat"]));
    eventually("the name is routed", async || is_listed(&gateway, "chat").await).await;
    assert_eq!(gateway.ask("chat").await.unwrap().status(), 200);
    cluster.apply(autoscaler(engine, &[]));
    eventually("the name is gone", async || !is_listed(&gateway, "chat").await).await;
}

#[tokio::test]
async fn a_pod_on_the_hosts_network_or_of_another_workload_gets_no_request() {
    let engine = fake_engine("chat", "--dialect=vllm").await;
    let (mut on_host, mut canary) = (user_pod(engine), user_pod(engine));
    on_host["spec"]["hostNetwork"] = true.into();
    canary["metadata"]["name"] = "canary".into();
    canary["metadata"]["ownerReferences"] = json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet",
        "name": "vllm-canary-5d4f", "uid": "u", "controller": true}]);
    let cluster = FakeCluster::with([autoscaler(engine, &["chat"]), on_host, canary]).await;
    let gateway = Gateway::start(&cluster, "").await;
    let answer = gateway.ask("chat");
    let has_waited = async || gateway.held("own").await.longest_wait_seconds > 1.0;
    eventually("the request has been held for a while", has_waited).await;

    cluster.apply(user_pod(engine));
    assert_eq!(answer.await.unwrap().status(), 200);
}

/// Unread, an engine would get 8 requests, and after 5 s all of them.
#[tokio::test]
async fn the_backlog_stays_at_the_gateway_because_it_scrapes_the_engine() {
    let engine = fake_engine("chat", "--dialect=vllm --max-num-seqs=2 --step-ms=10000").await;
    let cluster = FakeCluster::with([autoscaler(engine, &["chat"]), user_pod(engine)]).await;
    let gateway = Gateway::start(&cluster, "").await;
    let _answers: Vec<_> = (0..30).map(|_| gateway.ask("chat")).collect();
    let is_held = async || {
        let held = gateway.held("own").await;
        held.longest_wait_seconds > 7.0 && held.requests_waiting >= 15.0
    };
    eventually("most requests have been held for long", is_held).await;
}

#[tokio::test]
async fn of_a_model_and_an_autoscaler_with_one_name_only_the_older_is_routed() {
    let mut older = autoscaler(([127, 0, 0, 1], 8000).into(), &["chat"]);
    older["metadata"]["creationTimestamp"] = json!("2025-01-01T00:00:00Z");
    let cluster = FakeCluster::with([older.clone(), model("own")]).await;
    let gateway = Gateway::start(&cluster, "").await;
    assert!(is_listed(&gateway, "chat").await && !is_listed(&gateway, "own").await);
    cluster.delete(older);
    eventually("the Model is routed", async || is_listed(&gateway, "own").await).await;
    assert!(!is_listed(&gateway, "chat").await);
}
