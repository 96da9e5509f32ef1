//! From text to tokens by a GGUF file's vocabulary, and back as the tokens come.

use anyhow::{Error, Result};
use rust_example::text::{Transcript, Vocabulary, gguf};
use serde_json::{Value, json};
use tenlane::Context;
use tokenizers::Tokenizer;

use crate::gguf::Gguf;
use crate::tiny::{Model, SPECIAL};

/// Its tokens are [`SPECIAL`] and then `tokens`.
fn tokenizer(name: &str, tokens: &[&str], keys: Value) -> Result<Tokenizer> {
    let tokens = [&SPECIAL, tokens].concat();
    let kind = |token: &&str| match token {
        _ if SPECIAL.contains(token) => 3,
        _ if token.starts_with("<0x") => 6,
        _ => 1,
    };
    let mut file = Gguf::new("llama", &Model::default())
        .with("tokenizer.ggml.token_type", tokens.iter().map(kind).collect())
        .with("tokenizer.ggml.scores", json!(vec![-1000.0; tokens.len()]))
        .with("tokenizer.ggml.tokens", json!(tokens));
    for (key, value) in keys.as_object().unwrap() {
        file = file.with(&format!("tokenizer.ggml.{key}"), value.clone());
    }
    gguf::tokenizer(&Context::new()?.load_bundle(file.save(name))?)
}

#[test]
fn tokens_without_scores_merge_in_the_order_of_their_numbers() -> Result<()> {
    let tokens = ["▁▁", "bc", "▁a", "▁ab", "ca", "a", "b", "c", "▁"];
    let tokenizer = tokenizer("no-scores", &tokens, json!({}))?;
    // Longest first would give ▁ab and c, leftmost first too. Runs of spaces are last of all.
    for (text, expected) in [("abc", ["▁a", "bc"]), (" a", ["▁", "▁a"])] {
        let encoded = tokenizer.encode(text, false).map_err(Error::from_boxed)?;
        assert_eq!(encoded.get_tokens(), expected);
    }
    Ok(())
}

/// What each token adds to a text, and then what its end does.
fn pieces(tokenizer: &Tokenizer, is_at_start: bool, tokens: &[&str]) -> Result<Vec<String>> {
    let vocabulary = Vocabulary::new(tokenizer)?;
    let mut transcript = Transcript::new(&vocabulary, is_at_start);
    let add = |token: &&str| transcript.add(tokenizer.token_to_id(token).unwrap().into());
    let mut pieces = tokens.iter().map(add).collect::<Result<Vec<_>>>()?;
    pieces.push(transcript.finish(&[])?);
    Ok(pieces)
}

/// In UTF-8, ☕ is E2 98 95 and é is C3 A9.
#[test]
fn a_character_is_printed_with_the_last_of_its_bytes() -> Result<()> {
    let [e2, x98, x95, c3, a9] = ["<0xE2>", "<0x98>", "<0x95>", "<0xC3>", "<0xA9>"];
    let fallback = tokenizer("fallback", &[e2, x98, x95, c3, a9, "▁a", "a", "▁"], json!({}))?;
    for (is_at_start, word) in [(true, "a"), (false, " a")] {
        assert_eq!(
            pieces(&fallback, is_at_start, &["▁a", e2, x98, x95, c3, "<s>", a9, "▁a"])?,
            [word, "", "", "☕", "", "", "é", " a", ""]
        );
    }
    assert_eq!(pieces(&fallback, true, &[c3, a9, "▁a"])?, ["", "é", " a", ""]);
    assert_eq!(pieces(&fallback, false, &[c3, "a", e2])?, ["", "\u{fffd}a", "", "\u{fffd}"]);

    // GPT-2 writes a space as Ġ, 98 as ĺ, 95 as ķ, and the others as in Latin-1.
    let keys = json!({"model": "gpt2", "pre": "gpt-2", "merges": ["Ġ â"]});
    let bytes = tokenizer("byte-level", &["a", "Ġ", "â", "Ġâ", "ĺ", "ķ", "ķÃ", "©"], keys)?;
    assert_eq!(pieces(&bytes, true, &["a", "Ġâ", "ĺ", "ķ"])?, ["a", "", "", " ☕", ""]);
    assert_eq!(pieces(&bytes, false, &["â", "ĺ", "ķÃ", "©"])?, ["", "", "", "☕é", ""]);
    assert_eq!(pieces(&bytes, false, &["a", "â", "ĺ"])?, ["a", "", "", "\u{fffd}"]);
    Ok(())
}
