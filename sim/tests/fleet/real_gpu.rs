//! Two real runs of vLLM 0.19 on an RTX PRO 6000, from LLMServingSim (Cho et al., ISPASS 2026).
//! `--nocapture` prints the figures of docs/benchmarks.md.

use std::time::Duration;

use serde_json::Value;
use weir_engines::{Adapter, AssumedLengths};
use weir_metrics::HeldLoad;
use weir_metrics::exposition::Exposition;
use weir_policy::{Learned, Observation, Replica, ReplicaState, Sample, Scaler};
use weir_sim::{Engine, Profile, Request, Scenario, Settings, Trace};

use crate::traffic::weir;

const LLAMA: &str = "Llama-3.1-8B";
const QWEN: &str = "Qwen3-30B-A3B-Instruct-2507";

fn recorded(run: &str, part: &str) -> String {
    let data = std::env::var("WEIR_TEST_DATA").expect("WEIR_TEST_DATA");
    std::fs::read_to_string(format!("{data}/traces/real-gpu/{run}-{part}")).unwrap()
}

#[weir_test_needs::needs_data]
#[test]
fn the_simulator_replays_the_llama_run_to_within_a_tenth_of_its_p95() {
    let text = recorded(LLAMA, "requests.jsonl");
    let rows = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let (requests, mut waits): (Vec<_>, Vec<_>) = rows
        .map(|row| {
            let [arrival, first_token, prompt, output] =
                ["queued_ts", "first_token_ts", "input_toks", "output_toks"]
                    .map(|field| row[field].as_f64().unwrap());
            let (prompt_tokens, output_tokens) = (prompt as u32, output as u32);
            (Request { arrival, prompt_tokens, output_tokens }, first_token - arrival)
        })
        .unzip();
    waits.sort_by(f64::total_cmp);
    let real = waits[waits.len() * 95 / 100 - 1];
    let on_time = waits.partition_point(|&wait| wait <= 5.0) as f64 / waits.len() as f64;

    let scenario = Scenario {
        profile: Profile { max_sequences: 128, .."llama-8b-rtx-pro-6000".parse().unwrap() },
        engine: Engine::Vllm,
        settings: Settings::new(1),
        warm_up: Some(Duration::ZERO),
        gateway: false,
        ..Scenario::default()
    };
    let outcome = weir(&Trace::new(requests).unwrap(), &scenario);
    let simulated = outcome.p95_seconds.unwrap();
    println!(
        "p95: {simulated:.1} s for {real:.1} s. Within 5 s: {:.3} for {on_time:.3}",
        outcome.attainment
    );
    assert!((simulated / real - 1.0).abs() <= 0.1);
}

/// What the meter learns is what a token costs a full replica. So at those prices, each second in
/// which requests waited must come to one replica. Nothing was recorded of the KV cache.
#[weir_test_needs::needs_data]
#[test]
fn the_meter_reads_each_overloaded_stretch_as_one_full_replica() {
    for run in [LLAMA, QWEN] {
        let text = recorded(run, "timeseries.csv");
        let mut adapter = Adapter::new(Engine::Vllm, AssumedLengths::default());
        let mut scaler = Scaler::new(Learned::default());
        let (mut prompt, mut generated, mut waited) = (0.0, 0.0, 0.0);
        let (mut overloaded, mut served, mut demand) = (0.0, [0.0; 2], 0.0);
        let mut prices = Learned::default();
        for line in text.lines().skip(1) {
            let cells: Vec<f64> = line.split(',').map(|cell| cell.parse().unwrap()).collect();
            let [now, new_prompt, new_generated, running, waiting, _] = cells[..] else { panic!() };
            (prompt, generated) = (prompt + new_prompt, generated + new_generated);
            let scrape = format!(
                "vllm:prompt_tokens_total {prompt}\nvllm:generation_tokens_total {generated}\n\
                 vllm:num_requests_running {running}\nvllm:num_requests_waiting {waiting}\n"
            );
            let reading = adapter.read(&Exposition::parse(&scrape).unwrap(), now);
            let state = ReplicaState::Ready(Some(Sample { reading, age: Duration::ZERO }));
            let seen = Observation {
                now: Duration::from_secs_f64(now),
                desired: 1,
                replicas: &[Replica { id: run.to_owned(), state }],
                held: HeldLoad::default(),
                gateway_unknown: false,
            };
            scaler.decide(&Settings::new(1), &seen);
            if running > 100.0 && waiting + std::mem::replace(&mut waited, waiting) > 0.0 {
                overloaded += 1.0;
                served = [served[0] + new_prompt, served[1] + new_generated];
                demand += scaler.demand().unwrap();
                prices = scaler.learned();
            }
        }
        let priced = served[0] * prices.prefill_token_seconds.unwrap()
            + served[1] * prices.decode_token_seconds.unwrap();
        let (priced, demand) = (priced / overloaded, demand / overloaded);
        println!("{run}, {overloaded} s: demand {demand:.2}; at the learned prices {priced:.2}");
        assert!((demand - 1.0).abs() <= 0.15 && (priced - 1.0).abs() <= 0.15);
    }
}
