//! Each stated limit, and its refusal.

use std::convert::Infallible;

use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::scripted::{refusal, setup};
use crate::support::{FakeCluster, Gateway, eventually, fake_engine, model, pod};

/// `busy` has no replica, and `calm` has one.
async fn two_models(flags: &str) -> (FakeCluster, Gateway) {
    let calm = pod("calm", fake_engine("calm", "").await);
    let cluster = FakeCluster::with([model("busy"), model("calm"), calm]).await;
    let gateway = Gateway::start(&cluster, flags).await;
    (cluster, gateway)
}

async fn refusal_to_retry(response: reqwest::Response) -> String {
    let seconds: u32 = response.headers()["retry-after"].to_str().unwrap().parse().unwrap();
    assert!((1..=30).contains(&seconds));
    refusal(response).await
}

#[tokio::test]
async fn a_queue_full_of_tokens_answers_429_until_a_place_is_given_up() {
    let (_cluster, gateway) = two_models("--max-queue-tokens 350").await;
    let held: Vec<_> = (0..3).map(|_| gateway.ask("busy")).collect();
    gateway.wait_until_holding("busy", 3).await;
    assert_eq!(refusal_to_retry(gateway.ask("busy").await.unwrap()).await, "429 queue_full");
    assert_eq!(gateway.metric(&["busy", "\"queue_full\""]).await, 1.0);
    assert_eq!(gateway.ask("calm").await.unwrap().status(), 200);

    held[0].abort();
    gateway.wait_until_holding("busy", 2).await;
    let _admitted = gateway.ask("busy");
    gateway.wait_until_holding("busy", 3).await;
}

#[tokio::test]
async fn a_request_larger_than_the_token_limit_may_still_wake_a_model() {
    let (_cluster, gateway) = two_models("--max-queue-tokens 10").await;
    let _held = gateway.ask("busy");
    gateway.wait_until_holding("busy", 1).await;
}

#[tokio::test]
async fn one_models_backlog_stops_at_half_the_memory_and_leaves_the_rest_to_others() {
    // A request is charged 16 KiB and its body, so the half holds four.
    let (_cluster, gateway) = two_models("--max-queue-bytes 150000").await;
    let _held: Vec<_> = (0..4).map(|_| gateway.ask("busy")).collect();
    gateway.wait_until_holding("busy", 4).await;
    assert_eq!(refusal_to_retry(gateway.ask("busy").await.unwrap()).await, "429 queue_full");
    assert_eq!(gateway.ask("calm").await.unwrap().status(), 200);
}

#[tokio::test]
async fn requests_that_fill_the_memory_get_the_next_one_503_until_their_answers_begin() {
    let (_cluster, gateway, mut engine) = setup(1, "--max-queue-bytes 20000").await;
    let first = gateway.ask("chat");
    let stream = engine.call().await.stream();
    assert_eq!(refusal_to_retry(gateway.ask("chat").await.unwrap()).await, "503 overloaded");

    stream.send("data: {}\n\n");
    let _streaming = first.await.unwrap();
    let _second = gateway.ask("chat");
    engine.call().await;
}

#[tokio::test]
async fn a_request_held_for_too_long_gets_503() {
    let (_cluster, gateway) = two_models("--max-queue-wait 100ms").await;
    assert_eq!(refusal_to_retry(gateway.ask("busy").await.unwrap()).await, "503 queue_timeout");
    assert_eq!(gateway.held("busy").await.tokens_in_queue(), 0.0);
    assert_eq!(gateway.metric(&["busy", "\"timed_out\""]).await, 1.0);
}

#[tokio::test]
async fn an_oversized_body_gets_413_whether_or_not_it_gives_its_length() {
    let (_cluster, gateway) = two_models("--max-body-bytes 1000").await;
    let body = json!({"model": "calm", "prompt": "x".repeat(1000)}).to_string();
    let chunked = futures::stream::iter([Ok::<_, Infallible>(body.clone())]);
    for body in [body.into(), reqwest::Body::wrap_stream(chunked)] {
        let answer = gateway.post("/v1/completions").body::<reqwest::Body>(body).send().await;
        assert_eq!(refusal(answer.unwrap()).await, "413 body_too_large");
    }
}

