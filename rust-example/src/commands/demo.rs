//! `demo`: worker processes read handwritten digits with one shared, prepared copy of a model.

use std::io::{Write, stdout};
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use rust_example::models::{Weights, digits::Digits};
use tenlane::{Bundle, Context, DType, Runtime, TensorRef, Tolerance};

use super::team::{self, Counter};

const BATCH: usize = 64;
const SHOWN: usize = 8;

#[derive(clap::Args)]
pub struct Arguments {
    /// Times to read all the digits, for a steadier throughput
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    passes: u32,
    #[command(flatten)]
    team: team::Arguments,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let runtime = Runtime::isolated()?;
    let ctx = runtime.context().build()?;
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("digits");
    let checkpoint = ctx.load_bundle(folder.join("model.safetensors"))?;
    let held_out = ctx.load_bundle(folder.join("held-out.safetensors"))?;
    let count = held_out.get("images")?.shape()[0];

    let mut weights = Weights::new(&ctx, &checkpoint)?;
    Digits::new(&mut weights)?;
    // A name lasts as long as a handle on it does.
    let _model = ctx.share_bundle("model", &weights.into_prepared())?;
    let _digits = ctx.share_bundle("digits", &held_out)?;
    let _next = Counter::create(&ctx, "next batch")?;
    let logits = ctx.create_shared("logits", DType::F32, &[count, 10])?;

    let start = Instant::now();
    let passes = arguments.passes as usize;
    let (job, pieces) = (passes.to_string(), passes * count.div_ceil(BATCH));
    let workers = arguments.team.spawn(runtime.worker(work), job.as_bytes(), pieces)?;
    let batches = (workers.into_iter())
        .map(|worker| Ok(String::from_utf8(worker.join()?)?))
        .collect::<Result<Vec<_>>>()?;
    let speed = (passes * count) as f64 / start.elapsed().as_secs_f64();

    report(&ctx, &held_out, &logits)?;
    let mut out = stdout().lock();
    writeln!(
        out,
        "workers     {} processes, which took {} batches",
        batches.len(),
        batches.join(" + ")
    )?;
    writeln!(out, "throughput  {speed:.0} digits a second")?;
    writeln!(out, "kernels     {}", runtime.kernels())?;
    Ok(writeln!(out, "digits      {}", held_out.metadata("credit").unwrap_or_default())?)
}

/// A worker process.
pub fn work(ctx: &Context, args: &[u8]) -> Result<String> {
    team::take_job(ctx, args, read_digits)
}

/// Replies with the number of batches that it took.
fn read_digits(ctx: &Context, passes: &[u8]) -> Result<String> {
    let passes: usize = std::str::from_utf8(passes)?.parse()?;
    let model = Digits::new(&mut Weights::new(ctx, &ctx.open_bundle("model")?)?)?;
    let images = ctx.open_bundle("digits")?.get("images")?;
    let next = Counter::open(ctx, "next batch")?;
    let logits = ctx.open_shared("logits")?;

    let batches = images.shape()[0].div_ceil(BATCH);
    let mut taken = 0;
    while let Some(number) = next.take(ctx, passes * batches)? {
        let first = number % batches * BATCH;
        let answer = model.forward(ctx, &ctx.slice(&images, 0, first..first + BATCH)?)?;
        ctx.copy(&answer, &mut ctx.slice(&logits, 0, first..first + BATCH)?)?;
        taken += 1;
    }
    Ok(taken.to_string())
}

fn report(ctx: &Context, held_out: &Bundle, logits: &TensorRef) -> Result<()> {
    let predict = |logits: &TensorRef| ctx.to_vec::<i64>(&ctx.argmax(logits, &[1], false)?);
    let predictions = predict(logits)?;
    let agreeing = |others: &[i64]| predictions.iter().zip(others).filter(|(a, b)| a == b).count();
    let labels = ctx.to_vec::<i64>(&ctx.cast(&held_out.get("labels")?, DType::I64)?)?;
    let pytorch = held_out.get("pytorch_logits")?;
    let (count, right, same) = (labels.len(), agreeing(&labels), agreeing(&predict(&pytorch)?));

    let mut out = stdout().lock();
    draw(&mut out, held_out.get("images")?.as_slice()?)?;
    for (prediction, label) in predictions.iter().zip(&labels).take(SHOWN) {
        write!(out, " read {prediction} {} ", if prediction == label { '✓' } else { '✗' })?;
    }
    let percent = 100.0 * right as f64 / count as f64;
    writeln!(out, "\n\naccuracy    {percent:.1}% ({right} of {count} held-out digits)")?;
    writeln!(out, "PyTorch     predicts the same for {same} of {count}")?;
    let closeness = ctx.allclose(logits, &pytorch, Tolerance::of(DType::F32).atol(1e-4))?;
    ensure!(same == count && closeness.is_close(), "the logits are not PyTorch's: {closeness}");
    Ok(())
}

/// Draws the first few 8 by 8 images side by side, two pixels to a character.
fn draw(out: &mut impl Write, pixels: &[u8]) -> Result<()> {
    for row in (0..64).step_by(16) {
        for image in pixels.chunks(64).take(SHOWN) {
            let inked = |index: usize| usize::from(image[index] >= 8);
            let cell = |top: usize| [' ', '▀', '▄', '█'][inked(top) + 2 * inked(top + 8)];
            write!(out, " {} ", (row..row + 8).map(cell).collect::<String>())?;
        }
        writeln!(out)?;
    }
    Ok(())
}
