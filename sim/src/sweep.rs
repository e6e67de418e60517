//! Tunes each peer in hindsight: the cheapest setting that reaches the goal on this trace.

use std::time::Duration;

use rayon::prelude::*;
use weir_engines::Engine;
use weir_policy::{Objective, Settings, Target};

use crate::peers::Signal;
use crate::policy::Variant;
use crate::run::run;
use crate::threshold;
use crate::weir_autoscaler::WeirAutoscaler;
use crate::{Outcome, Policy, Scenario, ScenarioError, Trace};

/// One run.
#[derive(Clone, Debug)]
pub struct Trial {
    pub setting: String,
    pub outcome: Outcome,
}

/// Every run of one policy, the cheapest first.
#[derive(Clone, Debug)]
pub struct Sweep {
    pub policy: Policy,
    trials: Vec<Trial>,
    best: usize,
}

impl Sweep {
    fn new(policy: Policy, mut trials: Vec<Trial>, goal: f64) -> Self {
        trials.sort_by(|a, b| a.outcome.mean_replicas.total_cmp(&b.outcome.mean_replicas));
        let enough =
            trials.iter().map(|trial| trial.outcome.attainment).fold(0.0, f64::max).min(goal);
        let best = trials.iter().position(|trial| trial.outcome.attainment >= enough).unwrap_or(0);
        Self { policy, trials, best }
    }

    pub fn trials(&self) -> &[Trial] {
        &self.trials
    }

    /// The cheapest run that reaches the goal or, if none does, the one that comes closest.
    pub fn best(&self) -> &Trial {
        &self.trials[self.best]
    }
}

/// Runs each policy on the trace. Weir runs once, with the scenario's settings. A peer runs with
/// the number given for it, or else is tuned. `on_run` is called after every run.
pub fn compare(
    trace: &Trace,
    scenario: &Scenario,
    policies: &[(Policy, Option<f64>)],
    on_run: impl Fn() + Sync,
) -> Result<Vec<Sweep>, ScenarioError> {
    scenario.check(trace)?;
    let search = Search { trace, scenario, on_run: &on_run };
    let sweeps = policies.par_iter().with_max_len(1).map(|&(policy, number)| {
        let trials = match (policy.variants(scenario).as_slice(), number) {
            ([], _) => vec![search.run_weir(policy == Policy::WeirOnVllm)],
            ([plainest, ..], Some(number)) => vec![search.run_peer(*plainest, number)],
            (variants, None) => variants.par_iter().flat_map(|&form| search.tune(form)).collect(),
        };
        Sweep::new(policy, trials, scenario.goal)
    });
    Ok(sweeps.collect())
}

struct Search<'a> {
    trace: &'a Trace,
    scenario: &'a Scenario,
    on_run: &'a (dyn Fn() + Sync),
}

impl Search<'_> {
    fn run_weir(&self, as_vllm: bool) -> Trial {
        let Settings { objective, target, .. } = self.scenario.settings;
        let setting = match (objective, target) {
            (Some(Objective { attainment, time_to_first_token, .. }), _) => {
                let percent = (attainment * 1e6).round() / 1e4;
                format!("objective {percent}% within {}s", time_to_first_token.as_secs_f64())
            }
            (_, Target::QueueDelay(delay)) => format!("maxQueueDelay {}s", delay.as_secs_f64()),
            (_, Target::TokensInQueue(tokens)) => format!("targetTokensInQueue {tokens}"),
        };
        let engine = if as_vllm { Engine::Vllm } else { self.scenario.engine };
        let scenario = Scenario { engine, ..*self.scenario };
        let outcome = run(self.trace, &scenario, &mut WeirAutoscaler::new(&scenario));
        (self.on_run)();
        Trial { setting, outcome }
    }

    fn run_peer(&self, variant: Variant, mut number: f64) -> Trial {
        let mut scenario = *self.scenario;
        if let Some(objective) = &mut scenario.settings.objective
            && !scenario.peers_on_time_first
        {
            objective.max_late_wait = Duration::ZERO;
        }
        scenario.service_tiers &= scenario.peers_on_time_first;
        if variant == Variant::Fixed {
            let Settings { min_replicas, max_replicas, .. } = scenario.settings;
            number = number.clamp(min_replicas.into(), max_replicas.into());
            scenario.initial_replicas = number as u32;
        }
        let outcome = run(self.trace, &scenario, variant.build(number, &scenario).as_mut());
        (self.on_run)();
        Trial { setting: variant.describe(number), outcome }
    }

    fn tune(&self, variant: Variant) -> Vec<Trial> {
        let mut trials = Vec::new();
        let mut cost_if_attained = |number| {
            trials.push(self.run_peer(variant, number));
            let outcome = &trials[trials.len() - 1].outcome;
            (outcome.attainment >= self.scenario.goal).then_some(outcome.mean_replicas)
        };
        match self.threshold_range(variant) {
            Some((safe, bold)) => threshold::search(safe, bold, cost_if_attained),
            None => {
                let settings = &self.scenario.settings;
                let sizes = Vec::from_iter(settings.min_replicas.max(1)..=settings.max_replicas);
                _ = sizes.partition_point(|&size| cost_if_attained(size.into()).is_none());
                trials.dedup_by(|a, b| a.setting == b.setting);
            }
        }
        trials
    }

    /// From a threshold that is surely too cautious to one that is surely too bold.
    fn threshold_range(&self, variant: Variant) -> Option<(f64, f64)> {
        let (profile, requests) = (&self.scenario.profile, self.trace.requests());
        let (prompt, output) = requests.iter().fold((0.0, 0.0), |(prompt, output), request| {
            (prompt + f64::from(request.prompt_tokens), output + f64::from(request.output_tokens))
        });
        let around_capacity = |tokens: f64| {
            let rate = tokens / self.scenario.least_seconds(requests);
            (rate / 40.0, rate * 2.5)
        };
        Some(match variant {
            Variant::Fixed => return None,
            Variant::Kpa(_) | Variant::Hpa(Signal::RequestsInFlight, ..) => {
                (0.1, 4.0 * f64::from(profile.max_sequences))
            }
            Variant::Hpa(Signal::PromptTokensWaiting | Signal::TokensInQueue, ..) => {
                (1.0, 500.0 * f64::from(profile.batch_tokens))
            }
            Variant::Hpa(Signal::CacheAndPrefill { .. }, ..) => (0.05, 1.2),
            Variant::Hpa(Signal::TokenRate, ..) => around_capacity(prompt + output),
            Variant::Hpa(Signal::SplitTokenRates(ratio), ..) => {
                around_capacity(f64::max(prompt, output * ratio))
            }
        })
    }
}
