use std::time::Instant;

use axum::http::StatusCode;
use weir_metrics::exposition::Exposition;
use weir_metrics::{FaultReason, Load};

use crate::harness::{FakeEngine, Sidecar, weir_scrape};

fn has_fault(reason: FaultReason, saying: &str) -> impl Fn(&Load) -> bool {
    move |load| {
        load.fault
            .as_ref()
            .is_some_and(|fault| fault.reason == reason && fault.message.contains(saying))
    }
}

fn has_reading(load: &Load) -> bool {
    load.reading.is_some()
}

#[tokio::test]
async fn weirs_gauges_are_passed_on_exactly_and_follow_the_engine() {
    let engine = FakeEngine::serving(&weir_scrape(0.0)).await;
    let sidecar = Sidecar::start(&engine.url, &[]).await;
    sidecar.load_when(has_reading).await;

    engine.serve(&weir_scrape(3.0));
    let load =
        sidecar.load_when(|load| load.reading.is_some_and(|reading| !reading.is_idle())).await;
    let reading = load.reading.unwrap();
    assert_eq!((reading.prefill_tokens_in_queue, reading.decode_tokens_in_queue), (300.0, 60.0));
    assert!(!reading.estimated && reading.cost.is_some());
    assert_eq!((load.fault, load.dashboard_faults), (None, vec![]));
}

#[tokio::test]
async fn a_former_name_withholds_the_reading_and_is_reported_with_its_successor_until_mended() {
    let engine =
        FakeEngine::serving(&weir_scrape(0.0).replace("vllm:kv_cache", "vllm:gpu_cache")).await;
    let sidecar = Sidecar::start(&engine.url, &[]).await;
    let load = sidecar
        .load_when(has_fault(FaultReason::ContractBroken, "`vllm:gpu_cache_usage_perc`"))
        .await;
    assert_eq!(load.reading, None);

    let report: serde_json::Value = serde_json::from_str(&sidecar.get("/report").await.1).unwrap();
    assert_eq!(report["findings"][0]["suggestion"], "vllm:kv_cache_usage_perc");
    let (_, metrics) = sidecar.get("/metrics").await;
    for series in
        ["vllm:gpu_cache_usage_perc{", "weir_sidecar_metrics_valid 0", "{breaks=\"scaling\"} 1"]
    {
        assert!(metrics.contains(series), "{series}");
    }

    engine.serve(&weir_scrape(0.0));
    sidecar.load_when(has_reading).await;
}

#[tokio::test]
async fn a_lost_metric_that_scaling_does_not_need_is_a_dashboard_fault() {
    let engine =
        FakeEngine::serving(&weir_scrape(0.0).replace("te_batch_next_size", "batch_size")).await;
    let load = Sidecar::start(&engine.url, &[]).await.load_when(has_reading).await;
    assert!(matches!(&load.dashboard_faults[..], [fault] if fault.contains("te_batch_next_size")));
}

