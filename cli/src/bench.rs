//! `weir bench`: open-loop load. Requests leave on schedule however slowly they are answered,
//! because clients that wait for each other hide the very queue that is being measured.

mod client;
mod report;
mod schedule;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use humantime::parse_duration;
use indicatif::{ProgressBar, ProgressStyle};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use reqwest::header::HeaderValue;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use weir_sim::Request;

use client::{Caller, Client, Outcome};
use report::Report;

const DEFAULT_DURATION: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
#[command(
    after_help = "Exits 1 if a request failed. Ctrl-C stops, and reports on those that ended."
)]
pub(crate) struct Args {
    /// An OpenAI-compatible server, such as http://localhost:8000
    url: String,
    /// The model's served name
    #[arg(long)]
    model: String,
    /// Replay this trace, in any format that `weir simulate` reads
    #[arg(long, value_name = "FILE", conflicts_with_all = ["rate", "prompt_tokens", "output_tokens"])]
    trace: Option<PathBuf>,
    #[command(flatten)]
    layout: crate::trace_layout::Options,
    /// Replay the trace this many times faster
    #[arg(long, default_value_t = 1.0, value_parser = positive, requires = "trace")]
    speed: f64,
    /// Requests a second, arriving at random
    #[arg(long, default_value_t = 1.0, value_parser = positive)]
    rate: f64,
    /// How long to send for [default: the whole trace, or 60s]
    #[arg(long, value_parser = parse_duration)]
    duration: Option<Duration>,
    /// The length of each prompt, in short words that are a token each
    #[arg(long, value_name = "TOKENS", default_value_t = 128)]
    prompt_tokens: u32,
    /// The length of each answer
    #[arg(long, value_name = "TOKENS", default_value_t = 64)]
    output_tokens: u32,
    /// Attainment is the share of requests with a first token within this time
    #[arg(long, default_value = "5s", value_parser = parse_duration)]
    deadline: Duration,
    /// Give up on a request after this long
    #[arg(long, default_value = "15m", value_parser = parse_duration)]
    timeout: Duration,
    /// Fixes the arrival times. Prompts differ in every run, so that no cache has them
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Sent as a bearer token
    #[arg(long, env = "WEIR_API_KEY", hide_env_values = true)]
    api_key: Option<String>,
    /// Sent as the header weir-tenant, which a gateway without keys obeys
    #[arg(long, value_name = "NAME")]
    tenant: Option<HeaderValue>,
    /// Sent as service_tier, such as flex
    #[arg(long, value_name = "TIER")]
    service_tier: Option<String>,
    #[arg(long, default_value = "text")]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

fn positive(text: &str) -> Result<f64, String> {
    let number = text.parse().ok().filter(|number: &f64| number.is_finite() && *number > 0.0);
    number.ok_or_else(|| "must be a number above 0".to_owned())
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let schedule = args.schedule()?;
    // Each request in flight has a connection, and many systems allow only 1,024 files at first.
    rlimit::increase_nofile_limit(u64::MAX).context("cannot raise the limit of open files")?;
    let Args { api_key, tenant, service_tier, .. } = args;
    let caller = Caller { api_key, tenant, service_tier };
    let client = Client::new(&args.url, args.model, caller, args.timeout)?;
    let start = Instant::now();
    let outcomes = send_all(Arc::new(client), &schedule, start).await?;
    let report = Report::new(&outcomes, start.elapsed(), args.deadline);
    match args.format {
        Format::Text => crate::print(&report.to_string())?,
        Format::Json => crate::print(&(serde_json::to_string_pretty(&report)? + "\n"))?,
    }
    Ok(if report.failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Args {
    fn schedule(&self) -> anyhow::Result<Vec<Request>> {
        let schedule = match &self.trace {
            Some(path) => {
                schedule::replay(self.layout.read(path)?.requests(), self.speed, self.duration)
            }
            None => schedule::poisson(
                self.rate,
                self.duration.unwrap_or(DEFAULT_DURATION),
                (self.prompt_tokens, self.output_tokens),
                &mut SmallRng::seed_from_u64(self.seed),
            )?,
        };
        schedule::check(&schedule)?;
        Ok(schedule)
    }
}

async fn send_all(
    client: Arc<Client>,
    schedule: &[Request],
    start: Instant,
) -> anyhow::Result<Vec<Outcome>> {
    let style = ProgressStyle::with_template("{elapsed:>4} {bar:30} {pos}/{len} ended, {msg}")?;
    let progress = ProgressBar::new(schedule.len() as u64).with_style(style);
    let due = |request: &Request| start + Duration::from_secs_f64(request.arrival);
    let mut unsent = schedule.iter().copied().peekable();
    let mut in_flight = JoinSet::new();
    let (mut outcomes, mut failed) = (Vec::new(), 0);
    let mut interrupt = std::pin::pin!(tokio::signal::ctrl_c());

    while outcomes.len() < schedule.len() {
        let next = unsent.peek().map(due);
        tokio::select! {
            _ = &mut interrupt => break,
            () = sleep_until(next.unwrap_or(start)), if next.is_some() => {
                if let Some(request) = unsent.next() {
                    in_flight.spawn(client.clone().send(request, due(&request)));
                }
            }
            Some(outcome) = in_flight.join_next() => {
                let outcome = outcome.context("a request's task failed")?;
                if let Err(failure) = &outcome {
                    if outcomes.is_empty() && failure.is_misconfiguration {
                        progress.finish_and_clear();
                        bail!("{}: {}; check the URL, --model and --api-key", client.url, failure.cause);
                    }
                    failed += 1;
                }
                outcomes.push(outcome);
                progress.inc(1);
            }
        }
        progress.set_message(format!("{} in flight, {failed} failed", in_flight.len()));
    }
    progress.finish_and_clear();
    Ok(outcomes)
}
