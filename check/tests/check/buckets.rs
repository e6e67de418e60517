//! A matcher on `le` must name a bucket as it is stored.

use weir_check::Severity::{Error, Warning};

use super::*;

fn histogram(bounds: &[&str]) -> Schema {
    let lines: String = bounds.iter().map(|le| format!("t_bucket{{le=\"{le}\"}} 0\n")).collect();
    scraped(&[&format!("# TYPE t histogram\n{lines}")])
}

#[test]
fn a_bound_that_is_no_bucket_is_an_error_that_names_the_nearest() {
    let schema = histogram(&["1.0", "2.5", "10.0", "+Inf"]);
    let finding = only_finding(check_query(r#"t_bucket{le="2"}"#, &schema));
    assert_eq!((finding.severity, finding.code), (Error, Code::UnknownLabel));
    assert!(finding.message.ends_with(r#""1.0" and "2.5""#), "{finding}");
    assert_finds(r#"t_bucket{le=~"2(\\.0)?"}"#, &schema, Error, Code::UnknownLabel, None);
    assert_finds(r#"absent(t_bucket{le="2"})"#, &schema, Warning, Code::UnknownLabel, None);
}

#[test]
fn a_spelling_is_an_error_only_if_no_prometheus_stores_it() {
    let (python, go) = (histogram(&["1.0", "+Inf"]), histogram(&["1", "+Inf"]));
    assert_finds(r#"t_bucket{le="1"}"#, &python, Error, Code::UnknownLabel, Some("1.0"));
    assert_finds(r#"t_bucket{le="inf"}"#, &python, Error, Code::UnknownLabel, Some("+Inf"));
    assert_finds(r#"t_bucket{le="1.0"}"#, &go, Warning, Code::UnknownLabel, None);
    for query in [
        r#"t_bucket{le=~"1(\\.0)?"}"#,
        r#"t_bucket{le="1"} or t_bucket{le="1.0"}"#,
        r#"t_bucket{le="$bound"} / t_bucket{le="+Inf"}"#,
        r#"t_bucket{le!="7"}"#,
    ] {
        assert_passes(query, &python);
        assert_passes(query, &go);
    }
}

#[test]
fn without_a_scrape_a_bucket_is_not_judged() {
    let report = check_query(r#"vllm:time_to_first_token_seconds_bucket{le="2"}"#, &vllm());
    assert_eq!((report.findings.len(), report.not_judged.len()), (0, 1));
}
