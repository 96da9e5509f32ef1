//! `generate`: continues a text, a token at a time.

mod many;
mod plan;

use std::io::{Write, stdout};
use std::num::NonZero;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Error, Result};
pub use many::work;
pub use plan::plan;
use plan::{Plan, Request};
use rust_example::text::{Decoder, Sampling, Transcript, Vocabulary};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tenlane::{BundleBuilder, Context, DType};

use super::{Compute, printable, profiled};

#[derive(clap::Args)]
pub struct Arguments {
    /// The start of the text
    #[arg(required_unless_present = "prompts")]
    prompt: Option<String>,
    /// Continue each line of this text file instead, or of standard input for -
    #[arg(long, value_name = "FILE", conflicts_with = "prompt")]
    prompts: Option<PathBuf>,
    /// Worker processes for --prompts, with one thread each unless --threads is given
    /// [default: one for each CPU]
    #[arg(long, conflicts_with = "prompt")]
    workers: Option<NonZero<usize>>,
    /// Answer the prompt as a user's message, by the model's chat template
    #[arg(long)]
    chat: bool,
    /// The most tokens to add [default: the model's, or 50]
    #[arg(long)]
    tokens: Option<usize>,
    /// Zero picks the likeliest token, and about 0.8 writes more freely [default: the model's, or 0]
    #[arg(long)]
    temperature: Option<f64>,
    /// Pick among this many likeliest tokens, or among all for 0 [default: the model's, or 50]
    #[arg(long)]
    top_k: Option<usize>,
    /// Pick among the likeliest tokens that together have this probability
    /// [default: the model's, or 1]
    #[arg(long)]
    top_p: Option<f64>,
    /// Above 1, makes the tokens that the text already has less likely [default: the model's, or 1]
    #[arg(long)]
    repetition_penalty: Option<f64>,
    /// Makes the picks repeatable
    #[arg(long)]
    seed: Option<u64>,
    /// GPT-2, Llama, SmolLM2, Qwen2 or Mistral: a Hugging Face name, a directory or a GGUF file
    #[arg(long, default_value = "distilbert/distilgpt2")]
    model: PathBuf,
    #[command(flatten)]
    weights: super::weights::Arguments,
    /// The type of the KV cache. A narrower one takes half the memory, and is quicker to read
    #[arg(long, value_name = "TYPE", default_value = "f32")]
    kv_cache: CacheType,
    #[command(flatten)]
    compute: Compute,
}

#[derive(Clone, Copy, Deserialize, Serialize, clap::ValueEnum)]
enum CacheType {
    F32,
    F16,
    Bf16,
}

impl From<CacheType> for DType {
    fn from(name: CacheType) -> Self {
        match name {
            CacheType::F32 => Self::F32,
            CacheType::F16 => Self::F16,
            CacheType::Bf16 => Self::BF16,
        }
    }
}

impl Arguments {
    fn plan(&self, ctx: &Context, prompts: Vec<String>) -> Result<Plan> {
        let &Self { tokens, temperature, top_k, top_p, repetition_penalty, chat, .. } = self;
        let sampling = Sampling { tokens, temperature, top_k, top_p, repetition_penalty };
        Request { model: self.model.clone().into(), chat, sampling, prompts }.send(ctx)
    }

    fn load(
        &self,
        ctx: &Context,
        plan: &Plan,
        shared: Option<&mut BundleBuilder>,
    ) -> Result<Decoder> {
        let (checkpoint, format) = (ctx.load_bundle_lazily(&plan.weights)?, self.weights.format());
        let decoder = Decoder::load(ctx, &checkpoint, &plan.architecture, format, shared)?;
        drop(checkpoint);
        ctx.empty_cache()?;
        Ok(decoder)
    }

    fn transcript<'a>(&self, vocabulary: &'a Vocabulary, prompt: &str) -> Transcript<'a> {
        Transcript::new(vocabulary, prompt.is_empty() || self.chat)
    }

    /// What is printed before the new text. An answer starts on a line of its own.
    fn opening(&self, prompt: &str) -> String {
        format!("{prompt}{}", if self.chat { "\n" } else { "" })
    }
}

pub fn run(arguments: &Arguments) -> Result<()> {
    if let Some(file) = &arguments.prompts {
        return many::run(arguments, file);
    }
    let prompt = arguments.prompt.as_deref().unwrap_or_default();
    let ctx = arguments.compute.context()?;
    if let Some(seed) = arguments.seed {
        ctx.seed(seed, 0)?;
    }
    let mut plan = arguments.plan(&ctx, vec![prompt.into()])?;
    let task = plan.tasks.remove(0).map_err(Error::msg)?;
    let decoder = arguments.load(&ctx, &plan, None)?;

    // The prompt is printed with the first token, so that an early error is the only output.
    let mut opening = arguments.opening(prompt);
    let mut out = stdout().lock();
    let mut show = |text: &str| {
        write!(out, "{}{}", printable(&std::mem::take(&mut opening)), printable(text))?;
        Ok(out.flush()?)
    };
    let start = Instant::now();
    let tokens = profiled(&ctx, arguments.compute.profile, "generate", || {
        let mut transcript = arguments.transcript(&plan.vocabulary, prompt);
        let cache_type = arguments.kv_cache.into();
        let tokens = decoder.run(&ctx, &task, cache_type, |token| show(&transcript.add(token)?))?;
        show(&(transcript.finish(&[])? + "\n")).map(|()| tokens)
    })?;
    print_speed(tokens.len(), start);
    Ok(())
}

/// A message between processes. Unlike JSON, JSON5 reads back exactly the floats that were written.
fn encode(message: &impl Serialize) -> Result<String> {
    Ok(json5::to_string(message)?)
}

fn decode<T: DeserializeOwned>(message: &[u8]) -> Result<T> {
    Ok(json5::from_str(str::from_utf8(message)?)?)
}

fn print_speed(tokens: usize, start: Instant) {
    eprintln!("({tokens} tokens, {:.1} a second)", tokens as f64 / start.elapsed().as_secs_f64());
}
