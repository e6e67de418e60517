//! Each autoscaler is judged, or listed as not judged.

use super::*;

pub(super) const OLD: &str = "vllm:gpu_cache_usage_perc";
pub(super) const NEW: &str = "vllm:kv_cache_usage_perc";
pub(super) const RENAMED: &str = "Error renamed-metric vllm:gpu_cache_usage_perc";
pub(super) const PASSES: [&str; 0] = [];

fn object(kind: &str, annotations: &str, spec: &str) -> String {
    format!(
        "kind: {kind}\nmetadata: {{name: chat, annotations: {{{annotations}}}}}\nspec: {spec}\n"
    )
}

pub(super) fn hpa(metric: &str) -> String {
    object("HorizontalPodAutoscaler", "", &format!("{{metrics: [{metric}]}}"))
}

pub(super) fn hpa_on(name: &str) -> String {
    hpa(&format!(
        "{{type: Pods, pods: {{metric: {{name: '{name}'}}, target: {{averageValue: 800m}}}}}}"
    ))
}

fn scaled_on(query: &str) -> String {
    let trigger = serde_json::json!({"type": "prometheus", "metadata": {"query": query}});
    object("ScaledObject", "", &format!("{{triggers: [{trigger}]}}"))
}

/// Files in which `@` stands for a metric's name.
fn every_form() -> Vec<String> {
    let spec = |kind, spec| object(kind, "", spec);
    let annotated = |kind, annotations| object(kind, annotations, "{maxReplicas: 2}");
    let kserve = |metric| {
        object(
            "InferenceService",
            "",
            &format!("{{predictor: {{autoScaling: {{metrics: [{metric}]}}}}}}"),
        )
    };
    vec![
        hpa_on("@"),
        hpa_on("workload.googleapis.com|@"),
        hpa_on("prometheus.googleapis.com|@|gauge"),
        hpa("{type: Object, object: {describedObject: {kind: Service, name: a}, metric: {name: '@'}}}"),
        hpa("{type: External, external: {metric: {name: '@', selector: {matchLabels: {a: b}}}}}"),
        hpa("{type: Pods, pods: {metricName: '@', targetAverageValue: 0.8}}"),
        hpa("{type: External, external: {metricName: 'prometheus.googleapis.com|@|unknown:counter'}}"),
        annotated(
            "HorizontalPodAutoscaler",
            r#"autoscaling.alpha.kubernetes.io/metrics: '[{"type":"Pods","pods":{"metricName":"@"}}]'"#,
        ),
        annotated("HorizontalPodAutoscaler", "metric-config.external.use.prometheus/query: 'avg(@)'"),
        annotated("HorizontalPodAutoscaler", "metric-config.external.prometheus-query.prometheus/use: 'avg(@)'"),
        annotated("Service", "autoscaling.knative.dev/metric: '@'"),
        annotated("Service", "autoscaling.knative.dev/metric: use, autoscaling.knative.dev/prometheus-query: 'avg(@)'"),
        annotated("InferenceSet", "scaledobject.kaito.sh/metricName: '@'"),
        annotated("InferenceSet", "scaledobject.kaito.sh/metricName/0: '@'"),
        spec("AutoscalingPolicy", "{metrics: [{metricName: '@', targetValue: 5}]}"),
        spec("Endpoint", "{autoScalingSpec: {prometheusTrigger: {query: 'avg(@)', targetValue: 2}}}"),
        "worker: {keda: {enabled: true, prometheusQuery: 'avg(@)'}}".into(),
        "hpa: {metric: '@', metricsPath: /metrics, image: 'vllm:latest'}".into(),
        spec("ScaledObject", "{triggers: [{type: metrics-api, metadata: {format: prometheus, valueLocation: '@'}}]}"),
        "autoscaling: {metrics: [{type: Pods, pods: {metric: {name: '@'}}}]}".into(),
        kserve("{type: External, external: {metric: {backend: prometheus, query: 'avg(@)'}}}"),
        kserve("{type: PodMetric, podmetric: {metric: {backend: opentelemetry, metricNames: ['@']}}}"),
        kserve("{type: PodMetric, podmetric: {metric: {backend: opentelemetry, query: '@'}}}"),
        kserve("{type: PodMetric, podmetric: {metric: {query: 'sum(vllm:num_requests_running) + sum by (pod) (@)'}}}"),
        spec("ScaledObject", "{triggers: [{type: external, metadata: {metricName: 'vllm:num_requests_waiting', query: 'sum(@)'}}]}"),
        "keda: {triggers: [{type: prometheus, metadata: {query: 'sum(vllm:num_requests_waiting)'}}], idle: {metric: '@'}}".into(),
        "keda: {triggers: [{type: prometheus, metadata: {query: 'sum(vllm:num_requests_waiting)'}}], idle: {query: 'sum(@)'}}".into(),
        scaled_on("avg(@)").replace("ScaledObject", "ScaledJob"),
        spec("ScaledObject", "{triggers: [{type: external, metadata: {metricQuery: 'avg(@{a=b})'}}]}"),
        spec(
            "ScaledObject",
            r#"{triggers: [{type: gcp-stackdriver, metadata: {filter: 'metric.type="prometheus.googleapis.com/@/gauge"'}}]}"#,
        ),
        spec("AutoscalingMetric", "{metrics: [{promql: {name: use, query: 'avg(@)'}}]}"),
        spec("AutoscalingMetric", "{metrics: [{gauge: {name: use, prometheusMetricName: '@'}}]}"),
        "mosaicLayout: {tiles: [{widget: {xyChart: {dataSets: [{timeSeriesQuery: {prometheusQuery: 'max(@{${cluster}})'}}]}}}]}".into(),
        r#"rowLayout: {rows: [{widgets: [{scorecard: {timeSeriesQuery: {timeSeriesFilter: {filter: 'metric.type="prometheus.googleapis.com/@/gauge"'}}}}]}]}"#.into(),
        r#"gridLayout: {widgets: [{xyChart: {dataSets: [{timeSeriesQuery: {timeSeriesQueryLanguage: "fetch prometheus_target | metric 'prometheus.googleapis.com/@/gauge'"}}]}}]}"#.into(),
        "conditions: [{conditionPrometheusQueryLanguage: {query: 'max(@) > 0.9'}}]".into(),
    ]
}

