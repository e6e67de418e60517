//! One endpoint for all Models, holding their backlog.
//!
//! ```text
//! discovery ──► directory ──► queue (one per Model) ──► pool: who waits, and who goes where
//!                  ▲            ▲
//! client ──► api ──┴─► forward ─┴─► engine ──► relay ──► client
//! ```

mod admin;
mod answer;
mod api;
mod args;
mod caller;
mod directory;
mod discovery;
mod engines;
mod estimate;
mod events;
mod forward;
mod keep_alive;
mod keys;
mod media;
mod memory;
mod metrics;
mod opening;
mod queue;
mod queue_entry;
mod refusal;
mod relay;
mod reply;
mod request;
mod route;
mod usage;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use clap::Parser;
use tokio_util::sync::CancellationToken;
use weir_service::{ConnectionLimits, bind, serve};

use crate::args::{Args, Limits};
use crate::directory::Directory;
use crate::engines::Engines;
use crate::keys::KeyFile;
use crate::memory::BodyMemory;
use crate::metrics::Metrics;

/// What the request handlers share.
struct Gateway {
    directory: Arc<Directory>,
    metrics: Arc<Metrics>,
    engines: Engines,
    memory: Arc<BodyMemory>,
    keys: Option<Arc<KeyFile>>,
    limits: Limits,
    keep_alive: Option<Duration>,
    stopping: CancellationToken,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    args.log.init();
    let shutdown = weir_service::shutdown_signal()?;

    let keys = args.api_keys_file.map(KeyFile::watch).transpose()?;
    let cluster = kube::Client::try_default()
        .await
        .context("cannot find a cluster: run in a pod, or set KUBECONFIG")?;
    let api = bind(&args.host, args.port).await?;
    let admin = bind(&args.host, args.admin_port).await?;

    let metrics = Arc::new(Metrics::new());
    let gateway = Arc::new(Gateway {
        directory: Arc::new(Directory::new(metrics.clone())),
        metrics,
        engines: Engines::new(args.limits.max_response_header_bytes as usize),
        memory: BodyMemory::new(args.limits.max_queue_bytes),
        keys,
        limits: args.limits,
        keep_alive: args.sse_keep_alive,
        stopping: shutdown.clone(),
    });
    tokio::spawn(discovery::run(cluster, args.namespaces, gateway.directory.clone()));
    tokio::spawn(gateway.engines.clone().follow_load(gateway.directory.clone()));

    // The admin port outlives the signal: the operator must see what is held until the end.
    let for_ever = CancellationToken::new();
    let few = ConnectionLimits { connections: 256, ..ConnectionLimits::default() };
    tokio::spawn(serve(admin, admin::router(gateway.clone()), few, for_ever));

    let connections = args.limits.max_connections;
    let limits = ConnectionLimits { connections, ..ConnectionLimits::default() };
    serve(api, api::router(gateway), limits, shutdown).await;
    Ok(())
}
