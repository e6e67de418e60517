//! A model that is ready to serve: its running engine, and what turns requests into tokens.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, anyhow, bail, ensure};
use serde::Deserialize;
use serde_json::Value;
use weir_compute::{BLOCK_TOKENS, DecoderConfig, Encoder, Runner};

use crate::args::{Device, LoadArgs, LoadFormat, Precision};
use crate::device;
use crate::engine::{Embedder, Engine, Generator, Queue, QueueLimits};
use crate::grammar::Grammars;
use crate::metrics::{Capacity, Metrics};
use crate::text::{ChatTemplate, Vocabulary, read_optional_json};

pub(crate) struct Setup {
    pub(crate) folder: PathBuf,
    pub(crate) name: String,
    pub(crate) args: LoadArgs,
    pub(crate) queue: QueueLimits,
}

pub(crate) enum Model {
    Text(Arc<TextModel>),
    Embedding(Arc<EmbeddingModel>),
}

pub(crate) struct TextModel {
    pub(crate) engine: Arc<Engine<Generator>>,
    pub(crate) capacity: Capacity,
    pub(crate) vocabulary: Arc<Vocabulary>,
    pub(crate) template: Option<ChatTemplate>,
    pub(crate) grammars: Grammars,
    pub(crate) eos_tokens: Vec<u32>,
    pub(crate) defaults: SamplingDefaults,
}

pub(crate) struct EmbeddingModel {
    pub(crate) engine: Arc<Engine<Embedder>>,
    pub(crate) capacity: Capacity,
    pub(crate) vocabulary: Arc<Vocabulary>,
    pub(crate) dimensions: usize,
    /// The special token that its tokenizer puts before every text, if any.
    pub(crate) opening_token: Option<u32>,
}

/// What the model's authors recommend in `generation_config.json`. vLLM applies it too.
#[derive(Default, Deserialize)]
pub(crate) struct SamplingDefaults {
    pub(crate) temperature: Option<f32>,
    pub(crate) top_k: Option<i64>,
    pub(crate) top_p: Option<f32>,
    pub(crate) min_p: Option<f32>,
    pub(crate) repetition_penalty: Option<f32>,
}

impl Model {
    pub(crate) fn load(setup: &Setup) -> anyhow::Result<Self> {
        let model = if Encoder::recognises(&setup.folder)? {
            Self::Embedding(Arc::new(EmbeddingModel::load(setup)?))
        } else {
            Self::Text(Arc::new(TextModel::load(setup)?))
        };
        let capacity = model.capacity();
        tracing::info!(
            milliseconds = capacity.load_time.as_millis() as u64,
            token_capacity = capacity.tokens,
            max_model_len = model.longest_sequence(),
            max_num_seqs = capacity.sequences,
            max_num_batched_tokens = capacity.step_tokens,
            "model loaded"
        );
        Ok(model)
    }

    pub(crate) fn engine(&self) -> Arc<Engine<dyn Queue>> {
        match self {
            Self::Text(model) => model.engine.clone(),
            Self::Embedding(model) => model.engine.clone(),
        }
    }

    pub(crate) fn longest_sequence(&self) -> usize {
        self.capacity().context.min(self.capacity().tokens)
    }

    fn capacity(&self) -> Capacity {
        match self {
            Self::Text(model) => model.capacity,
            Self::Embedding(model) => model.capacity,
        }
    }
}

impl TextModel {
    fn load(setup: &Setup) -> anyhow::Result<Self> {
        let Setup { folder, args, .. } = setup;
        let began = Instant::now();
        let config = DecoderConfig::read(folder)?;
        // For a small model the tokenizer takes as long as the weights.
        let (decoder, vocabulary) = std::thread::scope(|scope| {
            let vocabulary = scope.spawn(|| vocabulary(folder, args, config.vocab_size));
            (device::load_decoder(folder, &config, args), vocabulary.join())
        });
        let device::Loaded { runner, limits, idle_tokens, is_gpu } = decoder?;
        let vocabulary = vocabulary.map_err(|_| anyhow!("tokenizer.json is damaged"))??;
        let capacity = Capacity {
            load_time: began.elapsed(),
            tokens: runner.kv_blocks() * BLOCK_TOKENS,
            idle_tokens,
            step_tokens: limits.max_tokens,
            sequences: limits.max_sequences,
            context: limits.max_context,
            prefix_caching: !args.no_enable_prefix_caching,
            attention_share: attention_share(&config),
            launch_returns_early: is_gpu,
        };
        Self::start(setup, runner, capacity, vocabulary, config.eos_token_ids)
    }

