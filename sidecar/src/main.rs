//! Runs beside an engine: checks its metrics and the dashboards that use them, and tells the
//! operator its load.
//!
//! ```text
//! engine ─► monitor ─► inspector ─► adapter ─► Snapshot ─► routes
//!                          └─► Schema ─► dashboards ─► Report ─┘
//! ```
//!
//! Nothing that the engine or a dashboard holds makes it exit: a stopped sidecar would take
//! its pod out of service.

mod client;
mod dashboards;
mod estimates;
mod inspector;
mod metrics;
mod monitor;
mod routes;

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;
use tokio::sync::watch;
use weir_check::{Engine, Schema};
use weir_engines::{Adapter, AssumedLengths, Limits};
use weir_service::{ConnectionLimits, LogArgs};

use client::{EngineClient, EngineUrl};
use inspector::Inspector;
use metrics::Metrics;
use monitor::Monitor;

/// Checks an inference engine's metrics and serves its load.
#[derive(Parser)]
#[command(name = "weir-sidecar", version)]
struct Args {
    /// Where the engine listens
    #[arg(long, value_name = "URL", default_value = "http://127.0.0.1:8000")]
    engine_url: EngineUrl,
    /// weir, vllm, sglang, tgi, tei or llamacpp
    #[arg(long, value_name = "TYPE", default_value = "weir")]
    engine_type: Engine,
    /// A folder of dashboards and rules to check against the engine, read again when it changes
    #[arg(long, value_name = "DIR")]
    dashboards: Option<PathBuf>,
    /// The address to listen on
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// The port to listen on
    #[arg(long, default_value_t = 9400)]
    port: u16,
    /// The prompt length of a waiting request, while the engine reports none
    #[arg(
        long,
        env = "WEIR_ASSUMED_PROMPT_TOKENS",
        value_name = "N",
        default_value_t = AssumedLengths::default().prompt
    )]
    assumed_prompt_tokens: u32,
    /// The output length of a waiting request, while the engine reports none
    #[arg(
        long,
        env = "WEIR_ASSUMED_OUTPUT_TOKENS",
        value_name = "N",
        default_value_t = AssumedLengths::default().output
    )]
    assumed_output_tokens: u32,
    /// The most sequences that the engine runs at once, if it does not say
    #[arg(long, env = "WEIR_MAX_SEQUENCES", value_name = "N")]
    max_sequences: Option<NonZeroU32>,
    /// The most tokens in one of its steps, if it does not say
    #[arg(long, env = "WEIR_BATCH_TOKENS", value_name = "N")]
    batch_tokens: Option<NonZeroU32>,
    #[command(flatten)]
    log: LogArgs,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let args = Args::parse();
    args.log.init();
    match run(args).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn run(args: Args) -> std::io::Result<()> {
    let shutdown = weir_service::shutdown_signal()?;
    let listener = weir_service::bind(&args.host, args.port).await?;

    let (schema, schema_updates) = watch::channel(Arc::new(Schema::default()));
    let metrics = Arc::new(Metrics::new());
    let client = EngineClient::new(args.engine_url);
    let assumed =
        AssumedLengths { prompt: args.assumed_prompt_tokens, output: args.assumed_output_tokens };
    let limits = Limits { max_sequences: args.max_sequences, batch_tokens: args.batch_tokens };
    let adapter = Adapter::new(args.engine_type, assumed).with_limits(limits);
    let inspector = Inspector::new(args.engine_type, client.metrics_url(), adapter, schema);
    let state = routes::State {
        monitor: Monitor::start(client, inspector, metrics.clone()),
        dashboards: dashboards::start(args.dashboards, schema_updates),
        metrics,
        shutdown: shutdown.clone(),
    };
    let limits = ConnectionLimits { connections: 256, ..ConnectionLimits::default() };
    weir_service::serve(listener, routes::router(state), limits, shutdown).await;
    Ok(())
}
