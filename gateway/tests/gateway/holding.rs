//! The backlog stays in the gateway until a replica has room. Tests named after a public bug
//! report show that Weir does not have it.

use std::net::SocketAddr;

use futures::future::join_all;
use serde_json::json;
use weir_metrics::{HeldLoad, Reading};

use crate::scripted::{ScriptedEngine, setup};
use crate::support::{FakeCluster, Gateway, client, eventually, fake_engine, model, pod};

/// Takes one request, lets one more wait, and finishes neither while a test lasts.
const STUCK: &str = "--max-num-seqs 1 --step-ms 600000";

async fn engine_metric(engine: SocketAddr, name: &str) -> f64 {
    let text = client().get(format!("http://{engine}/metrics")).send().await.unwrap();
    let text = text.text().await.unwrap();
    let line = text.lines().find(|line| line.starts_with(name)).unwrap();
    line.rsplit(' ').next().unwrap().parse().unwrap()
}

async fn is_whole(answer: reqwest::Response) -> bool {
    answer.status() == 200 && answer.text().await.unwrap().ends_with("data: [DONE]\n\n")
}

#[tokio::test]
async fn requests_to_a_model_at_zero_show_in_its_load_and_are_served_by_its_first_replica() {
    let cluster = FakeCluster::with([model("chat")]).await;
    let gateway = Gateway::start(&cluster, "").await;
    let answers: Vec<_> = (0..50).map(|_| gateway.ask("chat")).collect();
    gateway.wait_until_holding("chat", 50).await;
    let held = gateway.held("chat").await;
    assert_eq!((held.prefill_tokens_in_queue, held.decode_tokens_in_queue), (5000.0, 200.0));
    assert_eq!(gateway.metric(&["weir_gateway_tokens_in_queue"]).await, 5200.0);

    cluster.apply(pod("chat", fake_engine("chat", "--max-num-seqs 8").await));
    for answer in answers {
        assert!(is_whole(answer.await.unwrap()).await);
    }
    eventually("all is over", async || gateway.is_empty("chat").await).await;
}

/// https://github.com/ray-project/ray/issues/18925
#[tokio::test]
async fn ray_18925_a_backlog_behind_two_gateways_moves_to_a_replica_that_starts_later() {
    let stuck = fake_engine("chat", STUCK).await;
    let cluster = FakeCluster::with([model("chat"), pod("chat", stuck)]).await;
    let gateways = [Gateway::start(&cluster, "").await, Gateway::start(&cluster, "").await];
    let answers: Vec<_> = (0..60).map(|n| gateways[n % 2].ask("chat")).collect();
    eventually("the fleet's queue adds up", async || {
        let held: HeldLoad =
            join_all(gateways.iter().map(|g| g.held("chat"))).await.into_iter().sum();
        let in_engine = engine_metric(stuck, "vllm:num_requests_waiting").await;
        held.requests_waiting + in_engine == 59.0
    })
    .await;

    cluster.apply(pod("chat", fake_engine("chat", "").await));
    // The first engine keeps one running and its allowance of five waiting, whoever sent them.
    let served = || answers.iter().filter(|answer| answer.is_finished()).count();
    eventually("the new replica has served the rest", async || served() >= 54).await;
}

/// https://github.com/llm-d/llm-d-autoscaling/issues/769
#[tokio::test]
async fn llm_d_769_abandoned_requests_leave_every_queue() {
    let stuck = fake_engine("chat", STUCK).await;
    let cluster = FakeCluster::with([model("chat"), pod("chat", stuck)]).await;
    let gateway = Gateway::start(&cluster, "").await;
    let answers: Vec<_> = (0..20).map(|_| gateway.ask("chat")).collect();
    eventually("six are in the engine and the rest held", async || {
        let held = gateway.held("chat").await;
        (held.requests_in_flight, held.requests_waiting) == (6.0, 14.0)
    })
    .await;

    answers.iter().for_each(|answer| answer.abort());
    eventually("the gateway is empty", async || gateway.is_empty("chat").await).await;
    assert_eq!(gateway.held("chat").await.counters.unwrap().arrived.requests, 20.0);
    let queued = async || engine_metric(stuck, "vllm:total_tokens_in_queue").await;
    eventually("the engine is empty", async || queued().await == 0.0).await;
    assert_eq!(gateway.metric(&["\"cancelled\""]).await, 20.0);
}

#[tokio::test]
async fn a_disconnect_reaches_the_engine_before_and_after_the_first_byte() {
    let (_cluster, gateway, mut engine) = setup(1, "").await;
    let answer = gateway.ask("chat");
    let call = engine.call().await;
    answer.abort();
    call.abandoned().await;

    let answer = gateway.ask("chat");
    let stream = engine.call().await.stream();
    stream.send("data: {}\n\n");
    drop(answer.await.unwrap());
    stream.abandoned().await;
}

#[tokio::test]
async fn an_engines_429_never_reaches_the_client() {
    let (_cluster, gateway, mut engine) = setup(1, "").await;
    let answer = gateway.ask("chat");
    for _ in 0..5 {
        engine.call().await.reply(429, "full");
    }
    engine.call().await.reply(200, "at last");
    assert_eq!(answer.await.unwrap().text().await.unwrap(), "at last");
    assert_eq!(gateway.metric(&["retries_total"]).await, 0.0);
}

#[tokio::test]
async fn another_engine_is_given_work_as_its_sidecar_reports_room() {
    let mut engine = ScriptedEngine::start(1).await;
    let mut vllm = model("chat");
    vllm["spec"]["engine"] = json!({"type": "VLLM"});
    let running = |requests_running| Some(Reading { requests_running, ..Reading::default() });
    engine.reading.send_replace(running(0.0));
    let cluster = FakeCluster::with([vllm, pod("chat", engine.addresses[0])]).await;
    let gateway = Gateway::start(&cluster, "").await;
    let _answers: Vec<_> = (0..30).map(|_| gateway.ask("chat")).collect();

    let mut calls = Vec::new();
    for in_flight in [8, 16] {
        while calls.len() < in_flight {
            calls.push(engine.call().await);
        }
        gateway.wait_until_holding("chat", 30 - in_flight as u32).await;
        engine.reading.send_replace(running(8.0));
    }
}