    pub(crate) fn start(
        setup: &Setup,
        runner: Box<dyn Runner>,
        capacity: Capacity,
        vocabulary: Vocabulary,
        mut eos_tokens: Vec<u32>,
    ) -> anyhow::Result<Self> {
        let generation = read_optional_json(&setup.folder.join("generation_config.json"))?;
        let tokenizer = read_optional_json(&setup.folder.join("tokenizer_config.json"))?;
        // Chat models often name the token that ends a turn in only one of the three files.
        eos_tokens.extend(token_ids(&generation["eos_token_id"]));
        let named = ChatTemplate::special_token(&tokenizer, "eos_token");
        eos_tokens.extend(named.and_then(|token| vocabulary.id_of(token)));
        eos_tokens.retain(|&id| (id as usize) < vocabulary.size());

        let defaults =
            Option::deserialize(&generation).context("generation_config.json is invalid")?;
        let vocabulary = Arc::new(vocabulary);
        let metrics = Arc::new(Metrics::new(&setup.name, capacity));
        Ok(Self {
            template: ChatTemplate::read(&setup.folder, &tokenizer)?,
            grammars: Grammars::new(
                Arc::clone(&vocabulary),
                eos_tokens.clone(),
                capacity.sequences,
            )?,
            defaults: defaults.unwrap_or_default(),
            engine: Engine::generate(runner, capacity, metrics, setup.queue)?,
            capacity,
            vocabulary,
            eos_tokens,
        })
    }
}

/// A layer's multiplications for one earlier token, over those for its weights.
fn attention_share(config: &DecoderConfig) -> f64 {
    let heads = config.heads;
    let outputs = heads.qkv_width() + heads.query_width() + 3 * config.intermediate_size;
    (2 * heads.query_width()) as f64 / (config.hidden_size * outputs) as f64
}

fn vocabulary(folder: &Path, args: &LoadArgs, size: usize) -> anyhow::Result<Vocabulary> {
    if args.load_format == LoadFormat::Dummy && !folder.join("tokenizer.json").exists() {
        Vocabulary::of_bytes(size)
    } else {
        Vocabulary::read(folder, size)
    }
}

/// One id or a list of them.
fn token_ids(value: &Value) -> impl Iterator<Item = u32> {
    let list = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    list.iter().filter_map(|id| id.as_u64()?.try_into().ok())
}

impl EmbeddingModel {
    fn load(setup: &Setup) -> anyhow::Result<Self> {
        let Setup { folder, args, .. } = setup;
        let unsupported = [
            ("--device cuda", args.device == Device::Cuda),
            ("--quantization", args.quantization.is_some()),
            ("--dtype", !matches!(args.dtype, Precision::Auto | Precision::Float32)),
            ("--load-format dummy", args.load_format == LoadFormat::Dummy),
        ];
        if let Some((flag, _)) = unsupported.iter().find(|(_, given)| *given) {
            bail!("{flag} is not supported for embedding models, which run in float32 on the CPU");
        }
        let began = Instant::now();
        let encoder = Encoder::load(folder, device::threads(args))?;
        let vocabulary = Arc::new(Vocabulary::read(folder, encoder.vocab_size())?);
        let dimensions = encoder.dimensions();
        let opening_token = vocabulary.encode("", true).ok().and_then(|ids| ids.first().copied());
        let limits = device::limits(args, Device::Cpu, encoder.max_input())?;
        let context = limits.max_context;
        ensure!(
            args.max_num_batched_tokens.is_none() || limits.max_tokens >= context,
            "--max-num-batched-tokens must hold one whole input of {context} tokens; raise it, or lower --max-model-len"
        );
        let step_tokens = limits.max_tokens.max(context);
        let capacity = Capacity {
            load_time: began.elapsed(),
            tokens: step_tokens,
            idle_tokens: None,
            step_tokens,
            sequences: limits.max_sequences,
            context,
            prefix_caching: false,
            attention_share: 0.0,
            launch_returns_early: false,
        };
        let metrics = Arc::new(Metrics::new(&setup.name, capacity));
        let embed = move |inputs: &[&[u32]]| encoder.embed(inputs);
        Ok(Self {
            engine: Engine::embed(embed, capacity, metrics, setup.queue)?,
            capacity,
            vocabulary,
            dimensions,
            opening_token,
        })
    }
}
