//! Sentence embeddings from a BERT model of sentence-transformers.

use anyhow::{Context as _, Result};
use tenlane::{Context, Tensor};

use super::bert_config::{BertConfig, UNFIT};
use super::sentences::Sentences;
use super::{CONFIG, Role};
use crate::hub::Source;
use crate::models::minilm::MiniLm;
use crate::models::{Format, Weights};

/// The default `eps` of `torch.nn.functional.normalize`.
const LEAST_NORM: f64 = 1e-12;

/// Turns sentences into vectors whose dot product says how alike their meanings are.
pub struct Embedder {
    model: MiniLm,
    sentences: Sentences,
}

impl Embedder {
    /// Loads a BERT model, with the pooling, length and prompts that its files give.
    pub fn load(ctx: &Context, source: &Source) -> Result<Self> {
        Self::load_as(ctx, source, Format::File)
    }

    /// [`load`](Self::load), with the weights in `format`.
    pub fn load_as(ctx: &Context, source: &Source, format: Format) -> Result<Self> {
        let settings = source.config::<BertConfig>(CONFIG)?.settings()?;
        let mut sentences = Sentences::load(source)?;
        let checkpoint = source.checkpoint(ctx)?;
        let mut weights = Weights::new(ctx, &checkpoint)?.format(format);
        let model = MiniLm::with_settings(&mut weights, &settings).context(UNFIT)?;
        sentences.limit(model.max_length())?;
        Ok(Self { model, sentences })
    }

    /// One row for each sentence. They are padded to the longest, so similar lengths are fastest.
    pub fn embed(&self, ctx: &Context, role: Role, sentences: &[&str]) -> Result<Tensor> {
        let (tokens, mask) = self.sentences.tokenize(ctx, role, sentences)?;
        let states = ctx.value(self.model.forward(ctx, &tokens, Some(&mask))?);
        let pooled = self.sentences.pool(&states, &mask)?;
        Ok(match self.sentences.modules.normalizes {
            true => ctx.l2_normalize(&pooled, 1, LEAST_NORM)?,
            false => pooled.to_tensor()?,
        })
    }
}
