use std::{env, fs};

use weir_check::check_contract;
use weir_engines::{Adapter, AssumedLengths, Engine};
use weir_metrics::exposition::Exposition;

#[weir_test_needs::needs_data]
#[test]
fn real_scrapes_of_old_and_new_engines_give_readings() {
    let data = env::var("WEIR_TEST_DATA").expect("WEIR_TEST_DATA");
    // Each file's queue, capacity, running requests and generated tokens.
    for (name, expected) in [
        ("vllm-0.32-cpu", (0.0, Some(93184.0), 0.0, 5457.0)),
        ("vllm-2026-06-live", (0.0, Some(3511.0 * 16.0), 0.0, 0.0)),
        ("vllm-2024-08-kubeai", (5.0 * (10.0 + 400.0), Some(4574.0 * 16.0), 3.0, 2546.0)),
        ("vllm-aibrix-docs-excerpt", (0.0, Some(81767.0 * 16.0), 0.0, 955.0)),
        ("sglang-docs-excerpt", (2826.0 * 512.0, Some(442354.0), 162.0, 7557572.0)),
        ("tgi-datadog-excerpt", (0.0, None, 0.0, 109.0 * 256.0)),
        ("llamacpp-own-idle", (0.0, None, 0.0, 0.0)),
        ("llamacpp-own-after3", (0.0, None, 0.0, 24.0)),
    ] {
        let body = fs::read_to_string(format!("{data}/corpus/scrapes/{name}.prom")).unwrap();
        let engine = name.split('-').next().unwrap().parse().unwrap();
        assert_eq!(check_contract(name, &Exposition::parse(&body).unwrap(), engine), []);
        let reading = Adapter::new(engine, AssumedLengths::default())
            .read(&Exposition::parse(&body).unwrap(), 0.0);
        let found = (
            reading.tokens_in_queue(),
            reading.token_capacity,
            reading.requests_running,
            reading.served.generated_tokens,
        );
        assert_eq!(found, expected, "{name}");
        assert!(reading.estimated && reading.is_plausible());
        assert!(engine != Engine::Vllm || reading.kv_cache_usage.is_some(), "{name}");
    }
}
