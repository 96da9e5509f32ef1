//! `generate`: continues a text, a token at a time.

mod many;

use std::io::{Write, stdout};
use std::num::NonZero;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
pub use many::work;
use rust_example::hub::Source;
use rust_example::text::{Generator, Loading, Sampling};
use tenlane::{BundleBuilder, Context};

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
    #[command(flatten)]
    compute: Compute,
}

impl Arguments {
    fn load(&self, ctx: &Context, shared: Option<&mut BundleBuilder>) -> Result<Generator> {
        let loading = Loading { format: self.weights.format(), chat: self.chat, shared };
        Generator::load_with(ctx, &Source::new(&self.model)?, loading)
    }

    fn sampling(&self) -> Sampling {
        let &Self { tokens, temperature, top_k, top_p, repetition_penalty, .. } = self;
        Sampling { tokens, temperature, top_k, top_p, repetition_penalty }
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
    let generator = arguments.load(&ctx, None)?;

    // The prompt is printed with the first token, so that an early error is the only output.
    let mut opening = arguments.opening(prompt);
    let mut out = stdout().lock();
    let mut show = |text: &str| {
        write!(out, "{}{}", printable(&std::mem::take(&mut opening)), printable(text))?;
        Ok(out.flush()?)
    };
    let start = Instant::now();
    let tokens = profiled(&ctx, arguments.compute.profile, "generate", || {
        let tokens = generator.generate(&ctx, prompt, &arguments.sampling(), &mut show)?;
        show("\n").map(|()| tokens)
    })?;
    print_speed(tokens.len(), start);
    Ok(())
}

fn print_speed(tokens: usize, start: Instant) {
    eprintln!("({tokens} tokens, {:.1} a second)", tokens as f64 / start.elapsed().as_secs_f64());
}
