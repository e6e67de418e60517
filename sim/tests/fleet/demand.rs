//! Measured against true demand. `--nocapture` prints the table behind docs/benchmarks.md.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use rayon::prelude::*;
use weir_sim::{Engine, Profile, Request, Scenario, Settings, Trace};

use crate::traffic::weir;

const LOADS: [f64; 3] = [0.1, 0.3, 0.8];
const SECONDS: f64 = 1800.0;
const DENSE: &str = "llama-8b-h100";
const EXPERTS: &str = "gpt-oss-120b-2xh100";

#[derive(Clone, Copy, Debug, PartialEq)]
struct Workload {
    name: &'static str,
    /// Blocks of 512 tokens at the start of every prompt, which are one of a few.
    shared_blocks: u64,
    /// Mean lengths of the rest. An embedding has no output.
    prompt: f64,
    output: f64,
}

const WORKLOADS: [Workload; 5] = [
    Workload { name: "chat", shared_blocks: 0, prompt: 1200.0, output: 200.0 },
    Workload { name: "long prompts", shared_blocks: 0, prompt: 12_000.0, output: 300.0 },
    Workload { name: "long answers", shared_blocks: 0, prompt: 800.0, output: 1500.0 },
    Workload { name: "90% cache hits", shared_blocks: 9, prompt: 512.0, output: 200.0 },
    Workload { name: "embeddings", shared_blocks: 0, prompt: 400.0, output: 0.0 },
];

impl Workload {
    /// Poisson arrivals. A length is the sum of two exponential draws.
    fn trace(&self, requests: usize, per_second: f64) -> Trace {
        let (mut rng, mut arrival) = (StdRng::seed_from_u64(1), 0.0);
        let requests = (0..requests).map(|_| {
            let first_block = self.shared_blocks * rng.random_range(0..8);
            let mut draw = |mean: f64| -mean * (1.0 - rng.random::<f64>()).ln();
            let [prompt, output] =
                [self.prompt, self.output].map(|m| draw(m / 2.0) + draw(m / 2.0));
            arrival += draw(1.0 / per_second);
            let prompt_tokens = 512 * self.shared_blocks as u32 + prompt as u32;
            let request = Request { arrival, prompt_tokens, output_tokens: output as u32 };
            (request, (first_block..first_block + self.shared_blocks).collect())
        });
        Trace::with_prefixes(requests.collect()).unwrap()
    }

    fn runs_on(&self, engine: Engine) -> bool {
        engine != if self.output == 0.0 { Engine::Tgi } else { Engine::Tei }
    }

    fn one_replica(&self, profile: &str, engine: Engine) -> Scenario {
        let mut profile: Profile = profile.parse().unwrap();
        if engine == Engine::LlamaCpp {
            // It has a fixed number of slots, and whoever runs it chooses as many as fit.
            let request = 512.0 * self.shared_blocks as f64 + self.prompt + self.output;
            let slots = profile.kv_cache_tokens as f64 / (2.0 * request);
            profile.max_sequences = profile.max_sequences.min(slots as u32);
        }
        let (embeddings, settings) = (self.output == 0.0, Settings::new(1));
        Scenario { profile, engine, embeddings, settings, ..Scenario::default() }
    }

    /// The requests a second that a replica serves when it always has a queue.
    fn capacity(&self, scenario: &Scenario) -> f64 {
        let scenario = Scenario { gateway: false, warm_up: Some(Duration::ZERO), ..*scenario };
        let seconds = |requests| weir(&self.trace(requests, 1e9), &scenario).replica_seconds;
        let about_a_minute = (60.0 * 1000.0 / seconds(1000)) as usize;
        (14 * about_a_minute) as f64 / (seconds(16 * about_a_minute) - seconds(2 * about_a_minute))
    }

    /// True and measured demand at each load.
    fn measure(&self, scenario: &Scenario) -> [(f64, f64); 3] {
        let capacity = self.capacity(scenario);
        LOADS.map(|load| {
            let trace = self.trace((load * capacity * SECONDS) as usize, load * capacity);
            let warm_up = scenario.warm_up_seconds(&trace);
            let measured = trace.requests().iter().filter(|request| request.arrival >= warm_up);
            let truth = measured.count() as f64 / (trace.span() - warm_up) / capacity;
            (truth, weir(&trace, scenario).mean_demand.unwrap())
        })
    }
}

/// The two kinds of error in docs/benchmarks.md, each in its direction and within its bound.
fn is_documented_miss(profile: &str, workload: Workload, load: f64, measured: f64) -> bool {
    match (profile, workload.name, load) {
        (EXPERTS, _, ..0.5) => measured > load && measured < load + 0.3,
        (DENSE, "long answers", 0.5..) => measured < load && measured > 0.85 * load,
        _ => false,
    }
}

#[test]
fn measured_demand_is_within_a_tenth_of_the_truth_or_a_twentieth_of_a_replica() {
    let engines = [Engine::Weir].into_iter().chain(Engine::ALL.into_iter().take(5));
    let rows = engines.flat_map(|engine| WORKLOADS.map(|workload| (engine, workload)));
    let rows: Vec<_> = rows.filter(|(engine, workload)| workload.runs_on(*engine)).collect();
    let measure = |&(engine, workload): &(Engine, Workload)| {
        [DENSE, EXPERTS].map(|profile| workload.measure(&workload.one_replica(profile, engine)))
    };
    let results: Vec<_> = rows.par_iter().map(measure).collect();
    let mut misses = Vec::new();
    for ((engine, workload), result) in rows.into_iter().zip(results) {
        print!("| {engine} | {} |", workload.name);
        for (profile, cells) in [DENSE, EXPERTS].into_iter().zip(result) {
            for (load, (truth, measured)) in LOADS.into_iter().zip(cells) {
                // As if chance had sent exactly the load that was meant.
                let measured = measured * load / truth;
                if (measured - load).abs() <= (0.1 * load).max(0.05) {
                    print!(" {measured:.2} |");
                } else {
                    print!(" **{measured:.2}** |");
                    if !is_documented_miss(profile, workload, load, measured) {
                        misses.push((engine, workload.name, profile, load, measured));
                    }
                }
            }
        }
        println!();
    }
    assert_eq!(misses, []);
}
