//! The tokenizer in a GGUF file's metadata: byte-level BPE, or SentencePiece's BPE.

use std::cmp::Reverse;

use anyhow::{Context as _, Error, Result, bail, ensure};
use tenlane::{Bundle, Metadata};
use tokenizers::decoders::{self, byte_fallback::ByteFallback, fuse::Fuse, strip::Strip};
use tokenizers::models::bpe::{BPE, Merges, Vocab};
use tokenizers::normalizers::{self, NFC, Prepend, Replace};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::metaspace::{Metaspace, PrependScheme};
use tokenizers::pre_tokenizers::sequence::Sequence;
use tokenizers::pre_tokenizers::split::{Split, SplitPattern};
use tokenizers::{AddedToken, SplitDelimiterBehavior, Tokenizer};

use super::tokenizer::surround;

const PREFIX: &str = "tokenizer.ggml.";
/// SentencePiece's mark for a space.
const SPACE: char = '▁';

// The values of `token_type`.
const NORMAL: i64 = 1;
const UNKNOWN: i64 = 2;
const CONTROL: i64 = 3;
const USER_DEFINED: i64 = 4;

const CONTRACTIONS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)";
const BEFORE_WORD: &str = r"[^\r\n\p{L}\p{N}]?";
const UPPER: &str = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]";
const LOWER: &str = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]";
const PUNCTUATION: &str = r" ?[^\s\p{L}\p{N}]+";
const SPACES: &str = r"\s*[\r\n]+|\s+(?!\S)|\s+";

/// How byte-level BPE cuts a text into words, which `tokenizer.ggml.pre` names.
#[derive(Clone, Copy, PartialEq)]
enum Words {
    Gpt2,
    SmolLm,
    Llama3,
    Qwen2,
    Tekken,
}

/// The tokenizer of a GGUF file. One of another kind, or with a setting that is not implemented, is
/// an error that names it.
pub fn tokenizer(file: &Bundle) -> Result<Tokenizer> {
    let model = text(file, "model").context("the GGUF file has no tokenizer")?;
    ensure!(
        ["gpt2", "llama"].contains(&model),
        "the GGUF file's tokenizer is {model:?}, and only gpt2 and llama are implemented"
    );
    for key in [
        "normalizer.lowercase",
        "normalizer.strip_accents",
        "precompiled_charsmap",
        "remove_extra_whitespaces",
        "suppress_tokens",
    ] {
        let is_off =
            matches!(value(file, key), None | Some(Metadata::Bool(false) | Metadata::Ints([])));
        ensure!(is_off, "the GGUF file sets {PREFIX}{key}, which is not implemented");
    }
    let tokens = strings(file, "tokens")?;
    let types = match value(file, "token_type") {
        Some(Metadata::Ints(types)) if types.len() == tokens.len() => types.into(),
        None => vec![NORMAL; tokens.len()],
        Some(_) => bail!("the GGUF file's {PREFIX}token_type is not an integer for each token"),
    };
    let vocab = tokens.iter().map(|&token| token.into()).zip(0..).collect();
    let (mut tokenizer, adds_start) = match model {
        "gpt2" => byte_level(file, vocab)?,
        _ => (sentence_piece(file, vocab, &tokens, &types)?, true),
    };

    let added = tokens.iter().zip(&types).filter_map(|(&token, &kind)| {
        let added = || AddedToken::from(token, kind != USER_DEFINED).normalized(false);
        matches!(kind, UNKNOWN | CONTROL | USER_DEFINED).then(added)
    });
    tokenizer.add_tokens(added).map_err(Error::from_boxed)?;
    let end = |role: &str, default: bool| {
        let is_added = flag(file, &format!("add_{role}_token"))?.unwrap_or(default);
        let missing = || format!("the GGUF file has no {PREFIX}{role}_token_id to add");
        is_added.then(|| token(file, role)?.with_context(missing)).transpose()
    };
    surround(&mut tokenizer, end("bos", adds_start)?, end("eos", false)?)?;
    Ok(tokenizer)
}

