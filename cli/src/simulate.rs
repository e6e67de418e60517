//! `weir simulate`: replay a trace against Weir's law and its peers.

mod caveats;
mod options;
mod report;
mod schedules;

use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, bail};
use indicatif::{ProgressBar, ProgressStyle};
use weir_sim::{Policy, Trace};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A table of `seconds,prompt_tokens,output_tokens`, Azure's CSV or Mooncake's JSON lines
    trace: PathBuf,
    /// A policy to run; repeat it for several [default: all but the last three]
    ///
    /// One of weir, fixed, hpa-queue, hpa-requests, hpa-requests-damped, keda-token-rate, kpa,
    /// hpa-tokens-in-queue, llm-d and weir-on-vllm. A peer is tuned to the trace, unless its
    /// threshold or size is given, as in `kpa=70` or `fixed=8`.
    #[arg(long, value_name = "NAME[=NUMBER]", value_parser = parse_policy, value_delimiter = ',')]
    policy: Vec<(Policy, Option<f64>)>,
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
    /// Draw the frontier and a timeline
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
    /// Also list each change of size, with Weir's reasons
    #[arg(long)]
    decisions: bool,
    #[command(flatten)]
    options: options::Options,
    #[command(flatten)]
    schedules: schedules::Options,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// Each policy's best setting
    Text,
    /// Every setting that was tried
    Json,
}

fn parse_policy(text: &str) -> anyhow::Result<(Policy, Option<f64>)> {
    let Some((name, number)) = text.split_once('=') else { return Ok((text.parse()?, None)) };
    let (policy, number): (Policy, _) = (name.parse()?, options::positive(number)?);
    if !policy.is_peer() {
        bail!("{policy} takes --max-queue-delay or --target-tokens-in-queue instead of a number");
    }
    if policy == Policy::Fixed && number.fract() != 0.0 {
        bail!("a fixed size must be a whole number");
    }
    Ok((policy, Some(number)))
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    if let Some(path) = &args.plot
        && !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("svg"))
    {
        bail!("the plot is an SVG; give {} a name that ends in .svg", path.display());
    }
    let scenario = args.options.scenario()?;
    let trace = args.schedules.apply(Trace::read(&args.trace)?);
    let defaults = Policy::DEFAULTS.map(|policy| (policy, None));
    let policies = if args.policy.is_empty() { &defaults[..] } else { &args.policy };

    let style = ProgressStyle::with_template("{spinner} {pos} runs in {elapsed}")?;
    let progress = ProgressBar::new_spinner().with_style(style);
    let sweeps = weir_sim::compare(&trace, &scenario, policies, || progress.inc(1));
    progress.finish_and_clear();
    let sweeps = sweeps?;
    for caveat in caveats::caveats(&trace, &scenario) {
        eprintln!("warning: {caveat}");
    }

    let report =
        report::Report { trace: &trace, scenario, sweeps: &sweeps, decisions: args.decisions };
    let output = match args.format {
        Format::Text => report.to_string(),
        Format::Json => format!("{:#}\n", report.json()),
    };
    match std::io::stdout().write_all(output.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => return Err(error.into()),
        _ => {}
    }
    if let Some(path) = &args.plot {
        std::fs::write(path, weir_sim::plot(&trace, &scenario, &sweeps)?)
            .with_context(|| format!("cannot write the plot to {}", path.display()))?;
    }
    Ok(ExitCode::SUCCESS)
}
