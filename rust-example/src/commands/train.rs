//! `train`: trains the demo's reader of handwritten digits from random weights.

use std::io::{Write, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use rust_example::trainable::digits::Digits;
use tenlane::optim::{AdamW, OneCycleOptions, Schedule};
use tenlane::{Bundle, Context, DType, Module};

use super::progress::{Progress, print_accuracy};
use super::{Compute, profiled};

const EPOCHS: usize = 40;
const BATCH: usize = 64;
const PEAK_RATE: f64 = 0.02;
/// The deviation of the noise that is added to each pixel, of 16 levels.
const NOISE: f64 = 2.0;

#[derive(clap::Args)]
pub struct Arguments {
    /// Seeds the first weights, the order of the digits and their noise
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Write the weights to this safetensors file, with PyTorch's names
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    #[command(flatten)]
    compute: Compute,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let ctx = arguments.compute.context()?;
    ctx.seed(arguments.seed, 0)?;
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("digits");
    let training = ctx.load_bundle(folder.join("training.safetensors"))?;
    let held_out = ctx.load_bundle(folder.join("held-out.safetensors"))?;
    writeln!(stdout(), "Digits of {}.", training.metadata("credit").unwrap_or_default())?;

    let model = Digits::new(&ctx)?;
    profiled(&ctx, arguments.compute.profile, "train", || fit(&ctx, &model, &training))?;
    if let Some(path) = &arguments.save {
        model.save(&ctx, path).context("cannot save the model")?;
    }

    let predictions = model.forward(&ctx.value(held_out.get("images")?))?.argmax(&[1], false)?;
    let labels = ctx.value(held_out.get("labels")?).cast(DType::I64)?;
    print_accuracy(&predictions.to_vec::<i64>()?, &labels.to_vec()?)
}

fn fit(ctx: &Context, model: &Digits, digits: &Bundle) -> Result<()> {
    let (images, labels) = (ctx.cast(&digits.get("images")?, DType::F32)?, digits.get("labels")?);
    let count = labels.shape()[0];
    let steps = EPOCHS * count.div_ceil(BATCH);
    let schedule = Schedule::one_cycle(steps as u64, &OneCycleOptions::new());
    let mut optimizer = AdamW::new(model, PEAK_RATE);
    let mut progress = Progress::start(EPOCHS, count)?;
    for _ in 0..EPOCHS {
        let order = ctx.random_permutation(count)?;
        for first in (0..count).step_by(BATCH) {
            let batch = ctx.slice(&order, 0, first..first + BATCH)?;
            let tape = ctx.tape()?;
            let x = tape.input(&images)?.index_select(0, &batch)?;
            let noisy = (&x + &ctx.random_normal(DType::F32, x.shape(), 0.0, NOISE)?)?;
            let loss =
                model.forward(&noisy)?.cross_entropy(&ctx.index_select(&labels, 0, &batch)?)?;
            optimizer.apply_schedule(&schedule, optimizer.steps())?;
            optimizer.step(ctx, &tape.backward(&loss)?)?;
            progress.add(loss.item()?, batch.shape()[0])?;
        }
        progress.end_epoch()?;
    }
    Ok(())
}
