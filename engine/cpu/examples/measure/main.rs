//! The measurements in docs/benchmarks.md. Each prints JSON to stdout and a table to stderr.

#[path = "../../../compute/tests/compute/hub_cache.rs"]
mod hub_cache;
mod machine;
mod model;
mod peer;
mod perplexity;
// The machine's limit is measured with the instructions that the kernels use.
#[allow(dead_code, unused_imports, unused_macros)]
#[path = "../../src/simd/mod.rs"]
mod simd;
mod speed;
mod start;

use clap::Parser;

#[derive(Parser)]
enum Command {
    /// Prefill and decode speed, beside llama.cpp and the machine's limit.
    Speed(speed::Args),
    /// The time from starting weir-engine to its first token, and its memory.
    Start(start::Args),
    /// What each precision does to perplexity.
    Perplexity(perplexity::Args),
}

fn main() -> anyhow::Result<()> {
    let report = match Command::parse() {
        Command::Speed(args) => speed::run(&args)?,
        Command::Start(args) => start::run(&args)?,
        Command::Perplexity(args) => perplexity::run(&args)?,
    };
    println!("{report:#}");
    Ok(())
}

fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    (sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2.0
}

fn range(values: &[f64]) -> (f64, f64) {
    values
        .iter()
        .fold((f64::INFINITY, 0.0), |(low, high), &value| (low.min(value), high.max(value)))
}
