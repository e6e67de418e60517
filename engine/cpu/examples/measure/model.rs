//! Finding and loading a model.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Serialize;
use weir_compute::{CacheSize, Checkpoint, Decoder, DecoderConfig, Dtype, Limits};
use weir_cpu::{Cpu, CpuOptions, Quantization};

use crate::hub_cache;

pub(crate) const LIMITS: Limits = Limits { max_tokens: 512, max_sequences: 32, max_context: 4352 };

#[derive(Clone, Copy, Debug, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Precision {
    Bf16,
    Int8,
}

impl Precision {
    pub(crate) fn backend(self, threads: Option<usize>) -> Result<Cpu> {
        let quantization = (self == Self::Int8).then_some(Quantization::Int8);
        Ok(Cpu::new(CpuOptions { threads, dtype: Dtype::Bf16, quantization, limits: LIMITS })?)
    }

    pub(crate) fn bytes_per_weight(self) -> f64 {
        match self {
            Self::Bf16 => 2.0,
            Self::Int8 => 1.0 + 2.0 / 64.0,
        }
    }
}

pub(crate) struct Model {
    pub(crate) name: String,
    pub(crate) folder: PathBuf,
    pub(crate) config: DecoderConfig,
}

impl Model {
    /// `name` is a folder, or a repository in the Hugging Face cache.
    pub(crate) fn find(name: &str) -> Result<Self> {
        let folder = Some(PathBuf::from(name))
            .filter(|folder| folder.is_dir())
            .or_else(|| hub_cache::snapshot(name));
        let folder = folder.with_context(|| {
            format!("{name} is not a folder, nor downloaded; run `hf download {name}`")
        })?;
        let name = Path::new(name).file_name().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self { name, config: DecoderConfig::read(&folder)?, folder })
    }

    pub(crate) fn load(&self, cpu: Cpu) -> Result<Decoder<Cpu>> {
        let cache = CacheSize::Tokens(8 * LIMITS.max_context);
        Ok(Decoder::load(cpu, &self.config, &Checkpoint::open(&self.folder)?, LIMITS, cache)?)
    }
}
