//! What is a fault, and what only looks like one.

use weir_check::Severity::{Error, Warning};

use super::*;

#[track_caller]
fn assert_not_judged(query: &str, schema: &Schema, reason: &str) {
    let report = check_query(query, schema);
    assert_eq!(report.findings, [], "{query}");
    assert!(report.not_judged.iter().any(|item| item.reason.contains(reason)), "{report:?}");
}

#[test]
fn a_finding_reads_like_a_compilers() {
    let text = check_query("avg(vllm:gpu_cache_usage_perc) / node_load1", &vllm()).render(false);
    let expected = r#"error[renamed-metric]: `vllm:gpu_cache_usage_perc` was renamed to `vllm:kv_cache_usage_perc`
  --> dashboard.json:10:24
   |
10 |           "expr": "avg(vllm:gpu_cache_usage_perc) / node_load1"
   |                        ^^^^^^^^^^^^^^^^^^^^^^^^^
   |
   = note: in panel "Cache"
   = help: write `vllm:kv_cache_usage_perc`, or run with --fix on the file

note: not judged, from an exporter that no scrape or schema was given for: node_load1
1 error, 0 warnings; the queries use 2 series names
"#;
    assert_eq!(text, expected);
}

#[test]
fn a_dashboard_on_one_line_is_shown_in_part_and_cannot_steer_a_terminal() {
    let padding = "é".repeat(3000);
    let text = format!(
        r#"{{"description":"{padding}","panels":[{{"title":"\u001b[2J","targets":[{{"expr":"vllm:gone"}}]}}]}}"#
    );
    let shown = check_file("d.json", &text, &vllm()).render(false);
    assert!(shown.contains("d.json:1:3070") && shown.contains(" ^^^^^^^^^\n"), "{shown}");
    assert!(shown.len() < 1000 && !shown.contains('\u{1b}'), "{shown}");
}

#[test]
fn a_misspelt_name_gets_the_closest_real_one() {
    for (query, meant) in [
        ("vllm:num_request_waiting", "vllm:num_requests_waiting"),
        ("vLLM:num_requests_waiting", "vllm:num_requests_waiting"),
        ("vllm:e2e_request_latency_seconds", "vllm:e2e_request_latency_seconds_bucket"),
        ("vllm:num_requests_running_total", "vllm:num_requests_running"),
    ] {
        assert_finds(query, &vllm(), Error, Code::UnknownMetric, Some(meant));
    }
}

#[test]
fn a_renamed_histogram_keeps_its_suffix() {
    let successor = Some("vllm:inter_token_latency_seconds_sum");
    assert_finds(
        "vllm:time_per_output_token_seconds_sum",
        &vllm(),
        Error,
        Code::RenamedMetric,
        successor,
    );
}

#[test]
fn a_new_name_against_an_old_engine_is_an_error_that_gives_the_old_one() {
    let old = scraped(&["vllm:gpu_cache_usage_perc 0"]);
    assert_passes("vllm:gpu_cache_usage_perc", &old);
    assert_finds(
        "vllm:kv_cache_usage_perc",
        &old,
        Error,
        Code::MissingMetric,
        Some("vllm:gpu_cache_usage_perc"),
    );
}

#[test]
fn weirs_own_gauges_are_missing_from_vllm() {
    assert_passes(
        "vllm:total_tokens_in_queue + weir_model_replicas",
        &Schema::built_in(Engine::Weir),
    );
    assert_finds("vllm:total_tokens_in_queue", &vllm(), Error, Code::MissingMetric, None);
}

#[test]
fn rate_of_a_gauge_is_a_warning() {
    assert_finds(
        "rate(vllm:num_requests_waiting[5m])",
        &vllm(),
        Warning,
        Code::RateOfGauge,
        Some("deriv"),
    );
    assert_passes(
        "rate(vllm:request_prompt_tokens_sum[5m]) + deriv(vllm:num_requests_waiting[5m])",
        &vllm(),
    );
    assert_passes("$function(vllm:num_requests_waiting[5m])", &vllm());
}

#[test]
fn le_must_survive_every_aggregation_under_a_quantile() {
    let quantile = |inner: &str| {
        format!("histogram_quantile(0.9, {})", inner.replace('@', "rate(t_bucket[5m])"))
    };
    for inner in
        ["sum by (pod) (@)", "sum without (le) (@)", "sum by (le) (sum by (pod) (@))", "sum(@) * 2"]
    {
        assert_eq!(
            only_finding(check_query(&quantile(inner), &vllm())).code,
            Code::QuantileDropsLe
        );
    }
    for inner in [
        "sum by (le, pod) (@)",
        "sum without (pod) (@)",
        "sum by ($labels) (@)",
        "topk(5, @)",
        "sum(rate(native[5m]))",
        "sum by (le) (@) / on () group_left sum(@)",
        "sum by (le) (@) / scalar(sum(@))",
    ] {
        assert_passes(&quantile(inner), &vllm());
    }
}

