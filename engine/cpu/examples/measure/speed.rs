//! Tokens per second, in rounds that alternate between Weir and llama.cpp.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};
use serde::Serialize;
use weir_compute::{BLOCK_TOKENS, Batch, DecoderConfig, Runner, SampleRow};

use crate::machine::Machine;
use crate::model::{LIMITS, Model, Precision};
use crate::peer::Peer;
use crate::{median, range};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Folders, or repositories in the Hugging Face cache.
    #[arg(required = true)]
    models: Vec<String>,
    /// A checkout of llama.cpp, built natively in its `build` folder.
    #[arg(long)]
    llama_cpp: PathBuf,
    /// A Python with the packages that llama.cpp's converter needs.
    #[arg(long, default_value = "python3")]
    python: PathBuf,
    #[arg(long, value_delimiter = ',', default_value = "bf16,int8")]
    precision: Vec<Precision>,
    /// For both engines; by default, what the CPU limit allows.
    #[arg(long)]
    threads: Option<usize>,
    #[arg(long, default_value = "3")]
    rounds: NonZeroUsize,
    /// Only these rows of the table, such as "prefill,decode 1 at 4096".
    #[arg(long, value_delimiter = ',', value_parser = WORKLOADS.map(|workload| workload.name))]
    work: Vec<String>,
}

/// Only the generation is timed, or the prompt if there is none.
#[derive(Clone, Copy, Serialize)]
pub(crate) struct Workload {
    name: &'static str,
    pub(crate) streams: usize,
    pub(crate) prompt: usize,
    pub(crate) generated: usize,
}

impl Workload {
    /// Threads that have just woken may share one core for a while. So both engines run a short
    /// workload several times, and only the last counts.
    pub(crate) fn runs(self) -> usize {
        if self.prompt <= LIMITS.max_tokens { 3 } else { 1 }
    }
}

const WORKLOADS: [Workload; 6] = [
    Workload { name: "prefill", streams: 1, prompt: 512, generated: 0 },
    Workload { name: "decode 1", streams: 1, prompt: 16, generated: 64 },
    Workload { name: "decode 32", streams: 32, prompt: 8, generated: 16 },
    Workload { name: "prefill 4096", streams: 1, prompt: 4096, generated: 0 },
    Workload { name: "decode 1 at 4096", streams: 1, prompt: 4096, generated: 64 },
    Workload { name: "decode 8 at 4096", streams: 8, prompt: 4096, generated: 32 },
];

#[derive(Serialize)]
struct Comparison {
    model: String,
    precision: Precision,
    kernels: &'static str,
    threads: usize,
    machine: Machine,
    workload: Workload,
    /// Tokens per second in each round.
    weir: Vec<f64>,
    llama_cpp: Vec<f64>,
    /// The median of the rounds' ratios.
    ratio: f64,
    share_of_limit: f64,
}

pub(crate) fn run(args: &Args) -> Result<serde_json::Value> {
    let mut results = Vec::new();
    eprintln!("| Model | Precision | Work | Weir | llama.cpp | Ratio (range) | Share of limit |");
    eprintln!("|---|---|---|--:|--:|--:|--:|");
    for name in &args.models {
        let model = Model::find(name)?;
        for &precision in &args.precision {
            results.extend(compare(args, &model, precision)?.into_iter().inspect(print_row));
        }
    }
    Ok(serde_json::json!({ "results": results }))
}

fn print_row(row: &Comparison) {
    let (low, high) = range(&ratios(&row.weir, &row.llama_cpp));
    eprintln!(
        "| {} | {:?} | {} | {:.0} | {:.0} | {:.2}× ({low:.2}–{high:.2}) | {:.0}% |",
        row.model,
        row.precision,
        row.workload.name,
        median(&row.weir),
        median(&row.llama_cpp),
        row.ratio,
        100.0 * row.share_of_limit,
    );
}

fn ratios(ours: &[f64], theirs: &[f64]) -> Vec<f64> {
    ours.iter().zip(theirs).map(|(ours, theirs)| ours / theirs).collect()
}

