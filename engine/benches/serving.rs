//! What metrics cost, and what the prefix cache saves:
//! `cargo bench -p weir-engine --bench serving -- MODEL_FOLDER`
//!
//! A cost of a few parts in a thousand drowns in the noise of two separate runs. So the work of
//! each step is timed in place, between real steps, and scrapes are sent a hundred times too often.

#![allow(dead_code, reason = "the modules below are shared with the program and its tests")]

#[path = "../tests/server/client.rs"]
mod client;
#[path = "../src/metrics.rs"]
mod metrics;
#[path = "../tests/server/process.rs"]
mod process;

use std::hint::black_box;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use weir_compute::{
    BLOCK_TOKENS, Batch, CacheSize, Checkpoint, Decoder, DecoderConfig, Limits, Runner, SampleRow,
    largest, largest_if_sound,
};
use weir_cpu::{Cpu, CpuOptions};

use crate::client::{CHAT, COMPLETIONS};
use crate::metrics::{Capacity, Metrics, Outcome, RequestRecord};
use crate::process::Engine;

const ROUNDS: usize = 8;
const SCRAPE_PERIOD: Duration = Duration::from_millis(10);

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let Some(model) = std::env::args().skip(1).find(|arg| !arg.starts_with('-')).map(PathBuf::from)
    else {
        eprintln!("skipped: give the folder of a chat model as the argument");
        return Ok(());
    };
    let threads = format!("--threads {}", std::thread::available_parallelism()?);
    let engine = Engine::start(&model, &threads).await;
    println!("Share of throughput in percent, as mean ± standard error of {ROUNDS} rounds");
    println!(
        "{:>7} {:>18} {:>18} {:>18} {:>18}",
        "streams", "metrics", "NaN check", "1 scrape/s", "together"
    );
    for (streams, tokens) in [(1, 64), (32, 12)] {
        let [metrics, nan_check] = step_costs(&model, streams, tokens)?;
        let scrapes = scrape_cost(&engine, streams, tokens).await;
        let together = (0..ROUNDS).map(|at| metrics[at] + nan_check[at] + scrapes[at]).collect();
        let [a, b, c, d] =
            [metrics, nan_check, scrapes, together].map(|shares| summary(&shares, 100.0, 4));
        println!("{streams:>7} {a:>18} {b:>18} {c:>18} {d:>18}");
    }
    second_turn(
        &engine,
        &Engine::start(&model, &format!("{threads} --no-enable-prefix-caching")).await,
    )
    .await;
    Ok(())
}

/// The share of decoding that the metrics and the NaN check take, in each round.
fn step_costs(model: &Path, streams: usize, tokens: usize) -> anyhow::Result<[Vec<f64>; 2]> {
    let config = DecoderConfig::read(model)?;
    let limits = Limits { max_tokens: streams, max_sequences: streams, max_context: tokens };
    let cpu =
        Cpu::new(CpuOptions { threads: None, dtype: config.dtype, quantization: None, limits })?;
    let mut decoder =
        Decoder::load(cpu, &config, &Checkpoint::open(model)?, limits, CacheSize::FitMemory)?;
    let metrics =
        Metrics::new("model", Capacity { context: config.max_context, ..Capacity::default() });
    let blocks: Vec<u32> = (0..decoder.kv_blocks() as u32).collect();
    let (rows, mut sampled) = (vec![SampleRow::default(); streams], Vec::new());
    let mut logits = vec![0.0; streams * config.vocab_size];

    let mut shares = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        let [mut in_model, mut in_metrics, mut in_check] = [0.0; 3];
        for position in 0..tokens {
            let mut batch = Batch::default();
            for table in blocks.chunks(tokens.div_ceil(BLOCK_TOKENS)) {
                batch.push(&[100], position, table, true);
            }
            in_model += seconds(|| decoder.step(&batch, &rows, &mut sampled).unwrap());
            in_metrics += seconds(|| record_step(&metrics, streams, position + 1 == tokens));
            in_check += pass_over(&mut logits, config.vocab_size, largest_if_sound)
                - pass_over(&mut logits, config.vocab_size, largest);
        }
        shares[0].push(in_metrics / in_model);
        shares[1].push(in_check / in_model);
    }
    Ok(shares)
}

