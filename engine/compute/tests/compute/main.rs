mod bad_checkpoints;
mod hub_cache;
mod sampling;
mod transformers;

use std::path::{Path, PathBuf};

use weir_compute::{CacheSize, Checkpoint, Decoder, DecoderConfig, Error, Limits, Reference};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

fn read_json(path: &Path) -> serde_json::Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

fn load(folder: &Path) -> Result<Decoder<Reference>, Error> {
    let config = DecoderConfig::read(folder)?;
    let limits = Limits { max_tokens: 128, max_sequences: 2, max_context: 128 };
    let weights = Checkpoint::open(folder)?;
    Decoder::load(Reference::new(2)?, &config, &weights, limits, CacheSize::Tokens(256))
}
