//! What `/metrics` says, and that it means it.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::json;
use weir_metrics::catalogue::PROCESSES;

use crate::checkpoint::{tiny, tiny_with_nan_for};
use crate::client::{COMPLETIONS, Scrape, events, joined, refusal};
use crate::process::Engine;

fn samples(scrape: &Scrape) -> impl Iterator<Item = (&str, &str)> {
    scrape
        .0
        .lines()
        .filter(|line| !line.starts_with('#'))
        .map(|line| line.rsplit_once(' ').unwrap())
}

/// volcengine/OpenViking pull 4620: a counter born at 1 hides the first error from `increase()`.
/// llm-d/llm-d pull 2492: a queue series that is absent reads as an empty answer.
#[tokio::test]
async fn every_series_exists_from_the_first_scrape_and_there_are_under_750() {
    let engine = Engine::start(tiny(), "").await;
    let first = engine.scrape().await;
    let (_, catalogue) = PROCESSES.iter().find(|(process, _)| process.contains("engine")).unwrap();
    for spec in *catalogue {
        assert!(first.0.contains(&format!("# TYPE {} ", spec.name)), "{}", spec.name);
    }
    engine.answer(COMPLETIONS, json!({"prompt": "a"})).await;
    let series =
        |scrape: &Scrape| BTreeSet::from_iter(samples(scrape).map(|(series, _)| series.to_owned()));
    assert_eq!(series(&engine.scrape().await), series(&first));
    assert!(series(&first).len() <= 750);
}

/// ggml-org/llama.cpp pull 11915: 0/0 printed `-nan`, and Prometheus refused the whole body.
/// Its pull 17386: the body was sent as one JSON string.
#[tokio::test]
async fn before_any_request_the_body_is_plain_text_and_all_but_the_capacities_are_zero() {
    let engine = Engine::start(tiny(), "").await;
    let response = engine.get("/metrics").send().await.unwrap();
    assert!(response.headers()["content-type"].to_str().unwrap().starts_with("text/plain"));
    let scrape = Scrape(response.text().await.unwrap());
    let nonzero = samples(&scrape).filter(|&(_, value)| value != "0");
    let names: Vec<_> = nonzero.map(|(series, _)| series.split_once('{').unwrap().0).collect();
    let capacities = [
        "vllm:cache_config_info",
        "vllm:max_token_capacity",
        "vllm:max_token_capacity_per_batch",
        "vllm:model_load_time_seconds",
        "weir_max_sequences",
    ];
    assert_eq!(names, capacities);
}

/// volcano-sh/kthena pull 144: a scorer met this 0 to 1 gauge as 0 to 100.
#[tokio::test]
async fn kv_cache_usage_is_a_fraction_despite_its_name() {
    let engine = Engine::start(tiny(), "--kv-cache-tokens 65536").await;
    let _held = engine.stream(COMPLETIONS, json!({"prompt": vec![1; 32_768]})).await;
    engine.wait_for("vllm:kv_cache_usage_perc", 0.5).await;
}

#[tokio::test]
async fn counters_and_histograms_add_up_to_the_work_done() {
    let flags = "--max-num-batched-tokens 16 --max-num-seqs 4 --kv-cache-tokens 100";
    let engine = Engine::start(tiny(), flags).await;
    engine
        .answer(COMPLETIONS, json!({"prompt": vec![1; 40], "max_tokens": 5, "ignore_eos": true}))
        .await;
    let scrape = engine.scrape().await;
    scrape.assert_idle();
    // Three chunks of prefill, the last with the first token, and four steps of decode.
    scrape.assert(&[
        ("vllm:max_token_capacity", 96),
        ("vllm:max_token_capacity_per_batch", 16),
        ("weir_max_sequences", 4),
        ("vllm:total_tokens_in_current_batch", 0),
        ("weir_steps_total", 7),
        ("weir_context_tokens_total", 41 + 42 + 43 + 44),
        ("te_batch_next_size_sum", 7),
        ("te_batch_next_tokens_sum", 44),
        ("te_batch_next_tokens_bucket 8", 5),
        ("vllm:iteration_tokens_total_count", 7),
        ("te_request_input_length_sum", 40),
        ("vllm:prompt_tokens_total", 40),
        ("vllm:generation_tokens_total", 5),
        ("vllm:request_success_total length", 1),
        ("vllm:time_to_first_token_seconds_count", 1),
        ("vllm:inter_token_latency_seconds_count", 4),
    ]);
    let seconds = |name: &str| scrape.value(&format!("vllm:{name}_seconds_sum"));
    let parts = seconds("request_queue_time")
        + seconds("request_prefill_time")
        + seconds("request_decode_time");
    assert!((parts - seconds("e2e_request_latency")).abs() < 1e-6);
    let per_token = scrape.value("vllm:time_per_prefill_token_milliseconds_sum");
    assert!(0.0 < per_token && per_token * 40.0 < seconds("request_prefill_time") * 1e3 + 1.0);
}

