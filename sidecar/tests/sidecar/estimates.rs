//! The token gauges that the sidecar adds to another engine's metrics.

use std::{env, fs};

use axum::http::StatusCode;
use weir_metrics::exposition::Exposition;

use crate::harness::{FakeEngine, Sidecar, weir_scrape};

const QUEUE: &str = "vllm:total_tokens_in_queue";
const BATCH: &str = "vllm:total_tokens_in_current_batch";
const CAPACITY: &str = "vllm:max_token_capacity";
const MARK: &str = "weir_sidecar_estimated";

/// Two data-parallel engines, with 3 and 1 waiting requests.
const VLLM: &str = r#"vllm:num_requests_running{engine="0",model_name="a\"b"} 2
vllm:num_requests_running{engine="1",model_name="a\"b"} 2
vllm:num_requests_waiting{engine="0",model_name="a\"b"} 3
vllm:num_requests_waiting{engine="1",model_name="a\"b"} 1
vllm:kv_cache_usage_perc{engine="0",model_name="a\"b"} 0.5
vllm:kv_cache_usage_perc{engine="1",model_name="a\"b"} 0.5
vllm:cache_config_info{engine="0",kv_cache_size_tokens="1000"} 1
vllm:cache_config_info{engine="1",kv_cache_size_tokens="1000"} 1
vllm:prompt_tokens_total 0
vllm:generation_tokens_total 0
"#;

/// `/metrics` once there is a reading. No family is declared twice, and no series served twice.
async fn served(engine: &FakeEngine, kind: &str) -> String {
    let sidecar = Sidecar::start(&engine.url, &["--engine-type", kind]).await;
    sidecar.load_when(|load| load.reading.is_some()).await;
    let text = sidecar.get("/metrics").await.1;
    let lines = text.lines().filter(|line| !line.is_empty());
    let mut heads: Vec<_> = lines.map(|line| line.rsplit_once(' ').unwrap().0).collect();
    heads.sort_unstable();
    assert_eq!(heads.windows(2).find(|pair| pair[0] == pair[1]), None);
    text
}

fn totals<const N: usize>(text: &str, names: [&str; N]) -> [Option<f64>; N] {
    let scrape = Exposition::parse(text).unwrap();
    names.map(|name| scrape.sum(name))
}

#[tokio::test]
async fn each_data_parallel_engine_gets_gauges_with_its_own_labels() {
    let text = served(&FakeEngine::serving(VLLM).await, "vllm").await;
    for series in [
        r#"vllm:total_tokens_in_queue{model_name="a\"b",engine="0"} 1536"#,
        r#"vllm:total_tokens_in_queue{model_name="a\"b",engine="1"} 512"#,
        r#"weir_tokens_in_queue{model_name="a\"b",engine="1",phase="decode"} 256"#,
        r#"vllm:total_tokens_in_current_batch{model_name="a\"b",engine="1"} 2"#,
        r#"vllm:max_token_capacity{model_name="a\"b",engine="1"} 1000"#,
        "weir_sidecar_estimated 1",
    ] {
        assert!(text.lines().any(|line| line == series), "{series}\n{text}");
    }
}

#[tokio::test]
async fn a_gauge_that_the_engine_has_is_left_as_it_is() {
    let own = format!("{VLLM}# TYPE {QUEUE} gauge\n{QUEUE} 7\n");
    let text = served(&FakeEngine::serving(&own).await, "vllm").await;
    assert_eq!(totals(&text, [QUEUE, CAPACITY]), [Some(7.0), Some(2000.0)]);

    for kind in ["weir", "vllm"] {
        let text = served(&FakeEngine::serving(&weir_scrape(3.0)).await, kind).await;
        assert_eq!(totals(&text, [QUEUE, MARK]), [Some(360.0), Some(0.0)]);
    }
}

#[tokio::test]
async fn every_other_engine_gets_what_can_be_known_and_no_more() {
    let sglang = "sglang:num_running_reqs{tp_rank=\"0\"} 1\nsglang:num_running_reqs{tp_rank=\"1\"} 1\n\
                  sglang:num_queue_reqs{tp_rank=\"0\"} 2\nsglang:num_queue_reqs{tp_rank=\"1\"} 2\n\
                  sglang:max_total_num_tokens 900\n";
    let tgi = "tgi_queue_size 2\ntgi_batch_current_size 1\n";
    let llama_cpp = "llamacpp:requests_processing 1\nllamacpp:requests_deferred 2\n\
                     llamacpp:prompt_tokens_total 0\nllamacpp:tokens_predicted_total 0\n";
    for (kind, body, expected) in [
        ("sglang", sglang, [Some(1024.0), Some(1.0), Some(900.0)]),
        ("tgi", tgi, [Some(1024.0), Some(1.0), None]),
        ("tei", "te_queue_size 2\n", [Some(512.0), None, Some(16384.0)]),
        ("tei", "te_queue_size 0\n", [Some(0.0), Some(0.0), Some(16384.0)]),
        ("llamacpp", llama_cpp, [Some(1024.0), Some(1.0), None]),
    ] {
        let engine = FakeEngine::serving(body).await;
        engine.route("/info", StatusCode::OK, r#"{"max_batch_tokens": 16384}"#);
        assert_eq!(
            totals(&served(&engine, kind).await, [QUEUE, BATCH, CAPACITY]),
            expected,
            "{kind}"
        );
    }
}

#[tokio::test]
async fn without_a_reading_the_gauges_are_absent_and_until_then_dashboards_may_use_them() {
    let root = tempfile::tempdir().unwrap();
    let panels = serde_json::json!({"panels": [{"targets": [{"expr": QUEUE}]}]});
    fs::write(root.path().join("d.json"), panels.to_string()).unwrap();
    let engine = FakeEngine::serving(&VLLM.replace("requests_waiting", "waiting")).await;
    let args = ["--engine-type=vllm", "--dashboards", root.path().to_str().unwrap()];
    let sidecar = Sidecar::start(&engine.url, &args).await;
    sidecar.load_when(|load| load.dashboard_faults.iter().any(|it| it.contains(QUEUE))).await;
    let text = sidecar.get("/metrics").await.1;
    assert_eq!(totals(&text, [QUEUE, BATCH, CAPACITY, MARK]), [None, None, None, Some(0.0)]);

    engine.serve(VLLM);
    sidecar.load_when(|load| load.reading.is_some() && load.dashboard_faults.is_empty()).await;
}

#[weir_test_needs::needs_data]
#[tokio::test]
async fn a_saved_vllm_scrape_with_waiting_requests_gets_the_three_gauges() {
    let data = env::var("WEIR_TEST_DATA").expect("WEIR_TEST_DATA");
    let body =
        fs::read_to_string(format!("{data}/corpus/scrapes/vllm-2024-08-kubeai.prom")).unwrap();
    let text = served(&FakeEngine::serving(&body).await, "vllm").await;
    let [queue, capacity, batch] = totals(&text, [QUEUE, CAPACITY, BATCH]);
    assert_eq!((queue, capacity), (Some(5.0 * 410.0), Some(4574.0 * 16.0)));
    assert!(batch >= Some(3.0), "{batch:?}");
}
