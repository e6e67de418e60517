//! A device that fails or hangs, and clients that are too slow or too many.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::*;

async fn assert_failed(client: &Client, cause: &str) {
    let health = refusal(client.get("/health").send().await.unwrap(), 503, "engine_failed").await;
    assert!(health["message"].as_str().unwrap().contains(cause), "{health}");
    refusal(client.send(COMPLETIONS, completion(1, 5, 5)).await, 503, "engine_failed").await;
    client.scrape().await.assert_idle();
}

#[tokio::test]
async fn a_device_error_fails_running_and_waiting_requests_and_the_health_check() {
    let (client, steps) = Fixture::default().gated().await;
    let running = client.stream(COMPLETIONS, completion(1, 5, 5)).await;
    let fail = async {
        steps.send(Ok(u32::from(b'a'))).unwrap();
        client.wait_for("vllm:num_requests_running", 1.0).await;
        client.wait_for("weir_tokens_in_queue decode", 5.0).await;
        assert_eq!(client.get("/health").send().await.unwrap().status(), 200);
        steps.send(Err(Error::Device("an illegal address".into()))).unwrap();
    };
    let (waiting, ()) = tokio::join!(client.send(COMPLETIONS, completion(2, 5, 5)), fail);

    refusal(waiting, 503, "engine_failed").await;
    let running = events(running).await;
    assert_eq!(joined(&running, "/choices/0/text"), "a");
    assert_eq!(joined(&running, "/error/code"), "engine_failed");
    assert_failed(&client, "an illegal address").await;
    client.scrape().await.assert(&[("vllm:request_success_total error", 2)]);
}

#[tokio::test]
async fn a_panic_in_the_loop_is_a_failure_like_any_other() {
    let client = Fixture::default().serve(|| panic!("planted by a test")).await;
    refusal(client.send(COMPLETIONS, completion(1, 5, 5)).await, 503, "engine_failed").await;
    assert_failed(&client, "panicked").await;
}

#[tokio::test]
async fn a_hung_step_fails_the_health_check_but_an_idle_loop_does_not() {
    let step_timeout = Duration::from_millis(50);
    let (client, _steps) = Fixture { step_timeout, ..Fixture::default() }.gated().await;
    tokio::time::sleep(step_timeout * 4).await;
    assert_eq!(client.get("/health").send().await.unwrap().status(), 200);

    refusal(client.send(COMPLETIONS, completion(1, 5, 5)).await, 503, "engine_failed").await;
    assert_failed(&client, "--step-timeout").await;
}

#[tokio::test]
async fn a_body_that_stops_arriving_is_answered_408() {
    let intake = Intake::with_limits(1, 1000, Duration::from_millis(50));
    let client = Fixture { intake, ..Fixture::default() }.saying("").await;
    let mut socket = TcpStream::connect(&client.address).await.unwrap();
    let start = "POST /v1/completions HTTP/1.1\r\nhost: test\r\ncontent-length: 99\r\n\r\n{";
    socket.write_all(start.as_bytes()).await.unwrap();
    let mut answer = String::new();
    socket.read_to_string(&mut answer).await.unwrap();
    assert!(answer.starts_with("HTTP/1.1 408") && answer.contains("body_timeout"), "{answer}");
}

#[tokio::test]
async fn bodies_beyond_the_shared_budget_are_answered_429_and_the_budget_comes_back() {
    let intake = Intake::with_limits(1, 1000, DEADLINE);
    let client = Fixture { intake, ..Fixture::default() }.saying("").await;
    refusal(client.send(COMPLETIONS, completion(1, 600, 1)).await, 429, "queue_full").await;
    for _ in 0..3 {
        client.answer(COMPLETIONS, completion(1, 400, 1)).await;
    }
}
