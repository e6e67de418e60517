//! A comparison as a table, and as JSON.

use std::fmt;
use std::time::Duration;

use humantime::format_duration;
use serde_json::{Value, json};
use weir_sim::{Change, MAX_QUEUE_WAIT, Policy, Scenario, Sweep, Trace, Trial};

use crate::table::percent;

/// The peers hold a size for five minutes, which is much of any trace shorter than this.
const FAIR_SPAN_SECONDS: f64 = 1800.0;

pub(super) struct Report<'a> {
    pub trace: &'a Trace,
    pub scenario: Scenario,
    pub sweeps: &'a [Sweep],
    pub decisions: bool,
}

impl Report<'_> {
    pub(super) fn json(&self) -> Value {
        let results = self
            .sweeps
            .iter()
            .flat_map(|sweep| sweep.trials().iter().map(move |trial| self.result(sweep, trial)));
        json!({
            "requests": self.trace.requests().len(),
            "spanSeconds": self.trace.span(),
            "limitReplicas": self.scenario.limit(self.trace),
            "results": results.collect::<Value>(),
        })
    }

    fn result(&self, sweep: &Sweep, trial: &Trial) -> Value {
        let (outcome, best) = (&trial.outcome, std::ptr::eq(trial, sweep.best()));
        let first_growth = outcome.changes.iter().find(|change| change.to > change.from);
        let mut result = json!({
            "policy": sweep.policy.to_string(),
            "setting": trial.setting,
            "attainment": outcome.attainment,
            "meanReplicas": outcome.mean_replicas,
            "best": best,
            "replicaSeconds": outcome.replica_seconds,
            "p95TimeToFirstTokenSeconds": outcome.p95_seconds,
            "p999TimeToFirstTokenSeconds": outcome.p999_seconds,
            "longestWaitSeconds": outcome.longest_wait_seconds,
            "failed": outcome.failed,
            "meanDemandReplicas": outcome.mean_demand,
            "firstScaleUpSeconds": first_growth.map(|change| change.second),
            "sizeChanges": outcome.changes.len(),
        });
        if let Some(flex) = outcome.flex {
            result["flex"] = json!({
                "requests": flex.requests,
                "attainment": flex.attainment,
                "deadlineSeconds": MAX_QUEUE_WAIT.as_secs_f64(),
                "p99TimeToFirstTokenSeconds": flex.p99_seconds,
            });
        }
        if self.decisions && best {
            let decisions = outcome.changes.iter().map(|Change { second, from, to, reason }| {
                json!({"seconds": second, "from": from, "to": to, "reason": reason})
            });
            result["decisions"] = decisions.collect();
        }
        result
    }

    fn table(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let limit = self.scenario.limit(self.trace);
        writeln!(
            f,
            "POLICY               ATTAINMENT  REPLICAS  × LIMIT  P95 TTFT   LONGEST  CHANGES  SETTING"
        )?;
        for sweep in self.sweeps {
            let Trial { setting, outcome } = sweep.best();
            writeln!(
                f,
                "{:<20} {:>9.2}%{} {:>8.2}  {:>7.2}  {:>8}  {:>7.1}s  {:>7}  {setting}",
                sweep.policy,
                percent(outcome.attainment),
                if outcome.attainment < self.scenario.goal { '*' } else { ' ' },
                outcome.mean_replicas,
                outcome.mean_replicas / limit,
                outcome.p95_seconds.map_or("never".to_owned(), |seconds| format!("{seconds:.2}s")),
                outcome.longest_wait_seconds,
                outcome.changes.len(),
            )?;
        }
        writeln!(f, "{:<32} {limit:>8.2}  {:>7.2}{:31}always full, no deadline", "limit", 1.0, "")
    }

    fn verdict(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let attains = |sweep: &&Sweep| sweep.best().outcome.attainment >= self.scenario.goal;
        let cost = |sweep: &Sweep| sweep.best().outcome.mean_replicas;
        if !self.sweeps.iter().all(|sweep| attains(&sweep)) {
            writeln!(f, "\n* Short of the goal of {}%.", (self.scenario.goal * 1e6).round() / 1e4)?;
        }
        for sweep in self.sweeps.iter().filter(|_| self.scenario.client_timeout.is_some()) {
            let failed = 100.0 * sweep.best().outcome.failed;
            writeln!(f, "Under {}, clients gave up on {failed:.2}% of requests.", sweep.policy)?;
        }
        for sweep in self.sweeps {
            let Some(flex) = sweep.best().outcome.flex else { continue };
            writeln!(
                f,
                "\nUnder {}, {:.2}% of {} flex requests began within {}. Its row leaves them out.",
                sweep.policy,
                percent(flex.attainment),
                flex.requests,
                format_duration(MAX_QUEUE_WAIT),
            )?;
        }
        let passing = || self.sweeps.iter().filter(attains);
        let peers = passing().filter(|sweep| sweep.policy.is_peer());
        let peer = peers.min_by(|a, b| cost(a).total_cmp(&cost(b)));
        if let Some((weir, peer)) = passing().find(|sweep| sweep.policy == Policy::Weir).zip(peer) {
            let ratio = cost(weir) / cost(peer);
            writeln!(f, "\nWeir costs {ratio:.2}× the cheapest peer here, {}.", peer.policy)?;
            if self.trace.span() < FAIR_SPAN_SECONDS {
                writeln!(
                    f,
                    "A trace this short favours whichever policy sheds its first replicas soonest."
                )?;
            }
        }
        Ok(())
    }
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let whole = |seconds: f64| format_duration(Duration::from_secs(seconds.round() as u64));
        writeln!(
            f,
            "{} requests in {}, measured after {}. Cold start {}; first token due within {}.\n",
            self.trace.requests().len(),
            whole(self.trace.span()),
            whole(self.scenario.warm_up_seconds(self.trace)),
            format_duration(self.scenario.cold_start),
            format_duration(self.scenario.deadline),
        )?;
        if let Some(pace) = self.scenario.settings.objective.and_then(|it| it.time_per_output_token)
        {
            writeln!(
                f,
                "An answer that takes over {} a token also misses.\n",
                format_duration(pace)
            )?;
        }
        self.table(f)?;
        self.verdict(f)?;
        for sweep in self.sweeps.iter().filter(|_| self.decisions) {
            writeln!(f, "\n{}:", sweep.policy)?;
            for Change { second, from, to, reason } in &sweep.best().outcome.changes {
                let line =
                    format!("{second:>7}s {from:>3} → {to:<3} {}", reason.as_deref().unwrap_or(""));
                writeln!(f, "{}", line.trim_end())?;
            }
        }
        Ok(())
    }
}
