//! `--prometheus`: a fleet's stored scrapes, in place of a trace.

mod period;
mod prometheus;
mod report;
mod selection;

use anyhow::{Context, anyhow};
use indicatif::{ProgressBar, ProgressStyle};
use jiff::Timestamp;
use weir_metrics::Histogram;
use weir_sim::history::{Fit, FitError, History, Recorder, Series, Traffic, sum_histograms};
use weir_sim::{Engine, Outcome, Policy, Scenario, Trace};

use period::Period;
use prometheus::Prometheus;
pub(super) use report::Report;
use selection::Fleet;

#[derive(clap::Args)]
#[group(id = "history")]
#[command(next_help_heading = "History")]
pub(super) struct Options {
    /// In place of a trace, rebuild the traffic and the replica from vLLM's or SGLang's metrics
    #[arg(long, value_name = "URL", conflicts_with_all = ["trace", "layout", "service_tiers"])]
    prometheus: Option<String>,
    #[command(flatten)]
    period: period::Options,
    #[command(flatten)]
    selection: selection::Options,
    #[command(flatten)]
    access: prometheus::Options,
}

/// One fleet's history, and what was made of it.
pub(super) struct Recorded {
    prometheus: Prometheus,
    fleet: Fleet,
    history: History,
    pub traffic: Traffic,
    fit: Result<Fit, FitError>,
    /// Whether histograms gave the spread of prompts and of answers.
    knows_sizes: bool,
}

impl Options {
    pub(super) fn read(&self, engine: Option<Engine>) -> anyhow::Result<Recorded> {
        let url = self.prometheus.as_deref().context("give a trace, or --prometheus")?;
        let period = self.period.period(Timestamp::now())?;
        let prometheus = Prometheus::new(url, &self.access)?;
        let fleet = self.selection.find(&prometheus, engine, period)?;
        let unusable = || format!("cannot use the history of {fleet} {period}");

        let style = ProgressStyle::with_template("Reading the history {bar:30} {percent}%")?;
        let progress = ProgressBar::new(period.seconds() as u64).with_style(style);
        let mut recorder = Recorder::new(fleet.names, period.from as f64, period.until as f64);
        let selector = fleet.selector(fleet.names.spellings().keys());
        let query = |seconds| format!("{selector}[{seconds}s]");
        prometheus.pages(period, query, |page, seconds| {
            progress.inc(seconds as u64);
            recorder.add(&page).with_context(unusable)
        })?;
        let history = recorder.finish().with_context(unusable)?;
        let sizes = |buckets| histogram(&prometheus, &fleet, buckets, period).transpose();
        let prompts = fleet.names.prompt_buckets.into_iter().find_map(sizes).transpose()?;
        let outputs = sizes(fleet.names.output_buckets).transpose()?;
        progress.finish_and_clear();

        let traffic = history.traffic(prompts.as_ref(), outputs.as_ref()).with_context(unusable)?;
        let (fit, knows_sizes) = (history.fit(&traffic), prompts.is_some() && outputs.is_some());
        Ok(Recorded { prometheus, fleet, history, traffic, fit, knows_sizes })
    }
}

impl Recorded {
    /// When the first request arrived.
    pub(super) fn start(&self) -> Option<Timestamp> {
        Timestamp::from_second(self.traffic.start as i64).ok()
    }

    /// The scenario that flags then change. With `has_profile`, they describe the replica.
    pub(super) fn scenario(&self, has_profile: bool) -> anyhow::Result<Scenario> {
        let (start, mut scenario) = (self.traffic.start, Scenario::default());
        let usage = self.history.usage(start, start + self.traffic.trace.span());
        match &self.fit {
            Ok(fit) => scenario.profile = fit.profile,
            Err(_) if has_profile => {}
            Err(error) => {
                let fix = "read a longer period with --since, or name a replica with --profile";
                return Err(anyhow!("cannot fit a replica to {}: {error}; {fix}", self.fleet));
            }
        }
        let most = &mut scenario.settings.max_replicas;
        *most = usage.most_replicas.saturating_mul(2).clamp(*most, super::options::MOST_REPLICAS);
        Ok(Scenario {
            initial_replicas: usage.first_replicas,
            engine: self.fleet.names.engine,
            embeddings: self.traffic.is_embeddings,
            ..scenario
        })
    }

    /// What really ran, in the part of the history that the scenario measures.
    pub(super) fn report(&self, scenario: Scenario) -> anyhow::Result<Report<'_>> {
        let Traffic { trace, start, .. } = &self.traffic;
        let (from, until) = (start + scenario.warm_up_seconds(trace), start + trace.span());
        let period = Period { from: from as i64, until: until.ceil() as i64 };
        let buckets = self.fleet.names.first_token_buckets;
        let attainment = histogram(&self.prometheus, &self.fleet, buckets, period)?
            .map(|waits| 1.0 - waits.above(scenario.deadline.as_secs_f64()) / waits.count);
        let usage = self.history.usage(from, until);
        let (seconds, without_gateway) = (until - from, without_gateway(trace, scenario)?);
        Ok(Report { recorded: self, scenario, period, seconds, usage, attainment, without_gateway })
    }
}

/// An Autoscaler starts without the gateway, so a saving that needs it must be told apart.
fn without_gateway(trace: &Trace, mut scenario: Scenario) -> anyhow::Result<Option<Outcome>> {
    if !std::mem::take(&mut scenario.gateway) {
        return Ok(None);
    }
    scenario.settings.min_replicas = scenario.settings.min_replicas.max(1);
    let sweeps = weir_sim::compare(trace, &scenario, &[(Policy::Weir, None)], || ())?;
    Ok(sweeps.first().map(|sweep| sweep.best().outcome.clone()))
}

/// What the fleet's histogram gained in this period, if it has buckets and gained anything.
fn histogram(
    prometheus: &Prometheus,
    fleet: &Fleet,
    buckets: &str,
    period: Period,
) -> anyhow::Result<Option<Histogram>> {
    let selector = fleet.selector([buckets]);
    let query = |seconds| format!("sum by (le) (increase({selector}[{seconds}s]))");
    let mut gains = Vec::new();
    prometheus.pages(period, query, |page, _| {
        let bucket =
            |series: &Series| Some((series.label("le").parse().ok()?, series.samples.first()?.1));
        gains.push(page.iter().filter_map(bucket).collect());
        Ok(())
    })?;
    Ok(sum_histograms(gains))
}
