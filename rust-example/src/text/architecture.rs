//! Which decoder a model is, by its `config.json`.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use tenlane::{Bundle, Context};

use super::llama_config::LlamaConfig;
use super::{ActivationName, CONFIG, remote, require_plain};
use crate::config::{Count, Others};
use crate::hub::Source;
use crate::models::{gpt2, llama};

/// A decoder's kind and settings: all that a worker needs to open it from its packed layers.
#[derive(Clone, Deserialize, Serialize)]
pub enum Architecture {
    /// GPT-2.
    Gpt2(#[serde(with = "remote::Gpt2")] gpt2::Settings),
    /// The Llama family.
    Llama(#[serde(with = "remote::Llama")] llama::Settings),
}

#[derive(Clone, Copy, Default, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub(super) enum ModelType {
    #[default]
    Gpt2,
    Llama,
    Mistral,
    Qwen2,
}

#[derive(Default, Deserialize)]
struct AnyConfig {
    model_type: Option<ModelType>,
}

#[derive(Default, Deserialize)]
struct Gpt2Config {
    #[serde(alias = "num_attention_heads")]
    n_head: Option<Count>,
    #[serde(alias = "num_hidden_layers")]
    n_layer: Option<Count>,
    activation_function: Option<ActivationName>,
    layer_norm_epsilon: Option<f64>,
    tie_word_embeddings: Option<bool>,
    scale_attn_weights: Option<bool>,
    scale_attn_by_inverse_layer_idx: Option<bool>,
    #[serde(flatten)]
    others: Others,
}

impl ModelType {
    pub(super) fn load(source: &Source) -> Result<Self> {
        Ok(source.config::<AnyConfig>(CONFIG)?.model_type.unwrap_or_default())
    }

    /// The `bos_token_id` and `eos_token_id` of a config that names none.
    pub(super) fn start_and_end(self) -> Option<(Count, Count)> {
        match self {
            Self::Gpt2 => Some((Count(50256), Count(50256))),
            Self::Llama | Self::Mistral => Some((Count(1), Count(2))),
            Self::Qwen2 => None,
        }
    }
}

impl Architecture {
    pub(super) fn load(source: &Source, kind: ModelType) -> Result<Self> {
        Ok(match kind {
            ModelType::Gpt2 => Self::Gpt2(source.config::<Gpt2Config>(CONFIG)?.settings()?),
            _ => Self::Llama(source.config::<LlamaConfig>(CONFIG)?.settings(kind)?),
        })
    }

    /// Versions of transformers disagree on whether a tied model uses its own `lm_head`.
    pub(super) fn check_head(&self, ctx: &Context, checkpoint: &Bundle) -> Result<()> {
        let (Self::Gpt2(gpt2::Settings { is_tied, .. })
        | Self::Llama(llama::Settings { is_tied, .. })) = *self;
        let words = ["wte.weight", "transformer.wte.weight", "model.embed_tokens.weight"];
        let words = words.into_iter().find(|name| checkpoint.contains(name));
        let Some(words) = words.filter(|_| is_tied && checkpoint.contains("lm_head.weight")) else {
            return Ok(());
        };
        let (words, head) = (checkpoint.get(words)?, checkpoint.get("lm_head.weight")?);
        ensure!(
            head.shape() == words.shape()
                && !ctx.item::<bool>(&ctx.any_all(&ctx.not_equal(&head, &words)?)?)?,
            "lm_head.weight is not the word embeddings: set tie_word_embeddings to false in {CONFIG}"
        );
        Ok(())
    }
}

impl Gpt2Config {
    fn settings(self) -> Result<gpt2::Settings> {
        require_plain(&self.others)?;
        let usual = gpt2::Settings::default();
        Ok(gpt2::Settings {
            heads: self.n_head.map(usize::from),
            layers: self.n_layer.map(usize::from),
            activation: self.activation_function.map_or(usual.activation, Into::into),
            eps: self.layer_norm_epsilon.unwrap_or(usual.eps),
            is_tied: self.tie_word_embeddings.unwrap_or(usual.is_tied),
            scales_by_width: self.scale_attn_weights.unwrap_or(usual.scales_by_width),
            scales_by_depth: self.scale_attn_by_inverse_layer_idx.unwrap_or(usual.scales_by_depth),
        })
    }
}
