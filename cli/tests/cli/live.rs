//! `weir bench` against the paced fake engine, and `weir status` against a fake API server.

use std::path::Path;
use std::time::Duration;

use axum::http::{HeaderMap, StatusCode};
use axum::routing::get;
use axum::{Json, Router};
use clap::Parser;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::process::Command;
use weir_fake_engine::Profile;

/// The exit code, standard output and standard error.
async fn weir(folder: &Path, arguments: &str) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_weir"));
    command.env_clear().env("KUBECONFIG", folder.join("kubeconfig")).current_dir(folder);
    let output = command.args(arguments.split(' ')).output().await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

pub(crate) async fn serve(router: Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, router).into_future());
    url
}

async fn fake_engine(flags: &[&str]) -> String {
    let profile = Profile::parse_from(["fake"].iter().chain(flags));
    serve(weir_fake_engine::router(vec!["m".to_owned()], profile, Duration::ZERO)).await
}

#[tokio::test]
async fn bench_replays_a_trace_with_its_sizes_and_exits_1_for_a_failed_request() {
    let (folder, url) = (TempDir::new().unwrap(), fake_engine(&["--max-model-len=500"]).await);
    let trace = "seconds,prompt_tokens,output_tokens\n0,100,3\n1,200,5\n2,900,1\n";
    std::fs::write(folder.path().join("t.csv"), trace).unwrap();
    let arguments = format!("bench {url}/v1/ --model m --trace t.csv --speed 50 --format json");
    let (code, report, _) = weir(folder.path(), &arguments).await;

    let report: Value = serde_json::from_str(&report).unwrap();
    assert_eq!((code, &report["succeeded"], &report["outputTokens"]), (1, &json!(2), &json!(8)));
    assert_eq!(report["errors"], json!({"HTTP 400 invalid_request": 1}));
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let metrics = client.get(url + "/metrics").send().await.unwrap().text().await.unwrap();
    assert!(metrics.contains("vllm:prompt_tokens_total{engine=\"0\",model_name=\"m\"} 300\n"));
}

#[tokio::test]
async fn bench_keeps_sending_while_nothing_is_answered() {
    // Nobody is answered until all three have arrived, so a client that waited would time out.
    let together = std::sync::Arc::new(tokio::sync::Barrier::new(3));
    let answer = async move || {
        together.wait().await;
        "data: {\"choices\":[{\"finish_reason\":\"stop\"}]}\n\n"
    };
    let (folder, url) = (TempDir::new().unwrap(), serve(Router::new().fallback(answer)).await);
    let trace = "seconds,prompt_tokens,output_tokens\n0,1,1\n0.01,1,1\n0.02,1,1\n";
    std::fs::write(folder.path().join("t.csv"), trace).unwrap();
    let arguments = format!("bench {url} --model m --trace t.csv --timeout 60s");
    let (code, report, _) = weir(folder.path(), &arguments).await;
    assert_eq!(code, 0, "{report}");
    assert!(report.contains("3 succeeded, 0 failed") && report.contains("time to first token"));
}

#[tokio::test]
async fn bench_sends_as_a_tenant_and_a_tier() {
    let answer = async |headers: HeaderMap, Json(body): Json<Value>| {
        assert_eq!(headers["weir-tenant"], "nightly");
        assert_eq!(body["service_tier"], "flex");
        "data: {\"choices\":[{\"finish_reason\":\"stop\"}]}\n\n"
    };
    let (folder, url) = (TempDir::new().unwrap(), serve(Router::new().fallback(answer)).await);
    let sender = "--tenant nightly --service-tier flex";
    let arguments = format!("bench {url} --model m --rate 100 --duration 100ms {sender}");
    let (code, report, _) = weir(folder.path(), &arguments).await;
    assert_eq!(code, 0, "{report}");
}

#[tokio::test]
async fn bench_stops_at_once_and_exits_2_when_it_cannot_work() {
    let (folder, url) = (TempDir::new().unwrap(), fake_engine(&[]).await);
    for (arguments, cause) in [
        (format!("bench {url} --model typo --duration 1h"), "HTTP 404: no such model"),
        (format!("bench {url} --model m --rate 0"), "must be a number above 0"),
        (format!("bench {url} --model m --rate 1e9"), "lower --rate"),
        (format!("bench {url} --model m --trace absent.csv"), "absent.csv"),
        ("bench no-scheme --model m".to_owned(), "is not a URL"),
    ] {
        let (code, _, error) = weir(folder.path(), &arguments).await;
        assert!(code == 2 && error.contains(cause), "{arguments}: {error}");
    }
}

/// A folder whose kubeconfig points at `api`, in the namespace `team`.
async fn cluster(api: Router) -> TempDir {
    let kubeconfig = json!({
        "current-context": "fake",
        "contexts": [{"name": "fake", "context": {"cluster": "fake", "namespace": "team"}}],
        "clusters": [{"name": "fake", "cluster": {"server": serve(api).await}}],
    });
    let folder = TempDir::new().unwrap();
    std::fs::write(folder.path().join("kubeconfig"), kubeconfig.to_string()).unwrap();
    folder
}

#[tokio::test]
async fn status_shows_the_contexts_namespace_and_names_a_model_that_is_not_there() {
    let models = json!({"metadata": {}, "items": [{
        "metadata": {"namespace": "team", "name": "chat"},
        "spec": {"source": "hf://a/b"},
        "status": {"readyReplicas": 1, "desiredReplicas": 2, "tokensInQueue": 512},
    }]});
    let path = "/apis/weir.dev/v1alpha1/namespaces/team/models";
    let folder = cluster(Router::new().route(path, get(Json(models)))).await;

    assert!(weir(folder.path(), "status").await.1.contains("chat   1/2    512"));
    assert!(weir(folder.path(), "status chat").await.1.contains("1 ready of 2 desired"));
    let (code, _, error) = weir(folder.path(), "status chart").await;
    assert!(code == 2 && error.contains("no Model named chart in the namespace team"), "{error}");
}

#[tokio::test]
async fn status_says_so_when_weir_is_not_installed() {
    let folder = cluster(Router::new().fallback((StatusCode::NOT_FOUND, "page not found"))).await;
    let (code, _, error) = weir(folder.path(), "status -A").await;
    assert!(code == 2 && error.contains("install Weir's chart"), "{error}");
}

#[tokio::test]
async fn completions_know_the_flags_of_subcommands() {
    let folder = TempDir::new().unwrap();
    for shell in ["bash", "zsh", "fish"] {
        let (code, script, _) = weir(folder.path(), &format!("completions {shell}")).await;
        assert!(code == 0 && script.contains("all-namespaces"), "{shell}");
    }
}
