//! Replicas that fail or leave, and the gateway's own end.

use serde_json::json;
use tokio::net::{TcpSocket, TcpStream};

use crate::scripted::{Call, DONE, TOKEN, refusal, setup};
use crate::support::{FakeCluster, Gateway, eventually, fake_engine, model, pod};

#[tokio::test]
async fn a_request_goes_elsewhere_when_a_replica_fails_before_the_first_byte() {
    let failures: [fn(Call); 4] = [
        |call| call.stream().cut(),
        |call| call.stream().send("data: {\"error\":{}}\n\n"),
        |call| call.reply(500, "broken"),
        |call| call.reply(503, "draining"),
    ];
    for fail in failures {
        let (_cluster, gateway, mut engine) = setup(2, "").await;
        let answer = tokio::spawn(gateway.completion("chat").header("x-request-id", "r-1").send());
        let first = engine.call().await;
        let failed = first.replica;
        fail(first);
        let second = engine.call().await;
        assert_ne!(second.replica, failed);
        second.reply(200, "whole");
        assert_eq!(answer.await.unwrap().unwrap().text().await.unwrap(), "whole");
        assert_eq!(gateway.metric(&["retries_total"]).await, 1.0);
        assert!(gateway.log().contains("r-1"), "{}", gateway.log());
    }
}

#[tokio::test]
async fn a_replica_that_refuses_connections_costs_no_request() {
    // Bound, so that nothing else takes the port, but not listening.
    let dead = TcpSocket::new_v4().unwrap();
    dead.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let cluster = FakeCluster::with([model("chat"), pod("chat", dead.local_addr().unwrap())]).await;
    let gateway = Gateway::start(&cluster, "").await;
    let answer = gateway.ask("chat");
    eventually("it was tried often", async || gateway.metric(&["retries_total"]).await > 3.0).await;
    cluster.apply(pod("chat", fake_engine("chat", "").await));
    assert_eq!(answer.await.unwrap().status(), 200);
}

#[tokio::test]
async fn a_request_that_breaks_every_replica_is_tried_three_times() {
    let (_cluster, gateway, mut engine) = setup(5, "").await;
    let answer = gateway.ask("chat");
    engine.call().await.stream().cut();
    engine.call().await.reply(503, "the device failed");
    engine.call().await.stream().cut();
    assert_eq!(refusal(answer.await.unwrap()).await, "502 replica_failed");
    assert!(engine.is_untouched());
}

#[tokio::test]
async fn a_lone_replica_that_keeps_answering_503_costs_no_request() {
    let (_cluster, gateway, mut engine) = setup(1, "").await;
    let answer = gateway.ask("chat");
    for _ in 0..3 {
        engine.call().await.reply(503, "loading");
    }
    engine.call().await.reply(200, "whole");
    assert_eq!(answer.await.unwrap().text().await.unwrap(), "whole");
}

#[tokio::test]
async fn a_server_error_that_a_second_replica_repeats_reaches_the_client() {
    let (_cluster, gateway, mut engine) = setup(3, "").await;
    let answer = gateway.ask("chat");
    engine.call().await.reply(500, "bad template");
    engine.call().await.reply(500, "bad template");
    assert_eq!(answer.await.unwrap().text().await.unwrap(), "bad template");
}

