//! Sentence embeddings from BERT-family models, in F32 on the CPU.

mod config;
mod layers;

use std::path::Path;

use rayon::ThreadPool;

use self::config::{Config, Pooling};
use self::layers::Bert;
use crate::config::{ENCODER, architecture, read_json};
use crate::reference::thread_pool;
use crate::{Checkpoint, Error};

pub struct Encoder {
    bert: Bert,
    pooling: Pooling,
    max_input: usize,
    vocab_size: usize,
    dimensions: usize,
    pool: ThreadPool,
}

impl Encoder {
    /// The files, besides the weights, config and tokenizer, that are read when present.
    pub const OPTIONAL_FILES: [&str; 3] =
        ["modules.json", "1_Pooling/config.json", "sentence_bert_config.json"];

    /// Whether the model in `folder` is for this type, not for a [`Decoder`](crate::Decoder).
    pub fn recognises(folder: &Path) -> Result<bool, Error> {
        Ok(architecture(&read_json(&folder.join("config.json"))?) == ENCODER)
    }

    pub fn load(folder: &Path, threads: usize) -> Result<Self, Error> {
        let config = Config::read(folder)?;
        Ok(Self {
            pooling: Pooling::read(folder)?,
            max_input: config.max_input(folder)?,
            vocab_size: config.vocab_size,
            dimensions: config.hidden_size,
            bert: Bert::load(&config, &Checkpoint::open(folder)?)?,
            pool: thread_pool(threads)?,
        })
    }

    /// The most tokens in one input, special ones included.
    pub fn max_input(&self) -> usize {
        self.max_input
    }

    pub fn vocab_size(&self) -> usize {
        self.vocab_size
    }

    pub fn dimensions(&self) -> usize {
        self.dimensions
    }

    /// One vector of length 1 for each input, as OpenAI's are. An input has from one to
    /// [`Encoder::max_input`] tokens, and a NaN in one does not reach the others.
    pub fn embed(&self, inputs: &[&[u32]]) -> Result<Vec<Vec<f32>>, Error> {
        let mut tokens = Vec::new();
        let mut ranges = Vec::new();
        for input in inputs {
            ranges.push(tokens.len()..tokens.len() + input.len());
            tokens.extend_from_slice(input);
        }
        let hidden = self.pool.install(|| self.bert.forward(&tokens, &ranges))?;
        let pool = |input: &std::ops::Range<usize>| {
            let pooled = match self.pooling {
                Pooling::Mean => hidden.narrow(0, input.start, input.len())?.mean(0)?,
                Pooling::FirstToken => hidden.get(input.start)?,
            };
            Ok(pooled.broadcast_div(&pooled.sqr()?.sum_all()?.sqrt()?)?.to_vec1()?)
        };
        ranges.iter().map(pool).collect()
    }
}
