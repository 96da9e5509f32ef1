//! `perplexity MODEL.gguf`: prints a Llama-family model's perplexity, as `llama-perplexity` defines
//! it. Each line of the standard input is a window of token ids, which is read from an empty cache.
//! The predictions made from its second half are scored.

use std::{env, io};

use anyhow::{Context as _, Result, ensure};
use rust_example::models::Weights;
use rust_example::models::llama::Llama;
use tenlane::{AUTO_THREADS, Runtime};

fn main() -> Result<()> {
    let path = env::args_os().nth(1).context("usage: perplexity MODEL.gguf < WINDOWS")?;
    let ctx = Runtime::new()?.context().threads(AUTO_THREADS).build()?;
    let model = Llama::new(&mut Weights::new(&ctx, &ctx.load_bundle_lazily(path)?)?)?;
    let mut losses = Vec::new();
    for line in io::stdin().lines() {
        let tokens = line?.split_whitespace().map(str::parse).collect::<Result<Vec<i64>, _>>()?;
        let (context, scored) = tokens.split_at(tokens.len() / 2);
        let mut cache = model.cache(&ctx, tokens.len())?;
        model.forward(&ctx, context, &mut cache)?;
        let log_probabilities =
            ctx.log_softmax(&model.forward_all(&ctx, scored, &mut cache)?, -1)?;
        let rows = log_probabilities.as_slice::<f32>()?.chunks(log_probabilities.shape()[1]);
        losses.extend(rows.zip(&scored[1..]).map(|(row, &next)| -f64::from(row[next as usize])));
    }
    ensure!(!losses.is_empty(), "there are no tokens to score");
    println!("{}", (losses.iter().sum::<f64>() / losses.len() as f64).exp());
    Ok(())
}
