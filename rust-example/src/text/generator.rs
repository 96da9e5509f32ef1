//! Continuing a text with a model of transformers, or one in a GGUF file.

use anyhow::{Context as _, Error, Result, bail, ensure};
use tenlane::{Bundle, BundleBuilder, Context};
use tokenizers::Tokenizer;

use super::architecture::ModelType;
use super::chat::Template;
use super::generation::{GenerationConfig, Sampling};
use super::{Architecture, CONFIG, Decoder, Task, Transcript, gguf, tokenizer};
use crate::hub::Source;
use crate::models::{Format, Weights, llama};

/// How a [`Generator`] is loaded.
#[derive(Default)]
pub struct Loading<'a> {
    /// The format of the weights.
    pub format: Format,
    /// Whether a prompt is a user's message, which goes into the model's chat template.
    pub chat: bool,
    /// Receives the packed layers, from which other processes can make a [`Decoder`].
    pub shared: Option<&'a mut BundleBuilder>,
}

/// Continues a text.
pub struct Generator {
    decoder: Decoder,
    parts: Parts,
}

/// All of a model but its weights.
struct Parts {
    architecture: Architecture,
    config: GenerationConfig,
    tokenizer: Tokenizer,
    template: Option<Template>,
}

impl Parts {
    fn load(source: &Source, chat: bool) -> Result<Self> {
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
}

impl Generator {
    /// Loads GPT-2 or a model of the Llama family, in its file's own format.
    pub fn load(ctx: &Context, source: &Source) -> Result<Self> {
        Self::load_with(ctx, source, Loading::default())
    }

    /// [`load`](Self::load), with options.
    pub fn load_with(ctx: &Context, source: &Source, loading: Loading) -> Result<Self> {
        let file = source.gguf(ctx)?;
        let is_gguf = file.is_some();
        let (parts, checkpoint) = match file {
            Some(file) => (Parts::from_gguf(&file, loading.chat)?, file),
            None => (Parts::load(source, loading.chat)?, source.checkpoint(ctx)?),
        };
        parts.architecture.check_head(ctx, &checkpoint)?;
        let mut weights = Weights::new(ctx, &checkpoint)?.format(loading.format);
        if let Some(builder) = loading.shared {
            weights = weights.sharing(builder);
        }
        let described = if is_gguf { "metadata" } else { CONFIG };
        let decoder = Decoder::new(&mut weights, &parts.architecture)
            .with_context(|| format!("cannot set the model up as its {described} describes it"))?;
        if let Some(name) = weights.unused().next().filter(|_| is_gguf) {
            bail!("the GGUF file has {name:?}, which is not implemented");
        }
        ctx.empty_cache()?;
        Ok(Self { decoder, parts })
    }

    /// What another process needs to open the shared layers.
    pub fn architecture(&self) -> &Architecture {
        &self.parts.architecture
    }

    /// Tokenises `prompt`, and settles how to continue it.
    pub fn task(&self, prompt: &str, sampling: &Sampling) -> Result<Task> {
        let Parts { config, tokenizer, template, .. } = &self.parts;
        // A template writes the special tokens itself.
        let encoded = match template {
            Some(template) => tokenizer.encode_fast(template.render(prompt)?, false),
            None => tokenizer.encode_fast(prompt, true),
        };
        let encoded = encoded.map_err(Error::from_boxed)?;
        let task =
            config.task(encoded.get_ids().iter().map(|&id| id.into()).collect(), sampling)?;
        let (start, count, most) = (task.prompt.len(), task.count, self.decoder.max_length());
        ensure!(
            start.saturating_add(count) <= most,
            "the prompt's {start} tokens and {count} new ones are more than the model's {most}"
        );
        Ok(task)
    }

    /// For turning the tokens that follow `prompt` into text.
    pub fn transcript(&self, prompt: &str) -> Result<Transcript<'_>> {
        Transcript::new(&self.parts.tokenizer, prompt.is_empty() || self.parts.template.is_some())
    }

    /// Gives the tokens that follow `prompt`, and hands their text to `show` as it comes.
    pub fn generate(
        &self,
        ctx: &Context,
        prompt: &str,
        sampling: &Sampling,
        mut show: impl FnMut(&str) -> Result<()>,
    ) -> Result<Vec<i64>> {
        let (task, mut transcript) = (self.task(prompt, sampling)?, self.transcript(prompt)?);
        let tokens = self.decoder.run(ctx, &task, |token| show(&transcript.add(token)?))?;
        show(&transcript.finish(&[])?)?;
        Ok(tokens)
    }
}
