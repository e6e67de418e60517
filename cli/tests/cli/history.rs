//! `weir simulate --prometheus` against a fake Prometheus, for answers that a real one rarely
//! gives. e2e/tests/test_history.py has the real one.

use std::collections::HashMap;

use axum::extract::Query;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Redirect;
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::live::serve;

const UNTIL: i64 = 1_700_000_000;
const PERIOD: &str = "--since 1h --until 2023-11-14T22:13:20Z";

/// The exit code, standard output and standard error.
async fn simulate(url: &str, arguments: &str) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_weir"));
    command.env_clear().args(["simulate", "--prometheus", url]).args(arguments.split_whitespace());
    let output = command.output().await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

async fn assert_refused(url: &str, arguments: &str, cause: &str) -> String {
    let (code, _, message) = simulate(url, arguments).await;
    assert!(code == 2 && message.contains(cause), "no `{cause}`: {message}");
    message
}

fn labels(name: &str, job: &str) -> Value {
    json!({"__name__": format!("vllm:{name}"), "instance": "a:8000", "job": job})
}

/// One pod, which served two requests a second for an hour and says nothing of its steps.
fn prometheus(jobs: &'static [&str]) -> Router {
    let series = async move || {
        let found = jobs.iter().map(|job| labels("prompt_tokens_total", job));
        Json(json!({"data": found.collect::<Value>()}))
    };
    let query = async |Query(asked): Query<HashMap<String, String>>| {
        let rates = [
            ("prompt_tokens_total", 2000),
            ("generation_tokens_total", 400),
            ("request_success_total", 2),
            ("num_requests_running", 0),
            ("num_requests_waiting", 0),
        ];
        let stored = |(name, rate): (&str, i64)| {
            let sample = |second: i64| json!([UNTIL - 3600 + second, (rate * second).to_string()]);
            let values: Value = (0..=3600).step_by(15).map(sample).collect();
            json!({"metric": labels(name, jobs[0]), "values": values})
        };
        let is_raw = asked["query"].starts_with('{');
        let result: Value = rates.into_iter().filter(|_| is_raw).map(stored).collect();
        Json(json!({"data": {"result": result}}))
    };
    Router::new().route("/api/v1/series", get(series)).route("/api/v1/query", get(query))
}

#[tokio::test]
async fn a_history_that_fits_no_replica_needs_a_profile() {
    let url = serve(Router::new().nest("/prefix", prometheus(&["pods"]))).await + "/prefix/";
    assert_refused(&url, PERIOD, "name a replica with --profile").await;

    let arguments = format!("{PERIOD} --profile llama-8b-h100 --format json");
    let report: Value = serde_json::from_str(&simulate(&url, &arguments).await.1).unwrap();
    let history = &report["history"];
    assert_eq!(report["requests"], 7200);
    assert_eq!(report["results"].as_array().unwrap().len(), 1);
    assert!((history["measured"]["meanReplicas"].as_f64().unwrap() - 1.0).abs() < 1e-6);
    assert_eq!(history["measured"]["attainment"], Value::Null);
    assert_eq!(history["profile"]["medianFitError"], Value::Null);
}

#[tokio::test]
async fn the_prediction_without_the_gateway_is_given_beside_the_one_with_it() {
    let url = serve(prometheus(&["pods"])).await;
    let report = async |flag: &str| {
        let arguments = format!("{PERIOD} --profile llama-8b-l40s --format json {flag}");
        serde_json::from_str::<Value>(&simulate(&url, &arguments).await.1).unwrap()
    };
    let (both, alone) = (report("").await, report("--no-gateway").await);
    for field in ["meanReplicas", "replicaSeconds", "attainment"] {
        let expected = alone["results"][0][field].as_f64().unwrap();
        assert_eq!(both["history"]["withoutGateway"][field], expected);
    }
    assert_eq!(alone["history"]["withoutGateway"], Value::Null);
}

#[tokio::test]
async fn a_schedule_follows_the_historys_own_clock() {
    let url = serve(prometheus(&["pods"])).await;
    for (start, end, replicas) in [("21:00", "23:00", 8.0), ("00:00", "02:00", 1.0)] {
        let schedule = json!({"start": start, "end": end, "minReplicas": 8});
        let arguments = format!("{PERIOD} --step-time 5ms --format json --schedule {schedule}");
        let report: Value = serde_json::from_str(&simulate(&url, &arguments).await.1).unwrap();
        assert_eq!(report["results"][0]["meanReplicas"], replicas);
    }
}

#[tokio::test]
async fn pods_that_two_jobs_scrape_are_not_counted_twice() {
    let url = serve(prometheus(&["pods", "services"])).await;
    assert_refused(&url, PERIOD, "add --label job=pods or --label job=services").await;
}

#[tokio::test]
async fn headers_are_sent_and_a_password_is_never_shown() {
    let echo = async |headers: HeaderMap| {
        let error = format!("\u{1b}[2Jtenant {}", headers["x-scope-orgid"].to_str().unwrap());
        (StatusCode::BAD_REQUEST, Json(json!({"error": error})))
    };
    let url = serve(Router::new().fallback(echo)).await.replace("//", "//me:secret@");
    let message = assert_refused(&url, "--prometheus-header X-Scope-OrgID:a", "tenant a").await;
    assert!(!message.contains("secret") && !message.contains('\u{1b}'), "{message}");
}

#[tokio::test]
async fn a_server_that_is_no_prometheus_or_refuses_every_page_is_named() {
    let page = serve(Router::new().fallback(async || "<html>")).await;
    assert_refused(&page, "", "does not answer as Prometheus does").await;
    let login = serve(Router::new().fallback(async || Redirect::to("/login"))).await;
    assert_refused(&login, "", "303 See Other; give the URL above /api/v1").await;

    let series = async || Json(json!({"data": [labels("prompt_tokens_total", "pods")]}));
    let refuse = async || (StatusCode::UNPROCESSABLE_ENTITY, Json(json!({"error": "too many"})));
    let strict = serve(Router::new().route("/api/v1/series", get(series)).fallback(refuse)).await;
    assert_refused(&strict, "", "422 Unprocessable Entity: too many").await;
}

#[tokio::test]
async fn wrong_flags_are_refused_before_anything_is_read() {
    let url = serve(Router::new()).await;
    for (arguments, cause) in [
        ("trace.csv", "cannot be used with"),
        ("--time-unit s", "cannot be used with"),
        ("--service-tiers", "cannot be used with"),
        ("--since 32d", "31 days"),
        ("--since yesterday", "a duration such as 36h"),
        ("--since 2026-01-02T00:00Z --until 2026-01-01T00:00Z", "earlier than --until"),
        ("--label a\"b=c", "such as cluster=east"),
        ("--engine tgi", "vLLM's or SGLang's"),
        ("--prometheus-header token", "'Name: value'"),
        ("--prometheus-ca missing.pem", "cannot read certificates from missing.pem"),
        ("--objective --goal 100%", "no fleet can promise"),
    ] {
        assert_refused(&url, arguments, cause).await;
    }
    assert_refused("localhost:9090", "", "such as http://localhost:9090").await;
}
