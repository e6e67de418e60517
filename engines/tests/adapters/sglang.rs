use super::*;

/// A scheduler that has run for `clock` seconds, `idle` of them with nothing to do.
fn scheduler(clock: f64, idle: f64, steps: u32) -> String {
    format!(
        "sglang:scheduler_stage_seconds_total{{category=\"run_batch\"}} {}\n\
         sglang:scheduler_stage_seconds_total{{category=\"idle\"}} {idle}\n\
         sglang:scheduler_idle_seconds_total {idle}\n\
         sglang:cuda_graph_passes_total{{mode=\"decode_none\"}} {steps}\n",
        clock - idle
    )
}

#[test]
fn work_counts_by_the_step_and_not_again_when_its_request_ends() {
    let mut sglang = Replica::started(Engine::Sglang);
    let steps = r#"
        sglang:realtime_tokens_total{mode="prefill_compute"} 100
        sglang:realtime_tokens_total{mode="prefill_cache"} 900
        sglang:realtime_tokens_total{mode="decode"} 60
        "#;
    let running = "sglang:num_running_reqs 1\nsglang:decode_sum_seq_lens 1040\n";
    let during = sglang.read(&(scheduler(1.0, 0.4, 61) + steps + running));
    assert_eq!((served(&during), cost(&during).steps), ((100.0, 60.0), 61.0));
    assert_near(cost(&during).busy_seconds, 0.6);
    assert_near(cost(&during).context_tokens, 60.0 * 1040.0);

    let end = "sglang:prompt_tokens_total 1000\nsglang:generation_tokens_total 61\n\
        sglang:num_requests_total 1\nsglang:num_aborted_requests_total 2\nsglang:num_queue_reqs 3\n";
    let after = sglang.read(&(scheduler(2.0, 1.2, 61) + steps + end));
    assert_eq!((served(&after), ended(&after)), ((100.0, 60.0), (Some(3.0), Some(2.0))));
    assert_eq!((after.prefill_tokens_in_queue, after.decode_tokens_in_queue), (300.0, 183.0));
}

#[test]
fn busy_time_is_even_though_the_scheduler_publishes_out_of_step_with_scrapes() {
    let mut sglang = Replica::started(Engine::Sglang);
    for (second, clock) in [(1.0, 1.0), (2.0, 1.0), (3.0, 3.0)] {
        let reading = sglang.read(&scheduler(clock, 0.7 * clock, 10));
        assert_near(cost(&reading).busy_seconds, 0.3 * second);
    }
}

#[test]
fn embeddings_are_busy_with_nothing_running_and_stale_gauges_clear_at_rest() {
    let mut sglang = Replica::started(Engine::Sglang);
    let work = "sglang:realtime_tokens_total{mode=\"prefill_compute\"} 4000\n\
        sglang:prompt_tokens_total 4000\nsglang:num_requests_total 40\n\
        sglang:num_running_reqs 0\nsglang:num_queue_reqs 6\nsglang:token_usage 0.1\n";
    let busy = sglang.read(&(scheduler(1.0, 0.2, 5) + work));
    assert_near(cost(&busy).busy_seconds, 0.8);
    assert_eq!((busy.prefill_tokens_in_queue, busy.decode_tokens_in_queue), (600.0, 0.0));
    let rested = sglang.read(&(scheduler(2.0, 1.2, 5) + work));
    assert_eq!((rested.is_idle(), rested.kv_cache_usage), (true, Some(0.0)));
}

#[test]
fn older_versions_decode_at_their_stated_rate() {
    let mut sglang = Replica::new(Engine::Sglang);
    let body =
        "sglang:num_running_reqs 2\nsglang:gen_throughput 200\nsglang:generation_tokens_total 0";
    sglang.read(body);
    let reading = sglang.read(body);
    assert_eq!((served(&reading).1, cost(&reading).steps), (200.0, 100.0));
    assert_eq!(cost(&reading).busy_seconds, 1.0);
}

#[test]
fn parallel_ranks_and_priorities_are_not_added_up() {
    let body = r#"
        sglang:num_queue_reqs{dp_rank="0",tp_rank="0",priority=""} 5
        sglang:num_queue_reqs{dp_rank="0",tp_rank="0",priority="1"} 3
        sglang:num_queue_reqs{dp_rank="0",tp_rank="1",priority=""} 5
        sglang:num_queue_reqs{dp_rank="1",tp_rank="2",priority=""} 2
        sglang:max_total_num_tokens{dp_rank="0",tp_rank="0"} 1000
        sglang:max_total_num_tokens{dp_rank="0",tp_rank="1"} 1000
        sglang:max_total_num_tokens{dp_rank="1",tp_rank="2"} 1000
        sglang:cuda_graph_passes_total{pp_rank="0",mode="decode_none"} 30
        sglang:cuda_graph_passes_total{pp_rank="1",mode="decode_none"} 30
        sglang:cuda_graph_passes_total{pp_rank="0",mode="prefill_none"} 4"#;
    let reading = Replica::new(Engine::Sglang).read(body);
    assert_eq!((reading.requests_waiting, reading.token_capacity), (7.0, Some(2000.0)));
    assert_eq!(cost(&reading).steps, 34.0);
}

#[test]
fn limits_come_from_the_server_info() {
    let mut sglang = Replica::new(Engine::Sglang);
    sglang.adapter.learn_sizes(
        br#"{"chunked_prefill_size": -1, "max_prefill_tokens": 16384,
             "internal_states": [{"effective_max_running_requests_per_dp": 2048}]}"#,
    );
    let reading = sglang.read("");
    assert_eq!((reading.batch_token_budget, reading.max_sequences), (Some(16384.0), Some(2048.0)));
}