#[tokio::test]
async fn a_request_evicted_several_times_counts_once_and_its_prompt_once() {
    let engine = Engine::start(tiny(), "--kv-cache-tokens 48").await;
    let request = json!({"prompt": [[1], [2], [3]], "max_tokens": 40, "ignore_eos": true});
    engine.answer(COMPLETIONS, request).await;
    // Three blocks for three sequences: the two younger ones lose theirs when the oldest needs
    // a second, and neither can hold two of the three until that one has finished.
    engine.scrape().await.assert(&[
        ("vllm:num_preemptions_total", 2),
        ("vllm:total_evicted_tokens_total", 32),
        ("vllm:request_with_evicted_tokens_total", 1),
        ("vllm:prompt_tokens_total", 3),
        ("vllm:generation_tokens_total", 120),
    ]);
}

#[tokio::test]
async fn a_nan_in_the_weights_fails_only_the_requests_that_touch_it_each_counted_once() {
    let engine = Engine::start(tiny_with_nan_for(Some(b'#')), "").await;
    let clean = |max_tokens| json!({"prompt": "clean", "max_tokens": max_tokens, "seed": 1, "ignore_eos": true, "logit_bias": {"35": -100}, "return_token_ids": true});
    let mut batch_mate = engine.stream(COMPLETIONS, clean(60_000)).await;
    let poisoned = json!({"prompt": format!("#{}", "a".repeat(40)), "n": 3});
    refusal(engine.send(COMPLETIONS, poisoned.clone()).await, 500, "corrupted_output").await;
    let streamed = events(engine.stream(COMPLETIONS, poisoned).await).await;
    assert_eq!((streamed.len(), joined(&streamed, "/error/code")), (1, "corrupted_output".into()));

    let scrape = engine.scrape().await;
    scrape.assert(&[
        ("vllm:corrupted_requests_total", 2),
        ("vllm:request_success_total error", 2),
        ("vllm:prefix_cache_hits_total", 0),
        ("vllm:num_requests_running", 1),
    ]);
    // The stream beside them says what it says alone, until after it took over their blocks.
    let length = scrape.value("vllm:generation_tokens_total") as usize + 50;
    let mut text = String::new();
    while text.matches("\n\n").count() < length {
        text += &String::from_utf8_lossy(&batch_mate.chunk().await.unwrap().unwrap());
    }
    drop(batch_mate);
    let token = |event: &str| {
        serde_json::from_str::<serde_json::Value>(&event[6..]).unwrap()["choices"][0]["token_ids"]
            [0]
        .take()
    };
    let beside = text.split("\n\n").take(length).map(token);
    let alone = engine.answer(COMPLETIONS, clean(length)).await;
    assert_eq!(alone["choices"][0]["token_ids"], json!(Vec::from_iter(beside)));
}

#[weir_test_needs::needs_data]
#[tokio::test]
async fn every_series_that_vllms_own_dashboards_query_is_there() {
    let data = std::env::var("WEIR_TEST_DATA").expect("WEIR_TEST_DATA");
    let scrape = Engine::start(tiny(), "--served-model-name m").await.scrape().await;
    for dashboard in ["grafana", "performance", "query", "perses-performance", "perses-query"] {
        let list = Path::new(&data).join(format!("corpus/expected/vllm-0.35.0-{dashboard}.txt"));
        let list = std::fs::read_to_string(list).unwrap();
        assert!(list.contains("vllm:"));
        for name in list.lines().filter(|name| name.starts_with("vllm:")) {
            let start = format!("{name}{{engine=\"0\",");
            let mut series = samples(&scrape).map(|(series, _)| series);
            assert!(
                series.any(|it| it.starts_with(&start) && it.contains("model_name=\"m\"")),
                "{name}"
            );
        }
    }
}
