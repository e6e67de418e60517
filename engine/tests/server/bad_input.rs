//! Each refusal names its cause, and the engine goes on serving.

use serde_json::{Map, Value, json};

use crate::checkpoint::tiny;
use crate::client::{CHAT, COMPLETIONS, refusal};
use crate::process::Engine;

async fn assert_refused(
    engine: &Engine,
    path: &str,
    body: Value,
    code: &str,
    param: &str,
    says: &str,
) {
    let error = refusal(engine.send(path, body).await, 400, code).await;
    assert_eq!((&error["param"], &error["type"]), (&json!(param), &json!("invalid_request_error")));
    assert!(error["message"].as_str().unwrap().contains(says), "{error}");
}

#[tokio::test]
async fn a_body_that_is_malformed_too_deep_or_too_large_is_refused() {
    let engine = Engine::start(tiny(), "").await;
    let send = async |body: String| engine.post(CHAT).body(body).send().await.unwrap();
    for malformed in ["", "{\"messages\": ", "[1]"] {
        refusal(send(malformed.into()).await, 400, "invalid_json").await;
    }
    let deep =
        format!(r#"{{"messages": [{{"content": {}{}}}]}}"#, "[".repeat(99_999), "]".repeat(99_999));
    let error = refusal(send(deep).await, 400, "invalid_value").await;
    assert_eq!(error["message"], "`messages` is nested over 128 levels deep");
    refusal(send(" ".repeat((4 << 20) + 1)).await, 413, "body_too_large").await;
    refusal(send(" ".repeat(12 << 20)).await, 413, "body_too_large").await;
    engine.answer(COMPLETIONS, json!({"prompt": "a"})).await;
}

#[tokio::test]
async fn only_served_names_and_routes_exist() {
    let engine = Engine::start(tiny(), "--served-model-name one org/two").await;
    let unknown = engine.send(COMPLETIONS, json!({"model": "three", "prompt": "a"})).await;
    let error = refusal(unknown, 404, "model_not_found").await;
    assert_eq!(error["message"], "the model `three` is not served here; use one, org/two");
    assert_eq!(
        engine.answer(COMPLETIONS, json!({"model": "org/two", "prompt": "a"})).await["model"],
        "org/two"
    );

    let get = async |path| engine.get(path).send().await.unwrap();
    assert_eq!(get("/v1/models").await.json::<Value>().await.unwrap()["data"][1]["id"], "org/two");
    assert_eq!(get("/v1/models/org/two").await.status(), 200);
    refusal(get("/v1/models/three").await, 404, "model_not_found").await;
    refusal(get("/completions").await, 404, "unknown_route").await;
    refusal(get(COMPLETIONS).await, 405, "method_not_allowed").await;
    let input = json!({"input": "a"});
    assert_refused(&engine, "/v1/embeddings", input, "invalid_value", "model", "not an embedding")
        .await;
}

#[tokio::test]
async fn a_request_beyond_the_context_or_the_kv_cache_is_told_which() {
    for (flags, limit) in [
        ("--max-model-len 64", "the model's context holds 64 tokens"),
        ("--kv-cache-tokens 64", "the KV cache holds 64 tokens"),
    ] {
        let engine = Engine::start(tiny(), flags).await;
        for (body, param) in [
            (json!({"prompt": "a".repeat(65)}), "prompt"),
            (json!({"prompt": "a".repeat(64)}), "prompt"),
            (json!({"prompt": "a".repeat(1 << 20)}), "prompt"),
            (json!({"prompt": "a".repeat(60), "max_tokens": 5}), "max_tokens"),
        ] {
            assert_refused(&engine, COMPLETIONS, body, "context_length_exceeded", param, limit)
                .await;
        }
        let long =
            engine.send(CHAT, json!({"messages": [{"role": "user", "content": "a".repeat(99)}]}));
        let error = refusal(long.await, 400, "context_length_exceeded").await;
        let known_to_clients = "This model's maximum context length is 64 tokens";
        assert!(error["message"].as_str().unwrap().starts_with(known_to_clients), "{error}");
        let fills_it = json!({"prompt": "a".repeat(60), "n": 3, "ignore_eos": true});
        assert_eq!(engine.answer(COMPLETIONS, fills_it).await["usage"]["completion_tokens"], 12);
    }
}

#[tokio::test]
async fn a_value_out_of_range_is_refused_by_name() {
    let engine = Engine::start(tiny(), "").await;
    let schema = |schema| json!({"type": "json_schema", "json_schema": {"schema": schema}});
    let link = |at: usize| (at.to_string(), json!({"$ref": format!("#/$defs/{}", at + 1)}));
    let chain = |links| json!({"$ref": "#/$defs/0", "$defs": Map::from_iter((0..links).map(link))});
    for (param, value, says) in [
        ("prompt", Value::Null, "is required"),
        ("prompt", json!(""), "must not be empty"),
        ("prompt", json!([]), "must not be empty"),
        ("prompt", json!([1, 257]), "token id 257"),
        ("prompt", json!([-1]), "must be a text"),
        ("prompt", json!(vec!["a"; 129]), "may list 128"),
        ("max_tokens", json!(0), "must be from 1"),
        ("n", json!(129), "must be from 1 to 128, got 129"),
        ("temperature", json!("hot"), "invalid type"),
        ("temperature", json!(-1), "got -1"),
        ("top_p", json!(1.5), "got 1.5"),
        ("frequency_penalty", json!(1e99), "from -2 to 2"),
        ("logprobs", json!(21), "from 0 to 20"),
        ("logit_bias", json!({"999": 1}), "token id 999"),
        ("logit_bias", json!({"1": 101}), "-100 to 100"),
        ("stop", json!(["a".repeat(257)]), "1 to 256 bytes"),
        ("stop", json!(vec!["a"; 33]), "32 strings"),
        ("stop_token_ids", json!(vec![1; 1025]), "1024 tokens"),
        ("response_format", json!({"type": "xml"}), "unknown variant"),
        ("response_format", schema(json!({"type": "array", "uniqueItems": true})), "uniqueItems"),
        ("response_format", schema(json!({"$ref": "other.json"})), "cannot be enforced"),
        ("response_format", schema(chain(4999)), "$defs/4999"),
        ("response_format", schema(chain(5000)), "over 10000 values"),
    ] {
        let mut body = json!({"prompt": "a"});
        body[param] = value;
        assert_refused(&engine, COMPLETIONS, body, "invalid_value", param, says).await;
    }
    for (param, value, says) in [
        ("messages", json!([]), "at least one"),
        ("messages", json!([{"content": "a"}]), "`role`"),
        ("top_logprobs", json!(2), "needs `logprobs`"),
        ("tools", json!([{"type": "function"}]), "`name`"),
        ("tools", json!(vec![json!({}); 129]), "128 tools"),
        ("tool_choice", json!("required"), "with `tools`"),
    ] {
        let mut body = json!({"messages": [{"role": "user", "content": "a"}]});
        body[param] = value;
        assert_refused(&engine, CHAT, body, "invalid_value", param, says).await;
    }
    let huge = json!({"prompt": "a", "n": 128, "logprobs": 20, "max_tokens": 19});
    assert_refused(&engine, COMPLETIONS, huge, "invalid_value", "logprobs", "18 tokens").await;
    engine.scrape().await.assert_idle();
}

#[tokio::test]
async fn a_parameter_that_would_change_the_answer_is_refused_and_a_harmless_one_is_not() {
    let engine = Engine::start(tiny(), "").await;
    for (param, value) in
        [("echo", json!(true)), ("best_of", json!(2)), ("guided_regex", json!("a+"))]
    {
        let body = json!({"prompt": "a", param: value});
        assert_refused(&engine, COMPLETIONS, body, "unsupported_parameter", param, "not supported")
            .await;
    }
    let picture = json!({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]});
    assert_refused(&engine, CHAT, picture, "unsupported_parameter", "messages", "not text").await;

    let harmless =
        json!({"prompt": "a", "echo": false, "length_penalty": 1.0, "user": "u", "audio": null});
    engine.answer(COMPLETIONS, harmless).await;
    let record =
        json!({"propertyNames": {"type": "string"}, "additionalProperties": {"type": "string"}});
    for (param, value) in [
        ("reasoning_effort", json!("none")),
        ("reasoning_effort", json!("high")),
        ("functions", json!([])),
        ("function_call", json!("auto")),
        ("extra_body", json!({})),
        ("stop", json!(["END", ""])),
        ("response_format", json!({"type": "json_schema", "json_schema": {"schema": record}})),
        ("response_format", json!({"type": "json_schema", "json_schema": {"name": "any"}})),
    ] {
        engine
            .answer(CHAT, json!({"messages": [{"role": "user"}], "max_tokens": 2, param: value}))
            .await;
    }
}
