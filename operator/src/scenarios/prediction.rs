//! What Observe predicts, against what Scale uses, on fake engines that run step by step behind a
//! Service that picks one at random.

use std::collections::{BTreeMap, VecDeque};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};
use weir_metrics::{CostCounters, Histogram, Load, Reading};

use super::world::World;

const STEP_SECONDS: f64 = 0.2;
const PROMPT_SECONDS: f64 = 0.2;
const PROMPT_TOKENS: f64 = 1000.0;
const SEQUENCES: usize = 32;
const MEAN_ANSWER: f64 = 45.0;
const REQUEST_SECONDS: f64 = PROMPT_SECONDS + MEAN_ANSWER * STEP_SECONDS / SEQUENCES as f64;
const DEADLINE_SECONDS: f64 = 5.0;
/// In replicas, over equal parts of the run.
const DEMAND: [f64; 6] = [3.0, 4.0, 6.5, 5.5, 4.0, 3.0];

#[derive(Default)]
struct Engine {
    /// The tokens that each request has yet to generate, and when it came.
    waiting: VecDeque<(u32, f64)>,
    running: Vec<u32>,
    clock: f64,
    reading: Reading,
    begun: f64,
    on_time: f64,
}

impl Engine {
    fn run_until(&mut self, time: f64) -> Load {
        let Reading { served, cost, .. } = &mut self.reading;
        let cost: &mut CostCounters = cost.get_or_insert_default();
        while self.clock < time && self.running.len() + self.waiting.len() > 0 {
            let admitted = self.waiting.len().min(SEQUENCES - self.running.len()).min(2);
            let seconds = STEP_SECONDS + admitted as f64 * PROMPT_SECONDS;
            for (tokens, came) in self.waiting.drain(..admitted) {
                self.running.push(tokens);
                self.begun += 1.0;
                self.on_time += f64::from(self.clock + seconds - came <= DEADLINE_SECONDS);
            }
            let batch = self.running.len();
            self.running.iter_mut().for_each(|left| *left -= 1);
            self.running.retain(|left| *left > 0);
            served.prompt_tokens += admitted as f64 * PROMPT_TOKENS;
            served.generated_tokens += batch as f64;
            *served.requests_finished.get_or_insert(0.0) += (batch - self.running.len()) as f64;
            (cost.steps, cost.busy_seconds) = (cost.steps + 1.0, cost.busy_seconds + seconds);
            self.clock += seconds;
        }
        self.clock = self.clock.max(time);
        let waiting = self.waiting.len() as f64;
        let reading = Reading {
            prefill_tokens_in_queue: waiting * PROMPT_TOKENS,
            decode_tokens_in_queue: waiting * MEAN_ANSWER,
            requests_running: self.running.len() as f64,
            requests_waiting: waiting,
            batch_token_budget: Some(2048.0),
            max_sequences: Some(SEQUENCES as f64),
            ..self.reading
        };
        let buckets = vec![(DEADLINE_SECONDS, self.on_time)];
        let first_token_seconds = Some(Histogram { buckets, count: self.begun });
        Load { reading: Some(reading), first_token_seconds, ..Load::default() }
    }
}

struct Case {
    autoscaling: Value,
    cold_start: u64,
    seconds: u64,
}

/// The replica-seconds that are predicted in Observe, or used in Scale.
fn replay(case: &Case, mode: &str, replicas: u32, seed: u64) -> f64 {
    let mut world = World::new(&[]);
    world.cold_start = case.cold_start;
    world.add_workload("w", replicas, json!({"mode": mode, "autoscaling": case.autoscaling}));
    world.permit("w");
    let (mut load, mut service) = (SmallRng::seed_from_u64(seed), SmallRng::seed_from_u64(0));
    let mut engines = BTreeMap::<String, Engine>::new();
    for second in 0..case.seconds {
        let pods = &world.tracked("w").pods;
        engines.retain(|pod, _| pods.contains_key(pod));
        let ready: Vec<_> = pods.values().filter(|pod| pod.is_ready()).collect();
        let part = (second * DEMAND.len() as u64 / case.seconds) as usize;
        for _ in 0..100 {
            if load.random_bool(DEMAND[part] / REQUEST_SECONDS / 100.0) {
                let new = || Engine { clock: second as f64, ..Engine::default() };
                let pod = ready.choose(&mut service).unwrap().name.clone();
                let request = (load.random_range(20..=70), second as f64);
                engines.entry(pod).or_insert_with(new).waiting.push_back(request);
            }
        }
        for (pod, engine) in &mut engines {
            world.sidecars.insert(pod.clone(), Some(engine.run_until(second as f64 + 1.0)));
        }
        world.run(1);
        world.writes.clear();
    }
    let mut usage = world.status("w").usage.clone().unwrap();
    usage.advance(Time(world.now().wall));
    let totals = *usage.totals();
    assert_eq!(totals.requests > 0.0, case.autoscaling.get("objective").is_some());
    totals.predicted.unwrap_or(totals.used).replica_seconds as f64
}

/// Over several loads, since in one short run a little noise decides which hold the plan follows.
#[test]
fn observe_predicts_what_scale_uses_whether_the_watched_fleet_is_too_large_or_too_small() {
    let need = DEMAND.iter().sum::<f64>() / DEMAND.len() as f64;
    let objective = json!({"maxReplicas": 16, "objective": {"timeToFirstToken": "5s"}});
    let cases = [
        Case { autoscaling: json!({"maxReplicas": 16}), cold_start: 20, seconds: 600 },
        Case {
            autoscaling: json!({"maxReplicas": 16, "targetTokensInQueue": 8000}),
            cold_start: 20,
            seconds: 1200,
        },
        Case { autoscaling: objective.clone(), cold_start: 20, seconds: 1200 },
        Case { autoscaling: objective, cold_start: 120, seconds: 1800 },
    ];
    for (case, first_seed) in cases.iter().zip((1..).step_by(4)) {
        for factor in [2.0, 0.7] {
            let size = (factor * need).round() as u32;
            let [predicted, used] = ["Observe", "Scale"]
                .map(|mode| [0, 1, 2, 3].map(|load| replay(case, mode, size, first_seed + load)));
            let each: Vec<_> =
                predicted.iter().zip(used).map(|(ours, it)| ours / it - 1.0).collect();
            let error = predicted.iter().sum::<f64>() / used.iter().sum::<f64>() - 1.0;
            println!("{} at {factor} times the need: {error:+.3}, {each:+.3?}", case.autoscaling);
            assert!(error.abs() < 0.1);
        }
    }
}
