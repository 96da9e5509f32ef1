//! Continuing a list of tokens, with either kind of model. It needs no tokenizer or config.

use std::collections::HashSet;

use anyhow::{Context as _, Error, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use tenlane::{Bundle, BundleBuilder, CategoricalOptions, Context, DType, ErrorKind, Tensor};

use super::{Architecture, CONFIG};
use crate::hub::is_gguf;
use crate::models::{Format, Weights, gpt2::Gpt2, llama::Llama};

/// The tokens by which a Llama's KV cache grows, since most texts end long before their limit.
const CACHE_STEP: usize = 256;

/// A model that predicts the next token.
pub enum Decoder {
    /// GPT-2.
    Gpt2(Gpt2),
    /// The Llama family.
    Llama(Llama),
}

/// A prompt's tokens, and how to continue them.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Task {
    /// There is at least one.
    pub prompt: Vec<i64>,
    /// The most tokens to add.
    pub count: usize,
    pub(super) ends: Vec<u32>,
    pub(super) temperature: f64,
    pub(super) top_k: usize,
    pub(super) top_p: f64,
    pub(super) repetition_penalty: f64,
}

impl Decoder {
    /// From a checkpoint, or from its packed layers.
    pub fn new(weights: &mut Weights, architecture: &Architecture) -> tenlane::Result<Self> {
        match architecture {
            Architecture::Gpt2(settings) => Gpt2::with_settings(weights, settings).map(Self::Gpt2),
            Architecture::Llama(settings) => {
                Llama::with_settings(weights, settings).map(Self::Llama)
            }
        }
    }

    /// From a checkpoint, which must be all that `architecture` describes. `shared` receives the
    /// packed layers, from which other processes can make a decoder with [`new`](Self::new).
    pub fn load(
        ctx: &Context,
        checkpoint: &Bundle,
        architecture: &Architecture,
        format: Format,
        shared: Option<&mut BundleBuilder>,
    ) -> Result<Self> {
        architecture.check_head(ctx, checkpoint)?;
        let mut weights = Weights::new(ctx, checkpoint)?.format(format);
        if let Some(builder) = shared {
            weights = weights.sharing(builder);
        }
        let described = if is_gguf(checkpoint) { "metadata" } else { CONFIG };
        let decoder = Self::new(&mut weights, architecture)
            .with_context(|| format!("cannot set the model up as its {described} describes it"))?;
        if let Some(name) = weights.unused().next().filter(|_| is_gguf(checkpoint)) {
            bail!("the GGUF file has {name:?}, which is not implemented");
        }
        Ok(decoder)
    }

    /// The most tokens in a text.
    pub fn max_length(&self) -> usize {
        match self {
            Self::Gpt2(model) => model.max_length(),
            Self::Llama(model) => model.max_length(),
        }
    }

    /// Gives the tokens that follow the prompt, and hands each to `show` as it comes. The KV
    /// cache is of `cache_type`: f32, f16 or bf16.
    pub fn run(
        &self,
        ctx: &Context,
        task: &Task,
        cache_type: DType,
        show: impl FnMut(i64) -> Result<()>,
    ) -> Result<Vec<i64>> {
        let (start, count, most) = (task.prompt.len(), task.count, self.max_length());
        let capacity = start.saturating_add(count);
        ensure!(
            capacity <= most,
            "the prompt's {start} tokens and {count} new ones are more than the model's {most}"
        );
        match self {
            Self::Gpt2(model) => {
                let mut cache = model.cache_as(ctx, capacity, cache_type)?;
                task.run(ctx, |tokens| model.forward(ctx, tokens, &mut cache), show)
            }
            Self::Llama(model) => {
                let room = |length: usize| capacity.min(length.next_multiple_of(CACHE_STEP));
                let mut cache = model.cache_as(ctx, room(start), cache_type)?;
                let read = |tokens: &[i64]| {
                    let wanted = room(cache.length + tokens.len());
                    model.reserve(ctx, &mut cache, wanted)?;
                    model.forward(ctx, tokens, &mut cache)
                };
                task.run(ctx, read, show)
            }
        }
    }
}

impl Task {
    fn run(
        &self,
        ctx: &Context,
        mut read: impl FnMut(&[i64]) -> tenlane::Result<Tensor>,
        mut show: impl FnMut(i64) -> Result<()>,
    ) -> Result<Vec<i64>> {
        let options = CategoricalOptions::new().top_k(self.top_k).top_p(self.top_p);
        let (mut tokens, mut seen) = (Vec::new(), HashSet::new());
        while tokens.len() < self.count {
            let unread = tokens.last().map_or(&self.prompt[..], std::slice::from_ref);
            let mut logits = read(unread).map_err(|error| match error.kind() {
                ErrorKind::Index => {
                    Error::new(error).context("the model has no embedding for a token")
                }
                _ => error.into(),
            })?;
            if self.repetition_penalty != 1.0 {
                seen.extend(unread);
                penalize(logits.as_mut_slice()?, &seen, self.repetition_penalty as f32);
            }
            let token =
                ctx.item(&ctx.random_categorical(&logits, self.temperature, &options)?)?;
            tokens.push(token);
            show(token)?;
            if self.ends.contains(&(token as u32)) {
                break;
            }
        }
        Ok(tokens)
    }
}

/// Makes the tokens that the text already has less likely, as transformers does.
fn penalize(logits: &mut [f32], seen: &HashSet<i64>, penalty: f32) {
    for &token in seen {
        if let Some(logit) = logits.get_mut(token as usize) {
            *logit = if *logit < 0.0 { *logit * penalty } else { *logit / penalty };
        }
    }
}
