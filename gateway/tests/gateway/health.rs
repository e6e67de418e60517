//! Replicas that fail at once, or hang, while they are Ready.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use futures::{StreamExt, stream};
use serde_json::json;

use crate::scripted::{Call, DONE, ScriptedEngine, TOKEN, refusal, setup};
use crate::support::{FakeCluster, Gateway, eventually, fake_engine, model, pod};

/// Sends them eight at a time.
async fn failures_among(requests: usize, gateway: &Gateway) -> usize {
    let ask = async |_| gateway.ask("chat").await.unwrap().text().await.unwrap();
    let answers = stream::iter(0..requests).map(ask).buffer_unordered(8);
    answers.filter(|text| std::future::ready(!text.ends_with(DONE))).count().await
}

/// Four replicas take their time, so the broken ones always look the idlest.
async fn broken_replicas_are_ejected_and_come_back(broken: usize, fail: fn(Call)) {
    let mut engine = ScriptedEngine::start(broken).await;
    let mut addresses = engine.addresses.clone();
    for _ in 0..4 {
        addresses.push(fake_engine("chat", "--step-ms 10").await);
    }
    let pods = addresses.into_iter().map(|address| pod("chat", address));
    let cluster = FakeCluster::with(pods.chain([model("chat")])).await;
    let gateway = Gateway::start(&cluster, "").await;
    let is_mended = Arc::new(AtomicBool::new(false));
    let is_sound = is_mended.clone();
    tokio::spawn(async move {
        loop {
            let call = engine.call().await;
            if is_sound.load(Relaxed) { call.stream().send(DONE) } else { fail(call) }
        }
    });

    let failed = failures_among(300, &gateway).await;
    assert!(failed <= 15, "{failed} of 300 failed");
    let has_ejected = async |count: usize| {
        failures_among(8, &gateway).await;
        gateway.metric(&["replicas_ejected"]).await == count as f64
    };
    eventually("they are ejected", async || has_ejected(broken).await).await;
    assert_eq!(gateway.load().await.ejected["default/chat"].len(), broken);

    is_mended.store(true, Relaxed);
    eventually("they have served again", async || has_ejected(0).await).await;
}

#[tokio::test]
async fn a_replica_that_fails_at_once_does_not_take_the_traffic() {
    let fails_after_a_token = |call: Call| {
        call.stream().send("data: {}\n\ndata: {\"error\":{\"code\":\"corrupted_output\"}}\n\n");
    };
    tokio::join!(
        broken_replicas_are_ejected_and_come_back(1, |call| call.reply(500, "broken")),
        broken_replicas_are_ejected_and_come_back(2, |call| call.reply(500, "broken")),
        broken_replicas_are_ejected_and_come_back(1, |call| call.reply(404, "no such model")),
        broken_replicas_are_ejected_and_come_back(1, fails_after_a_token),
        broken_replicas_are_ejected_and_come_back(2, |call| call.reply(503, "broken")),
        broken_replicas_are_ejected_and_come_back(2, |call| call.stream().cut()),
    );
}

#[tokio::test]
async fn bad_requests_eject_no_replica() {
    let (_cluster, gateway, mut engine) = setup(3, "").await;
    for status in [400, 500, 200].repeat(10) {
        let answer = gateway.ask("chat");
        for _ in 0..if status == 500 { 2 } else { 1 } {
            engine.call().await.reply(status, "{}");
        }
        assert_eq!(answer.await.unwrap().status(), status);
        assert_eq!(gateway.metric(&["replicas_ejected"]).await, 0.0);
    }
}

#[tokio::test]
async fn a_request_with_no_byte_leaves_a_replica_that_loses_ready_but_not_one_that_drains() {
    for is_draining in [false, true] {
        let (cluster, gateway, mut engine) = setup(1, "").await;
        let answer = gateway.ask("chat");
        let call = engine.call().await;
        let mut unready = pod("chat", engine.addresses[0]);
        unready["status"]["conditions"][0]["status"] = json!("False");
        if is_draining {
            unready["metadata"]["deletionTimestamp"] = json!("2026-01-02T00:00:00Z");
        }
        cluster.apply(unready);
        let mut next = ScriptedEngine::start(1).await;
        cluster.apply(pod("chat", next.addresses[0]));

        let call = if is_draining {
            // Pods are seen in order, so a call to the second shows that the first was seen.
            let mut others = Vec::new();
            eventually("the news is in", async || {
                others.push(gateway.ask("chat"));
                !next.is_untouched()
            })
            .await;
            call
        } else {
            call.abandoned().await;
            next.call().await
        };
        call.reply(200, "whole");
        assert_eq!(answer.await.unwrap().text().await.unwrap(), "whole");
    }
}

#[tokio::test]
async fn a_request_on_replicas_that_never_answer_ends() {
    // The time on a replica is not time in the queue.
    let flags = "--stream-idle-timeout 2s --response-timeout 2s --max-queue-wait 1900ms";
    let (_cluster, gateway, _engine) = setup(6, flags).await;
    let send = |stream: bool| {
        gateway.post("/v1/completions").json(&json!({"model": "chat", "stream": stream})).send()
    };
    for answer in futures::future::join_all([true, false].map(send)).await {
        assert_eq!(refusal(answer.unwrap()).await, "502 replica_failed");
    }
}

#[tokio::test]
async fn an_engines_comments_are_no_sign_of_life_before_a_token_or_after_one() {
    let (_cluster, gateway, mut engine) = setup(2, "--stream-idle-timeout 2s").await;
    let answer = gateway.ask("chat");
    engine.call().await.stream().only_comment().await;
    let stream = engine.call().await.stream();
    stream.send(TOKEN);
    stream.only_comment().await;
    assert!(answer.await.unwrap().text().await.unwrap().contains("replica_failed"));
}

#[tokio::test]
async fn a_stream_that_falls_silent_ends_with_an_error_and_lets_the_gateway_stop() {
    let (_cluster, mut gateway, mut engine) = setup(1, "--stream-idle-timeout 10s").await;
    let answer = gateway.ask("chat");
    let stream = engine.call().await.stream();
    stream.send(TOKEN);
    let answer = answer.await.unwrap();
    gateway.terminate();
    assert!(answer.text().await.unwrap().contains("replica_failed"));
    assert!(gateway.process.wait().await.unwrap().success());
}
