//! The part of a tokenizer that turns tokens into text, in a fraction of its memory.

use std::collections::BTreeSet;

use anyhow::{Error, Result};
use serde::{Deserialize, Serialize};
use tokenizers::{Decoder as _, DecoderWrapper, Tokenizer};

/// The text of each token that is not special.
#[derive(Deserialize, Serialize)]
pub struct Vocabulary {
    /// In ascending order.
    ids: Vec<u32>,
    /// Where each one's text starts in `texts`, and where the last ends.
    bounds: Vec<u32>,
    texts: String,
    decoder: Option<DecoderWrapper>,
    /// The tokens of some word.
    pub(super) word: Vec<u32>,
}

impl Vocabulary {
    /// Decodes as `tokenizer` does.
    pub fn new(tokenizer: &Tokenizer) -> Result<Self> {
        let (mut ids, mut bounds, mut texts) = (Vec::new(), vec![0], String::new());
        let is_plain = |text: &String| !tokenizer.get_added_vocabulary().is_special_token(text);
        for id in BTreeSet::from_iter(tokenizer.get_vocab(true).into_values()) {
            if let Some(text) = tokenizer.id_to_token(id).filter(is_plain) {
                texts += &text;
                ids.push(id);
                bounds.push(texts.len().try_into()?);
            }
        }
        let word = tokenizer.encode_fast("a", false).map_err(Error::from_boxed)?.get_ids().into();
        Ok(Self { ids, bounds, texts, decoder: tokenizer.get_decoder().cloned(), word })
    }

    pub(super) fn decode(&self, tokens: &[u32]) -> Result<String> {
        let text = |at: usize| &self.texts[self.bounds[at] as usize..self.bounds[at + 1] as usize];
        let known = tokens.iter().filter_map(|token| self.ids.binary_search(token).ok());
        let pieces: Vec<String> = known.map(|at| text(at).into()).collect();
        match &self.decoder {
            Some(decoder) => decoder.decode(pieces).map_err(Error::from_boxed),
            None => Ok(pieces.join(" ")),
        }
    }
}
