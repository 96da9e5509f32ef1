//! What comes before and after a sentence encoder: its tokenizer, and the pooling of its states.

use anyhow::{Error, Result, ensure};
use tenlane::{Context, Tensor, TensorRef, Value};
use tokenizers::{PaddingParams, Tokenizer, TruncationParams};

use super::modules::{Modules, Role};
use super::{CONFIG, tokenizer};
use crate::hub::Source;

pub(super) struct Sentences {
    pub(super) modules: Modules,
    tokenizer: Tokenizer,
    truncation: TruncationParams,
}

impl Sentences {
    /// It comes before the weights, so that a model is refused before they are downloaded.
    pub(super) fn load(source: &Source) -> Result<Self> {
        let modules = Modules::load(source)?;
        let (mut tokenizer, config, direction) = tokenizer::load(source)?;
        let limit = modules.max_tokens.or(config.model_max_length.map(|most| most as usize));
        let max_length = limit.unwrap_or(usize::MAX);
        let truncation = TruncationParams { max_length, direction, ..Default::default() };
        tokenizer.with_padding(Some(PaddingParams::default()));
        Ok(Self { modules, tokenizer, truncation })
    }

    /// Truncates sentences to the model's setting, or to the encoder's `positions` if that is less.
    pub(super) fn limit(&mut self, positions: usize) -> Result<()> {
        let max_length = self.truncation.max_length.min(positions);
        let special = self.tokenizer.encode_fast("", true).map_err(Error::from_boxed)?.len();
        ensure!(max_length > special, "a max_seq_length of {max_length} leaves no room for text");
        let truncation = TruncationParams { max_length, ..self.truncation.clone() };
        self.tokenizer.with_truncation(Some(truncation)).map_err(Error::from_boxed)?;
        Ok(())
    }

    /// The names of all the files besides the weights that such a model may have.
    pub(super) fn files(&self) -> impl Iterator<Item = &str> {
        [CONFIG, "tokenizer.json", "tokenizer_config.json"].into_iter().chain(self.modules.files())
    }

    /// The `[N, L]` tokens, padded to the longest sentence, and a mask that is false at padding.
    pub(super) fn tokenize(
        &self,
        ctx: &Context,
        role: Role,
        sentences: &[&str],
    ) -> Result<(Tensor, Tensor)> {
        let texts: Vec<_> = sentences.iter().map(|text| self.modules.prepare(role, text)).collect();
        let rows = self.tokenizer.encode_batch_fast(texts, true).map_err(Error::from_boxed)?;
        let shape = [rows.len(), rows.first().map_or(0, |row| row.len())];
        let tokens: Vec<_> =
            rows.iter().flat_map(|row| row.get_ids()).map(|&id| i64::from(id)).collect();
        let mask: Vec<_> =
            rows.iter().flat_map(|row| row.get_attention_mask()).map(|&m| m != 0).collect();
        Ok((ctx.tensor(&shape, &tokens)?, ctx.tensor(&shape, &mask)?))
    }

    /// One vector for each sentence, not normalised.
    pub(super) fn pool<'a>(&self, states: &Value<'a>, mask: &TensorRef) -> Result<Value<'a>> {
        let parts = self.modules.poolings.iter().map(|pooling| pooling.apply(states, mask));
        Ok(Value::concatenate(&parts.collect::<tenlane::Result<Vec<_>>>()?, 1)?)
    }
}
