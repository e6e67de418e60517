//! A running `weir-gateway`.

use std::net::SocketAddr;
use std::process::Stdio;

use reqwest::{RequestBuilder, Response};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::{Child, Command};
use tokio::task::JoinHandle;
use weir_metrics::{GatewayLoad, HeldLoad};

use super::{FakeCluster, eventually};

pub(crate) struct Gateway {
    pub(crate) address: SocketAddr,
    pub(crate) process: Child,
    admin: SocketAddr,
    client: reqwest::Client,
    folder: TempDir,
}

impl Gateway {
    pub(crate) async fn start(cluster: &FakeCluster, flags: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let kubeconfig = json!({
            "current-context": "fake",
            "contexts": [{"name": "fake", "context": {"cluster": "fake"}}],
            "clusters": [{"name": "fake", "cluster": {"server": format!("http://{}", cluster.address)}}],
        });
        std::fs::write(folder.path().join("kubeconfig"), kubeconfig.to_string()).unwrap();
        let process = Command::new(env!("CARGO_BIN_EXE_weir-gateway"))
            .args(["--port=0", "--admin-port=0", "--log-format=json"])
            .args(flags.split_whitespace())
            .env_clear()
            .env("KUBECONFIG", folder.path().join("kubeconfig"))
            .stdin(Stdio::null())
            .stderr(std::fs::File::create(folder.path().join("log")).unwrap())
            .kill_on_drop(true)
            .spawn()
            .unwrap();

        let unknown = ([127, 0, 0, 1], 0).into();
        let client = super::client();
        let mut gateway = Self { address: unknown, admin: unknown, process, client, folder };
        eventually("the gateway listens", async || {
            assert_eq!(gateway.process.try_wait().unwrap(), None, "{}", gateway.log());
            gateway.ports().len() == 2
        })
        .await;
        (gateway.address, gateway.admin) = (gateway.ports()[0], gateway.ports()[1]);
        let is_ready = async || gateway.admin("/health").await.status().is_success();
        eventually("the gateway is ready", is_ready).await;
        gateway
    }

    fn ports(&self) -> Vec<SocketAddr> {
        let address =
            |line| serde_json::from_str::<Value>(line).ok()?["address"].as_str()?.parse().ok();
        self.log().lines().filter_map(address).collect()
    }

    pub(crate) fn log(&self) -> String {
        std::fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    pub(crate) fn terminate(&self) {
        // SAFETY: `kill` takes no pointer, and the process is a child that has not been reaped.
        unsafe { libc::kill(self.process.id().unwrap() as i32, libc::SIGTERM) };
    }

    pub(crate) fn get(&self, path: &str) -> RequestBuilder {
        self.client.get(format!("http://{}{path}", self.address))
    }

    pub(crate) fn post(&self, path: &str) -> RequestBuilder {
        self.client.post(format!("http://{}{path}", self.address))
    }

    /// A streamed completion of about 100 tokens, with 4 to generate.
    pub(crate) fn completion(&self, model: &str) -> RequestBuilder {
        let body = json!({"model": model, "prompt": vec![7; 100], "max_tokens": 4, "stream": true});
        self.post("/v1/completions").json(&body)
    }

    /// Sends a completion in the background. Aborting the task disconnects the client.
    pub(crate) fn ask(&self, model: &str) -> JoinHandle<Response> {
        let sent = self.completion(model).send();
        tokio::spawn(async { sent.await.unwrap() })
    }

    pub(crate) async fn admin(&self, path: &str) -> Response {
        self.client.get(format!("http://{}{path}", self.admin)).send().await.unwrap()
    }

    pub(crate) async fn load(&self) -> GatewayLoad {
        self.admin("/load").await.json().await.unwrap()
    }

    pub(crate) async fn held(&self, model: &str) -> HeldLoad {
        self.load().await.models.remove(&format!("default/{model}")).unwrap_or_default()
    }

    pub(crate) async fn is_empty(&self, model: &str) -> bool {
        HeldLoad { counters: None, ..self.held(model).await } == HeldLoad::default()
    }

    pub(crate) async fn wait_until_holding(&self, model: &str, requests: u32) {
        let holding = async || self.held(model).await.requests_waiting == f64::from(requests);
        eventually(&format!("the gateway holds {requests} requests"), holding).await;
    }

    /// The sum of the series whose lines contain all of `parts`.
    pub(crate) async fn metric(&self, parts: &[&str]) -> f64 {
        let text = self.admin("/metrics").await.text().await.unwrap();
        let series = text.lines().filter(|line| !line.starts_with('#'));
        let chosen = series.filter(|line| parts.iter().all(|part| line.contains(part)));
        let values = chosen.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap());
        values.reduce(|sum: f64, value| sum + value).expect("no such series")
    }
}
