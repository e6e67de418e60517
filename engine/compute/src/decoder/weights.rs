//! A decoder's weights, and their names in a checkpoint.

use crate::{Backend, DecoderConfig, Dtype, Error, HeadNorms, Norm, Weight, WeightSource};

/// The layers that are read from disk while an earlier one is packed or uploaded.
const LAYERS_AHEAD: usize = 2;

pub(super) struct Weights<B: Backend> {
    pub(super) embedding: B::Matrix,
    pub(super) rope_frequencies: B::Vector,
    pub(super) layers: Vec<Layer<B>>,
    pub(super) final_norm: Norm<B>,
    /// Absent when the embedding table serves as the output projection too.
    pub(super) output: Option<B::Matrix>,
}

pub(super) struct Layer<B: Backend> {
    pub(super) attention_norm: Norm<B>,
    pub(super) qkv: Linear<B>,
    pub(super) head_norms: Option<HeadNorms<B>>,
    pub(super) attention_output: Linear<B>,
    pub(super) mlp_norm: Norm<B>,
    pub(super) gate_up: Linear<B>,
    pub(super) down: Linear<B>,
}

pub(super) struct Linear<B: Backend> {
    weight: B::Matrix,
    bias: Option<B::Vector>,
}

impl<B: Backend> Linear<B> {
    pub(super) fn apply(
        &self,
        backend: &mut B,
        input: &B::Buffer,
        out: &mut B::Buffer,
    ) -> Result<(), Error> {
        backend.linear(input, &self.weight, self.bias.as_ref(), out)
    }
}

pub(super) struct Loader<'a, B> {
    pub(super) backend: &'a mut B,
    pub(super) config: &'a DecoderConfig,
    pub(super) source: &'a dyn WeightSource,
}

impl<'a, B: Backend> Loader<'a, B> {
    pub(super) fn load(mut self) -> Result<Weights<B>, Error> {
        let config = self.config;
        let frequencies = &config.rope_frequencies;
        let frequencies = Weight::from_f32(frequencies, frequencies.len(), Dtype::F32);
        self.source.read_ahead("model.embed_tokens.");
        (0..LAYERS_AHEAD).for_each(|index| self.read_ahead(index));
        Ok(Weights {
            embedding: self.table("model.embed_tokens")?,
            rope_frequencies: self.backend.load_vector(&[frequencies])?,
            layers: (0..config.layers).map(|index| self.layer(index)).collect::<Result<_, _>>()?,
            final_norm: self.norm("model.norm", config.hidden_size)?,
            output: (!config.tied_embeddings).then(|| self.table("lm_head")).transpose()?,
        })
    }

    /// The output matrix follows the last layer.
    fn read_ahead(&self, layer: usize) {
        if layer < self.config.layers {
            self.source.read_ahead(&format!("model.layers.{layer}."));
        } else if layer == self.config.layers && !self.config.tied_embeddings {
            self.source.read_ahead("lm_head.");
        }
    }

    fn layer(&mut self, index: usize) -> Result<Layer<B>, Error> {
        self.read_ahead(index + LAYERS_AHEAD);
        let config = self.config;
        let (hidden, inner, heads) = (config.hidden_size, config.intermediate_size, config.heads);
        let name = |part: &str| format!("model.layers.{index}.{part}");
        let qkv = [
            (name("self_attn.q_proj"), heads.query_width()),
            (name("self_attn.k_proj"), heads.kv_width()),
            (name("self_attn.v_proj"), heads.kv_width()),
        ];
        let output = [(name("self_attn.o_proj"), hidden)];
        let gate_up = [(name("mlp.gate_proj"), inner), (name("mlp.up_proj"), inner)];
        let head_norms = if config.head_norms {
            Some(HeadNorms {
                query: self.norm(&name("self_attn.q_norm"), heads.head_dim)?,
                key: self.norm(&name("self_attn.k_norm"), heads.head_dim)?,
            })
        } else {
            None
        };
        Ok(Layer {
            attention_norm: self.norm(&name("input_layernorm"), hidden)?,
            qkv: self.linear(&qkv, hidden, config.qkv_bias)?,
            head_norms,
            attention_output: self.linear(
                &output,
                heads.query_width(),
                config.attention_output_bias,
            )?,
            mlp_norm: self.norm(&name("post_attention_layernorm"), hidden)?,
            gate_up: self.linear(&gate_up, hidden, config.mlp_bias)?,
            down: self.linear(&[(name("mlp.down_proj"), hidden)], inner, config.mlp_bias)?,
        })
    }

    fn table(&mut self, name: &str) -> Result<B::Matrix, Error> {
        let parts = [(name.to_owned(), self.config.vocab_size)];
        Ok(self.linear(&parts, self.config.hidden_size, false)?.weight)
    }

    /// Fuses projections of one input, each given by its name and its outputs.
    fn linear(
        &mut self,
        parts: &[(String, usize)],
        inputs: usize,
        bias: bool,
    ) -> Result<Linear<B>, Error> {
        let weights = parts
            .iter()
            .map(|(name, outputs)| self.tensor(name, "weight", &[*outputs, inputs]))
            .collect::<Result<Vec<_>, _>>()?;
        let weight = self.backend.load_matrix(&weights)?;
        self.source.release();
        if !bias {
            return Ok(Linear { weight, bias: None });
        }
        let biases = parts
            .iter()
            .map(|(name, outputs)| self.tensor(name, "bias", &[*outputs]))
            .collect::<Result<Vec<_>, _>>()?;
        Ok(Linear { weight, bias: Some(self.backend.load_vector(&biases)?) })
    }

    fn norm(&mut self, name: &str, width: usize) -> Result<Norm<B>, Error> {
        let weight = self.tensor(name, "weight", &[width])?;
        Ok(Norm { weight: self.backend.load_vector(&[weight])?, epsilon: self.config.norm_epsilon })
    }

    /// Scores are linear in the queries, so their scale goes into the last weights that the
    /// queries meet, and no backend needs to know of it.
    fn tensor(&self, name: &str, kind: &str, shape: &[usize]) -> Result<Weight<'a>, Error> {
        let weight = self.source.weight(&format!("{name}.{kind}"), shape)?;
        let DecoderConfig { score_scale, head_norms, .. } = *self.config;
        if score_scale == 1.0 || !name.ends_with(if head_norms { "q_norm" } else { "q_proj" }) {
            return Ok(weight);
        }
        let mut values = weight.to_f32();
        values.iter_mut().for_each(|value| *value *= score_scale);
        Ok(Weight::from_f32(&values, weight.columns, Dtype::F32))
    }
}
