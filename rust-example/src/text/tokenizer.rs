//! A model's `tokenizer.json`, set up as transformers does by `tokenizer_config.json`.

use anyhow::{Context as _, Error, Result, anyhow, ensure};
use serde::Deserialize;
use tokenizers::models::bpe::BPE;
use tokenizers::processors::template::{SpecialToken, TemplateProcessing};
use tokenizers::{
    DecoderWrapper, NormalizerWrapper, PostProcessorWrapper, PreTokenizerWrapper, Tokenizer,
    TokenizerImpl, TruncationDirection,
};

use crate::hub::Source;
use crate::input::read_text;

pub(super) const FILE: &str = "tokenizer_config.json";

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
    tokenizer_class: Option<String>,
    bos_token: Option<Token>,
    eos_token: Option<Token>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Side {
    Left,
    Right,
}

/// A special token, in either of the forms that transformers saves.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a token")]
pub(super) enum Token {
    Plain(String),
    Added { content: String },
}

impl Token {
    pub(super) fn text(&self) -> &str {
        let (Self::Plain(content) | Self::Added { content }) = self;
        content
    }
}

/// Gives a tokenizer that neither pads nor truncates, and the end that truncation would cut off.
pub(super) fn load(source: &Source) -> Result<(Tokenizer, TokenizerConfig, TruncationDirection)> {
    let path = source.file("tokenizer.json")?;
    let mut tokenizer =
        parse(&read_text(&path)?).map_err(|error| anyhow!("cannot read {path:?}: {error}"))?;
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

/// Parsing a model of any kind goes through a tree of JSON values, whose memory stays with the
/// process. For BPE, which has the largest files, that is avoided.
fn parse(text: &str) -> tokenizers::Result<Tokenizer> {
    type Bpe = TokenizerImpl<
        BPE,
        NormalizerWrapper,
        PreTokenizerWrapper,
        PostProcessorWrapper,
        DecoderWrapper,
    >;
    text.parse::<Bpe>().map(Into::into).or_else(|_| text.parse())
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
        if self.tokenizer_class.as_ref().is_some_and(|class| class.starts_with("LlamaTokenizer")) {
            return self.apply_llama(tokenizer);
        }

        // transformers' other tokenizer classes disagree on these keys, unless `tokenizer.json` adds the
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

    /// This class takes the tokens around a text from here, and not from `tokenizer.json`.
    fn apply_llama(&self, tokenizer: &mut Tokenizer) -> Result<()> {
        let word = tokenizer.encode("a", false).map_err(Error::from_boxed)?;
        let has_prefix =
            word.get_tokens().first().is_some_and(|token| token.starts_with(['▁', 'Ġ']));
        ensure!(
            self.add_prefix_space.is_none_or(|wanted| wanted == has_prefix),
            "the add_prefix_space of {FILE} contradicts tokenizer.json"
        );
        if self.add_bos_token.or(self.add_eos_token).is_none() {
            return Ok(());
        }
        let id = |is_added: bool, token: &Option<Token>, usual: &str| {
            let token = token.as_ref().map_or(usual, Token::text);
            let id = tokenizer.token_to_id(token);
            is_added
                .then(|| id.with_context(|| format!("{FILE} adds {token:?}, which is no token")))
                .transpose()
        };
        let start = id(self.add_bos_token.unwrap_or(true), &self.bos_token, "<s>")?;
        let end = id(self.add_eos_token.unwrap_or(false), &self.eos_token, "</s>")?;
        surround(tokenizer, start, end)
    }
}

/// Has `tokenizer` put these tokens, and no others, before and after a text.
pub(super) fn surround(
    tokenizer: &mut Tokenizer,
    start: Option<u32>,
    end: Option<u32>,
) -> Result<()> {
    let special = |name: &str, id: Option<u32>| {
        let text =
            |id| tokenizer.id_to_token(id).with_context(|| format!("there is no token {id}"));
        let texts = id.into_iter().map(text).collect::<Result<_>>()?;
        SpecialToken::new(name.into(), id.into_iter().collect(), texts).map_err(Error::from_boxed)
    };
    let template = TemplateProcessing::builder()
        .special_tokens(vec![special("start", start)?, special("end", end)?])
        .try_single("start $A end")
        .map_err(Error::msg)?
        .build()?;
    tokenizer.with_post_processor(Some(template));
    Ok(())
}
