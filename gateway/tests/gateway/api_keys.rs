//! `--api-keys-file`.

use serde_json::Value;
use tempfile::TempDir;

use crate::scripted::{ScriptedEngine, refusal};
use crate::support::{FakeCluster, Gateway, eventually, model, pod};

struct Keyed {
    gateway: Gateway,
    engine: ScriptedEngine,
    folder: TempDir,
    _cluster: FakeCluster,
}

/// In one step, as the kubelet updates a Secret.
fn write_keys(folder: &TempDir, text: &str) {
    std::fs::write(folder.path().join("next"), text).unwrap();
    std::fs::rename(folder.path().join("next"), folder.path().join("keys")).unwrap();
}

async fn keyed() -> Keyed {
    let folder = TempDir::new().unwrap();
    write_keys(&folder, "sk-chat default/chat\nsk-team team/*\n");
    let engine = ScriptedEngine::start(1).await;
    let objects = [model("chat"), model("team/asleep"), pod("chat", engine.addresses[0])];
    let cluster = FakeCluster::with(objects).await;
    let flags = format!("--api-keys-file {}/keys", folder.path().display());
    Keyed { gateway: Gateway::start(&cluster, &flags).await, engine, folder, _cluster: cluster }
}

async fn status_with(gateway: &Gateway, key: &str) -> u16 {
    gateway.get("/v1/models").bearer_auth(key).send().await.unwrap().status().as_u16()
}

#[tokio::test]
async fn a_request_without_the_right_key_queues_nothing_and_wakes_nothing() {
    let Keyed { gateway, .. } = &keyed().await;
    for (request, expected) in [
        (gateway.completion("asleep"), "401 invalid_api_key"),
        (gateway.completion("asleep").bearer_auth("sk-tea"), "401 invalid_api_key"),
        (
            gateway.completion("asleep").header("authorization", "Basic sk-team"),
            "401 invalid_api_key",
        ),
        (gateway.get("/v1/models"), "401 invalid_api_key"),
        (gateway.completion("asleep").bearer_auth("sk-chat"), "404 model_not_found"),
        (gateway.get("/v1/models/asleep").bearer_auth("sk-chat"), "404 model_not_found"),
    ] {
        assert_eq!(refusal(request.send().await.unwrap()).await, expected);
    }
    assert!(gateway.load().await.models.is_empty());
}

#[tokio::test]
async fn a_key_lists_and_uses_its_own_models_and_never_reaches_an_engine() {
    let Keyed { gateway, engine, .. } = &mut keyed().await;
    let listed = gateway.get("/v1/models").bearer_auth("sk-chat").send().await.unwrap();
    let listed: Value = listed.json().await.unwrap();
    assert_eq!(listed["data"].as_array().unwrap().len(), 1);
    assert_eq!(listed["data"][0]["id"], "chat");

    for (header, key) in [("authorization", "Bearer sk-chat"), ("x-api-key", "sk-chat")] {
        let answer = tokio::spawn(gateway.completion("chat").header(header, key).send());
        let call = engine.call().await;
        assert!(!call.headers.contains_key(header));
        call.reply(200, "{}");
        assert_eq!(answer.await.unwrap().unwrap().status(), 200);
    }
}

#[tokio::test]
async fn keys_change_without_a_restart_and_a_broken_file_changes_nothing() {
    let Keyed { gateway, folder, .. } = &keyed().await;
    write_keys(folder, "sk-new *\n");
    eventually("the new key works", async || status_with(gateway, "sk-new").await == 200).await;
    assert_eq!(status_with(gateway, "sk-chat").await, 401);

    write_keys(folder, "sk-newer\n");
    eventually("the fault is logged", async || gateway.log().contains("line 1")).await;
    assert_eq!(status_with(gateway, "sk-new").await, 200);
    assert!(!gateway.log().contains("sk-"));

    write_keys(folder, "");
    eventually("no key works", async || status_with(gateway, "sk-new").await == 401).await;
}

#[test]
fn a_missing_key_file_stops_the_gateway_rather_than_leaving_it_open() {
    let folder = TempDir::new().unwrap();
    let mut gateway = std::process::Command::new(env!("CARGO_BIN_EXE_weir-gateway"));
    let ended = gateway.env_clear().arg("--api-keys-file").arg(folder.path().join("keys"));
    let ended = ended.output().unwrap();
    assert!(!ended.status.success());
    assert!(String::from_utf8_lossy(&ended.stderr).contains("cannot use the API keys in"));
}
