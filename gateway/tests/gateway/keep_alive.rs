//! `--sse-keep-alive`.

use serde_json::json;

use crate::scripted::{DONE, TOKEN, refusal, setup};

const COMMENT: &str = ": keep-alive\n\n";

#[tokio::test]
async fn a_stream_that_waits_gets_comments_and_then_its_answer_or_its_error() {
    let (_cluster, gateway, mut engine) = setup(1, "--sse-keep-alive 10ms").await;
    for is_valid in [true, false] {
        let mut answer = gateway.ask("chat").await.unwrap();
        for _ in 0..3 {
            assert!(answer.chunk().await.unwrap().unwrap().starts_with(COMMENT.as_bytes()));
        }
        let call = engine.call().await;
        let expected = if is_valid {
            let stream = call.stream();
            [TOKEN, DONE].into_iter().for_each(|event| stream.send(event));
            [TOKEN, DONE].concat()
        } else {
            call.reply(400, r#"{"error":{"message":"too long"}}"#);
            "data: {\"error\":{\"message\":\"too long\"}}\n\n".to_owned()
        };
        assert_eq!(answer.text().await.unwrap().trim_start_matches(COMMENT), expected);
    }
}

#[tokio::test]
async fn a_late_refusal_is_an_event_for_a_stream_and_a_status_for_any_other_request() {
    let (_cluster, gateway, _engine) = setup(0, "--sse-keep-alive 10ms --max-queue-wait 1s").await;
    let streamed = gateway.ask("chat");
    let whole = gateway.post("/v1/completions").json(&json!({"model": "chat"})).send().await;
    assert_eq!(refusal(whole.unwrap()).await, "503 queue_timeout");
    let text = streamed.await.unwrap().text().await.unwrap();
    let event = text.trim_start_matches(COMMENT);
    assert!(event.starts_with("data: {\"error\"") && event.contains("queue_timeout"), "{text}");
}