#[tokio::test]
async fn what_is_not_a_scrape_is_a_fault_and_never_zero() {
    use FaultReason::{ContractBroken, EngineUnreachable, ScrapeUnreadable};
    let engine = FakeEngine::serving("").await;
    let sidecar = Sidecar::start(&engine.url, &["--engine-type", "LlamaCpp"]).await;
    for (status, body, reason, saying) in [
        (503, "", EngineUnreachable, "503"),
        (501, "", ScrapeUnreadable, "start the engine with --metrics"),
        (200, r##""# TYPE x gauge\nx 1\n""##, ScrapeUnreadable, "JSON string"),
        (200, &"#".repeat(5 << 20), ScrapeUnreadable, "limit of 4 MiB"),
        (200, &"x 1\n".repeat(60_000), ScrapeUnreadable, "limit of 50000 lines"),
        (200, "", ContractBroken, "`llamacpp:requests_deferred`"),
    ] {
        engine.route("/metrics", StatusCode::from_u16(status).unwrap(), body);
        assert_eq!(sidecar.load_when(has_fault(reason, saying)).await.reading, None);
        assert_eq!(sidecar.get("/health").await.0, StatusCode::OK);
        let (_, metrics) = sidecar.get("/metrics").await;
        assert_eq!(
            Exposition::parse(&metrics).unwrap().sum("weir_sidecar_metrics_valid"),
            Some(0.0)
        );
    }
}

#[tokio::test]
async fn a_frozen_engine_delays_no_reader_and_shows_in_the_age() {
    let engine = FakeEngine::serving(&weir_scrape(0.0)).await;
    let sidecar = Sidecar::start(&engine.url, &[]).await;
    sidecar.load_when(has_reading).await;
    engine.freeze();
    sidecar.load_when(|load| load.age_seconds > 2.0).await;
}

#[tokio::test]
async fn eager_readers_cost_the_engine_at_most_two_scrapes_a_second() {
    let engine = FakeEngine::serving(&weir_scrape(0.0)).await;
    let started = Instant::now();
    let sidecar = Sidecar::start(&engine.url, &[]).await;
    for _ in 0..100 {
        sidecar.load().await;
    }
    assert!(engine.requests() as f64 <= 1.0 + 2.0 * started.elapsed().as_secs_f64());
}

#[tokio::test]
async fn llama_cpp_is_estimated_from_its_slots_and_the_assumed_lengths() {
    let engine = FakeEngine::serving(
        "llamacpp:requests_processing 2\nllamacpp:requests_deferred 3\n\
         llamacpp:prompt_tokens_total 0\nllamacpp:tokens_predicted_total 0\n",
    )
    .await;
    engine.route("/slots", StatusCode::OK, r#"[{"id": 0, "n_ctx": 256}, {"id": 1, "n_ctx": 256}]"#);
    let sidecar =
        Sidecar::start(&engine.url, &["--engine-type=llamacpp", "--assumed-prompt-tokens=44"])
            .await;
    let reading = sidecar.load_when(has_reading).await.reading.unwrap();
    assert_eq!((reading.tokens_in_queue(), reading.estimated), (900.0, true));
    assert_eq!((reading.token_capacity, reading.max_sequences), (Some(512.0), Some(2.0)));
}

#[tokio::test]
async fn an_openmetrics_engine_is_served_on_as_one_valid_scrape() {
    let engine = FakeEngine::serving(
        "vllm:num_requests_running 1\nvllm:num_requests_waiting 0\n\
         # TYPE vllm:prompt_tokens counter\nvllm:prompt_tokens_total 5 # {trace=\"a\"} 1\n\
         # TYPE vllm:generation_tokens counter\nvllm:generation_tokens_total 7\n# EOF\n",
    )
    .await;
    let sidecar = Sidecar::start(&engine.url, &["--engine-type=vllm"]).await;
    assert_eq!(sidecar.load_when(has_reading).await.reading.unwrap().served.prompt_tokens, 5.0);

    let (_, metrics) = sidecar.get("/metrics").await;
    assert!(
        metrics.contains("# TYPE vllm:prompt_tokens_total counter") && !metrics.contains("# EOF")
    );
    assert_eq!(Exposition::parse(&metrics).unwrap().sum("weir_sidecar_metrics_valid"), Some(1.0));
}

#[tokio::test]
async fn a_redirect_is_followed_only_to_add_a_slash_and_only_once() {
    let (engine, other) = (FakeEngine::serving("").await, FakeEngine::serving("").await);
    let redirect = |from, to: &str| engine.route(from, StatusCode::TEMPORARY_REDIRECT, to);
    let sidecar = Sidecar::start(&engine.url, &[]).await;
    engine.route("/metrics/", StatusCode::OK, &weir_scrape(0.0));
    for here in ["/metrics/".to_owned(), format!("{}/metrics/", engine.url)] {
        redirect("/metrics", &format!("{}/metrics/", other.url));
        sidecar.load_when(has_fault(FaultReason::ScrapeUnreadable, "307")).await;
        redirect("/metrics", &here);
        sidecar.load_when(has_reading).await;
    }
    redirect("/metrics/", "/metrics/");
    sidecar.load_when(has_fault(FaultReason::ScrapeUnreadable, "307")).await;
    assert_eq!(other.requests(), 0);
}

#[tokio::test]
async fn the_times_to_first_token_of_vllm_and_sglang_are_passed_on() {
    for (kind, prefix, running, waiting) in [
        ("VLLM", "vllm", "num_requests_running", "num_requests_waiting"),
        ("SGLang", "sglang", "num_running_reqs", "num_queue_reqs"),
    ] {
        let mut scrape = String::new();
        for (name, kind) in [
            (running, "gauge"),
            (waiting, "gauge"),
            ("prompt_tokens_total", "counter"),
            ("generation_tokens_total", "counter"),
        ] {
            scrape += &format!("# TYPE {prefix}:{name} {kind}\n{prefix}:{name} 0\n");
        }
        let engine = FakeEngine::serving(&scrape).await;
        let sidecar = Sidecar::start(&engine.url, &["--engine-type", kind]).await;
        assert_eq!(sidecar.load_when(has_reading).await.first_token_seconds, None);

        let name = format!("{prefix}:time_to_first_token_seconds");
        engine.serve(&format!(
            "{scrape}# TYPE {name} histogram\n{name}_bucket{{le=\"2.5\"}} 7\n\
             {name}_bucket{{le=\"+Inf\"}} 9\n{name}_sum 20\n{name}_count 9\n"
        ));
        let load = sidecar.load_when(|load| load.first_token_seconds.is_some()).await;
        let histogram = load.first_token_seconds.unwrap();
        assert_eq!((histogram.buckets, histogram.count), (vec![(2.5, 7.0)], 9.0));
    }
}
