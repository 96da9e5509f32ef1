//! A model's `tokenizer.json`, set up as transformers does by `tokenizer_config.json`.

use anyhow::{Error, Result, anyhow, ensure};
use serde::Deserialize;
use tokenizers::{NormalizerWrapper, PreTokenizerWrapper, Tokenizer, TruncationDirection};

use crate::hub::Source;
use crate::input::read_text;

const FILE: &str = "tokenizer_config.json";

#[derive(Default, Deserialize)]
pub(super) struct TokenizerConfig {
    /// Where there is no limit, transformers writes 1e30.
    pub(super) model_max_length: Option<f64>,
    truncation_side: Option<Side>,
    do_lower_case: Option<bool>,
    strip_accents: Option<bool>,
    tokenize_chinese_chars: Option<bool>,
    add_prefix_space: Option<bool>,
    add_bos_token: Option<bool>,
    add_eos_token: Option<bool>,
    split_special_tokens: Option<bool>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Side {
    Left,
    Right,
}

/// Gives a tokenizer that neither pads nor truncates, and the end that truncation would cut off.
pub(super) fn load(source: &Source) -> Result<(Tokenizer, TokenizerConfig, TruncationDirection)> {
    let path = source.file("tokenizer.json")?;
    let mut tokenizer: Tokenizer =
        read_text(&path)?.parse().map_err(|error| anyhow!("cannot read {path:?}: {error}"))?;
    let config: TokenizerConfig = source.config(FILE)?;
    let direction = match config.truncation_side {
        Some(Side::Left) => TruncationDirection::Left,
        Some(Side::Right) => TruncationDirection::Right,
        None => tokenizer.get_truncation().map(|saved| saved.direction).unwrap_or_default(),
    };
    // A saved tokenizer keeps the padding and truncation of its last call, such as a training
    // batch.
    tokenizer.with_padding(None).with_truncation(None).map_err(Error::from_boxed)?;
    config.apply(&mut tokenizer)?;
    Ok((tokenizer, config, direction))
}

impl TokenizerConfig {
    fn apply(&self, tokenizer: &mut Tokenizer) -> Result<()> {
        if let Some(&NormalizerWrapper::BertNormalizer(mut bert)) = tokenizer.get_normalizer() {
            bert.lowercase = self.do_lower_case.unwrap_or(bert.lowercase);
            bert.strip_accents = self.strip_accents.or(bert.strip_accents);
            bert.handle_chinese_chars =
                self.tokenize_chinese_chars.unwrap_or(bert.handle_chinese_chars);
            tokenizer.with_normalizer(Some(bert)).map_err(Error::from_boxed)?;
        }
        if let Some(&PreTokenizerWrapper::ByteLevel(mut bytes)) = tokenizer.get_pre_tokenizer() {
            bytes.add_prefix_space = self.add_prefix_space.unwrap_or(bytes.add_prefix_space);
            tokenizer.with_pre_tokenizer(Some(bytes));
        }
        tokenizer.set_encode_special_tokens(self.split_special_tokens.unwrap_or(false));

        // transformers' tokenizer classes disagree on these keys, unless `tokenizer.json` adds the
        // token.
        let adds_none = tokenizer.encode_fast("", true).map_err(Error::from_boxed)?.is_empty();
        for (key, is_set) in
            [("add_bos_token", self.add_bos_token), ("add_eos_token", self.add_eos_token)]
        {
            ensure!(
                !(adds_none && is_set == Some(true)),
                "{FILE} sets {key}, and tokenizer.json adds no such token"
            );
        }
        Ok(())
    }
}
