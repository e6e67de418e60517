//! `weir simulate`: replay a trace against Weir's autoscaler and its peers.

mod caveats;
mod history;
mod options;
mod report;
mod schedules;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, bail};
use indicatif::{ProgressBar, ProgressStyle};
use weir_sim::{Policy, Scenario, Trace};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A table of `seconds,prompt_tokens,output_tokens`, or any table or JSON with such columns
    #[arg(required_unless_present = "prometheus")]
    trace: Option<PathBuf>,
    #[command(flatten)]
    layout: crate::trace_layout::Options,
    /// A policy to run; repeat it for several [default: all but the last three; weir for a history]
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
    history: history::Options,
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
    // Before the slow part, so that a wrong flag is refused at once.
    let scenario = args.options.scenario(Scenario::default())?;
    if let Some(path) = &args.trace {
        let trace = args.schedules.apply(args.layout.read(path)?, None);
        return simulate(&args, &trace, scenario, None);
    }
    let mut recorded = args.history.read(args.options.engine())?;
    let scenario = args.options.scenario(recorded.scenario(args.options.has_profile())?)?;
    let start = recorded.start();
    recorded.traffic.trace = args.schedules.apply(recorded.traffic.trace, start);
    simulate(&args, &recorded.traffic.trace, scenario, Some(recorded.report(scenario)?))
}

fn simulate(
    args: &Args,
    trace: &Trace,
    scenario: Scenario,
    history: Option<history::Report<'_>>,
) -> anyhow::Result<ExitCode> {
    // Tuning the peers to a week takes over a hundred runs.
    let defaults: &[Policy] = if history.is_some() { &[Policy::Weir] } else { &Policy::DEFAULTS };
    let defaults: Vec<_> = defaults.iter().map(|&policy| (policy, None)).collect();
    let policies = if args.policy.is_empty() { &defaults } else { &args.policy };

    let style = ProgressStyle::with_template("{spinner} {pos} runs in {elapsed}")?;
    let progress = ProgressBar::new_spinner().with_style(style);
    let sweeps = weir_sim::compare(trace, &scenario, policies, || progress.inc(1));
    progress.finish_and_clear();
    let sweeps = sweeps?;
    let warnings = history.iter().flat_map(history::Report::warnings);
    for warning in warnings.chain(caveats::caveats(trace, &scenario)) {
        eprintln!("warning: {warning}");
    }

    let report = report::Report { trace, scenario, sweeps: &sweeps, decisions: args.decisions };
    crate::print(&match (args.format, history) {
        (Format::Text, None) => report.to_string(),
        (Format::Text, Some(history)) => history.text(&report.to_string(), &sweeps),
        (Format::Json, history) => {
            let mut json = report.json();
            if let Some(history) = history {
                json["history"] = history.json();
            }
            format!("{json:#}\n")
        }
    })?;
    if let Some(path) = &args.plot {
        std::fs::write(path, weir_sim::plot(trace, &scenario, &sweeps)?)
            .with_context(|| format!("cannot write the plot to {}", path.display()))?;
    }
    Ok(ExitCode::SUCCESS)
}
