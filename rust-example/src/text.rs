//! The text models together with their tokenizers.

use anyhow::{Context as _, Result, anyhow, ensure};
use serde_json::{Value, json};
use tenlane::{CategoricalOptions, Context, Tensor};
use tokenizers::{PaddingParams, Tokenizer, TruncationParams};

use crate::hub::Source;
use crate::input::{read_text, setting, whole_number};
use crate::models::{
    Weights,
    gpt2::{Gpt2, HEAD_WIDTH},
    minilm::MiniLm,
};

fn load_tokenizer(source: &Source) -> Result<Tokenizer> {
    let path = source.file("tokenizer.json")?;
    read_text(&path)?.parse().map_err(|error| anyhow!("cannot read {path:?}: {error}"))
}

/// The model's config. Those of `settings` that it has must be as given there, since a model that
/// differs in them has the same weights' shapes and would run, with wrong results.
fn load_config(source: &Source, settings: &Value) -> Result<Value> {
    let config = source.config()?;
    for (key, wanted) in settings.as_object().into_iter().flatten() {
        let found = config.get(key).unwrap_or(wanted);
        ensure!(found == wanted, "the model's {key} is {found}, and this command runs {wanted}");
    }
    Ok(config)
}

fn count(config: &Value, key: &str) -> Result<Option<usize>> {
    setting(config, key, "a whole number", |value| Some(whole_number(value)? as usize))
}

/// Turns sentences into vectors whose dot product says how alike their meanings are.
pub struct Embedder {
    model: MiniLm,
    tokenizer: Tokenizer,
}

impl Embedder {
    /// Later tokens of a sentence are dropped, as sentence-transformers does for this model.
    pub const MAX_TOKENS: usize = 256;

    /// Loads a BERT model that was trained for mean pooling.
    pub fn load(ctx: &Context, source: &Source) -> Result<Self> {
        let settings = json!({
            "model_type": "bert",
            "hidden_act": "gelu",
            "position_embedding_type": "absolute",
        });
        let heads = count(&load_config(source, &settings)?, "num_attention_heads")?;
        let heads = heads.context("the model needs a config.json with num_attention_heads")?;
        let mut tokenizer = load_tokenizer(source)?;
        let truncation = TruncationParams { max_length: Self::MAX_TOKENS, ..Default::default() };
        tokenizer.with_padding(Some(PaddingParams::default()));
        tokenizer.with_truncation(Some(truncation)).map_err(anyhow::Error::from_boxed)?;
        let checkpoint = ctx.load_bundle(source.weights()?)?;
        let model = MiniLm::new(&mut Weights::new(ctx, &checkpoint)?, heads)?;
        Ok(Self { model, tokenizer })
    }

    /// One row for each sentence. They are padded to the longest, so like lengths are fastest.
    pub fn embed(&self, ctx: &Context, sentences: &[&str]) -> Result<Tensor> {
        let rows = self.tokenizer.encode_batch_fast(sentences.to_vec(), true);
        let rows = rows.map_err(anyhow::Error::from_boxed)?;
        let shape = [rows.len(), rows.first().map_or(0, |row| row.len())];
        let tokens: Vec<_> =
            rows.iter().flat_map(|row| row.get_ids()).map(|&id| i64::from(id)).collect();
        let mask: Vec<_> =
            rows.iter().flat_map(|row| row.get_attention_mask()).map(|&m| m != 0).collect();
        Ok(self.model.embed(ctx, &ctx.tensor(&shape, &tokens)?, &ctx.tensor(&shape, &mask)?)?)
    }
}

/// Continues a text.
pub struct Generator {
    model: Gpt2,
    tokenizer: Tokenizer,
    end_of_text: i64,
}

/// How a [`Generator`] picks each token.
#[derive(Default)]
pub struct Sampling {
    /// Zero picks the likeliest.
    pub temperature: f64,
    /// Limits the choice to the likeliest few.
    pub options: CategoricalOptions,
}

impl Generator {
    /// Loads a GPT-2 model.
    pub fn load(ctx: &Context, source: &Source) -> Result<Self> {
        let settings = json!({
            "model_type": "gpt2",
            "activation_function": "gelu_new",
            "scale_attn_by_inverse_layer_idx": false,
            "scale_attn_weights": true,
        });
        let config = load_config(source, &settings)?;
        if let (Some(width), Some(heads)) = (count(&config, "n_embd")?, count(&config, "n_head")?) {
            ensure!(
                width.checked_div(heads) == Some(HEAD_WIDTH),
                "the model has {heads} heads in {width} features, and this command runs heads of {HEAD_WIDTH}"
            );
        }
        let tokenizer = load_tokenizer(source)?;
        let end = tokenizer.token_to_id("<|endoftext|>").context("the tokenizer is not GPT-2's")?;
        let checkpoint = ctx.load_bundle(source.weights()?)?;
        let model = Gpt2::new(&mut Weights::new(ctx, &checkpoint)?)?;
        Ok(Self { model, tokenizer, end_of_text: end.into() })
    }

    /// Gives up to `count` tokens that follow `prompt`, and hands their text to `show` as it comes.
    pub fn generate(
        &self,
        ctx: &Context,
        prompt: &str,
        count: usize,
        sampling: &Sampling,
        mut show: impl FnMut(&str) -> Result<()>,
    ) -> Result<Vec<i64>> {
        let prompt =
            self.tokenizer.encode_fast(prompt, false).map_err(anyhow::Error::from_boxed)?;
        let mut tokens: Vec<i64> = prompt.get_ids().iter().map(|&id| id.into()).collect();
        if tokens.is_empty() {
            tokens.push(self.end_of_text);
        }
        let (start, most) = (tokens.len(), self.model.max_length());
        ensure!(
            start.saturating_add(count) <= most,
            "the prompt's {start} tokens and {count} new ones are more than the model's {most}"
        );
        let mut cache = self.model.cache(ctx, start + count)?;
        let mut text = self.tokenizer.decode_stream(false);
        for _ in 0..count {
            let logits = self.model.forward(ctx, &tokens[cache.length..], &mut cache)?;
            let picked =
                ctx.random_categorical(&logits, sampling.temperature, &sampling.options)?;
            let token = ctx.item::<i64>(&picked)?;
            tokens.push(token);
            if token == self.end_of_text {
                break;
            }
            if let Some(piece) = text.step(token as u32).map_err(anyhow::Error::from_boxed)? {
                show(&piece)?;
            }
        }
        Ok(tokens.split_off(start))
    }
}
