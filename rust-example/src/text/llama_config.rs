//! The `config.json` of Llama, Mistral and Qwen2, as transformers 4 and 5 write it.

use anyhow::{Context as _, Result, bail, ensure};
use serde::Deserialize;
use serde_json::json;

use super::architecture::ModelType;
use super::{ActivationName, CONFIG, require_plain};
use crate::config::{Count, Others, present};
use crate::models::llama::{RopeScaling, Settings, Yarn};

/// The `sliding_window` of a config that lacks the key.
const WINDOW: Count = Count(4096);

#[derive(Default, Deserialize)]
pub(super) struct LlamaConfig {
    hidden_size: Option<Count>,
    num_hidden_layers: Option<Count>,
    num_attention_heads: Option<Count>,
    num_key_value_heads: Option<Count>,
    head_dim: Option<Count>,
    max_position_embeddings: Option<Count>,
    hidden_act: Option<ActivationName>,
    rms_norm_eps: Option<f64>,
    tie_word_embeddings: Option<bool>,
    rope_theta: Option<f64>,
    rope_scaling: Option<Rope>,
    rope_parameters: Option<Rope>,
    #[serde(default, deserialize_with = "present")]
    sliding_window: Option<Option<Count>>,
    use_sliding_window: Option<bool>,
    max_window_layers: Option<Count>,
    layer_types: Option<Vec<LayerType>>,
    #[serde(flatten)]
    others: Others,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum LayerType {
    FullAttention,
    SlidingAttention,
}

#[derive(Default, Deserialize)]
struct Rope {
    rope_type: Option<RopeType>,
    #[serde(rename = "type")]
    older_type: Option<RopeType>,
    rope_theta: Option<f64>,
    factor: Option<f64>,
    original_max_position_embeddings: Option<Count>,
    low_freq_factor: Option<f64>,
    high_freq_factor: Option<f64>,
    attention_factor: Option<f64>,
    beta_fast: Option<f64>,
    beta_slow: Option<f64>,
    truncate: Option<bool>,
    #[serde(flatten)]
    others: Others,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum RopeType {
    Default,
    Linear,
    Dynamic,
    Llama3,
    Yarn,
}

impl LlamaConfig {
    pub(super) fn settings(mut self, kind: ModelType) -> Result<Settings> {
        require_plain(&self.others)?;
        let plain =
            json!({"partial_rotary_factor": 1, "rope_interleaved": false, "is_causal": true});
        self.others.require(CONFIG, &plain)?;
        let or = |count: Option<Count>, default| count.map_or(default, usize::from);
        let (layers, heads) = (or(self.num_hidden_layers, 32), or(self.num_attention_heads, 32));
        let shared_out = or(self.hidden_size, 4096).checked_div(heads).unwrap_or(0);
        let usual = Settings::new(layers, heads, or(self.head_dim, shared_out));
        let length = match kind {
            ModelType::Mistral => or(self.max_position_embeddings, 131_072),
            ModelType::Qwen2 => or(self.max_position_embeddings, 32_768),
            _ => or(self.max_position_embeddings, usual.max_length),
        };
        let parameters = self.rope_parameters.take().unwrap_or_default();
        let base = parameters.rope_theta.or(self.rope_theta);
        let rope = self.rope_scaling.take().unwrap_or(parameters);
        let (rope_scaling, max_length) = rope.scaling(length)?;
        let (sliding_window, full_attention) = self.windows(kind, layers)?;
        Ok(Settings {
            key_value_heads: or(self.num_key_value_heads, heads),
            max_length,
            activation: self.hidden_act.map_or(usual.activation, Into::into),
            eps: self.rms_norm_eps.unwrap_or(usual.eps),
            is_tied: self.tie_word_embeddings.unwrap_or(usual.is_tied),
            rope_base: rope.rope_theta.or(base).unwrap_or(usual.rope_base),
            rope_scaling,
            sliding_window,
            full_attention,
            ..usual
        })
    }

    /// The sliding window, and the blocks that go without it.
    fn windows(&self, kind: ModelType, layers: usize) -> Result<(Option<usize>, Vec<usize>)> {
        let window = self.sliding_window.unwrap_or(Some(WINDOW)).map(usize::from);
        let window = match kind {
            ModelType::Mistral => window,
            ModelType::Qwen2 => window.filter(|_| self.use_sliding_window == Some(true)),
            _ if self.sliding_window.flatten().is_none() => None,
            _ => bail!("{CONFIG} sets sliding_window, which a llama does not have"),
        };
        ensure!(window != Some(0), "{CONFIG} sets sliding_window to 0");
        let full = match &self.layer_types {
            Some(types) => {
                let is_full = |&index: &usize| types[index] == LayerType::FullAttention;
                (0..types.len()).filter(is_full).collect()
            }
            None if kind == ModelType::Qwen2 => {
                (0..self.max_window_layers.map_or(28, usize::from).min(layers)).collect()
            }
            None => Vec::new(),
        };
        Ok((window, full))
    }
}

impl Rope {
    /// Also gives the context length, for a `max_position_embeddings` of `length`.
    fn scaling(&self, length: usize) -> Result<(RopeScaling, usize)> {
        self.others.allow_only(CONFIG, &json!({"partial_rotary_factor": 1}), &["finetuned"])?;
        let needed = |key: &str, value: Option<f64>| {
            value.with_context(|| format!("the RoPE scaling in {CONFIG} has no {key}"))
        };
        let factor = needed("factor", self.factor);
        let original_length = self.original_max_position_embeddings.map_or(length, usize::from);
        let scaling = match self.rope_type.or(self.older_type) {
            None if self.factor.is_some() => bail!("the RoPE scaling in {CONFIG} has no rope_type"),
            // Dynamic NTK changes nothing within `length`.
            None | Some(RopeType::Default | RopeType::Dynamic) => RopeScaling::None,
            Some(RopeType::Linear) => RopeScaling::Linear { factor: factor? },
            Some(RopeType::Llama3) => RopeScaling::Llama3 {
                factor: factor?,
                original_length,
                low_freq_factor: needed("low_freq_factor", self.low_freq_factor)?,
                high_freq_factor: needed("high_freq_factor", self.high_freq_factor)?,
            },
            Some(RopeType::Yarn) => RopeScaling::Yarn(Yarn {
                factor: factor?,
                original_length,
                attention_factor: self.attention_factor,
                beta_fast: self.beta_fast,
                beta_slow: self.beta_slow,
                truncate: self.truncate.unwrap_or(true),
            }),
        };
        Ok((scaling, scaling.max_length(length, original_length)))
    }
}
