//! The validator, through its public interface.

mod adapter;
mod autoscalers;
mod buckets;
mod bug_reports;
mod corpus;
mod findings;
mod fix;
mod formats;
mod limits;
mod scrapes;

use weir_check::{Code, Document, Engine, Finding, Report, Schema, Severity, check};
use weir_metrics::exposition::Exposition;

fn vllm() -> Schema {
    Schema::built_in(Engine::Vllm)
}

fn scraped(bodies: &[&str]) -> Schema {
    let mut schema = Schema::default();
    for body in bodies {
        schema.add_scrape(&Exposition::parse(body).unwrap());
    }
    schema
}

fn check_file(name: &str, text: &str, schema: &Schema) -> Report {
    check(&[Document::parse(name, text.as_bytes())], schema)
}

/// A Grafana dashboard of one panel.
fn dashboard(query: &str) -> String {
    let target = serde_json::json!({"datasource": {"type": "prometheus"}, "expr": query});
    serde_json::to_string_pretty(
        &serde_json::json!({"panels": [{"title": "Cache", "targets": [target]}]}),
    )
    .unwrap()
}

fn check_query(query: &str, schema: &Schema) -> Report {
    check_file("dashboard.json", &dashboard(query), schema)
}

#[track_caller]
fn only_finding(report: Report) -> Finding {
    assert_eq!(report.findings.len(), 1, "{}", report.render(false));
    report.findings[0].clone()
}

#[track_caller]
fn assert_finds(
    query: &str,
    schema: &Schema,
    severity: Severity,
    code: Code,
    suggestion: Option<&str>,
) {
    let finding = only_finding(check_query(query, schema));
    assert_eq!(
        (finding.severity, finding.code, finding.suggestion.as_deref()),
        (severity, code, suggestion),
        "{query}"
    );
}

#[track_caller]
fn assert_passes(query: &str, schema: &Schema) {
    let report = check_query(query, schema);
    assert!(report.findings.is_empty(), "{query}\n{}", report.render(false));
}

/// Each finding as `severity code metric`, and then each subject that was not judged as `? subject`.
fn outcome(text: &str, schema: &Schema) -> Vec<String> {
    let report = check_file("file.yaml", text, schema);
    let findings = report.findings.iter().map(|it| {
        format!("{:?} {} {}", it.severity, it.code.as_str(), it.metric.as_deref().unwrap_or("-"))
    });
    findings.chain(report.not_judged.iter().map(|item| format!("? {}", item.subject))).collect()
}

fn after_fix(text: &str) -> String {
    let documents = [Document::parse("file.yaml", text.as_bytes())];
    let fixed = documents[0].fixed(&check(&documents, &vllm()).findings);
    fixed.map_or(text.to_owned(), |bytes| String::from_utf8(bytes).unwrap())
}

fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(to_bytes).collect()
}

/// One text as Windows tools would save it.
fn as_saved_on_windows(text: &str) -> [Vec<u8>; 4] {
    let crlf = text.replace("\r\n", "\n").replace('\n', "\r\n");
    [
        format!("\u{feff}{text}").into(),
        utf16(&crlf, u16::to_le_bytes),
        utf16(text, u16::to_be_bytes),
        crlf.into(),
    ]
}

fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