/// The time of one pass over each row, freshly written as logits are when they are sampled.
fn pass_over<T>(logits: &mut [f32], width: usize, pass: fn(&[f32]) -> T) -> f64 {
    logits.fill(black_box(1.0));
    seconds(|| logits.chunks(width).for_each(|row| drop(black_box(pass(row)))))
}

/// What the loop records for a step and, with the last, for each whole request.
fn record_step(metrics: &Metrics, streams: usize, last: bool) {
    let now = Instant::now();
    metrics.step(streams, streams, streams, now.elapsed());
    for _ in 0..streams {
        metrics.generated_tokens.inc();
        metrics.inter_token_latency.observe(0.02);
        if last {
            let (first_step, first_token) = (Some(now), Some(now));
            let record = RequestRecord {
                first_step,
                first_token,
                longest_choice: 2,
                ..RequestRecord::new(now, 1)
            };
            for histogram in [&metrics.params_n, &metrics.params_max_tokens, &metrics.input_length]
            {
                histogram.observe(1.0);
            }
            metrics.first_token(&record, now);
            metrics.finish(&record, Outcome::Length, now);
        }
    }
}

/// The time that one scrape adds to a running server's work, which is its share of a second.
async fn scrape_cost(engine: &Engine, streams: usize, tokens: usize) -> Vec<f64> {
    let request = json!({"prompt": [100], "n": streams, "max_tokens": tokens, "temperature": 0, "ignore_eos": true});
    engine.answer(COMPLETIONS, request.clone()).await;
    let mut shares = Vec::new();
    for _ in 0..ROUNDS {
        let undisturbed = timed(engine, COMPLETIONS, &request).await.0;
        let mut scrapes = 0.0;
        let scrape = async {
            loop {
                engine.scrape().await;
                scrapes += 1.0;
                tokio::time::sleep(SCRAPE_PERIOD).await;
            }
        };
        let scraped = tokio::select! {
            (seconds, _) = timed(engine, COMPLETIONS, &request) => seconds,
            never = scrape => never,
        };
        shares.push((scraped - undisturbed) / scrapes);
    }
    shares
}

async fn second_turn(cached: &Engine, uncached: &Engine) {
    let (mut ratios, mut prompt_tokens) = (Vec::new(), Value::Null);
    let mut times = [Vec::new(), Vec::new()];
    for round in 0..3 {
        let report =
            format!("Report {round}. {}", "The river rose again in the night. ".repeat(240));
        let mut messages = vec![json!({"role": "user", "content": report})];
        let first = json!({"messages": messages, "max_tokens": 24, "temperature": 0});
        messages.push(cached.answer(CHAT, first).await["choices"][0]["message"].take());
        messages.push(json!({"role": "user", "content": "Should the town open the gates?"}));

        let second = json!({"messages": messages, "max_tokens": 1, "temperature": 0});
        let (with_cache, mut answer) = timed(cached, CHAT, &second).await;
        let (without, _) = timed(uncached, CHAT, &second).await;
        prompt_tokens = answer["usage"]["prompt_tokens"].take();
        times[0].push(with_cache);
        times[1].push(without);
        ratios.push(without / with_cache);
    }
    let [with_cache, without] = times.map(|times| summary(&times, 1e3, 0));
    println!("First token of a second turn of {prompt_tokens} tokens, over 3 rounds");
    println!(
        "{with_cache} ms with the prefix cache, {without} ms without: {} times sooner",
        summary(&ratios, 1.0, 1)
    );
}

async fn timed(engine: &Engine, path: &str, request: &Value) -> (f64, Value) {
    let began = Instant::now();
    let answer = engine.answer(path, request.clone()).await;
    (began.elapsed().as_secs_f64(), answer)
}

fn seconds(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64()
}

fn summary(samples: &[f64], scale: f64, digits: usize) -> String {
    let count = samples.len() as f64;
    let mean = samples.iter().sum::<f64>() / count;
    let variance =
        samples.iter().map(|sample| (sample - mean).powi(2)).sum::<f64>() / (count - 1.0);
    format!("{:.digits$} ± {:.digits$}", mean * scale, (variance / count).sqrt() * scale)
}
