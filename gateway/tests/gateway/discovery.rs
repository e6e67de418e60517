//! Models and pods as they come and go.

use serde_json::{Value, json};

use crate::scripted::{ScriptedEngine, refusal, setup};
use crate::support::{FakeCluster, Gateway, eventually, fake_engine, model, pod};

/// As `namespace/served name`.
async fn listed(gateway: &Gateway) -> Vec<String> {
    let list: Value = gateway.get("/v1/models").send().await.unwrap().json().await.unwrap();
    let name = |m: &Value| format!("{}/{}", m["owned_by"], m["id"]).replace('"', "");
    list["data"].as_array().unwrap().iter().map(name).collect()
}

#[tokio::test]
async fn the_oldest_claim_to_a_name_wins_until_its_model_is_deleted() {
    let mut older = model("z/older");
    older["metadata"]["creationTimestamp"] = json!("2025-01-01T00:00:00Z");
    older["spec"]["servedNames"] = json!(["chat", "org/chat-8b"]);
    let cluster = FakeCluster::with([model("a/chat"), older.clone()]).await;
    let gateway = Gateway::start(&cluster, "").await;
    assert_eq!(listed(&gateway).await, ["z/chat", "z/org/chat-8b"]);
    assert_eq!(gateway.get("/v1/models/org/chat-8b").send().await.unwrap().status(), 200);

    cluster.delete(older);
    eventually("the name passes on", async || listed(&gateway).await == ["a/chat"]).await;
}

#[tokio::test]
async fn only_the_listed_namespaces_are_served() {
    let cluster = FakeCluster::with(["a/one", "b/two", "c/three"].map(model)).await;
    let gateway = Gateway::start(&cluster, "--namespace a --namespace c").await;
    assert_eq!(listed(&gateway).await, ["a/one", "c/three"]);
}

#[tokio::test]
async fn a_model_that_cannot_be_read_stalls_no_other() {
    let mut broken = model("broken");
    broken["spec"]["engine"] = json!({"type": "FromTheFuture"});
    let mut deep = model("deep");
    deep["spec"]["podTemplate"] = (0..130).fold(json!({}), |inner, _| json!({"a": inner}));
    let cluster = FakeCluster::with([broken, deep, model("chat")]).await;
    let gateway = Gateway::start(&cluster, "").await;
    assert_eq!(listed(&gateway).await, ["default/chat"]);
}

#[tokio::test]
async fn a_pod_gets_nothing_until_it_is_ready_nor_from_a_model_of_another_namespace() {
    let mut engine = ScriptedEngine::start(1).await;
    let mut loading = pod("chat", engine.addresses[0]);
    loading["status"]["conditions"][0]["status"] = json!("False");
    let stranger = pod("elsewhere/chat", engine.addresses[0]);
    let cluster = FakeCluster::with([model("chat"), loading, stranger]).await;
    let gateway = Gateway::start(&cluster, "").await;
    let _answer = gateway.ask("chat");
    gateway.wait_until_holding("chat", 1).await;
    assert!(engine.is_untouched());

    cluster.apply(pod("chat", engine.addresses[0]));
    engine.call().await;
}

#[tokio::test]
async fn a_model_deleted_during_an_outage_releases_its_backlog_and_its_series() {
    let (cluster, gateway, _engine) = setup(0, "").await;
    let answer = gateway.ask("chat");
    gateway.wait_until_holding("chat", 1).await;

    cluster.delete_unheard(model("chat"));
    assert_eq!(refusal(answer.await.unwrap()).await, "404 model_not_found");
    let metrics = async || gateway.admin("/metrics").await.text().await.unwrap();
    eventually("its series are gone", async || !metrics().await.contains("chat")).await;
    assert!(gateway.load().await.models.is_empty());
}

#[tokio::test]
async fn a_thousand_models_with_five_thousand_replicas_are_listed_and_routed_to() {
    let mut engines = Vec::new();
    for _ in 0..5 {
        engines.push(fake_engine("m999", "").await);
    }
    let names: Vec<_> = (0..1000).map(|number| format!("m{number}")).collect();
    let pods = names.iter().flat_map(|name| engines.iter().map(|engine| pod(name, *engine)));
    let cluster = FakeCluster::with(pods.chain(names.iter().map(|name| model(name)))).await;
    let gateway = Gateway::start(&cluster, "").await;

    assert_eq!(listed(&gateway).await.len(), 1000);
    assert_eq!(gateway.ask("m999").await.unwrap().status(), 200);
    assert_eq!(gateway.load().await.models.len(), 1);
}

#[tokio::test]
async fn a_new_name_waits_through_the_rollout_for_a_pod_that_knows_it() {
    let mut renamed = model("chat");
    renamed["spec"]["servedNames"] = serde_json::json!(["chat", "chat-v2"]);
    renamed["metadata"]["generation"] = 2.into();
    renamed["status"] =
        serde_json::json!({"observedGeneration": 2, "replicas": 2, "updatedReplicas": 1});
    let old = pod("chat", fake_engine("chat", "").await);
    let cluster = FakeCluster::with([renamed, old]).await;
    let gateway = Gateway::start(&cluster, "").await;
    let answer = gateway.ask("chat-v2");
    gateway.wait_until_holding("chat", 1).await;
    assert_eq!(gateway.ask("chat").await.unwrap().status(), 200);
    cluster.apply(pod("chat", fake_engine("chat-v2", "").await));
    assert_eq!(answer.await.unwrap().status(), 200);
}

#[tokio::test]
async fn an_adapter_is_routed_to_its_models_pods_and_listed_with_its_root_and_parent() {
    let mut tuned = model("chat");
    tuned["spec"]["adapterNames"] = serde_json::json!(["sql"]);
    let cluster = FakeCluster::with([tuned, pod("chat", fake_engine("sql", "").await)]).await;
    let gateway = Gateway::start(&cluster, "").await;
    assert_eq!(gateway.ask("sql").await.unwrap().status(), 200);
    for (name, parent) in [("chat", None), ("sql", Some("chat"))] {
        let listed = gateway.get(&format!("/v1/models/{name}")).send().await.unwrap();
        let listed: Value = listed.json().await.unwrap();
        assert_eq!(
            (listed["root"].as_str(), listed["parent"].as_str()),
            (Some("fake/model"), parent)
        );
    }
}
