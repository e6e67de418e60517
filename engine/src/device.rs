//! Chooses a backend, and loads a decoder on it.

use std::num::NonZeroUsize;
use std::path::Path;

use anyhow::{bail, ensure};
use weir_compute::{
    Backend, CacheSize, Checkpoint, Decoder, DecoderConfig, Dtype, Limits, RandomWeights,
    Reference, Runner, WeightSource,
};
use weir_cpu::{Cpu, CpuOptions};
use weir_cuda::Cuda;

use crate::args::{Device, LoadArgs, LoadFormat, Precision, Quantization};

const CPU_DEFAULTS: Limits = Limits { max_tokens: 512, max_sequences: 64, max_context: usize::MAX };
const GPU_DEFAULTS: Limits = Limits { max_tokens: 2048, max_sequences: 256, ..CPU_DEFAULTS };

/// A CPU's KV cache becomes resident as it is written. Unless its size was chosen, prefixes
/// that nobody is using may keep this much, or every replica would grow to its whole cache.
const IDLE_KV_BYTES: usize = 64 << 20;

pub(crate) struct Loaded {
    pub(crate) runner: Box<dyn Runner>,
    pub(crate) limits: Limits,
    pub(crate) idle_tokens: Option<usize>,
    pub(crate) is_gpu: bool,
}

pub(crate) fn load_decoder(
    folder: &Path,
    config: &DecoderConfig,
    args: &LoadArgs,
) -> anyhow::Result<Loaded> {
    let device = match args.device {
        Device::Auto if weir_cuda::is_present() => Device::Cuda,
        device => device,
    };
    let limits = limits(args, device, config.max_context)?;
    let dtype = dtype(args.dtype, device, config.dtype);
    let weights: Box<dyn WeightSource> = match args.load_format {
        LoadFormat::Auto => Box::new(Checkpoint::open(folder)?),
        LoadFormat::Dummy => Box::new(RandomWeights { seed: 0, dtype }),
    };
    let cache = args.kv_cache_tokens.map_or(CacheSize::FitMemory, CacheSize::Tokens);
    let loader = Loader { config, weights: &*weights, limits, cache };
    let mut runner = match device {
        Device::Auto | Device::Cpu => loader.load(cpu(args, dtype, limits)?)?,
        _ if args.quantization.is_some() => bail!("--quantization works only with --device cpu"),
        Device::Cuda => {
            let (heads, memory_utilization) = (config.heads, args.gpu_memory_utilization);
            tracing::info!(device = "cuda", %dtype, "loading the model");
            loader.load(Cuda::new(weir_cuda::Settings {
                dtype,
                heads,
                limits,
                memory_utilization,
            })?)?
        }
        Device::Reference => {
            ensure!(
                dtype == Dtype::F32,
                "--device reference computes in float32 only, not {dtype}"
            );
            tracing::info!(device = "reference", %dtype, "loading the model");
            loader.load(Reference::new(threads(args))?)?
        }
    };
    // Before the scheduler and the metrics exist, so neither sees these steps.
    runner.warm_up()?;
    let token_bytes = 2 * config.heads.kv_width() * config.layers * dtype.bytes();
    let is_gpu = device == Device::Cuda;
    let bounded = !is_gpu && cache == CacheSize::FitMemory;
    Ok(Loaded { runner, limits, idle_tokens: bounded.then(|| IDLE_KV_BYTES / token_bytes), is_gpu })
}

pub(crate) fn threads(args: &LoadArgs) -> usize {
    args.threads.or(std::thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get)
}

pub(crate) fn limits(
    args: &LoadArgs,
    device: Device,
    model_context: usize,
) -> anyhow::Result<Limits> {
    let defaults = if device == Device::Cuda { GPU_DEFAULTS } else { CPU_DEFAULTS };
    let max_context = args.max_model_len.map_or(model_context, NonZeroUsize::get);
    ensure!(
        max_context <= model_context,
        "--max-model-len must be at most the model's {model_context} tokens, got {max_context}"
    );
    let sequences = args.max_num_seqs.map_or(defaults.max_sequences, |n| n as usize);
    let max_tokens =
        args.max_num_batched_tokens.map_or(defaults.max_tokens.max(sequences), |n| n as usize);
    Ok(Limits { max_tokens, max_sequences: sequences.min(max_tokens), max_context })
}

fn dtype(asked: Precision, device: Device, saved: Dtype) -> Dtype {
    match (asked, device, saved) {
        (Precision::Bfloat16, ..) | (Precision::Auto, Device::Cuda, Dtype::F32) => Dtype::Bf16,
        (Precision::Float16, ..) => Dtype::F16,
        (Precision::Float32, ..) | (Precision::Auto, Device::Reference, _) => Dtype::F32,
        (Precision::Auto, ..) => saved,
    }
}

fn cpu(args: &LoadArgs, dtype: Dtype, limits: Limits) -> Result<Cpu, weir_compute::Error> {
    let quantization = args.quantization.map(|Quantization::Int8| weir_cpu::Quantization::Int8);
    let threads = args.threads.map(NonZeroUsize::get);
    let cpu = Cpu::new(CpuOptions { threads, dtype, quantization, limits })?;
    let (threads, kernels, int8) = (cpu.threads(), cpu.kernels(), quantization.is_some());
    tracing::info!(device = "cpu", %dtype, int8, threads, kernels, "loading the model");
    Ok(cpu)
}

struct Loader<'a> {
    config: &'a DecoderConfig,
    weights: &'a dyn WeightSource,
    limits: Limits,
    cache: CacheSize,
}

impl Loader<'_> {
    fn load(&self, backend: impl Backend) -> Result<Box<dyn Runner>, weir_compute::Error> {
        Ok(Box::new(Decoder::load(backend, self.config, self.weights, self.limits, self.cache)?))
    }
}