#[tokio::test]
async fn a_stream_that_a_replica_cuts_ends_with_an_error_event_and_is_not_repeated() {
    let (_cluster, gateway, mut engine) = setup(2, "").await;
    let answer = gateway.ask("chat");
    let stream = engine.call().await.stream();
    stream.send(TOKEN);
    let answer = answer.await.unwrap();
    stream.cut();
    let text = answer.text().await.unwrap();
    assert!(text.starts_with(TOKEN) && text.contains(r#""code":"replica_failed""#), "{text}");
    assert!(engine.is_untouched());
    eventually("it is counted", async || gateway.metric(&["\"failed\""]).await == 1.0).await;
}

#[tokio::test]
async fn a_stream_that_ends_without_its_last_event_is_an_error_with_no_half_event_before_it() {
    let (_cluster, gateway, mut engine) = setup(1, "").await;
    for rest in ["", "data: {\"cho"] {
        let answer = gateway.ask("chat");
        let stream = engine.call().await.stream();
        [TOKEN, rest].into_iter().for_each(|piece| stream.send(piece));
        drop(stream);
        let text = answer.await.unwrap().text().await.unwrap();
        let event = text.strip_prefix(TOKEN).unwrap().strip_prefix("data: ").unwrap();
        let event: serde_json::Value = serde_json::from_str(event).unwrap();
        assert_eq!(event["error"]["code"], "replica_failed");
    }
    eventually("they are counted", async || gateway.metric(&["\"failed\""]).await == 2.0).await;
    assert_eq!(gateway.metric(&["\"served\""]).await, 0.0);
}

#[tokio::test]
async fn busy_in_any_engines_form_is_held_however_often_it_is_said() {
    const SGLANG_EVENT: &str =
        "data: {\"error\":{\"message\":\"The request queue is full.\",\"code\":503}}\n\n";
    let forms: [fn(Call); 3] = [
        |call| call.stream().send(SGLANG_EVENT),
        |call| call.reply(503, r#"{"object":"error","message":"queue is full","code":503}"#),
        |call| call.reply(429, r#"{"error":"Model is overloaded"}"#),
    ];
    let (_cluster, gateway, mut engine) = setup(4, "").await;
    for busy in forms {
        let answer = gateway.ask("chat");
        for _ in 0..5 {
            busy(engine.call().await);
        }
        engine.call().await.reply(200, "whole");
        assert_eq!(answer.await.unwrap().text().await.unwrap(), "whole");
    }
    assert_eq!(gateway.metric(&["retries_total"]).await, 0.0);
}

#[tokio::test]
async fn a_request_that_engines_always_refuse_holds_up_nobody() {
    let (_cluster, gateway, mut engine) = setup(1, "").await;
    let refused = tokio::spawn(gateway.completion("chat").header("x-request-id", "bad").send());
    for _ in 0..2 {
        engine.call().await.reply(429, "{}");
    }
    tokio::spawn(async move {
        loop {
            let call = engine.call().await;
            let status = if call.headers["x-request-id"] == "bad" { 429 } else { 200 };
            call.reply(status, "{}");
        }
    });
    for _ in 0..20 {
        assert_eq!(gateway.ask("chat").await.unwrap().status(), 200);
    }
    assert!(!refused.is_finished());
}

/// https://github.com/volcano-sh/kthena/issues/1589
#[tokio::test]
async fn kthena_1589_a_draining_replica_finishes_its_stream_and_gets_nothing_new() {
    let (cluster, gateway, mut engine) = setup(1, "").await;
    let answer = gateway.ask("chat");
    let stream = engine.call().await.stream();
    stream.send(TOKEN);

    let mut draining = pod("chat", engine.addresses[0]);
    draining["metadata"]["deletionTimestamp"] = json!("2026-01-02T00:00:00Z");
    cluster.apply(draining);
    // Pods are seen in order, so an answer from this one shows that the other was seen too.
    cluster.apply(pod("witness", fake_engine("witness", "").await));
    cluster.apply(model("witness"));
    eventually("the news is in", async || gateway.ask("witness").await.unwrap().status() == 200)
        .await;

    let _held = gateway.ask("chat");
    gateway.wait_until_holding("chat", 1).await;
    stream.send("data: [DONE]\n\n");
    drop(stream);
    assert_eq!(answer.await.unwrap().text().await.unwrap(), "data: {}\n\ndata: [DONE]\n\n");
    assert!(engine.is_untouched());
}

/// https://github.com/ai-dynamo/dynamo/issues/13559
#[tokio::test]
async fn dynamo_13559_unstarted_work_of_a_replica_that_stops_waits_for_the_next() {
    let (cluster, gateway, mut engine) = setup(1, "").await;
    let answer = gateway.ask("chat");
    let call = engine.call().await;
    cluster.delete(pod("chat", engine.addresses[0]));
    call.reply(503, "shutting down");
    cluster.apply(pod("chat", fake_engine("chat", "").await));
    tokio::spawn(async move {
        loop {
            engine.call().await.reply(503, "shutting down");
        }
    });
    assert!(answer.await.unwrap().text().await.unwrap().ends_with("data: [DONE]\n\n"));
}

#[tokio::test]
async fn on_sigterm_the_gateway_finishes_its_streams_and_its_backlog_and_reports_them_meanwhile() {
    let (cluster, mut gateway, mut engine) = setup(1, "").await;
    cluster.apply(model("asleep"));
    let listed = async || gateway.get("/v1/models/asleep").send().await.unwrap().status() == 200;
    eventually("the Model is listed", listed).await;
    let (streaming, held) = (gateway.ask("chat"), gateway.ask("asleep"));
    let stream = engine.call().await.stream();
    stream.send(TOKEN);
    gateway.wait_until_holding("asleep", 1).await;

    gateway.terminate();
    eventually("it stops accepting", async || TcpStream::connect(gateway.address).await.is_err())
        .await;
    assert_eq!(gateway.held("asleep").await.requests_waiting, 1.0);

    cluster.apply(pod("asleep", fake_engine("asleep", "").await));
    assert!(held.await.unwrap().text().await.unwrap().ends_with("data: [DONE]\n\n"));
    stream.send(DONE);
    drop(stream);
    assert_eq!(streaming.await.unwrap().text().await.unwrap(), [TOKEN, DONE].concat());
    assert!(gateway.process.wait().await.unwrap().success());
}
