//! Tenants and tiers. Turns are counted, and not timed.

use std::io::Write;

use reqwest::{RequestBuilder, Response};
use serde_json::json;
use tempfile::NamedTempFile;
use tokio::task::JoinHandle;

use crate::scripted::{refusal, setup};
use crate::support::{FakeCluster, Gateway, eventually, fake_engine, model, pod};

const KEYS: &str = "\
sk-search * name=search weight=3
sk-batch * name=batch tier=flex
sk-plain *
";

async fn keyed(cluster: &FakeCluster, flags: &str) -> (Gateway, NamedTempFile) {
    let mut keys = NamedTempFile::new().unwrap();
    keys.write_all(KEYS.as_bytes()).unwrap();
    let flags = format!("--api-keys-file {} {flags}", keys.path().display());
    (Gateway::start(cluster, &flags).await, keys)
}

fn send_many(count: usize, request: impl Fn() -> RequestBuilder) -> Vec<JoinHandle<Response>> {
    let spawn = |sent: RequestBuilder| tokio::spawn(async { sent.send().await.unwrap() });
    (0..count).map(|_| spawn(request())).collect()
}

#[tokio::test]
async fn a_light_key_passes_600_requests_of_another_through_either_of_two_gateways() {
    let engine = fake_engine("chat", "--step-ms 100 --max-num-seqs 8").await;
    let cluster = FakeCluster::with([model("chat"), pod("chat", engine)]).await;
    let ((first, _keys), (second, _same)) = (keyed(&cluster, "").await, keyed(&cluster, "").await);
    let heavy = send_many(600, || first.completion("chat").bearer_auth("sk-search"));
    let begun = || heavy.iter().filter(|answer| answer.is_finished()).count();
    // Until its first refusals are back, a gateway offers more than an engine takes.
    let all_came = async || {
        let held = first.held("chat").await;
        held.counters.is_some_and(|it| it.arrived.requests == 600.0)
            && held.requests_in_flight < 24.0
    };
    eventually("the backlog is there", all_came).await;

    for gateway in [&first, &second] {
        let before = begun();
        let light = gateway.completion("chat").bearer_auth("sk-plain").send().await.unwrap();
        assert_eq!(light.status(), 200);
        assert!(begun() < 500, "the backlog was gone");
        assert!(begun() - before <= 5 * 8, "{} went first", begun() - before);
    }
}

#[tokio::test]
async fn backlogged_keys_get_work_in_the_ratio_of_their_weights() {
    let cluster = FakeCluster::with([model("chat")]).await;
    let (gateway, _keys) = keyed(&cluster, "").await;
    let as_key = |key| send_many(300, || gateway.completion("chat").bearer_auth(key));
    let answers = ["sk-search", "sk-plain"].map(as_key);
    gateway.wait_until_holding("chat", 600).await;

    cluster.apply(pod("chat", fake_engine("chat", "--step-ms 20 --max-num-seqs 8").await));
    let begun = |key: usize| answers[key].iter().filter(|it| it.is_finished()).count() as f64;
    eventually("half have begun", async || begun(0) + begun(1) >= 300.0).await;
    let ratio = begun(0) / begun(1);
    assert!((2.7..3.3).contains(&ratio), "{ratio}");
}

#[tokio::test]
async fn a_full_queue_refuses_the_tenant_that_holds_most_and_not_the_newcomer() {
    let (cluster, gateway, _engine) = setup(0, "").await;
    let greedy =
        json!({"model": "chat", "prompt": "x", "max_tokens": 1e6 as u32, "ignore_eos": true});
    let as_greedy = || gateway.post("/v1/completions").header("weir-tenant", "a").json(&greedy);
    let mut held = send_many(30, as_greedy);
    gateway.wait_until_holding("chat", 30).await;
    assert_eq!(refusal(as_greedy().send().await.unwrap()).await, "429 queue_full");

    let large = json!({"model": "chat", "prompt": vec![7; 100_000], "max_tokens": 1});
    let light = send_many(1, || gateway.post("/v1/completions").json(&large)).remove(0);
    let (refused, ..) = futures::future::select_all(&mut held).await;
    assert_eq!(refusal(refused.unwrap()).await, "429 queue_full");

    held.iter().for_each(JoinHandle::abort);
    let room = "--max-model-len 200000 --kv-cache-tokens 200000 --prefill-token-us 0";
    cluster.apply(pod("chat", fake_engine("chat", room).await));
    assert_eq!(light.await.unwrap().status(), 200);
}

#[tokio::test]
async fn a_keys_tier_stands_and_its_use_is_counted_under_its_name_alone() {
    let cluster = FakeCluster::with([model("chat")]).await;
    let (gateway, _keys) = keyed(&cluster, "").await;
    let asked = [("sk-batch", "priority"), ("sk-search", "flex"), ("sk-plain", "a-new-tier")];
    let answers = asked.map(|(key, tier)| {
        let body =
            json!({"model": "chat", "prompt": vec![7; 50], "max_tokens": 4, "service_tier": tier});
        let request = gateway.post("/v1/completions").header("weir-tenant", "claimed");
        tokio::spawn(request.bearer_auth(key).json(&body).send())
    });
    gateway.wait_until_holding("chat", 3).await;
    assert_eq!(gateway.held("chat").await.flex.unwrap().waiting.requests, 2.0);

    cluster.apply(pod("chat", fake_engine("chat", "").await));
    for answer in answers {
        answer.await.unwrap().unwrap().error_for_status().unwrap().text().await.unwrap();
    }
    eventually("they are counted", async || gateway.metric(&["\"served\""]).await == 3.0).await;
    for [key, tier] in [["batch", "flex"], ["search", "flex"], ["unnamed", "default"]] {
        let (key, tier) = (&format!("key=\"{key}\""), &format!("tier=\"{tier}\""));
        assert_eq!(gateway.metric(&["key_requests", key, tier]).await, 1.0);
        assert_eq!(gateway.metric(&["key_tokens", key, tier]).await, 54.0);
        assert!(gateway.metric(&["key_wait", key, tier]).await > 0.0);
    }
    let metrics = gateway.admin("/metrics").await.text().await.unwrap();
    assert!(!metrics.contains("claimed") && !metrics.contains("sk-"));
}
