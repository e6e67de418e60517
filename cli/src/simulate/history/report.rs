//! What ran beside what Weir would have done, with where each number comes from.

use std::fmt::Write;
use std::time::Duration;

use humantime::format_duration;
use serde_json::{Value, json};
use weir_sim::history::{Fit, Usage};
use weir_sim::{Outcome, Policy, Profile, Scenario, Sweep};

use super::Recorded;
use super::period::Period;
use crate::table::percent;

/// Beyond these shares, a figure gets a warning.
const NOTABLE_GAPS: f64 = 0.02;
const NOTABLE_CACHE_HITS: f64 = 0.2;
const POOR_FIT: f64 = 0.1;
/// Scrapes further apart hide bursts that a fleet must absorb.
const COARSE_SCRAPE_SECONDS: f64 = 30.0;

pub(in crate::simulate) struct Report<'a> {
    pub(super) recorded: &'a Recorded,
    pub(super) scenario: Scenario,
    /// The history after the warm-up.
    pub(super) period: Period,
    pub(super) seconds: f64,
    pub(super) usage: Usage,
    pub(super) attainment: Option<f64>,
    /// Weir's run behind a Service, if the scenario has the gateway.
    pub(super) without_gateway: Option<Outcome>,
}

impl Report<'_> {
    pub(in crate::simulate) fn json(&self) -> Value {
        let Recorded { fleet, history, traffic, .. } = self.recorded;
        let ([from, until], profile) = (self.period.timestamps(), self.scenario.profile);
        json!({
            "engine": fleet.names.engine.name(),
            "labels": fleet.matchers,
            "from": from,
            "until": until,
            "measured": {
                "meanReplicas": self.mean_replicas(),
                "replicaSeconds": self.usage.replica_seconds,
                "attainment": self.attainment,
                "starts": self.usage.starts,
                "gapReplicaSeconds": self.usage.gap_seconds,
                "emptySeconds": self.usage.empty_seconds,
                "pods": history.pods,
                "counterResets": history.restarts,
                "scrapeSeconds": history.scrape_seconds,
                "cachedShare": traffic.cached_share,
            },
            "profile": {
                "stepSeconds": profile.step_seconds,
                "prefillTokenSeconds": profile.prefill_token_seconds,
                "decodeTokenSeconds": profile.decode_token_seconds,
                "contextTokenSeconds": profile.context_token_seconds,
                "kvCacheTokens": profile.kv_cache_tokens,
                "maxNumSeqs": profile.max_sequences,
                "maxNumBatchedTokens": profile.batch_tokens,
                "medianFitError": self.fit().map(|fit| fit.median_error),
            },
            "assumed": self.assumptions(),
            "withoutGateway": self.without_gateway.as_ref().map(|outcome| json!({
                "meanReplicas": outcome.mean_replicas,
                "replicaSeconds": outcome.replica_seconds,
                "attainment": outcome.attainment,
            })),
        })
    }

    /// The simulator's own report goes between where its input came from and the comparison.
    pub(in crate::simulate) fn text(&self, predicted: &str, sweeps: &[Sweep]) -> String {
        let Recorded { fleet, history, traffic, .. } = self.recorded;
        let source = match self.fit() {
            Some(Fit { intervals, median_error, .. }) => format!(
                "Fitted to {intervals} intervals between scrapes, with a median error of {:.1}%",
                100.0 * median_error
            ),
            None => "Given".to_owned(),
        };
        format!(
            "Measured: {fleet}, scraped every {}.\n  \
             Pods: {}. Counter resets: {}. Prompt tokens found in the cache: {:.0}%.\n\
             {source}:\n  {}\n\
             Assumed:\n  {}\n\n\
             Predicted, on traffic rebuilt from the counters, {} Weir's gateway:\n{predicted}\n{}",
            whole(history.scrape_seconds),
            history.pods,
            history.restarts,
            100.0 * traffic.cached_share,
            flags(&self.scenario.profile),
            self.assumptions().join("\n  "),
            if self.scenario.gateway { "with" } else { "without" },
            self.comparison(sweeps),
        )
    }

    fn comparison(&self, sweeps: &[Sweep]) -> String {
        let row = |name: &str, replicas: f64, attainment: Option<f64>| {
            let hours = replicas * self.seconds / 3600.0;
            let attainment =
                attainment.map_or("unknown".to_owned(), |it| format!("{:.2}%", percent(it)));
            let ratio = replicas / self.mean_replicas();
            format!("{name:<34} {attainment:>10}  {replicas:>8.2}  {hours:>13.1}  {ratio:>10.2}\n")
        };
        let mut text = format!("Side by side, {}:\n{:34} ", self.period, "");
        text += "ATTAINMENT  REPLICAS  REPLICA-HOURS  × WHAT RAN\n";
        text += &row("measured: what ran", self.mean_replicas(), self.attainment);
        let weir = sweeps.iter().find(|sweep| sweep.policy == Policy::Weir);
        let weir = weir.map(|sweep| &sweep.best().outcome);
        let (without, with) = match self.scenario.gateway {
            true => (self.without_gateway.as_ref(), weir),
            false => (weir, None),
        };
        for (name, outcome) in [("Weir, no gateway", without), ("Weir with its gateway", with)] {
            if let Some(Outcome { mean_replicas, attainment, .. }) = outcome {
                text += &row(&format!("predicted: {name}"), *mean_replicas, Some(*attainment));
            }
        }
        if self.usage.starts > 0 {
            let starts = self.usage.starts;
            let hours = starts as f64 * self.scenario.cold_start.as_secs_f64() / 3600.0;
            _ = writeln!(
                text,
                "\nWhat ran counts a pod from its first scrape. Its cold starts ({starts}) would add \
                 {hours:.2} replica-hours; a prediction includes its own."
            );
        }
        text
    }

    pub(in crate::simulate) fn warnings(&self) -> Vec<String> {
        let (Recorded { history, traffic, .. }, usage) = (self.recorded, self.usage);
        let fit = self.fit();
        let warnings = [
            (usage.gap_seconds > NOTABLE_GAPS * usage.replica_seconds).then(|| {
                let percent = 100.0 * usage.gap_seconds / usage.replica_seconds;
                format!(
                    "{percent:.0}% of the scrapes are missing; the traffic of each gap is spread \
                     evenly over it, which hides its bursts"
                )
            }),
            (usage.empty_seconds > NOTABLE_GAPS * self.seconds).then(|| {
                format!(
                    "no pod was scraped for {}, which counts as no replicas and no traffic; try \
                     --min-replicas 0, or leave that time out with --since or --until",
                    whole(usage.empty_seconds)
                )
            }),
            (history.scrape_seconds > COARSE_SCRAPE_SECONDS).then(|| {
                let interval = whole(history.scrape_seconds);
                format!("bursts shorter than the {interval} between scrapes cannot be seen")
            }),
            (traffic.cached_share > NOTABLE_CACHE_HITS).then(|| {
                let effect = match fit {
                    Some(_) => "the predicted cost can be off by a fifth either way",
                    None => "a given replica has less context to hold than it really would",
                };
                format!("the rebuilt prompts lack their cached part, so {effect}")
            }),
            fit.and(history.missing_steps).map(|name| {
                format!("there is no {name}, so the fit rests on gauges and can be far off")
            }),
            fit.filter(|fit| fit.median_error > POOR_FIT).map(|_| {
                "one formula fits these pods poorly; if they differ in GPU or role, choose one \
                 kind with --label"
                    .to_owned()
            }),
        ];
        warnings.into_iter().flatten().collect()
    }

    /// What neither the history nor a flag can have told.
    fn assumptions(&self) -> Vec<String> {
        let (Scenario { profile: used, cold_start, .. }, fit) = (self.scenario, self.fit());
        let fitted = |test: &dyn Fn(&Fit) -> bool| fit.is_some_and(test);
        let assumptions = [
            (true, format!("a cold start of {} (--cold-start)", format_duration(cold_start))),
            (true, "requests arrive independently between two scrapes".to_owned()),
            (
                !self.recorded.knows_sizes,
                "exponential sizes around the measured means, for want of histograms".to_owned(),
            ),
            (
                fitted(&|it| {
                    !it.knows_kv_cache && it.profile.kv_cache_tokens == used.kv_cache_tokens
                }),
                "the size of the KV cache (--kv-cache-tokens)".to_owned(),
            ),
            (
                fitted(&|it| {
                    !it.knows_max_sequences && it.profile.max_sequences == used.max_sequences
                }),
                "the most sequences in a step (--max-num-seqs)".to_owned(),
            ),
            (
                fitted(&|it| it.profile.batch_tokens == used.batch_tokens),
                "the most tokens in a step (--max-num-batched-tokens)".to_owned(),
            ),
        ];
        assumptions.into_iter().filter_map(|(holds, text)| holds.then_some(text)).collect()
    }

    /// The fit, unless flags have replaced it.
    fn fit(&self) -> Option<&Fit> {
        let used = self.scenario.profile.step_seconds;
        self.recorded.fit.as_ref().ok().filter(|fit| fit.profile.step_seconds == used)
    }

    fn mean_replicas(&self) -> f64 {
        self.usage.replica_seconds / self.seconds.max(1.0)
    }
}

/// As the flags that would override it.
fn flags(profile: &Profile) -> String {
    format!(
        "--step-time {:.0}us --prefill-token-time {:.0}ns --decode-token-time {:.0}ns \
         --context-token-time {:.0}ns\n  \
         --kv-cache-tokens {} --max-num-seqs {} --max-num-batched-tokens {}",
        profile.step_seconds * 1e6,
        profile.prefill_token_seconds * 1e9,
        profile.decode_token_seconds * 1e9,
        profile.context_token_seconds * 1e9,
        profile.kv_cache_tokens,
        profile.max_sequences,
        profile.batch_tokens,
    )
}

fn whole(seconds: f64) -> humantime::FormattedDuration {
    format_duration(Duration::from_secs(seconds.round() as u64))
}
