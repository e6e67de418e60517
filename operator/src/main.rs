//! Runs and scales Models, and scales the workloads that Autoscalers point at.
//!
//! ```text
//! API server ──► cluster ──┐                 ┌─ fleet: size, workload, status
//!                          ├──► controller ──┤
//! pods ────────► loads ────┘    (each 1 s)   └─ budget      ──► writer ──► API server
//! ```
//!
//! `cluster`, `loads`, `writer` and `lease` do the I/O, and `control_loop` joins them. The
//! controller and all below it are pure, and never wait for any one Model, pod or write.

mod admin;
mod budget;
mod clock;
mod cluster;
mod config;
mod control_loop;
mod controller;
mod fleet;
mod lease;
mod loads;
mod manifests;
mod metrics;
mod name_conflict;
mod rivals;
#[cfg(test)]
mod scenarios;
mod text;
mod unreadable;
mod writer;
mod writes;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use clap::Parser;
use kube::Client;
use tokio_util::sync::CancellationToken;
use weir_service::{ConnectionLimits, LogArgs, bind, serve, shutdown_signal};

use admin::Heartbeat;
use cluster::{Cluster, Watches};
use config::Config;
use control_loop::ControlLoop;
use lease::Candidate;
use metrics::Metrics;
use writer::Writer;

/// The GPUs of a workload that is not yet known would be granted to others. But one that cannot be
/// read must not hold up the rest.
const TIME_TO_FIND_TARGETS: Duration = Duration::from_secs(5);

/// Runs Models on Kubernetes, and scales them and your own workloads on tokens in queue
#[derive(Parser)]
#[command(version)]
struct Args {
    /// Address to serve /health and /metrics on
    #[arg(long, default_value = "127.0.0.1")]
    host: String,

    /// Port for them
    #[arg(long, default_value_t = 9400)]
    port: u16,

    /// The Lease that replicas compete for, in the operator's namespace
    #[arg(long, value_name = "NAME", default_value = "weir-operator")]
    lease: String,

    /// This replica's name in the Lease and in Events [default: host name and process id]
    #[arg(long, env = "POD_NAME", value_name = "NAME")]
    identity: Option<String>,

    #[command(flatten)]
    config: Config,

    #[command(flatten)]
    log: LogArgs,
}

// Decisions run on this thread, and I/O on the two workers.
#[tokio::main(worker_threads = 2)]
async fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    args.log.init();
    let shutdown = shutdown_signal()?;
    let client = connect()
        .await
        .context("cannot find a cluster: run in a pod with a service account, or set KUBECONFIG")?;

    let (heartbeat, metrics) = (Heartbeat::default(), Arc::new(Metrics::new()));
    let listener = bind(&args.host, args.port).await?;
    let limits = ConnectionLimits { connections: 64, ..ConnectionLimits::default() };
    let router = admin::router(heartbeat.clone(), metrics.clone());
    tokio::spawn(serve(listener, router, limits, shutdown.clone()));

    let config = Arc::new(args.config);
    let (mut watches, mut cluster) = (Watches::start(&client, &config), Cluster::default());
    while !watches.have_listed() {
        if shutdown.run_until_cancelled(watches.advance(&mut cluster)).await.is_none() {
            return Ok(());
        }
    }
    let _ = tokio::time::timeout(TIME_TO_FIND_TARGETS, async {
        while !cluster.knows_targets() {
            watches.advance(&mut cluster).await;
        }
    })
    .await;

    let identity = args.identity.unwrap_or_else(default_identity);
    let (candidate, leadership) = Candidate::new(client.clone(), args.lease, identity.clone());
    let resign = CancellationToken::new();
    let election = tokio::spawn(candidate.run(resign.clone()));
    let writer = Arc::new(Writer::new(client, identity, leadership.clone(), metrics.clone()));
    let control = ControlLoop { config, metrics, writer, leadership, heartbeat, watches, cluster };
    shutdown.run_until_cancelled(control.run()).await;

    // Only now, so that no write of ours follows the next leader's first.
    resign.cancel();
    Ok(election.await?)
}

async fn connect() -> anyhow::Result<Client> {
    let mut config = kube::Config::infer().await?;
    // The next round is the retry, and it knows more than this one did.
    config.default_retry = false;
    Ok(Client::try_from(config)?)
}

fn default_identity() -> String {
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    format!("{}-{}", host.trim(), std::process::id())
}
