//! `embed`: ranks the lines of a text file against a query.

use std::io::{self, Read, Write, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use rust_example::input::{decode_text, read_text};
use rust_example::{
    hub::Source,
    text::{Embedder, Role},
};

use super::{Compute, printable, profiled};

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
    /// A BERT model of sentence-transformers: a Hugging Face name or a directory
    #[arg(long, default_value = "sentence-transformers/all-MiniLM-L6-v2")]
    model: PathBuf,
    #[command(flatten)]
    compute: Compute,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let file = &arguments.file;
    let text = read_file_or_input(file)?;
    let mut lines: Vec<_> =
        (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty()).collect();
    ensure!(!lines.is_empty(), "{file:?} has no text");
    lines.sort_by_key(|(_, line)| line.len());

    let ctx = arguments.compute.context()?;
    let embedder = Embedder::load(&ctx, &Source::new(&arguments.model)?)?;
    let query = ctx.select(embedder.embed(&ctx, Role::Query, &[&arguments.query])?, 0, 0)?;
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} lines, {eta} left")?;
    let bar = ProgressBar::new(lines.len() as u64).with_style(style);
    let mut ranked = Vec::new();
    profiled(&ctx, arguments.compute.profile, "embed", || {
        for batch in lines.chunks(BATCH) {
            let sentences: Vec<_> = batch.iter().map(|&(_, line)| line).collect();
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

fn read_file_or_input(path: &Path) -> Result<String> {
    if path != Path::new("-") {
        return read_text(path);
    }
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes)?;
    decode_text(&bytes).context("cannot read the standard input")
}