fn compare(args: &Args, model: &Model, precision: Precision) -> Result<Vec<Comparison>> {
    let cpu = precision.backend(args.threads)?;
    let (kernels, threads) = (cpu.kernels(), cpu.threads());
    let peer = Peer::prepare(&args.llama_cpp, &args.python, model, precision, threads)?;
    let mut decoder = model.load(cpu)?;
    let weight_bytes = model.config.multiplied_weights() as f64 * precision.bytes_per_weight();

    let mut machine = Machine::default();
    let is_chosen = |it: &Workload| args.work.is_empty() || args.work.contains(&it.name.into());
    let workloads = || WORKLOADS.into_iter().filter(is_chosen);
    let mut speeds: Vec<_> = workloads().map(|_| (Vec::new(), Vec::new())).collect();
    for _ in 0..args.rounds.get() {
        machine.measure(threads, precision, weight_bytes as usize)?;
        for (workload, (ours, theirs)) in workloads().zip(&mut speeds) {
            let run = |_, _| tokens_per_second(&mut decoder, &model.config, workload);
            ours.push((0..workload.runs()).try_fold(0.0, run)?);
            theirs.push(peer.tokens_per_second(workload)?);
        }
    }
    let rows = workloads().zip(speeds).map(|(workload, (weir, llama_cpp))| Comparison {
        ratio: median(&ratios(&weir, &llama_cpp)),
        share_of_limit: median(&weir) / limit(machine, &model.config, weight_bytes, workload),
        model: model.name.clone(),
        precision,
        kernels,
        threads,
        machine,
        workload,
        weir,
        llama_cpp,
    });
    Ok(rows.collect())
}

fn tokens_per_second(
    decoder: &mut dyn Runner,
    config: &DecoderConfig,
    workload: Workload,
) -> Result<f64> {
    let Workload { streams, prompt, generated, .. } = workload;
    let blocks_each = (prompt + generated).div_ceil(BLOCK_TOKENS);
    let blocks: Vec<u32> = (0..(streams * blocks_each) as u32).collect();
    let tokens: Vec<u32> = (0..streams * (prompt + generated))
        .map(|index| (index * 7919 % config.vocab_size) as u32)
        .collect();
    let greedy = vec![SampleRow::default(); streams];
    let (mut batch, mut sampled) = (Batch::default(), Vec::new());
    let mut step = |cached: usize, count: usize| {
        batch.clear();
        for (tokens, blocks) in tokens.chunks(prompt + generated).zip(blocks.chunks(blocks_each)) {
            batch.push(&tokens[cached..cached + count], cached, blocks, true);
        }
        let start = Instant::now();
        decoder.step(&batch, &greedy, &mut sampled)?;
        ensure!(sampled.iter().all(|token| !token.corrupted), "the logits held a NaN");
        Ok(start.elapsed().as_secs_f64())
    };
    let chunk = prompt.min(LIMITS.max_tokens / streams);
    let prefill =
        (0..prompt).step_by(chunk).map(|cached| step(cached, chunk)).sum::<Result<f64>>()?;
    if generated == 0 {
        return Ok((streams * prompt) as f64 / prefill);
    }
    let decode = (prompt..prompt + generated).map(|cached| step(cached, 1)).sum::<Result<f64>>()?;
    Ok((streams * generated) as f64 / decode)
}

/// Tokens per second if a step took only the longer of multiplying, and of reading the weights
/// and the contexts.
fn limit(machine: Machine, config: &DecoderConfig, weight_bytes: f64, workload: Workload) -> f64 {
    let (tokens, mean_context) = match workload.generated {
        0 => (workload.streams * workload.prompt, workload.prompt / 2),
        generated => (workload.streams, workload.prompt + generated / 2),
    };
    let output = config.vocab_size * config.hidden_size;
    let attention = 2 * config.layers * config.heads.query_width() * mean_context;
    let products =
        tokens * (config.multiplied_weights() - output + attention) + workload.streams * output;
    let multiplying = 2.0 * products as f64 / machine.operations_per_second;
    let kv_values = workload.streams * mean_context * config.layers * 2 * config.heads.kv_width();
    let bytes = weight_bytes + (kv_values * size_of::<u16>()) as f64;
    tokens as f64 / multiplying.max(bytes / machine.bytes_per_second)
}
