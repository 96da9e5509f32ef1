//! `embed`: ranks the lines of a text file against a query.

use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use rust_example::hub::Source;
use rust_example::text::{Embedder, Role};

use super::{Compute, printable, profiled, read_lines};

const BATCH: usize = 16;

#[derive(clap::Args)]
pub struct Arguments {
    /// What to look for
    query: String,
    /// A text file, or - for standard input
    file: PathBuf,
    /// Lines to print
    #[arg(long, default_value_t = 10)]
    top: usize,
    /// A BERT model of sentence-transformers: a Hugging Face name or a directory. Or any encoder, as
    /// an ONNX file with its tokenizer.json
    #[arg(long, default_value = "sentence-transformers/all-MiniLM-L6-v2")]
    model: PathBuf,
    #[command(flatten)]
    weights: super::weights::Arguments,
    #[command(flatten)]
    compute: Compute,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let mut lines = read_lines(&arguments.file)?;
    lines.sort_by_key(|(_, line)| line.len());

    let ctx = arguments.compute.context()?;
    let format = arguments.weights.format();
    let embedder = Embedder::load_as(&ctx, &Source::new(&arguments.model)?, format)?;
    let query = ctx.select(embedder.embed(&ctx, Role::Query, &[&arguments.query])?, 0, 0)?;
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} lines, {eta} left")?;
    let bar = ProgressBar::new(lines.len() as u64).with_style(style);
    let mut ranked = Vec::new();
    profiled(&ctx, arguments.compute.profile, "embed", || {
        for batch in lines.chunks(BATCH) {
            let sentences: Vec<_> = batch.iter().map(|(_, line)| line.as_str()).collect();
            let scores = ctx.matmul(&embedder.embed(&ctx, Role::Document, &sentences)?, &query)?;
            ranked.extend(ctx.to_vec::<f32>(&scores)?.into_iter().zip(batch));
            bar.inc(batch.len() as u64);
        }
        bar.finish_and_clear();
        Ok(())
    })?;

    ranked.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(b.1)));
    let mut out = stdout().lock();
    for (score, (number, line)) in ranked.into_iter().take(arguments.top) {
        writeln!(out, "{score:6.3}  {number}: {}", printable(line))?;
    }
    Ok(())
}
