//! Real weights, against what transformers and sentence-transformers gave for them.

use std::path::PathBuf;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::client::{CHAT, COMPLETIONS, Scrape, refusal};
use crate::process::{Engine, command, last_words};

const SMOLLM: &str = "SmolLM2-135M-Instruct";

fn model(name: &str) -> PathBuf {
    let variable = |name| std::env::var_os(name).map(PathBuf::from);
    let cache = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    let weir = variable("WEIR_CACHE").or_else(|| Some(cache?.join("weir")));
    let folder = weir.map(|weir| weir.join("models").join(name)).filter(|folder| folder.is_dir());
    folder.unwrap_or_else(|| panic!("{name} is missing: run `make test-rust`"))
}

fn cases(fixture: &str) -> Vec<Value> {
    serde_json::from_str::<Value>(fixture).unwrap()["cases"].as_array().unwrap().clone()
}

fn greedy_cases() -> Vec<Value> {
    let cases = cases(include_str!("../fixtures/smollm2-greedy.json"));
    assert!(cases.len() >= 8);
    cases
}

fn greedy() -> Value {
    json!({"temperature": 0, "max_tokens": 24, "ignore_eos": true, "return_token_ids": true})
}

/// Sends every prompt at once, as token ids.
async fn assert_greedy_together(engine: &Engine) -> Scrape {
    let (cases, mut request) = (greedy_cases(), greedy());
    request["prompt"] = cases.iter().map(|case| case["prompt"].clone()).collect();
    let answer = engine.answer(COMPLETIONS, request).await;
    for (index, case) in cases.iter().enumerate() {
        assert_eq!(answer["choices"][index]["token_ids"], case["greedy"], "{}", case["text"]);
    }
    engine.scrape().await
}

#[weir_test_needs::needs_downloads]
#[tokio::test]
async fn in_f32_greedy_tokens_equal_transformers_batched_and_then_alone_from_text() {
    let model = model(SMOLLM);
    let engine = Engine::start(model, "--dtype float32").await;
    let scrape = assert_greedy_together(&engine).await;
    assert!(scrape.value("weir_steps_total") < scrape.value("vllm:generation_tokens_total") / 2.0);

    for case in greedy_cases() {
        let mut request = greedy();
        let (answer, text) = if case["question"].is_null() {
            request["prompt"] = case["text"].clone();
            (engine.answer(COMPLETIONS, request).await, "/choices/0/text")
        } else {
            request["messages"] = json!([{"role": "user", "content": case["question"]}]);
            (engine.answer(CHAT, request).await, "/choices/0/message/content")
        };
        assert_eq!(answer["usage"]["prompt_tokens"], case["prompt"].as_array().unwrap().len());
        assert_eq!(answer["choices"][0]["token_ids"], case["greedy"]);
        assert_eq!(answer.pointer(text), Some(&case["completion"]));
    }
    assert!(engine.scrape().await.value("vllm:prefix_cache_hits_total") > 100.0);
}

#[weir_test_needs::needs_downloads]
#[tokio::test]
async fn in_f32_greedy_tokens_equal_transformers_with_prefill_in_chunks() {
    let model = model(SMOLLM);
    let flags = "--dtype float32 --max-num-batched-tokens 15 --no-enable-prefix-caching";
    let scrape = assert_greedy_together(&Engine::start(model, flags).await).await;
    assert_eq!(scrape.value("te_batch_next_tokens_bucket 16"), scrape.value("weir_steps_total"));
}

#[weir_test_needs::needs_downloads]
#[tokio::test]
async fn in_f32_greedy_tokens_equal_transformers_under_preemption() {
    let model = model(SMOLLM);
    let engine = Engine::start(model, "--dtype float32 --kv-cache-tokens 224").await;
    let scrape = assert_greedy_together(&engine).await;
    assert!(scrape.value("vllm:num_preemptions_total") >= 3.0);
    scrape.assert_idle();
}

#[weir_test_needs::needs_downloads]
#[tokio::test]
async fn embeddings_match_sentence_transformers_in_both_encodings() {
    const EMBEDDINGS: &str = "/v1/embeddings";
    let model = model("all-MiniLM-L6-v2");
    let line = last_words(command(&model, "--device cuda")).await;
    assert!(line.contains("--device cuda is not supported for embedding models"), "{line}");

    let engine = Engine::start(model, "--max-num-seqs 2").await;
    let cases = cases(include_str!("../../compute/tests/fixtures/minilm-embeddings.json"));
    let floats = |value: &Value| serde_json::from_value::<Vec<f32>>(value.clone()).unwrap();
    let texts: Vec<_> = cases.iter().map(|case| &case["text"]).collect();
    let answer = engine.answer(EMBEDDINGS, json!({"input": texts})).await;
    let assert_matches = |vector: Vec<f32>, case: &Value| {
        let cosine: f32 = vector.iter().zip(floats(&case["embedding"])).map(|(a, b)| a * b).sum();
        assert!((0.999..1.001).contains(&cosine), "{cosine} for {}", case["text"]);
    };
    for (index, case) in cases.iter().enumerate() {
        assert_matches(floats(&answer["data"][index]["embedding"]), case);
    }
    let tokens = cases.iter().map(|case| case["tokens"].as_array().unwrap().len() as u32).sum();
    assert_eq!(answer["usage"]["prompt_tokens"], tokens);
    let scrape = engine.scrape().await;
    scrape.assert_idle();
    scrape.assert(&[
        ("te_batch_next_tokens_sum", tokens),
        ("te_request_input_length_sum", tokens),
        ("te_batch_next_size_count", cases.len().div_ceil(2) as u32),
    ]);

    let packed = json!({"input": cases[0]["tokens"], "encoding_format": "base64"});
    let packed = engine.answer(EMBEDDINGS, packed).await;
    let bytes = BASE64_STANDARD.decode(packed["data"][0]["embedding"].as_str().unwrap()).unwrap();
    assert_matches(
        bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect(),
        &cases[0],
    );

    engine.answer(EMBEDDINGS, json!({"input": "a", "dimensions": 384})).await;
    // "Hello world" in the ids of OpenAI's tokenizer, as LangChain sends it by default.
    let foreign = engine.send(EMBEDDINGS, json!({"input": [[9906, 1917]]})).await;
    let error = refusal(foreign, 400, "invalid_value").await;
    assert!(error["message"].as_str().unwrap().contains("check_embedding_ctx_length"), "{error}");

    for (path, body, code) in [
        (EMBEDDINGS, json!({"input": "word ".repeat(600)}), "context_length_exceeded"),
        (EMBEDDINGS, json!({"input": vec!["a"; 2049]}), "invalid_value"),
        (EMBEDDINGS, json!({"input": "a", "dimensions": 8}), "unsupported_parameter"),
        (COMPLETIONS, json!({"prompt": "a"}), "invalid_value"),
    ] {
        refusal(engine.send(path, body).await, 400, code).await;
    }
}