#[tokio::test]
async fn a_client_that_reads_only_after_sending_a_huge_body_still_sees_the_413() {
    const LENGTH: usize = 20 << 20;
    let (_cluster, gateway) = two_models("").await;
    let mut socket = TcpStream::connect(gateway.address).await.unwrap();
    let head = format!("POST /v1/completions HTTP/1.1\r\ncontent-length: {LENGTH}\r\n\r\n");
    socket.write_all(head.as_bytes()).await.unwrap();
    socket.write_all(&vec![b' '; LENGTH]).await.unwrap();
    let mut status = [0; 12];
    socket.read_exact(&mut status).await.unwrap();
    assert_eq!(&status, b"HTTP/1.1 413");
}

#[tokio::test]
async fn a_body_that_stalls_gets_408() {
    let (_cluster, gateway) = two_models("--body-timeout 100ms").await;
    let mut socket = TcpStream::connect(gateway.address).await.unwrap();
    let request = "POST /v1/completions HTTP/1.1\r\nhost: x\r\ncontent-length: 99\r\n\r\n{";
    socket.write_all(request.as_bytes()).await.unwrap();
    let mut answer = String::new();
    socket.read_to_string(&mut answer).await.unwrap();
    assert!(answer.starts_with("HTTP/1.1 408") && answer.contains("body_timeout"), "{answer}");
}

#[tokio::test]
async fn a_connection_over_the_limit_gets_503_and_the_admin_port_still_answers() {
    let (_cluster, gateway) = two_models("--max-connections 2").await;
    let held = [gateway.ask("busy"), gateway.ask("busy")];
    gateway.wait_until_holding("busy", 2).await;
    let refused = gateway.get("/health").send().await.unwrap();
    assert_eq!(refusal_to_retry(refused).await, "503 too_many_connections");

    held[0].abort();
    let admitted = async || gateway.get("/health").send().await.is_ok_and(|r| r.status() == 200);
    eventually("there is room again", admitted).await;
}

#[tokio::test]
async fn large_uploads_that_stall_leave_room_for_a_small_request() {
    const LENGTH: usize = 1 << 20;
    let (_cluster, gateway) = two_models("--max-queue-bytes 8000000").await;
    let head = format!("POST /v1/completions HTTP/1.1\r\ncontent-length: {LENGTH}\r\n\r\n");
    let mut stalled = Vec::new();
    for _ in 0..12 {
        let mut socket = TcpStream::connect(gateway.address).await.unwrap();
        socket.write_all(&[head.as_bytes(), &vec![b' '; LENGTH - 1]].concat()).await.unwrap();
        stalled.push(socket);
    }
    let refused = async || gateway.metric(&["refusals", "overloaded"]).await >= 5.0;
    eventually("the large ones have what they may", refused).await;
    let body = json!({"model": "calm", "prompt": vec![7; 2000], "user": "x".repeat(100_000)});
    assert_eq!(gateway.post("/v1/completions").json(&body).send().await.unwrap().status(), 200);
}

#[tokio::test]
async fn a_client_that_sent_more_than_its_request_leaves_the_queue_when_it_goes() {
    let (_cluster, gateway) = two_models("").await;
    let request = "POST /v1/completions HTTP/1.1\r\ncontent-length: 16\r\n\r\n{\"model\":\"busy\"}";
    for more in ["\r\n", request] {
        let mut socket = TcpStream::connect(gateway.address).await.unwrap();
        socket.write_all([request, more].concat().as_bytes()).await.unwrap();
        gateway.wait_until_holding("busy", 1).await;
        drop(socket);
        gateway.wait_until_holding("busy", 0).await;
    }
}

#[tokio::test]
async fn an_answer_with_large_headers_is_not_run_again_and_the_error_names_the_flag() {
    for (flags, status) in [("", 502), ("--max-response-header-bytes 8192", 200)] {
        let (_cluster, gateway, mut engine) = setup(3, flags).await;
        let answer = gateway.ask("chat");
        engine.call().await.respond(([("set-cookie", "a".repeat(4000))], "--max-response-header"));
        let answer = answer.await.unwrap();
        assert_eq!(answer.status(), status);
        assert!(answer.text().await.unwrap().contains("--max-response-header"));
        assert!(engine.is_untouched());
    }
}

#[tokio::test]
async fn a_compressed_body_is_refused_by_name() {
    let (_cluster, gateway) = two_models("").await;
    let request = gateway.post("/v1/completions").header("content-encoding", "gzip");
    let answer = request.body(vec![0x1f, 0x8b]).send().await.unwrap();
    assert_eq!(answer.status(), 400);
    assert!(answer.text().await.unwrap().contains("gzip"));
}