#[test]
fn a_former_name_is_an_error_in_every_form_and_the_fix_passes() {
    for form in every_form() {
        let (old, new) = (form.replace('@', OLD), form.replace('@', NEW));
        assert_eq!(outcome(&old, &vllm()), [RENAMED], "{old}");
        assert_eq!(outcome(&new, &vllm()), PASSES, "{new}");
        assert_eq!(after_fix(&old), new);
        for bytes in as_saved_on_windows(&old) {
            assert_eq!(check(&[Document::parse("a.yaml", &bytes)], &vllm()).errors().count(), 1);
        }
    }
}

#[test]
fn another_exporters_name_is_listed_as_not_judged_in_every_form() {
    for form in every_form() {
        let report = check_file("a.yaml", &form.replace('@', "DCGM_FI_DEV_GPU_UTIL"), &vllm());
        assert_eq!((report.findings.len(), report.not_judged.len()), (0, 1), "{form}");
    }
}

#[test]
fn what_scales_on_something_else_is_listed_by_its_name() {
    let knative =
        "apiVersion: serving.knative.dev/v1\n".to_owned() + &object("Service", "", "{a: b}");
    for text in [
        hpa("{type: Resource, resource: {name: cpu}}"),
        hpa_on("pubsub.googleapis.com|subscription|num_undelivered_messages"),
        hpa_on("s0-prometheus"),
        scaled_on(r#"sum({job="vllm"})"#),
        object("HorizontalPodAutoscaler", "", "{targetCPUUtilizationPercentage: 50}"),
        object("ScaledObject", "", "{triggers: [{type: datadog, metadata: {query: 'avg:a{b}'}}]}"),
        object("ScaledObject", "", "{triggers: [{type: prometheus, metadata: {query: ''}}]}"),
        scaled_on(&format!("sum({NEW}) or sum({OLD})")).replace("prometheus", "external"),
        object("InferenceService", "", "{predictor: {scaleMetric: concurrency}}"),
        object("Service", "autoscaling.knative.dev/metric: rps", "{a: b}"),
        object("Elastic", "", "{scaleTargetRef: {name: a}}"),
        object("Deployment", "scaler.example/metric: a", "{replicas: 1}"),
        knative,
    ] {
        let found = outcome(&text, &vllm());
        assert!(
            matches!(&found[..], [it] if it.starts_with('?') && it.contains("\"chat\"")),
            "{text}{found:?}"
        );
        assert!(!Document::parse("a.yaml", text.as_bytes()).is_unrelated(), "{text}");
    }
}

#[test]
fn a_long_list_of_notes_hides_no_autoscaler() {
    let names = || (0..9).map(|number| format!("app_{number}"));
    let panels = names().map(|name| dashboard(&format!("a_{name}")));
    let scalers = names().flat_map(|name| [scaled_on(&format!("keda_{name}")), hpa_on(&name)]);
    let file = panels.chain(scalers).collect::<Vec<_>>().join("\n---\n");
    let text = check_file("all.yaml", &format!("---\n{file}"), &vllm()).render(false);
    for name in names() {
        assert!(text.contains(&format!("keda_{name}")), "{text}");
        assert!(text.contains(&format!("{name} in HorizontalPodAutoscaler")), "{text}");
    }
    assert!(text.contains("a_app_3 and 5 more"), "{text}");
}

#[test]
fn a_query_that_is_not_under_an_autoscaler_is_left_alone() {
    let text = format!("healthPath: {{query: '{OLD}'}}\nautoscaling: {{description: '{OLD}'}}");
    assert!(Document::parse("values.yaml", text.as_bytes()).is_unrelated());
}

#[test]
fn a_scaler_that_scrapes_knows_a_histogram_by_its_family() {
    let trigger = "{type: external, metadata: {metricName: 'vllm:request_queue_time_seconds'}}";
    let text = object("ScaledObject", "", &format!("{{triggers: [{trigger}]}}"));
    assert_eq!(outcome(&text, &vllm()), PASSES);
}

#[test]
fn a_name_that_an_unseen_adapter_may_give_is_no_error() {
    for (name, expected) in [
        ("vllm:prompt_tokens", None),
        ("vllm_num_requests_waiting", Some("? ")),
        ("gpu_cache_usage_perc", Some("? ")),
        ("vllm_queue_depth", Some("? ")),
        ("vllm:queue_depth", Some("Warning unknown-metric")),
        ("vllm_gpu_cache_usage_perc", Some("Warning renamed-metric")),
    ] {
        let found = outcome(&hpa_on(name), &vllm());
        assert_eq!(found.len(), expected.iter().len(), "{name}: {found:?}");
        assert!(found.iter().zip(expected).all(|(it, start)| it.starts_with(start)), "{found:?}");
    }
}

#[test]
fn googles_name_for_a_histogram_has_no_suffix() {
    let on = |name| hpa_on(&format!("prometheus.googleapis.com|vllm:{name}_seconds|histogram"));
    assert_eq!(outcome(&on("inter_token_latency"), &vllm()), PASSES);
    assert_eq!(after_fix(&on("time_per_output_token")), on("inter_token_latency"));
}

#[test]
fn googles_name_with_another_type_is_a_warning() {
    let on = |kind| hpa_on(&format!("prometheus.googleapis.com|vllm:prompt_tokens_total|{kind}"));
    assert_eq!(outcome(&on("counter"), &vllm()), PASSES);
    assert_eq!(outcome(&on("gauge"), &vllm()), ["Warning wrong-type vllm:prompt_tokens_total"]);
}

#[test]
fn a_list_from_kubectl_names_each_object_once_and_skips_its_status() {
    let metric = format!("[{{type: Pods, pods: {{metric: {{name: '{OLD}'}}}}}}]");
    let item = |name| {
        format!(
            "- {{kind: HorizontalPodAutoscaler, metadata: {{name: {name}}}, spec: {{metrics: {metric}}}, status: {{currentMetrics: {metric}}}}}\n"
        )
    };
    let report =
        check_file("<stdin>", &format!("kind: List\nitems:\n{}{}", item("a"), item("b")), &vllm());
    let places: Vec<_> = report.errors().filter_map(|error| error.place.as_deref()).collect();
    assert_eq!(places, ["HorizontalPodAutoscaler \"a\"", "HorizontalPodAutoscaler \"b\""]);
}

#[test]
fn a_pods_target_in_percent_of_a_ratio_is_a_warning() {
    let found = outcome(&hpa_on(NEW).replace("800m", "80"), &vllm());
    assert_eq!(found, [format!("Warning percent-on-ratio {NEW}")]);
}

#[test]
fn aibrix_names_vllms_metrics_without_their_prefix() {
    let on = |source: &str, name: &str| {
        let source =
            format!("{{metricSourceType: {source}, targetMetric: '{name}', targetValue: '0.5'}}");
        object("PodAutoscaler", "", &format!("{{metricsSources: [{source}]}}"))
    };
    let old = on("pod", "gpu_cache_usage_perc");
    assert_eq!(outcome(&old, &vllm()), [RENAMED]);
    let finding = only_finding(check_file("a.yaml", &old, &vllm()));
    assert_eq!(finding.suggestion.as_deref(), Some("kv_cache_usage_perc"));
    assert_eq!(outcome(&on("pod", "kv_cache_usage_perc"), &vllm()), PASSES);
    assert_eq!(outcome(&on("pod", "time_to_first_token_seconds"), &vllm()), PASSES);
    let in_percent = on("pod", "kv_cache_usage_perc").replace("0.5", "50");
    assert_eq!(outcome(&in_percent, &vllm()), [format!("Warning percent-on-ratio {NEW}")]);
    for (text, schema) in [
        (old, Schema::built_in(Engine::Sglang)),
        (on("pod", "go_threads"), vllm()),
        (on("resource", "cpu"), vllm()),
        (on("domain, endpoint: optimizer", "vllm:deployment_replicas"), vllm()),
    ] {
        assert!(matches!(&outcome(&text, &schema)[..], [it] if it.starts_with('?')), "{text}");
    }
}

#[test]
fn a_keda_query_with_a_series_for_each_pod_is_a_warning() {
    let found = |shape: &str| outcome(&scaled_on(&shape.replace('@', NEW)), &vllm());
    for shape in [
        "@",
        r#"@{namespace="a", pod=~"chat-.*"}"#,
        "100 * max_over_time(@[1m])",
        "sum by (pod) (@)",
        "sum without (engine) (@)",
        "topk(3, @)",
        "@ or vector(0)",
        "@ / @",
        "@ / scalar(sum(@))",
    ] {
        assert_eq!(found(shape), [format!("Warning invalid-query {NEW}")], "{shape}");
    }
    for shape in [
        "sum(@)",
        "avg by (model_name) (@)",
        "max(sum by (pod) (@))",
        "sum without (pod, instance) (@)",
        "topk(1, @)",
        r#"@{pod="chat-0"}"#,
        "sum(@) or vector(0)",
        "sum(@) and on () @",
    ] {
        assert_eq!(found(shape), PASSES, "{shape}");
    }
    assert_eq!(outcome(&scaled_on("desired_replicas"), &vllm()), ["? desired_replicas"]);
    assert_passes(NEW, &vllm());
}
