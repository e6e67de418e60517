//! Checkpoints made by transformers, against the logits that it gave for them.

use std::fs;
use std::path::Path;

use serde::Deserialize;
use weir_compute::{Batch, CacheSize, Checkpoint, Decoder, DecoderConfig, Dtype, Limits, Runner};

use super::host::Host;
use crate::check::Case;
use crate::{Cuda, Settings};

#[derive(Deserialize)]
struct Expected {
    prompt: Vec<u32>,
    logits: Vec<f32>,
}

/// Prefills all but the last token and decodes that, in F16, whose rounding hides the least.
fn last_logits(folder: &Path, config: &DecoderConfig, prompt: &[u32]) -> Vec<f32> {
    let (dtype, heads) = (Dtype::F16, config.heads);
    let limits = Limits { max_tokens: 64, max_sequences: 1, max_context: 64 };
    let device = Host::new(&Case::quick(dtype, heads), 1).device();
    let cuda = Cuda::on(device, Settings { dtype, heads, limits, memory_utilization: 1.0 });
    let weights = Checkpoint::open(folder).unwrap();
    let mut model =
        Decoder::load(cuda.unwrap(), config, &weights, limits, CacheSize::FitMemory).unwrap();
    let mut step = |tokens, cached| {
        let mut batch = Batch::default();
        batch.push(tokens, cached, &[2, 0, 3, 1], true);
        model.logits(&batch).unwrap()
    };
    let (most, last) = prompt.split_at(prompt.len() - 1);
    step(most, 0);
    step(last, most.len())
}

#[test]
fn every_architecture_gives_the_logits_of_transformers() {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../compute/tests/fixtures");
    for name in [
        "llama2",
        "llama3",
        "llama-biased",
        "mistral",
        "qwen2",
        "qwen3",
        "qwen2-yarn",
        "qwen3-yarn",
    ] {
        let folder = fixtures.join(name);
        let config = DecoderConfig::read(&folder).unwrap();
        let expected = fs::read(folder.join("expected.json")).unwrap();
        let Expected { prompt, logits } = serde_json::from_slice(&expected).unwrap();
        let ours = last_logits(&folder, &config, &prompt);
        assert_eq!(ours.len(), logits.len());
        let errors = || ours.iter().zip(&logits).map(|(a, b)| (a - b).abs());
        println!("{name}: largest logit error {:.1e}", errors().fold(0.0, f32::max));
        assert!(errors().all(|error| error < 0.02), "{name}");
    }
}
