//! A decoder's shape, from its `config.json`.

mod rope;

use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use self::rope::Rope;
use crate::{Dtype, Error, Heads};

/// The values of `architectures` that [`Decoder`](crate::Decoder) runs.
const DECODERS: [&str; 4] =
    ["LlamaForCausalLM", "MistralForCausalLM", "Qwen2ForCausalLM", "Qwen3ForCausalLM"];
pub(crate) const ENCODER: &str = "BertModel";

/// Ends a refusal of something that this engine leaves to another.
pub const USE_VLLM: &str = "set engine.type: VLLM on the Model";

/// No real model has a dimension near this; it keeps products of two from overflowing.
const LARGEST_DIMENSION: usize = 1 << 24;

#[derive(Clone, Debug, PartialEq)]
pub struct DecoderConfig {
    pub vocab_size: usize,
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub layers: usize,
    pub heads: Heads,
    pub norm_epsilon: f32,
    /// The longest sequence. A sliding window caps it, since attention is always full.
    pub max_context: usize,
    /// One for each pair of a head's elements, with rope scaling applied.
    pub rope_frequencies: Vec<f32>,
    /// Multiplies attention's scores. YaRN sharpens them to make up for the longer context.
    pub score_scale: f32,
    pub tied_embeddings: bool,
    pub qkv_bias: bool,
    pub attention_output_bias: bool,
    pub mlp_bias: bool,
    pub head_norms: bool,
    /// The precision that the checkpoint says it was saved in.
    pub dtype: Dtype,
    pub eos_token_ids: Vec<u32>,
}

impl DecoderConfig {
    pub fn read(folder: &Path) -> Result<Self, Error> {
        Self::from_value(read_json(&folder.join("config.json"))?)
    }

    pub fn from_value(config: serde_json::Value) -> Result<Self, Error> {
        let architecture = architecture(&config).to_owned();
        if !DECODERS.contains(&architecture.as_str()) {
            let experts = ["num_experts", "num_local_experts", "n_routed_experts"];
            let is_mixture = experts.iter().any(|key| config[key].as_u64() > Some(1));
            let kind = if is_mixture { "mixture of experts" } else { "architecture" };
            return Err(Error::Unsupported(format!(
                "the {kind} {architecture:?} is not supported; use one of {}, or {ENCODER} for embeddings, or {USE_VLLM}",
                DECODERS.join(", ")
            )));
        }
        let file: File = serde_json::from_value(config).map_err(invalid)?;
        file.refuse_unsupported()?;
        let heads = file.heads()?;
        let qwen = architecture.starts_with("Qwen");
        let window = file.sliding_window.filter(|_| !qwen || file.use_sliding_window);
        let rope = file.rope_scaling.as_ref().or(file.rope_parameters.as_ref());
        let rope = rope.unwrap_or(&Rope::default()).apply(
            heads.head_dim,
            file.rope_theta,
            file.max_position_embeddings,
        )?;
        let config = Self {
            vocab_size: dimension("vocab_size", file.vocab_size)?,
            hidden_size: dimension("hidden_size", file.hidden_size)?,
            intermediate_size: dimension("intermediate_size", file.intermediate_size)?,
            layers: dimension("num_hidden_layers", file.num_hidden_layers)?,
            heads,
            norm_epsilon: file.rms_norm_eps.unwrap_or(1e-6),
            max_context: dimension(
                "max_position_embeddings",
                rope.context.min(window.unwrap_or(usize::MAX)),
            )?,
            rope_frequencies: rope.frequencies,
            score_scale: rope.score_scale,
            tied_embeddings: file.tie_word_embeddings,
            qkv_bias: file.attention_bias || architecture == "Qwen2ForCausalLM",
            attention_output_bias: file.attention_bias && architecture != "Qwen2ForCausalLM",
            mlp_bias: file.mlp_bias,
            head_norms: architecture == "Qwen3ForCausalLM",
            dtype: match file.dtype.as_deref().or(file.torch_dtype.as_deref()) {
                Some("bfloat16") => Dtype::Bf16,
                Some("float16") => Dtype::F16,
                _ => Dtype::F32,
            },
            eos_token_ids: match file.eos_token_id {
                Some(TokenIds::One(id)) => vec![id],
                Some(TokenIds::Many(ids)) => ids,
                None => Vec::new(),
            },
        };
        Ok(config)
    }

