//! Turning prompts into tasks for a decoder, by a model's tokenizer and configs.

use anyhow::{Error, Result};
use tenlane::{Bundle, Context};
use tokenizers::Tokenizer;

use super::architecture::ModelType;
use super::chat::Template;
use super::generation::{GenerationConfig, Sampling};
use super::{Architecture, Task, Vocabulary, gguf, tokenizer};
use crate::hub::Source;
use crate::models::llama;

/// All of a model but its weights.
pub struct Prompter {
    /// What a [`Decoder`](super::Decoder) is made by.
    pub architecture: Architecture,
    config: GenerationConfig,
    tokenizer: Tokenizer,
    template: Option<Template>,
}

impl Prompter {
    /// With `chat`, a prompt is a user's message, which goes into the model's chat template.
    pub fn load(ctx: &Context, source: &Source, chat: bool) -> Result<Self> {
        if let Some(file) = source.gguf(ctx)? {
            return Self::from_gguf(&file, chat);
        }
        let kind = ModelType::load(source)?;
        Ok(Self {
            architecture: Architecture::load(source, kind)?,
            config: GenerationConfig::load(source, kind)?,
            template: chat.then(|| Template::load(source)).transpose()?,
            tokenizer: tokenizer::load(source)?.0,
        })
    }

    fn from_gguf(file: &Bundle, chat: bool) -> Result<Self> {
        let architecture = Architecture::Llama(llama::Settings::from_gguf(file)?);
        let tokenizer = gguf::tokenizer(file)?;
        Ok(Self {
            architecture,
            config: GenerationConfig::from_gguf(file, &tokenizer)?,
            template: chat.then(|| Template::from_gguf(file, &tokenizer)).transpose()?,
            tokenizer,
        })
    }

    /// Tokenises `prompt`, and settles how to continue it.
    pub fn task(&self, prompt: &str, sampling: &Sampling) -> Result<Task> {
        // A template writes the special tokens itself.
        let encoded = match &self.template {
            Some(template) => self.tokenizer.encode_fast(template.render(prompt)?, false),
            None => self.tokenizer.encode_fast(prompt, true),
        };
        let ids =
            encoded.map_err(Error::from_boxed)?.get_ids().iter().map(|&id| id.into()).collect();
        self.config.task(ids, sampling)
    }

    /// For turning the new tokens into text.
    pub fn vocabulary(&self) -> Result<Vocabulary> {
        Vocabulary::new(&self.tokenizer)
    }
}
