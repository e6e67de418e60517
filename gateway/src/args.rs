//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use weir_crds::{ENGINE_PORT, GATEWAY_ADMIN_PORT};
use weir_service::LogArgs;

/// One OpenAI endpoint for all Models, holding their backlog.
#[derive(clap::Parser)]
#[command(name = "weir-gateway", version, args_override_self = true)]
pub(crate) struct Args {
    /// The address to listen on
    #[arg(long, default_value = "127.0.0.1")]
    pub(crate) host: String,
    /// The port of the OpenAI API
    #[arg(long, default_value_t = ENGINE_PORT)]
    pub(crate) port: u16,
    /// The port of /load, /metrics and /health
    #[arg(long, default_value_t = GATEWAY_ADMIN_PORT)]
    pub(crate) admin_port: u16,
    /// Serve this namespace's Models only; may be repeated [default: all namespaces]
    #[arg(long = "namespace", value_name = "NAMESPACE")]
    pub(crate) namespaces: Vec<String>,
    /// Require an API key from this file, whose lines are `KEY NAMESPACE/MODEL... [name=NAME]
    /// [weight=NUMBER] [tier=flex]`
    #[arg(long, value_name = "FILE")]
    pub(crate) api_keys_file: Option<PathBuf>,
    /// Send a comment this often while a stream waits, so that proxies keep it open. A refusal
    /// after the first is an error event, and not a status [default: never]
    #[arg(long, value_name = "DURATION", value_parser = above_zero)]
    pub(crate) sse_keep_alive: Option<Duration>,
    #[command(flatten)]
    pub(crate) log: LogArgs,
    #[command(flatten)]
    pub(crate) limits: Limits,
}

#[derive(Clone, Copy, clap::Args)]
#[command(next_help_heading = "Limits")]
pub(crate) struct Limits {
    /// The most tokens held for one Model; past it, the tenant that holds most gets 429
    #[arg(long, value_name = "TOKENS", default_value_t = 4_000_000)]
    pub(crate) max_queue_tokens: u64,
    /// The memory for all requests whose answer has not begun; one Model may hold half
    #[arg(long, value_name = "BYTES", default_value_t = 256 << 20)]
    pub(crate) max_queue_bytes: u64,
    /// How long a request is held before it gets 503
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = humantime::parse_duration)]
    pub(crate) max_queue_wait: Duration,
    /// The largest request body; a larger one gets 413
    #[arg(long, value_name = "BYTES", default_value_t = 8 << 20)]
    pub(crate) max_body_bytes: u64,
    /// How long a client may take to send a body before it gets 408
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = humantime::parse_duration)]
    pub(crate) body_timeout: Duration,
    /// How long a replica may be silent before or within a stream
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = above_zero)]
    pub(crate) stream_idle_timeout: Duration,
    /// How long a replica may take over an answer that is not streamed
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = above_zero)]
    pub(crate) response_timeout: Duration,
    /// The largest headers of an engine's answer. Each open stream holds twice this
    #[arg(long, value_name = "BYTES", default_value_t = 2 << 10)]
    #[arg(value_parser = clap::value_parser!(u32).range(1 << 10..=1 << 20))]
    pub(crate) max_response_header_bytes: u32,
    /// The most open client connections; further ones get 503
    #[arg(long, value_name = "COUNT", default_value_t = 20_000)]
    pub(crate) max_connections: usize,
}

fn above_zero(text: &str) -> anyhow::Result<Duration> {
    let duration = humantime::parse_duration(text)?;
    anyhow::ensure!(!duration.is_zero(), "it must be above 0; for never, give a day");
    Ok(duration)
}