    /// The weights that every token is multiplied by: all matrices but the embedding table.
    pub fn multiplied_weights(&self) -> usize {
        let attention = self.heads.qkv_width() + self.heads.query_width();
        let layer = self.hidden_size * (attention + 3 * self.intermediate_size);
        self.layers * layer + self.vocab_size * self.hidden_size
    }
}

pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T, Error> {
    let unreadable = |cause: &dyn std::fmt::Display| {
        Error::Checkpoint(format!(
            "cannot read {}: {cause}; name a complete Hugging Face model folder or repository",
            path.display()
        ))
    };
    let bytes = std::fs::read(path).map_err(|error| unreadable(&error))?;
    serde_json::from_slice(&bytes).map_err(|error| unreadable(&error))
}

pub(crate) fn architecture(config: &serde_json::Value) -> &str {
    config["architectures"][0].as_str().unwrap_or("none")
}

pub(crate) fn invalid(cause: impl std::fmt::Display) -> Error {
    Error::Checkpoint(format!("config.json is invalid: {cause}"))
}

pub(crate) fn dimension(name: &str, value: usize) -> Result<usize, Error> {
    if (1..=LARGEST_DIMENSION).contains(&value) {
        Ok(value)
    } else {
        Err(invalid(format!("{name} must be from 1 to {LARGEST_DIMENSION}, got {value}")))
    }
}

/// The file as transformers writes it. Version 5 renamed `torch_dtype` and `rope_scaling`.
#[derive(Deserialize)]
struct File {
    vocab_size: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    hidden_act: Option<String>,
    rms_norm_eps: Option<f32>,
    max_position_embeddings: usize,
    sliding_window: Option<usize>,
    #[serde(default)]
    use_sliding_window: bool,
    rope_theta: Option<f64>,
    rope_scaling: Option<Rope>,
    rope_parameters: Option<Rope>,
    #[serde(default)]
    tie_word_embeddings: bool,
    #[serde(default)]
    attention_bias: bool,
    #[serde(default)]
    mlp_bias: bool,
    dtype: Option<String>,
    torch_dtype: Option<String>,
    eos_token_id: Option<TokenIds>,
    quantization_config: Option<serde_json::Value>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum TokenIds {
    One(u32),
    Many(Vec<u32>),
}

impl File {
    fn refuse_unsupported(&self) -> Result<(), Error> {
        if self.quantization_config.is_some() {
            return Err(Error::Unsupported(format!(
                "quantized checkpoints are not supported; use the model's BF16, F16 or F32 weights, or {USE_VLLM}"
            )));
        }
        match self.hidden_act.as_deref() {
            None | Some("silu") => Ok(()),
            Some(other) => Err(Error::Unsupported(format!(
                "the activation {other:?} is not supported; only silu is"
            ))),
        }
    }

    fn heads(&self) -> Result<Heads, Error> {
        let query_heads = dimension("num_attention_heads", self.num_attention_heads)?;
        let kv_heads =
            dimension("num_key_value_heads", self.num_key_value_heads.unwrap_or(query_heads))?;
        let head_dim =
            dimension("head_dim", self.head_dim.unwrap_or(self.hidden_size / query_heads))?;
        dimension("num_attention_heads × head_dim", query_heads * head_dim)?;
        if !query_heads.is_multiple_of(kv_heads) || !head_dim.is_multiple_of(2) {
            return Err(invalid(format!(
                "{query_heads} attention heads of size {head_dim} cannot share {kv_heads} KV heads"
            )));
        }
        Ok(Heads { query_heads, kv_heads, head_dim })
    }
}
