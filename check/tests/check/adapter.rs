//! prometheus-adapter's rules, and the names that they give to HPAs.

use super::autoscalers::{NEW, OLD, PASSES, RENAMED, hpa, hpa_on};
use super::*;

const QUERY: &str = "avg(<<.Series>>{<<.LabelMatchers>>}) by (<<.GroupBy>>)";
const BUCKETS: &str = "vllm:e2e_request_latency_seconds_bucket";

fn rule(series: &str, name: &str) -> String {
    format!("{{seriesQuery: '{series}', name: {{{name}}}, metricsQuery: '{QUERY}'}}")
}

fn with_hpa(rules: &[String], name: &str) -> String {
    format!("rules: [{}]\n---\n{}", rules.join(", "), hpa_on(name))
}

#[test]
fn a_rule_is_read_in_its_file_in_a_configmap_and_in_helm_values() {
    let rule = rule(r#"@{pod!=""}"#, "as: cache_use");
    for form in [
        format!("rules:\n- {rule}"),
        format!("externalRules:\n- {rule}"),
        format!("kind: ConfigMap\ndata:\n  config.yaml: |\n    rules:\n    - {rule}\n"),
        format!(
            "data:\n  config.yaml: |\n    rules:\n    - {}",
            rule.replace("seriesQuery", "\"seriesQuery\"")
        ),
        format!("prometheus-adapter: {{rules: {{default: true, custom: [{rule}]}}}}"),
        format!("rules:\n- {}", rule.replace(r#"@{pod!=""}"#, r#"{__name__=~"^@$"}"#)),
    ] {
        let (old, new) = (form.replace('@', OLD), form.replace('@', NEW));
        assert_eq!(outcome(&old, &vllm()), [RENAMED], "{old}");
        assert_eq!(outcome(&new, &vllm()), PASSES, "{new}");
        assert_eq!(after_fix(&old), new);
    }
}

#[test]
fn the_templates_of_a_metrics_query_are_no_fault() {
    for (series, query) in [
        (NEW, "<<.Series>>{<<.LabelMatchers>>}"),
        (
            "vllm:prompt_tokens_total",
            r#"sum(rate(<< .Series >>{<<.LabelMatchers>>,container!="POD"}[2m])) by (<<.GroupBy>>)"#,
        ),
        (NEW, r#"max(<<.Series>>{pod=~"<<index .LabelValuesByName "pod">>"}) by (pod)"#),
        (BUCKETS, "histogram_quantile(0.9, sum by (le, <<.GroupBy>>) (rate(<<.Series>>[5m])))"),
    ] {
        let text = format!("rules: [{}]", rule(series, "as: a").replace(QUERY, query));
        assert_eq!(outcome(&text, &vllm()), PASSES, "{query}");
    }
}

#[test]
fn an_hpa_fails_with_the_rule_that_gives_its_name() {
    let files = |series| {
        let rules = format!("rules: [{}]", rule(series, "as: cache_use"));
        [("hpa.yaml", hpa_on("cache_use")), ("rules.yaml", rules)]
            .map(|(name, text)| Document::parse(name, text.as_bytes()))
    };
    let report = check(&files(OLD), &vllm());
    assert_eq!(Vec::from_iter(report.errors().map(|it| &*it.file)), ["hpa.yaml", "rules.yaml"]);
    assert!(report.findings[0].message.contains("rule at rules.yaml:1"), "{report:?}");
    let report = check(&files(NEW), &vllm());
    assert!(report.findings.is_empty() && report.not_judged.is_empty(), "{report:?}");
}

#[test]
fn a_rule_may_give_a_former_name_to_the_new_series() {
    let rules = [rule(NEW, &format!("as: \"{OLD}\""))];
    assert_eq!(outcome(&with_hpa(&rules, OLD), &vllm()), PASSES);
}

#[test]
fn rules_that_select_by_pattern_are_applied_to_each_series() {
    let rules = [
        rule(r#"{__name__=~"vllm:.*"}"#, r#"matches: "^vllm:(.*)_perc$", as: "llm_${1}""#),
        rule(r#"{namespace!=""}"#, r#"matches: "^(.*)_total$""#),
    ];
    for (name, errors) in [
        ("llm_kv_cache_usage", 0),
        ("llm_gpu_cache_usage", 1),
        ("vllm:prefix_cache_hits", 0),
        ("vllm:gpu_prefix_cache_hits", 1),
    ] {
        let report = check_file("a.yaml", &with_hpa(&rules, name), &vllm());
        assert_eq!((report.errors().count(), report.findings.len()), (errors, errors), "{name}");
        assert!(report.not_judged.iter().all(|item| !item.subject.contains(name)), "{name}");
    }
}

#[test]
fn a_name_that_no_rule_gives_is_never_passed_in_silence() {
    let rules = [rule(NEW, "as: cache_use")];
    let found = |name| outcome(&with_hpa(&rules, name), &vllm());
    assert_eq!(found("cache_used"), ["Warning unknown-metric cache_used"]);
    assert_eq!(found("latency"), ["? latency in HorizontalPodAutoscaler \"chat\""]);
    assert_eq!(found(NEW), [format!("? {NEW} in HorizontalPodAutoscaler \"chat\"")]);

    let external = hpa("{type: External, external: {metric: {name: cache_use}}}");
    let text = format!("rules: [{}]\n---\n{external}", rules[0]);
    assert_eq!(outcome(&text, &vllm()), ["Warning unknown-metric cache_use"]);
}

#[test]
fn fix_renames_a_rule_only_if_it_then_gives_the_same_name() {
    let file =
        |series, name: &str| format!("rules: [{}]", rule(series, &name.replace('@', series)));
    let matching = r#"matches: "^@$", as: cache_use"#;
    assert_eq!(after_fix(&file(OLD, matching)), file(NEW, matching));
    for name in ["", r#"matches: "^vllm:(.*)", as: "$1""#, "matches: gpu_cache, as: cache_use"] {
        assert_eq!(after_fix(&file(OLD, name)), file(OLD, name));
    }
    let half_renamed = file(NEW, "matches: gpu_cache, as: cache_use");
    assert_eq!(outcome(&half_renamed, &vllm()), [format!("Warning invalid-query {NEW}")]);
}

#[test]
fn a_rules_series_is_judged_where_its_metrics_query_uses_it() {
    let schema = scraped(&[&format!(
        "# TYPE vllm:e2e_request_latency_seconds histogram\n{BUCKETS}{{le=\"5.0\"}} 0\n"
    )]);
    let found = |query| {
        outcome(&format!("rules: [{}]", rule(BUCKETS, "as: a").replace(QUERY, query)), &schema)
    };
    assert_eq!(found(r#"<<.Series>>{<<.LabelMatchers>>,le="5.0"}"#), PASSES);
    assert_eq!(found(r#"<<.Series>>{le="7"}"#), [format!("Error unknown-label {BUCKETS}")]);
    let quantile = "histogram_quantile(0.9, sum(rate(<<.Series>>[2m])) by (<<.GroupBy>>))";
    let named = quantile.replace("<<.Series>>", BUCKETS);
    for query in [quantile, &named] {
        assert_eq!(found(query), [format!("Error quantile-drops-le {BUCKETS}")], "{query}");
    }
}

#[test]
fn an_hpa_on_a_half_renamed_rule_is_an_error() {
    let half = rule(NEW, &format!("matches: '{OLD}', as: kv"));
    let expected = ["Warning", "Error"].map(|severity| format!("{severity} invalid-query {NEW}"));
    assert_eq!(outcome(&with_hpa(std::slice::from_ref(&half), "kv"), &vllm()), expected);
    let with_another = with_hpa(&[half, rule(NEW, "as: kv")], "kv");
    assert_eq!(outcome(&with_another, &vllm()), expected[..1]);
}

#[test]
fn two_rules_may_give_one_name_to_the_old_series_and_the_new() {
    let rules = [rule(OLD, "as: kv"), rule(NEW, "as: kv")];
    let older = scraped(&[&format!("# TYPE {OLD} gauge\n{OLD} 0\n")]);
    for text in [with_hpa(&rules, "kv"), format!("rules: [{}]", rules.join(", "))] {
        assert_eq!(outcome(&text, &vllm()), [format!("? {OLD}")]);
        assert_eq!(outcome(&text, &older), [format!("? {NEW}")]);
        assert_eq!(after_fix(&text), text);
    }
    for text in [
        format!("rules: [{}, {}]", rules[0], rule(NEW, "as: other")),
        format!("rules: [{}, {}]", rules[0], rule("vllm:num_requests_waiting", "as: kv")),
        format!("rules: [{}]\nexternalRules: [{}]", rules[0], rules[1]),
    ] {
        assert_eq!(outcome(&text, &vllm()), [RENAMED], "{text}");
    }
}

#[test]
fn a_target_in_percent_is_a_warning_unless_the_rule_scales_the_ratio() {
    let found = |query: &str| {
        let text = with_hpa(&[rule(NEW, "as: kv").replace(QUERY, query)], "kv");
        outcome(&text.replace("800m", "80"), &vllm())
    };
    for query in [QUERY, &QUERY.replace("avg", "sum"), &QUERY.replace("<<.Series>>", NEW)] {
        assert_eq!(found(query), [format!("Warning percent-on-ratio {NEW}")], "{query}");
        assert_eq!(found(&format!("100 * {query}")), PASSES, "{query}");
    }
}
