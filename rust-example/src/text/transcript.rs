//! Turning tokens into text as they come.

use anyhow::Result;

use super::Vocabulary;

/// Holds a token back while it may be only a part of a character.
pub struct Transcript<'a> {
    vocabulary: &'a Vocabulary,
    is_at_start: bool,
    pending: Vec<u32>,
}

impl<'a> Transcript<'a> {
    /// For tokens that start a text, or else continue one.
    pub fn new(vocabulary: &'a Vocabulary, is_at_start: bool) -> Self {
        Self { vocabulary, is_at_start, pending: Vec::new() }
    }

    /// The text that `token` completes, which may be none. Special tokens have no text.
    pub fn add(&mut self, token: i64) -> Result<String> {
        self.pending.push(token as u32);
        let text = self.pending_text()?;
        if text.is_empty() || text.ends_with(char::REPLACEMENT_CHARACTER) {
            return Ok(String::new());
        }
        self.pending.clear();
        self.is_at_start = false;
        Ok(text)
    }

    /// All the rest of a text that ends with `tokens`.
    pub fn finish(mut self, tokens: &[i64]) -> Result<String> {
        let text: Result<String> = tokens.iter().map(|&token| self.add(token)).collect();
        Ok(text? + &self.pending_text()?)
    }

    fn pending_text(&self) -> Result<String> {
        let decode = |tokens: &[u32]| self.vocabulary.decode(tokens);
        // Stands for the text so far, since SentencePiece drops the space of a text's first word.
        let lead = if self.is_at_start { &[][..] } else { &self.vocabulary.word };
        match decode(&[lead, &self.pending].concat())?.strip_prefix(&decode(lead)?) {
            Some(text) => Ok(text.into()),
            None => decode(&self.pending),
        }
    }
}
