//! Sentence embeddings from a BERT model of sentence-transformers, or from an ONNX file.

use anyhow::{Context as _, Result, ensure};
use serde::Deserialize;
use tenlane::{Context, Tensor};

use super::bert_config::{BertConfig, UNFIT};
use super::sentences::Sentences;
use super::{CONFIG, Role};
use crate::config::Count;
use crate::hub::Source;
use crate::models::minilm::MiniLm;
use crate::models::{Format, Weights};
use crate::onnx::{self, Encoded, Encoder};

/// The default `eps` of `torch.nn.functional.normalize`.
const LEAST_NORM: f64 = 1e-12;

/// Turns sentences into vectors whose dot product says how alike their meanings are.
pub struct Embedder {
    model: Network,
    sentences: Sentences,
}

enum Network {
    Bert(Box<MiniLm>),
    Onnx(Encoder),
}

/// All that an ONNX file needs of its `config.json`.
#[derive(Default, Deserialize)]
struct Positions {
    max_position_embeddings: Option<Count>,
}

impl Embedder {
    /// Loads a model, with the pooling, length and prompts that its files give.
    pub fn load(ctx: &Context, source: &Source) -> Result<Self> {
        Self::load_as(ctx, source, Format::File)
    }

    /// [`load`](Self::load), with the weights in `format`.
    pub fn load_as(ctx: &Context, source: &Source, format: Format) -> Result<Self> {
        if let Some(path) = source.onnx() {
            ensure!(format == Format::File, "an ONNX file holds its weights in its own formats");
            let mut sentences = Sentences::load(source)?;
            let positions = source.config::<Positions>(CONFIG)?.max_position_embeddings;
            sentences.limit(positions.map_or(usize::MAX, usize::from))?;
            let model = Network::Onnx(Encoder::new(onnx::load(ctx, path)?)?);
            return Ok(Self { model, sentences });
        }
        let settings = source.config::<BertConfig>(CONFIG)?.settings()?;
        let mut sentences = Sentences::load(source)?;
        let checkpoint = source.checkpoint(ctx)?;
        let mut weights = Weights::new(ctx, &checkpoint)?.format(format);
        let model = MiniLm::with_settings(&mut weights, &settings).context(UNFIT)?;
        sentences.limit(model.max_length())?;
        Ok(Self { model: Network::Bert(Box::new(model)), sentences })
    }

    /// One row for each sentence. They are padded to the longest, so similar lengths are fastest.
    pub fn embed(&self, ctx: &Context, role: Role, sentences: &[&str]) -> Result<Tensor> {
        let (tokens, mask) = self.sentences.tokenize(ctx, role, sentences)?;
        let encoded = match &self.model {
            Network::Bert(model) => Encoded::Tokens(model.forward(ctx, &tokens, Some(&mask))?),
            Network::Onnx(model) => model.run(ctx, &tokens, &mask)?,
        };
        let pooled = match encoded {
            Encoded::Tokens(states) => self.sentences.pool(&ctx.value(states), &mask)?,
            Encoded::Sentences(vectors) => ctx.value(vectors),
        };
        Ok(match self.sentences.modules.normalizes {
            true => ctx.l2_normalize(&pooled, 1, LEAST_NORM)?,
            false => pooled.to_tensor()?,
        })
    }
}
