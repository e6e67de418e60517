//! The command line. A flag has vLLM's name wherever vLLM has one.

mod vllm_only;

use std::num::NonZeroUsize;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use clap::{Args, Parser, Subcommand, ValueEnum};
use weir_service::LogArgs;

use self::vllm_only::VllmOnly;

/// Serve a language or embedding model over the OpenAI API
#[derive(Parser)]
#[command(
    version,
    args_override_self = true,
    args_conflicts_with_subcommands = true,
    subcommand_negates_reqs = true,
    disable_help_subcommand = true
)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Option<Command>,
    #[command(flatten)]
    pub(crate) log: LogArgs,
    #[command(flatten)]
    pub(crate) serve: ServeArgs,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Check the CUDA kernels on this machine's GPU, then benchmark them; needs no network
    SelfTest {
        /// How the report is printed
        #[arg(long, default_value = "text")]
        format: ReportFormat,
    },
    #[command(name = crate::grammar::worker::SUBCOMMAND, hide = true)]
    GrammarWorkers,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum ReportFormat {
    Text,
    Json,
}

#[derive(Args)]
pub(crate) struct ServeArgs {
    /// A folder, or a Hugging Face repository: [hf://]owner/name[@revision]
    #[arg(required = true)]
    pub(crate) model: Option<String>,
    /// The repository's branch, tag or commit [default: main]
    #[arg(long)]
    pub(crate) revision: Option<String>,
    /// What clients put in `model`; the first labels the metrics [default: MODEL]
    #[arg(long, value_name = "NAME", num_args = 1.., value_parser = NonEmptyStringValueParser::new())]
    pub(crate) served_model_name: Vec<String>,
    /// The address to listen on
    #[arg(long, default_value = "127.0.0.1")]
    pub(crate) host: String,
    /// The port to listen on; 0 picks a free one and logs it
    #[arg(long, default_value_t = 8000)]
    pub(crate) port: u16,
    /// Require one of these bearer keys under /v1
    #[arg(long, value_name = "KEY", num_args = 1.., env = "WEIR_API_KEY", hide_env_values = true)]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    pub(crate) api_key: Vec<String>,
    #[command(flatten, next_help_heading = "Model")]
    pub(crate) load: LoadArgs,
    #[command(flatten, next_help_heading = "Limits")]
    pub(crate) limits: LimitArgs,
    #[command(flatten)]
    _vllm_only: VllmOnly,
}

#[derive(Args, Clone)]
pub(crate) struct LoadArgs {
    /// Where the model runs; auto takes a GPU if there is one
    #[arg(long, default_value = "auto")]
    pub(crate) device: Device,
    /// The precision of the weights and the KV cache; auto follows the checkpoint
    #[arg(long, default_value = "auto")]
    pub(crate) dtype: Precision,
    /// Quantize the weights as they load, to int8 (cpu only)
    #[arg(long, value_parser = quantization)]
    pub(crate) quantization: Option<Quantization>,
    /// dummy makes random weights from config.json alone
    #[arg(long, default_value = "auto")]
    pub(crate) load_format: LoadFormat,
    /// CPU threads that compute [default: the container's CPU limit]
    #[arg(long, value_name = "N")]
    pub(crate) threads: Option<NonZeroUsize>,
    /// The most tokens of a prompt and its answer together [default: the model's]
    #[arg(long, value_name = "TOKENS")]
    pub(crate) max_model_len: Option<NonZeroUsize>,
    /// The most sequences that run at once [default: 64 on a CPU, 256 on a GPU]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=4096))]
    pub(crate) max_num_seqs: Option<u32>,
    /// The token budget of one step [default: 512 on a CPU, 2048 on a GPU]
    #[arg(long, value_name = "TOKENS", value_parser = clap::value_parser!(u32).range(1..=1 << 20))]
    pub(crate) max_num_batched_tokens: Option<u32>,
    /// The size of the KV cache [default: what memory allows]
    #[arg(long, value_name = "TOKENS")]
    pub(crate) kv_cache_tokens: Option<usize>,
    /// The share of the GPU's memory to use, weights and KV cache included
    #[arg(long, value_name = "SHARE", default_value_t = 0.9, value_parser = share)]
    pub(crate) gpu_memory_utilization: f64,
    /// Reuse the KV of prompts that begin alike (the default)
    #[arg(long, overrides_with = "no_enable_prefix_caching")]
    enable_prefix_caching: bool,
    /// Compute every prompt in full
    #[arg(long)]
    pub(crate) no_enable_prefix_caching: bool,
}

#[derive(Args, Clone, Copy)]
pub(crate) struct LimitArgs {
    /// Answer 429 while this many sequences wait
    #[arg(long, value_name = "N", default_value = "4096")]
    pub(crate) max_queue_sequences: NonZeroUsize,
    /// Answer 429 while this many tokens are in queue
    #[arg(long, value_name = "TOKENS", default_value = "4194304")]
    pub(crate) max_queue_tokens: NonZeroUsize,
    /// Answer 503 while this many connections are open
    #[arg(long, value_name = "N", default_value = "16384")]
    pub(crate) max_connections: NonZeroUsize,
    /// Fail /health when one step runs for this long
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = step_timeout)]
    pub(crate) step_timeout: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Device {
    Auto,
    Cpu,
    Cuda,
    Reference,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Precision {
    Auto,
    #[value(alias = "bf16")]
    Bfloat16,
    #[value(aliases = ["half", "f16"])]
    Float16,
    #[value(aliases = ["float", "f32"])]
    Float32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Quantization {
    Int8,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum LoadFormat {
    #[value(alias = "safetensors")]
    Auto,
    Dummy,
}

fn quantization(text: &str) -> Result<Quantization, String> {
    let int8 = (text == "int8").then_some(Quantization::Int8);
    int8.ok_or_else(|| vllm_only::refusal("quantization other than int8"))
}

fn share(text: &str) -> Result<f64, &'static str> {
    let share = text.parse().ok().filter(|share| *share > 0.0 && *share <= 1.0);
    share.ok_or("must be above 0 and at most 1")
}

fn step_timeout(text: &str) -> Result<Duration, &'static str> {
    let timeout = humantime::parse_duration(text).ok().filter(|timeout| !timeout.is_zero());
    timeout.ok_or("must be a positive time, such as 90s")
}
