//! The models, the backend trait they are written against, and the reference backend.
//!
//! A [`Checkpoint`] and a [`Backend`] make a [`Decoder`], which the engine drives as a
//! [`Runner`], one [`Batch`] at a time.

mod backend;
mod batch;
mod checkpoint;
mod config;
mod decoder;
mod encoder;
mod error;
mod reference;
mod sampling;
mod weight;

pub use backend::{Backend, HeadNorms, Heads, Limits, Norm, Rows};
pub use batch::{BLOCK_TOKENS, Batch, Span};
pub use checkpoint::{Checkpoint, RandomWeights, WeightSource};
pub use config::{DecoderConfig, USE_VLLM};
pub use decoder::{CacheSize, Decoder, Runner};
pub use encoder::Encoder;
pub use error::Error;
pub use reference::Reference;
pub use sampling::{
    Adjustment, Logprobs, SampleRow, Sampled, largest, largest_if_sound, sample_row,
};
pub use weight::{Dtype, Weight};
