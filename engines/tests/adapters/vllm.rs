//! vLLM, and Weir's engine where it shares vLLM's names.

use super::*;

fn gauges(running: u32, waiting: u32) -> String {
    format!("vllm:num_requests_running {running}\nvllm:num_requests_waiting {waiting}\n")
}

/// The counters after `requests` in turn: 1,000 prompt tokens, `cached` of them hits, in 50 ms,
/// then 20 more tokens of 10 ms.
fn after(requests: f64, cached: f64) -> String {
    format!(
        "vllm:prompt_tokens_total {}\nvllm:prompt_tokens_cached_total {}\n\
         vllm:generation_tokens_total {}\n\
         vllm:request_success_total{{finished_reason=\"stop\"}} {requests}\n",
        1000.0 * requests,
        cached * requests,
        21.0 * requests,
    ) + &histogram("vllm:iteration_tokens_total", 0.0, 21.0 * requests)
        + &histogram("vllm:time_to_first_token_seconds", 0.05 * requests, requests)
        + &histogram("vllm:inter_token_latency_seconds", 0.2 * requests, 20.0 * requests)
        + &histogram("vllm:request_generation_tokens", 21.0 * requests, requests)
}

#[test]
fn kthena_1782_and_inference_extension_2950_counts_add_up_over_engines_and_fractions_do_not() {
    let body = r#"
        vllm:num_requests_waiting{engine="0"} 7
        vllm:num_requests_waiting{engine="1"} 0
        vllm:kv_cache_usage_perc{engine="0"} 1
        vllm:kv_cache_usage_perc{engine="1"} 0.5
        vllm:cache_config_info{engine="0",kv_cache_size_tokens="None",num_gpu_blocks="20",block_size="16"} 1
        vllm:cache_config_info{engine="1",kv_cache_size_tokens="None",num_gpu_blocks="10",block_size="16"} 1"#;
    for engine in [Engine::Vllm, Engine::Weir] {
        let reading = Replica::new(engine).read(body);
        assert_eq!((reading.requests_waiting, reading.kv_cache_usage), (7.0, Some(0.75)));
    }
    assert_eq!(Replica::new(Engine::Vllm).read(body).token_capacity, Some(480.0));
}

#[test]
fn a_percentage_is_not_passed_on_as_a_fraction() {
    assert_eq!(Replica::new(Engine::Vllm).read("vllm:kv_cache_usage_perc 90").kv_cache_usage, None);
}

#[test]
fn requests_that_come_and_go_between_scrapes_count_their_busy_time() {
    let reading = Replica::started(Engine::Vllm).read(&(gauges(0, 0) + &after(2.0, 0.0)));
    assert_near(cost(&reading).busy_seconds, 0.5);
    assert_eq!((cost(&reading).steps, served(&reading)), (42.0, (2000.0, 42.0)));
}

#[test]
fn a_request_that_outlasts_an_interval_fills_it_and_reads_its_context() {
    let mut vllm = Replica::new(Engine::Vllm);
    let body = |generated: u32| {
        format!(
            "{}vllm:generation_tokens_total {generated}\nvllm:request_success_total 0\n\
             vllm:kv_cache_usage_perc 0.2\n\
             vllm:cache_config_info{{kv_cache_size_tokens=\"10000\"}} 1\n",
            gauges(4, 0)
        )
    };
    vllm.read(&body(0));
    let reading = vllm.read(&body(400));
    let expected = CostCounters { steps: 100.0, busy_seconds: 1.0, context_tokens: 100.0 * 2000.0 };
    assert_eq!((cost(&reading), reading.tokens_in_batch), (expected, 4.0));
}

#[test]
fn the_queue_is_priced_at_assumed_lengths_and_then_at_real_ones_less_cache_hits() {
    let mut vllm = Replica::new(Engine::Vllm);
    let mut queue = |requests| {
        let reading = vllm.read(&(gauges(1, 2) + &after(requests, 900.0)));
        (reading.prefill_tokens_in_queue, reading.decode_tokens_in_queue)
    };
    assert_eq!(queue(0.0), (512.0, 512.0));
    assert_eq!(queue(3.0), (200.0, 42.0));
    assert_eq!(queue(6.0), (200.0, 42.0));
    assert_eq!(queue(0.0), (200.0, 42.0), "a restart changes no traffic");
}

#[test]
fn older_versions_give_cache_hits_by_their_share_of_look_ups() {
    let body = "vllm:prompt_tokens_total 1000\n\
        vllm:prefix_cache_queries_total 4000\nvllm:prefix_cache_hits_total 3000";
    assert_eq!(Replica::started(Engine::Vllm).read(body).served.prompt_tokens, 250.0);
}

#[test]
fn embeddings_are_busy_for_their_steps_and_queue_no_decode_tokens() {
    // Ten steps of 30 ms, each of eight inputs.
    let body = gauges(0, 5)
        + "vllm:prompt_tokens_total 8000\nvllm:generation_tokens_total 0\n"
        + &histogram("vllm:iteration_tokens_total", 8000.0, 10.0)
        + &histogram("vllm:time_to_first_token_seconds", 7.0, 80.0)
        + &histogram("vllm:request_prefill_time_seconds", 80.0 * 0.03, 80.0);
    let reading = Replica::started(Engine::Vllm).read(&body);
    // Batches are taken to vary, so that an input shares its step with a little over the mean.
    assert_near(cost(&reading).busy_seconds, 0.3 * 8.0 / 8.4375);
    assert_eq!(reading.tokens_in_queue(), 500.0);
}

#[test]
fn requests_that_leave_uncounted_are_aborts() {
    let mut vllm = Replica::started(Engine::Vllm);
    assert_eq!(ended(&vllm.read(&(gauges(4, 30) + &after(2.0, 0.0)))), (Some(2.0), Some(0.0)));
    assert_eq!(ended(&vllm.read(&(gauges(1, 0) + &after(5.0, 0.0)))), (Some(35.0), Some(30.0)));
}

#[test]
fn weirs_engine_counts_its_aborts() {
    let body = r#"
        vllm:request_success_total{finished_reason="stop"} 7
        vllm:request_success_total{finished_reason="abort"} 2"#;
    assert_eq!(ended(&Replica::new(Engine::Weir).read(body)), (Some(9.0), Some(2.0)));
}

#[test]
fn hits_counted_before_their_prompt_do_not_lower_the_computed_tokens() {
    let mut weir = Replica::new(Engine::Weir);
    let mut computed = |all, cached| {
        let body =
            format!("vllm:prompt_tokens_total {all}\nvllm:prompt_tokens_cached_total {cached}");
        weir.read(&body).served.prompt_tokens
    };
    assert_eq!([computed(100, 20), computed(100, 60), computed(150, 60)], [80.0, 80.0, 90.0]);
}

#[test]
fn data_parallel_engines_read_as_one_with_the_limits_of_all() {
    let body = r#"
        vllm:num_requests_running{engine="0"} 1
        vllm:num_requests_running{engine="1"} 1
        vllm:iteration_tokens_total_count{engine="0"} 50
        vllm:iteration_tokens_total_count{engine="1"} 50"#;
    let limits = weir_engines::Limits { max_sequences: 8.try_into().ok(), batch_tokens: None };
    let mut adapter =
        weir_engines::Adapter::new(Engine::Vllm, Default::default()).with_limits(limits);
    let reading = adapter.read(&weir_metrics::exposition::Exposition::parse(body).unwrap(), 0.0);
    assert_eq!((reading.max_sequences, cost(&reading).steps), (Some(16.0), 50.0));
}
