//! Weir's cost by a history against its cost by the trace and the true replica. `--nocapture`
//! prints the figures of docs/benchmarks.md.

use std::ops::Range;

use super::*;
use crate::{Policy, compare};

const ENGINES: [EngineType; 2] = [EngineType::Vllm, EngineType::Sglang];

fn cost(trace: &Trace, scenario: &Scenario) -> f64 {
    let sweeps = compare(trace, scenario, &[(Policy::Weir, None)], || ()).unwrap();
    sweeps[0].best().outcome.mean_replicas
}

fn cost_ratio(trace: &Trace, scenario: &Scenario, history: &History) -> f64 {
    let traffic = history.traffic(None, None).unwrap();
    assert_eq!(traffic.is_embeddings, scenario.embeddings);
    let profile = history.fit(&traffic).unwrap().profile;
    cost(&traffic.trace, &Scenario { profile, ..*scenario }) / cost(trace, scenario)
}

fn assert_ratios(profile: &str, mixes: &[Mix], expected: Range<f64>) {
    for engine in ENGINES {
        let ratio = |&mix: &Mix| {
            let scenario = Scenario { embeddings: mix.output == 0.0, ..on(engine, profile) };
            let trace = trace(mix);
            cost_ratio(&trace, &scenario, &read(engine, &stored(&trace, &scenario, PODS)).unwrap())
        };
        let ratios: Vec<f64> = mixes.iter().map(ratio).collect();
        println!("{profile} on {engine}: {ratios:.2?}");
        assert!(ratios.iter().all(|ratio| expected.contains(ratio)));
    }
}

#[test]
fn a_dense_model_is_within_15_percent() {
    for profile in ["", "llama-8b-h100"] {
        assert_ratios(profile, &[CHAT, DOCUMENTS, REASONING], 0.85..1.15);
    }
}

#[test]
fn prompts_that_are_mostly_cached_are_within_a_quarter() {
    assert_ratios("llama-8b-h100", &[AGENTS], 0.75..1.25);
}

#[test]
fn embeddings_are_recognised_and_not_made_to_look_cheap() {
    assert_ratios("", &[Mix { prompt: 400.0, output: 0.0, rate: 80.0, ..CHAT }], 0.85..1.5);
}

#[test]
fn a_mixture_of_experts_is_not_made_to_look_cheap() {
    assert_ratios("gpt-oss-120b-2xh100", &[CHAT, DOCUMENTS, REASONING], 0.85..2.0);
}

#[test]
fn a_history_without_steps_says_so_and_is_not_made_to_look_cheap() {
    for engine in ENGINES {
        let (trace, scenario) = (trace(CHAT), on(engine, ""));
        let mut series = stored(&trace, &scenario, PODS);
        series.retain(|series| series.name() != names(engine).steps);
        let history = read(engine, &series).unwrap();
        assert_eq!(history.missing_steps, Some(names(engine).steps));
        let ratio = cost_ratio(&trace, &scenario, &history);
        println!("{engine} without steps: {ratio:.2}");
        assert!((0.85..1.5).contains(&ratio));
    }
}
