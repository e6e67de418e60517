use std::time::Duration;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use weir_sim::{Change, Objective, Outcome, Policy, Request, Scenario, Trace, compare};

/// Mean prompt and output lengths, and the requests a second that fill one default replica.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Mix(f64, f64, f64);

pub(crate) const CHAT: Mix = Mix(1200.0, 200.0, 19.3);
pub(crate) const DOCUMENTS: Mix = Mix(12_000.0, 300.0, 1.77);
pub(crate) const REASONING: Mix = Mix(800.0, 1500.0, 3.55);
pub(crate) const ESSAYS: Mix = Mix(20_000.0, 12_000.0, 0.027);
/// The rate holds once every request has been given the mean lengths.
pub(crate) const ONE_LENGTH: Mix = Mix(1000.0, 1000.0, 7.41);
pub(crate) const PREFILL_ONLY: Mix = Mix(8000.0, 1.0, 4.4);

/// Poisson arrivals with exponential lengths. `load` gives the replicas' worth at each time.
pub(crate) fn poisson(mix: Mix, seconds: f64, load: impl Fn(f64) -> f64) -> Trace {
    let Mix(prompt, output, rate) = mix;
    let mut rng = StdRng::seed_from_u64(load(0.0).to_bits());
    let mut draw = |mean: f64| -mean * (1.0 - rng.random::<f64>()).ln();
    let (mut arrival, mut requests) = (0.0, Vec::new());
    while arrival < seconds {
        let (prompt_tokens, output_tokens) = (draw(prompt) as u32, draw(output) as u32);
        requests.push(Request { arrival, prompt_tokens, output_tokens });
        arrival += draw(1.0 / (rate * load(arrival)));
    }
    Trace::new(requests).unwrap()
}

pub(crate) fn with_cold_start(seconds: u64) -> Scenario {
    Scenario { cold_start: Duration::from_secs(seconds), ..Scenario::default() }
}

/// Gives Weir the scenario's deadline and goal as its objective, as `adjust` leaves it.
pub(crate) fn with_objective(
    mut scenario: Scenario,
    adjust: impl FnOnce(&mut Objective),
) -> Scenario {
    let objective = scenario.settings.objective.insert(Objective::new(scenario.deadline));
    objective.attainment = scenario.goal;
    adjust(objective);
    scenario
}

pub(crate) fn best(policy: Policy, trace: &Trace, scenario: &Scenario) -> Outcome {
    compare(trace, scenario, &[(policy, None)], || ()).unwrap()[0].best().outcome.clone()
}

pub(crate) fn weir(trace: &Trace, scenario: &Scenario) -> Outcome {
    best(Policy::Weir, trace, scenario)
}

pub(crate) fn changes_after(outcome: &Outcome, second: u64) -> Vec<&Change> {
    outcome.changes.iter().filter(|change| change.second >= second).collect()
}

pub(crate) fn size_at(outcome: &Outcome, second: u64) -> u32 {
    outcome.changes.iter().rfind(|change| change.second <= second).unwrap().to
}

pub(crate) fn figures(outcome: &Outcome) -> String {
    let Outcome { attainment, mean_replicas, longest_wait_seconds: wait, .. } = outcome;
    format!("{attainment:.4} on {mean_replicas:.3} replicas, with waits of up to {wait:.0} s")
}
