//! The routes beyond chat, completions and embeddings.

use serde_json::{Value, json};

use crate::scripted::{ScriptedEngine, refusal, setup};
use crate::support::{FakeCluster, Gateway, eventually, model, pod};

const RESPONSES: [&str; 3] = [
    "event: response.created\ndata: {}\n\n",
    "event: response.output_text.delta\ndata: {}\n\n",
    "event: response.completed\ndata: {\"usage\":{\"input_tokens\":30,\"output_tokens\":8}}\n\n",
];
const MESSAGES: [&str; 3] = [
    "event: message_start\ndata: {\"usage\":{\"input_tokens\":30,\"output_tokens\":0}}\n\n",
    "event: content_block_delta\ndata: {}\n\n",
    "event: message_delta\ndata: {\"usage\":{\"output_tokens\":8}}\n\nevent: message_stop\ndata: {}\n\n",
];
const STREAMS: [(&str, [&str; 3]); 2] = [("/v1/responses", RESPONSES), ("/v1/messages", MESSAGES)];

fn streamed() -> Value {
    json!({"model": "chat", "stream": true})
}

#[tokio::test]
async fn every_inference_route_wakes_its_model_and_is_held_for_it() {
    let paths = [
        "/detokenize",
        "/tokenize",
        "/v1/messages",
        "/v1/messages/count_tokens",
        "/v1/rerank",
        "/v1/responses",
        "/v1/score",
    ];
    let cluster = FakeCluster::with([model("chat")]).await;
    let gateway = Gateway::start(&cluster, "").await;
    let send = |path| tokio::spawn(gateway.post(path).json(&json!({"model": "chat"})).send());
    let answers = paths.map(send);
    gateway.wait_until_holding("chat", paths.len() as u32).await;
    assert!(gateway.held("chat").await.tokens_in_queue() > 0.0);

    let mut engine = ScriptedEngine::start(1).await;
    cluster.apply(pod("chat", engine.addresses[0]));
    for _ in paths {
        let call = engine.call().await;
        let path = call.uri.to_string();
        call.respond(path);
    }
    for (answer, path) in answers.into_iter().zip(paths) {
        assert_eq!(answer.await.unwrap().unwrap().text().await.unwrap(), path);
    }
}

#[tokio::test]
async fn administrative_routes_are_closed() {
    let (_cluster, gateway, engine) = setup(1, "").await;
    for path in ["/sleep", "/collective_rpc", "/v1/load_lora_adapter", "/v1/responses/r-1/cancel"] {
        let answer = gateway.post(path).json(&streamed()).send().await.unwrap();
        assert_eq!(refusal(answer).await, "404 not_found");
    }
    assert!(engine.is_untouched());
}

#[tokio::test]
async fn usage_and_the_end_of_a_stream_are_read_in_each_dialect() {
    for (path, events) in STREAMS {
        let (_cluster, gateway, mut engine) = setup(1, "").await;
        let answer = tokio::spawn(gateway.post(path).json(&streamed()).send());
        let stream = engine.call().await.stream();
        events.into_iter().for_each(|event| stream.send(event));
        drop(stream);
        assert_eq!(answer.await.unwrap().unwrap().text().await.unwrap(), events.concat());
        eventually("it is counted", async || gateway.metric(&["\"served\""]).await == 1.0).await;
        assert_eq!(gateway.metric(&["key_tokens", "\"prompt\""]).await, 30.0);
        assert_eq!(gateway.metric(&["key_tokens", "\"output\""]).await, 8.0);
    }
}

#[tokio::test]
async fn a_stream_moves_until_its_first_token_and_after_that_ends_with_an_error_event() {
    for (path, [opening, token, _]) in STREAMS {
        let (_cluster, gateway, mut engine) = setup(2, "").await;
        let answer = tokio::spawn(gateway.post(path).json(&streamed()).send());
        engine.call().await.stream().send(opening);
        let stream = engine.call().await.stream();
        [opening, token].into_iter().for_each(|event| stream.send(event));
        drop(stream);
        let text = answer.await.unwrap().unwrap().text().await.unwrap();
        assert!(text.starts_with(&[opening, token, "event: error\n"].concat()), "{text}");
    }
}
