//! `generate`: continues a text, a token at a time.

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use rust_example::hub::Source;
use rust_example::text::{Generator, Sampling};
use tenlane::CategoricalOptions;

use super::{Compute, printable, profiled};

#[derive(clap::Args)]
pub struct Arguments {
    /// The start of the text
    prompt: String,
    /// The most tokens to add
    #[arg(long, default_value_t = 50)]
    tokens: usize,
    /// Zero picks the likeliest token, and about 0.8 writes more freely
    #[arg(long, default_value_t = 0.0)]
    temperature: f64,
    /// Pick among this many likeliest tokens, or among all for 0
    #[arg(long, default_value_t = 50)]
    top_k: usize,
    /// Pick among the likeliest tokens that together have this probability
    #[arg(long, default_value_t = 1.0)]
    top_p: f64,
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
    let options = CategoricalOptions::new().top_k(arguments.top_k).top_p(arguments.top_p);
    let sampling = Sampling { temperature: arguments.temperature, options };

    // The prompt is held back until there is more to show, so that an error stands alone.
    let mut prompt = Some(arguments.prompt.as_str());
    let mut out = stdout().lock();
    let mut show = |text: &str| {
        write!(out, "{}{}", printable(prompt.take().unwrap_or_default()), printable(text))?;
        Ok(out.flush()?)
    };
    let start = Instant::now();
    let tokens = profiled(&ctx, arguments.compute.profile, "generate", || {
        let tokens =
            generator.generate(&ctx, &arguments.prompt, arguments.tokens, &sampling, &mut show)?;
        show("\n").map(|()| tokens)
    })?;
    let speed = tokens.len() as f64 / start.elapsed().as_secs_f64();
    eprintln!("({} tokens, {speed:.1} a second)", tokens.len());
    Ok(())
}