#[test]
fn a_percent_threshold_counts_only_while_the_value_is_still_a_ratio() {
    let query = |shape: &str| shape.replace('@', "vllm:kv_cache_usage_perc");
    for shape in ["avg by (pod) (@) > 90", "90 < max_over_time(@[5m])", "(@ or vector(0)) >= 90"] {
        assert_finds(&query(shape), &vllm(), Warning, Code::PercentOnRatio, Some("0.9"));
    }
    for shape in [
        "@ > 0.9",
        "@ * 100 > 90",
        "100 * avg(@) > 90",
        "sum(@) > 2",
        "count(@ > 0.9) > 3",
        "@ > $limit",
    ] {
        assert_passes(&query(shape), &vllm());
    }
}

#[test]
fn labels_are_checked_in_matchers_and_groupings() {
    let meant = Some("model_name");
    assert_finds(
        r#"vllm:num_requests_running{model=~"$m"}"#,
        &vllm(),
        Warning,
        Code::UnknownLabel,
        meant,
    );
    assert_finds(
        "sum by (modelname) (vllm:num_requests_running)",
        &vllm(),
        Warning,
        Code::UnknownLabel,
        meant,
    );
}

#[test]
fn labels_that_are_added_later_or_may_be_empty_are_not_faults() {
    for query in [
        r#"sum by (pod, node) (vllm:num_requests_running{job="a", namespace="b", exported_pod="c"})"#,
        r#"vllm:num_requests_running{pool="", tier!="a", team=~".*"}"#,
        r#"sum by (team) (label_replace(vllm:num_requests_running, "team", "$1", "pod", "(.*)"))"#,
        "sum by (team) (vllm:num_requests_running * on (pod) group_left (team) kube_pod_labels)",
        r#"vllm:cache_config_info{block_size="16"}"#,
    ] {
        assert_passes(query, &vllm());
    }
    assert_passes(r#"vllm:num_requests_running{model="a"}"#, &Schema::built_in(Engine::Weir));
}

#[test]
fn what_cannot_be_judged_is_said_not_to_be() {
    let live = scraped(&["vllm:num_requests_running 1\nprocess_open_fds 3\ntgi_request_count 1"]);
    assert_not_judged("DCGM_FI_DEV_GPU_UTIL", &live, "exporter");
    assert_not_judged("process_start_time_seconds", &live, "exporter");
    assert_not_judged("sglang:token_usage", &live, "exporter");
    assert_not_judged("vllm_router_requests", &live, "exporter");
    assert_not_judged("vllm:corrupted_requests_total", &live, "feature turned on");
    assert_not_judged("vllm:nixl_bytes_transferred_sum", &live, "optional");
    assert_not_judged("tgi_request_failure", &live, "once it has a value");
    assert_not_judged("vllm:current_qps", &live, "router");
    assert_not_judged("vllm:waiting:avg5m", &live, "recording rule");
    assert_not_judged("vllm:${name}_total", &live, "variable");
    assert_not_judged("vllm:gpu_cache_usage_perc", &Schema::default(), "exporter");
}

#[test]
fn an_unknown_name_is_only_a_warning_where_the_list_of_names_is_partial() {
    let sglang = Schema::built_in(Engine::Sglang);
    assert_finds("sglang:spec_accept_length", &sglang, Warning, Code::UnknownMetric, None);
    assert_finds(
        "sglang:num_queue_req",
        &sglang,
        Error,
        Code::UnknownMetric,
        Some("sglang:num_queue_reqs"),
    );
    assert_finds(
        "node_load5",
        &scraped(&["node_load1 1"]),
        Warning,
        Code::UnknownMetric,
        Some("node_load1"),
    );
}

#[test]
fn a_name_recorded_in_another_file_is_defined() {
    let rules = Document::parse("r.yaml", b"groups: [{rules: [{record: 'vllm:busy', expr: up}]}]");
    let panel = Document::parse("d.json", dashboard("vllm:busy").as_bytes());
    assert_eq!(check(&[panel, rules], &vllm()).findings, []);
    assert_finds("vllm:busy", &vllm(), Error, Code::UnknownMetric, None);
}

#[test]
fn a_retired_name_that_any_target_exports_is_valid() {
    let both =
        scraped(&["vllm:num_requests_running 1", "vllm:num_requests_swapped{server=\"a\"} 0"]);
    assert_passes("vllm:num_requests_swapped", &both);
    assert_not_judged("vllm:gpu_prefix_cache_hits_total / vllm:current_qps", &vllm(), "router");
}

#[test]
fn a_query_may_allow_for_absence_but_a_fallback_does_not_excuse_a_rename() {
    assert_not_judged("vllm:kv_cache_usage_perc or vllm:gpu_cache_usage_perc", &vllm(), "`or`");
    assert_finds("absent(vllm:mine)", &vllm(), Warning, Code::UnknownMetric, None);
    assert_finds("sum(vllm:mine) or vector(0)", &vllm(), Warning, Code::UnknownMetric, None);
    let successor = Some("vllm:kv_cache_usage_perc");
    assert_finds(
        "vllm:gpu_cache_usage_perc or vector(0)",
        &vllm(),
        Error,
        Code::RenamedMetric,
        successor,
    );
}

#[test]
fn names_that_recent_engines_added_are_known() {
    let llama_cpp = Schema::built_in(Engine::LlamaCpp);
    assert_passes("rate(llamacpp:prompt_tokens_cached_total[5m])", &llama_cpp);
    assert_passes("rate(llamacpp:spec_decode_num_drafts_total[5m])", &llama_cpp);
    assert_passes("rate(vllm:request_render_duration_seconds_sum[5m])", &vllm());
    for name in [
        "websocket_connections_active",
        "hisparse_pending_page_transfers",
        "simple_kv_offload_used_blocks",
    ] {
        assert_not_judged(&format!("vllm:{name}"), &vllm(), "optional");
    }
}

#[test]
fn an_unknown_name_with_an_engines_other_separator_is_a_warning() {
    let sglang = Schema::built_in(Engine::Sglang);
    assert_finds("sglang_requests_queued", &sglang, Warning, Code::UnknownMetric, None);
    let meant = Some("tgi_queue_size");
    assert_finds(
        "tgi:queue_sise",
        &Schema::built_in(Engine::Tgi),
        Warning,
        Code::UnknownMetric,
        meant,
    );
    assert_not_judged("sglang_requests_queued", &vllm(), "exporter");
    assert_not_judged("vllm_nixl_bytes_transferred_sum", &vllm(), "optional");
    assert_not_judged("node:busy", &scraped(&["node_load1 1"]), "exporter");
}

#[test]
fn a_slip_is_found_among_thousands_of_names_wherever_it_is() {
    let name = |n: u32| {
        format!("app_{:08x}_{:08x}", n.wrapping_mul(2654435761), n.wrapping_mul(40503) ^ 0xabcd1234)
    };
    let schema = scraped(&[&(0..5000).map(|n| name(n) + " 0\n").collect::<String>()]);
    let meant = name(1234);
    for place in "app_".len()..meant.len() {
        let slip = format!("{}z{}", &meant[..place], &meant[place..]);
        assert_eq!(only_finding(check_query(&slip, &schema)).suggestion, Some(meant.clone()));
    }
}

#[test]
fn the_sidecars_gauges_do_not_make_another_engine_vllm() {
    let body =
        "llamacpp:requests_deferred 1\nvllm:total_tokens_in_queue 9\nweir_sidecar_estimated 1";
    assert!(!Engine::Vllm.made(&Exposition::parse(body).unwrap()));
    assert_passes("vllm:total_tokens_in_queue", &scraped(&[body]));
    assert_not_judged("vllm:num_requests_waiting", &scraped(&[body]), "exporter");

    let mut beside_vllm = vllm();
    beside_vllm.add_sidecar();
    assert_passes("vllm:total_tokens_in_queue + weir_tokens_in_queue", &beside_vllm);
}

#[test]
fn the_sidecar_adds_the_cache_use_only_for_an_engine_that_tells_it() {
    let old_llamacpp = scraped(&["llamacpp:kv_cache_usage_ratio 0\n"]);
    for (mut schema, not_judged) in [
        (Schema::built_in(Engine::Sglang), 0),
        (Schema::built_in(Engine::Tgi), 0),
        (old_llamacpp, 0),
        (Schema::built_in(Engine::Tei), 1),
        (Schema::built_in(Engine::LlamaCpp), 1),
    ] {
        schema.add_sidecar();
        let report = check_query("vllm:kv_cache_usage_perc + vllm:total_tokens_in_queue", &schema);
        assert_eq!((report.findings.len(), report.not_judged.len()), (0, not_judged), "{report:?}");
    }
}