/// The number of the special token for `role`, such as `eos`.
pub(super) fn token(file: &Bundle, role: &str) -> Result<Option<u32>> {
    match value(file, &format!("{role}_token_id")) {
        // The first files of Llama 2 leave SentencePiece's defaults out.
        None if text(file, "model") == Some("llama") => Ok((0..)
            .zip(["unknown", "bos", "eos"])
            .find_map(|(id, own)| (own == role).then_some(id))),
        None => Ok(None),
        // Converters have written -1, signed or not, for none.
        Some(Metadata::Int(id)) => Ok(u32::try_from(id).ok().filter(|&id| id != u32::MAX)),
        Some(_) => bail!("the GGUF file's {PREFIX}{role}_token_id is not an integer"),
    }
}

/// Also gives whether a text starts with a special token, unless the file says.
fn byte_level(file: &Bundle, vocab: Vocab) -> Result<(Tokenizer, bool)> {
    let words = Words::named(text(file, "pre"))?;
    let merge = |merge: &str| {
        let pair = merge.split_once(' ').filter(|(a, b)| vocab.contains_key(&format!("{a}{b}")));
        let (a, b) =
            pair.with_context(|| format!("the GGUF file's merge {merge:?} makes no token"))?;
        Ok((a.into(), b.into()))
    };
    let merges = strings(file, "merges")?.into_iter().map(merge).collect::<Result<_>>()?;
    let is_tiktoken = matches!(words, Words::Llama3 | Words::Tekken);
    let model = BPE::builder().vocab_and_merges(vocab, merges).ignore_merges(is_tiktoken).build();
    let mut tokenizer = Tokenizer::new(model.map_err(Error::from_boxed)?);
    if flag(file, "normalizer.nfc")?.unwrap_or(words == Words::Qwen2) {
        tokenizer.with_normalizer(Some(NFC)).map_err(Error::from_boxed)?;
    }
    ensure!(
        flag(file, "add_space_prefix")? != Some(true),
        "the GGUF file sets {PREFIX}add_space_prefix, which is not implemented for gpt2"
    );
    let mut steps = Vec::new();
    if let Some(pattern) = words.pattern() {
        let split =
            Split::new(SplitPattern::Regex(pattern), SplitDelimiterBehavior::Isolated, false);
        steps.push(split.map_err(Error::from_boxed)?.into());
    }
    let bytes = ByteLevel::new(false, true, matches!(words, Words::Gpt2 | Words::SmolLm));
    steps.push(bytes.into());
    tokenizer.with_pre_tokenizer(Some(Sequence::new(steps))).with_decoder(Some(bytes));
    Ok((tokenizer, is_tiktoken))
}

impl Words {
    fn named(name: Option<&str>) -> Result<Self> {
        Ok(match name.with_context(|| format!("the GGUF file has no {PREFIX}pre"))? {
            "gpt-2" => Self::Gpt2,
            "smollm" | "starcoder" | "refact" => Self::SmolLm,
            "llama-bpe" | "llama3" | "llama-v3" => Self::Llama3,
            "qwen2" | "deepseek-r1-qwen" => Self::Qwen2,
            "tekken" => Self::Tekken,
            name => bail!("the GGUF file's pre-tokenizer is {name:?}, which is not implemented"),
        })
    }

    /// What matches a word, before or instead of GPT-2's own pattern.
    fn pattern(self) -> Option<String> {
        let plain = |number: &str| {
            format!(r"{CONTRACTIONS}|{BEFORE_WORD}\p{{L}}+|{number}|{PUNCTUATION}[\r\n]*|{SPACES}")
        };
        match self {
            Self::Gpt2 => None,
            Self::SmolLm => Some(r"\p{N}".into()),
            Self::Llama3 => Some(plain(r"\p{N}{1,3}")),
            Self::Qwen2 => Some(plain(r"\p{N}")),
            Self::Tekken => {
                let word = format!("{BEFORE_WORD}{UPPER}*{LOWER}+|{BEFORE_WORD}{UPPER}+{LOWER}*");
                Some(format!(r"{word}|\p{{N}}|{PUNCTUATION}[\r\n/]*|{SPACES}"))
            }
        }
    }
}

