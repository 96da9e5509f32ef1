//! Continuing a text with a GPT-2 model of transformers.

use anyhow::{Context as _, Error, Result, ensure};
use serde::Deserialize;
use tenlane::{Bundle, Context};
use tokenizers::Tokenizer;

use super::generation::{GenerationConfig, Sampling};
use super::{ActivationName, CONFIG, require_plain, tokenizer};
use crate::config::{Count, Others};
use crate::hub::Source;
use crate::models::Weights;
use crate::models::gpt2::{Gpt2, Settings};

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

impl Gpt2Config {
    fn settings(self) -> Result<Settings> {
        require_plain(&self.others, "gpt2")?;
        let usual = Settings::default();
        Ok(Settings {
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

/// Continues a text.
pub struct Generator {
    model: Gpt2,
    tokenizer: Tokenizer,
    config: GenerationConfig,
}

impl Generator {
    /// Loads a GPT-2 model.
    pub fn load(ctx: &Context, source: &Source) -> Result<Self> {
        let settings = source.config::<Gpt2Config>(CONFIG)?.settings()?;
        let config = GenerationConfig::load(source)?;
        let (tokenizer, ..) = tokenizer::load(source)?;
        let checkpoint = ctx.load_bundle(source.weights()?)?;
        // Versions of transformers disagree on whether a tied model uses its own `lm_head`.
        ensure!(
            !(settings.is_tied && has_own_head(ctx, &checkpoint)?),
            "lm_head.weight is not the word embeddings: set tie_word_embeddings to false in {CONFIG}"
        );
        let model = Gpt2::with_settings(&mut Weights::new(ctx, &checkpoint)?, &settings)
            .with_context(|| format!("cannot set the model up as the GPT-2 of its {CONFIG}"))?;
        Ok(Self { model, tokenizer, config })
    }

    /// Gives the tokens that follow `prompt`, and hands their text to `show` as it comes.
    pub fn generate(
        &self,
        ctx: &Context,
        prompt: &str,
        sampling: &Sampling,
        mut show: impl FnMut(&str) -> Result<()>,
    ) -> Result<Vec<i64>> {
        let prompt = self.tokenizer.encode_fast(prompt, true).map_err(Error::from_boxed)?;
        let mut tokens: Vec<i64> = prompt.get_ids().iter().map(|&id| id.into()).collect();
        if tokens.is_empty() {
            tokens.push(self.config.start());
        }
        let (start, most) = (tokens.len(), self.model.max_length());
        let count = self.config.count(sampling, start)?;
        ensure!(
            start.saturating_add(count) <= most,
            "the prompt's {start} tokens and {count} new ones are more than the model's {most}"
        );
        let (temperature, options) = self.config.choice(sampling);
        let mut cache = self.model.cache(ctx, start + count)?;
        let mut text = self.tokenizer.decode_stream(true);
        for _ in 0..count {
            let logits = self.model.forward(ctx, &tokens[cache.length..], &mut cache)?;
            let token =
                ctx.item::<i64>(&ctx.random_categorical(&logits, temperature, &options)?)?;
            tokens.push(token);
            if let Some(piece) = text.step(token as u32).map_err(Error::from_boxed)? {
                show(&piece)?;
            }
            if self.config.is_end(token as u32) {
                break;
            }
        }
        Ok(tokens.split_off(start))
    }
}

fn has_own_head(ctx: &Context, checkpoint: &Bundle) -> Result<bool> {
    let Ok(head) = checkpoint.get("lm_head.weight") else { return Ok(false) };
    let words =
        checkpoint.get("wte.weight").or_else(|_| checkpoint.get("transformer.wte.weight"))?;
    Ok(head.shape() != words.shape() || ctx.item(&ctx.any_all(&ctx.not_equal(&head, &words)?)?)?)
}
