//! A BERT model of sentence-transformers with a linear layer after its pooling, to be trained.

use std::fs;
use std::path::Path;

use anyhow::{Context as _, Result};
use tenlane::{Context, Module, Tensor, TensorRef, Value, impl_module, nn};

use super::bert_config::{BertConfig, UNFIT};
use super::sentences::Sentences;
use super::{CONFIG, Role};
use crate::hub::Source;
use crate::trainable::bert::Bert;

const BATCH: usize = 16;

/// Gives each sentence one of some labels.
pub struct Classifier {
    encoder: Bert,
    /// The new layer, from a sentence's vector to the logit of each label.
    pub head: nn::Linear,
    sentences: Sentences,
    labels: Vec<String>,
}
impl_module!(Classifier { encoder, head, sentences: _, labels: _ });

impl Classifier {
    /// The pretrained encoder, and a random layer.
    pub fn load(ctx: &Context, source: &Source, labels: Vec<String>) -> Result<Self> {
        let config = source.config::<BertConfig>(CONFIG)?;
        let (settings, mut sentences) = (config.settings()?, Sentences::load(source)?);
        let encoder = Bert::load(ctx, &source.checkpoint(ctx)?, &settings, config.dropouts());
        let encoder = encoder.context(UNFIT)?;
        sentences.limit(encoder.max_length())?;
        let features = encoder.width() * sentences.modules.poolings.len();
        Ok(Self { head: nn::Linear::new(ctx, features, labels.len())?, encoder, sentences, labels })
    }

    /// The tokens and mask for [`forward`](Self::forward).
    pub fn tokenize(&self, ctx: &Context, texts: &[&str]) -> Result<(Tensor, Tensor)> {
        self.sentences.tokenize(ctx, Role::Document, texts)
    }

    /// The `[N, labels]` logits.
    pub fn forward<'a>(&self, tokens: &Value<'a>, mask: &TensorRef) -> Result<Value<'a>> {
        Ok(self.sentences.pool(&self.encoder.forward(tokens, mask)?, mask)?.apply(&self.head)?)
    }

    /// The position of each text's label. Call [`Module::eval`] first.
    pub fn predict(&self, ctx: &Context, texts: &[&str]) -> Result<Vec<usize>> {
        let mut labels = Vec::new();
        for batch in texts.chunks(BATCH) {
            let (tokens, mask) = self.tokenize(ctx, batch)?;
            let best = self.forward(&ctx.value(tokens), &mask)?.argmax(&[1], false)?;
            labels.extend(best.as_slice::<i64>()?.iter().map(|&label| label as usize));
        }
        Ok(labels)
    }

    /// Writes the encoder as sentence-transformers does, with the configs and any other tensors of
    /// its `source`. The layer goes in `head/model.safetensors`, with the labels as metadata.
    pub fn save_to(&self, ctx: &Context, source: &Source, directory: &Path) -> Result<()> {
        for name in self.sentences.files() {
            if let Some(original) = source.find(name)? {
                let copy = directory.join(name);
                fs::create_dir_all(copy.parent().unwrap_or(directory))?;
                fs::write(&copy, fs::read(original)?)?;
            }
        }
        let (mut encoder, original) = (self.encoder.state_dict(ctx)?, source.checkpoint(ctx)?);
        for name in original.names() {
            if !encoder.contains(name) {
                encoder.add(ctx, name, &original.get(name)?)?;
            }
        }
        encoder.set_metadata(ctx, "format", "pt")?;
        ctx.save_bundle(&encoder, directory.join("model.safetensors"))?;

        let mut head = self.head.state_dict(ctx)?;
        head.set_metadata(ctx, "labels", &serde_json::to_string(&self.labels)?)?;
        fs::create_dir_all(directory.join("head"))?;
        Ok(ctx.save_bundle(&head, directory.join("head/model.safetensors"))?)
    }
}
