//! Sentence embeddings from a BERT model of sentence-transformers.

use anyhow::{Context as _, Error, Result, ensure};
use serde::Deserialize;
use serde_json::json;
use tenlane::{Context, Tensor, TensorRef};
use tokenizers::{PaddingParams, Tokenizer, TruncationParams};

use super::modules::{Modules, Role};
use super::{ActivationName, CONFIG, require_plain, tokenizer};
use crate::config::{Count, Others};
use crate::hub::Source;
use crate::models::minilm::{MiniLm, Settings};
use crate::models::{Format, Weights};

/// The default `eps` of `torch.nn.functional.normalize`.
const LEAST_NORM: f64 = 1e-12;

#[derive(Default, Deserialize)]
struct BertConfig {
    num_attention_heads: Option<Count>,
    num_hidden_layers: Option<Count>,
    hidden_act: Option<ActivationName>,
    layer_norm_eps: Option<f64>,
    #[serde(flatten)]
    others: Others,
}

impl BertConfig {
    fn settings(self) -> Result<Settings> {
        self.others.require(CONFIG, &json!({"model_type": "bert"}))?;
        require_plain(&self.others)?;
        let plain = json!({"is_decoder": false, "position_embedding_type": "absolute"});
        self.others.require(CONFIG, &plain)?;
        let heads = self.num_attention_heads;
        let heads = heads.context("the model needs a config.json with num_attention_heads")?;
        let usual = Settings::new(heads.into());
        Ok(Settings {
            layers: self.num_hidden_layers.map(usize::from),
            activation: self.hidden_act.map_or(usual.activation, Into::into),
            eps: self.layer_norm_eps.unwrap_or(usual.eps),
            ..usual
        })
    }
}

/// Turns sentences into vectors whose dot product says how alike their meanings are.
pub struct Embedder {
    model: MiniLm,
    modules: Modules,
    tokenizer: Tokenizer,
}

impl Embedder {
    /// Loads a BERT model, with the pooling, length and prompts that its files give.
    pub fn load(ctx: &Context, source: &Source) -> Result<Self> {
        Self::load_as(ctx, source, Format::File)
    }

    /// [`load`](Self::load), with the weights in `format`.
    pub fn load_as(ctx: &Context, source: &Source, format: Format) -> Result<Self> {
        let settings = source.config::<BertConfig>(CONFIG)?.settings()?;
        let modules = Modules::load(source)?;
        let (mut tokenizer, config, direction) = tokenizer::load(source)?;
        let checkpoint = source.checkpoint(ctx)?;
        let model =
            MiniLm::with_settings(&mut Weights::new(ctx, &checkpoint)?.format(format), &settings)
                .with_context(|| format!("cannot set the model up as the BERT of its {CONFIG}"))?;

        let limit = modules.max_tokens.or(config.model_max_length.map(|most| most as usize));
        let max_length = limit.unwrap_or(usize::MAX).min(model.max_length());
        let special = tokenizer.encode_fast("", true).map_err(Error::from_boxed)?.len();
        ensure!(max_length > special, "a max_seq_length of {max_length} leaves no room for text");
        let truncation = TruncationParams { max_length, direction, ..Default::default() };
        tokenizer.with_padding(Some(PaddingParams::default()));
        tokenizer.with_truncation(Some(truncation)).map_err(Error::from_boxed)?;
        Ok(Self { model, modules, tokenizer })
    }

    /// One row for each sentence. They are padded to the longest, so similar lengths are fastest.
    pub fn embed(&self, ctx: &Context, role: Role, sentences: &[&str]) -> Result<Tensor> {
        let texts: Vec<_> = sentences.iter().map(|text| self.modules.prepare(role, text)).collect();
        let rows = self.tokenizer.encode_batch_fast(texts, true).map_err(Error::from_boxed)?;
        let shape = [rows.len(), rows.first().map_or(0, |row| row.len())];
        let tokens: Vec<_> =
            rows.iter().flat_map(|row| row.get_ids()).map(|&id| i64::from(id)).collect();
        let mask: Vec<_> =
            rows.iter().flat_map(|row| row.get_attention_mask()).map(|&m| m != 0).collect();
        let mask = ctx.tensor(&shape, &mask)?;
        let states = self.model.forward(ctx, &ctx.tensor(&shape, &tokens)?, Some(&mask))?;

        let parts = self.modules.poolings.iter().map(|pooling| pooling.apply(ctx, &states, &mask));
        let parts = parts.collect::<tenlane::Result<Vec<_>>>()?;
        let parts: Vec<&TensorRef> = parts.iter().map(|part| &**part).collect();
        let joined = ctx.concatenate(&parts, 1)?;
        Ok(if self.modules.normalizes { ctx.l2_normalize(&joined, 1, LEAST_NORM)? } else { joined })
    }
}