fn sentence_piece(
    file: &Bundle,
    vocab: Vocab,
    tokens: &[&str],
    types: &[i64],
) -> Result<Tokenizer> {
    let scores = match value(file, "scores") {
        Some(Metadata::Floats(scores)) if scores.len() == tokens.len() => scores,
        _ => bail!("the GGUF file's {PREFIX}scores is not a number for each token"),
    };
    let mut ranked: Vec<_> = (0..tokens.len()).filter(|&id| types[id] == NORMAL).collect();
    if ranked.iter().all(|&id| scores[id] == scores[ranked[0]]) {
        // The converter had no scores. SentencePiece numbers tokens in the order of their scores,
        // except that Llama's runs of spaces have the worst.
        ranked.sort_by_key(|&id| {
            tokens[id].chars().all(|letter| letter == SPACE).then(|| Reverse(tokens[id].len()))
        });
    } else {
        ranked.sort_by(|&a, &b| {
            scores[b].total_cmp(&scores[a]).then(tokens[b].len().cmp(&tokens[a].len()))
        });
    }
    let merges = merges_into(ranked.into_iter().map(|id| tokens[id]), &vocab);
    let mut model = BPE::builder().vocab_and_merges(vocab, merges).byte_fallback(true);
    if let Some(&unknown) = token(file, "unknown")?.and_then(|id| tokens.get(id as usize)) {
        model = model.unk_token(unknown.into()).fuse_unk(true);
    }
    let mut tokenizer = Tokenizer::new(model.build().map_err(Error::from_boxed)?);

    let replace =
        |from: char, to: char| Replace::new(from.to_string(), to).map_err(Error::from_boxed);
    let has_prefix = flag(file, "add_space_prefix")?.unwrap_or(true);
    let mut steps = vec![replace(' ', SPACE)?.into()];
    match text(file, "metaspace.prepend_scheme").unwrap_or("always") {
        _ if !has_prefix => {}
        "never" => {}
        "always" => steps.push(Prepend::new(SPACE.into()).into()),
        "first" => {
            tokenizer.with_pre_tokenizer(Some(Metaspace::new(SPACE, PrependScheme::First, false)));
        }
        other => bail!("the GGUF file's prepend_scheme is {other:?}, which is not implemented"),
    }
    tokenizer
        .with_normalizer(Some(normalizers::Sequence::new(steps)))
        .map_err(Error::from_boxed)?;
    tokenizer.with_decoder(Some(decoders::sequence::Sequence::new(vec![
        replace(SPACE, ' ')?.into(),
        ByteFallback::new().into(),
        Fuse::new().into(),
        Strip::new(' ', has_prefix.into(), 0).into(),
    ])));
    Ok(tokenizer)
}

/// SentencePiece has no list of merges: it joins whichever neighbours make the token with the best
/// score. So the merges are all the ways to cut each of the `ranked` tokens in two.
fn merges_into<'a>(ranked: impl Iterator<Item = &'a str>, vocab: &Vocab) -> Merges {
    let cuts = |token: &'a str| token.char_indices().rev().map(|(at, _)| token.split_at(at));
    let is_pair =
        |(a, b): &(&str, &str)| !a.is_empty() && vocab.contains_key(*a) && vocab.contains_key(*b);
    ranked.flat_map(cuts).filter(is_pair).map(|(a, b)| (a.into(), b.into())).collect()
}

fn value<'a>(file: &'a Bundle, key: &str) -> Option<Metadata<'a>> {
    file.typed_metadata(&format!("{PREFIX}{key}"))
}

fn text<'a>(file: &'a Bundle, key: &str) -> Option<&'a str> {
    file.metadata(&format!("{PREFIX}{key}"))
}

fn flag(file: &Bundle, key: &str) -> Result<Option<bool>> {
    match value(file, key) {
        None => Ok(None),
        Some(Metadata::Bool(flag)) => Ok(Some(flag)),
        Some(_) => bail!("the GGUF file's {PREFIX}{key} is not a bool"),
    }
}

fn strings<'a>(file: &'a Bundle, key: &str) -> Result<Vec<&'a str>> {
    let Some(Metadata::Strings(strings)) = value(file, key) else {
        bail!("the GGUF file has no list of {PREFIX}{key}");
    };
    let strings = strings.into_iter().map(str::from_utf8).collect::<Result<_, _>>();
    strings.with_context(|| format!("one of the GGUF file's {PREFIX}{key} is not UTF-8"))
}
