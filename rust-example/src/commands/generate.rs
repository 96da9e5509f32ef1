//! `generate`: continues a text, a token at a time.

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use rust_example::hub::Source;
use rust_example::text::{Generator, Sampling};

use super::{Compute, printable, profiled};

#[derive(clap::Args)]
pub struct Arguments {
    /// The start of the text
    prompt: String,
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
    /// Makes the picks repeatable
    #[arg(long)]
    seed: Option<u64>,
    /// A GPT-2 model: a Hugging Face name or a directory
    #[arg(long, default_value = "distilbert/distilgpt2")]
    model: PathBuf,
    #[command(flatten)]
    compute: Compute,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let ctx = arguments.compute.context()?;
    if let Some(seed) = arguments.seed {
        ctx.seed(seed, 0)?;
    }
    let generator = Generator::load(&ctx, &Source::new(&arguments.model)?)?;
    let &Arguments { tokens, temperature, top_k, top_p, .. } = arguments;
    let sampling = Sampling { tokens, temperature, top_k, top_p };

    // The prompt is printed with the first token, so that an early error is the only output.
    let mut prompt = Some(arguments.prompt.as_str());
    let mut out = stdout().lock();
    let mut show = |text: &str| {
        write!(out, "{}{}", printable(prompt.take().unwrap_or_default()), printable(text))?;
        Ok(out.flush()?)
    };
    let start = Instant::now();
    let tokens = profiled(&ctx, arguments.compute.profile, "generate", || {
        let tokens = generator.generate(&ctx, &arguments.prompt, &sampling, &mut show)?;
        show("\n").map(|()| tokens)
    })?;
    let speed = tokens.len() as f64 / start.elapsed().as_secs_f64();
    eprintln!("({} tokens, {speed:.1} a second)", tokens.len());
    Ok(())
}
