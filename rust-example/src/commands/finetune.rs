//! `finetune`: fits a sentence encoder and a new linear layer to a file of labelled lines.

use std::fs;
use std::io::{Write, stdout};
use std::num::NonZero;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use rust_example::hub::Source;
use rust_example::input::read_file_or_input;
use rust_example::labelled::{Labelled, Sample};
use rust_example::text::Classifier;
use tenlane::optim::{AdamW, Schedule};
use tenlane::{Context, Module};

use super::progress::{Progress, print_accuracy};
use super::{Compute, printable, profiled, read_lines};

const BATCH: usize = 16;
/// The new layer has all to learn, so it learns faster than the encoder.
const HEAD_RATE: f64 = 1e-2;
const MAX_GRADIENT_NORM: f64 = 1.0;

#[derive(clap::Args)]
pub struct Arguments {
    /// A text file whose lines are a label, a tab and a text, or - for standard input
    file: PathBuf,
    /// A BERT model of sentence-transformers: a Hugging Face name or a directory
    #[arg(long, default_value = "sentence-transformers/all-MiniLM-L6-v2")]
    model: PathBuf,
    /// Passes over the lines
    #[arg(long, default_value = "6")]
    epochs: NonZero<u16>,
    /// The encoder's greatest learning rate
    #[arg(long, default_value_t = 5e-5)]
    learning_rate: f64,
    /// Seeds the held-out lines, the order of the others, the new layer and dropout
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Afterwards, label each line of this text file
    #[arg(long, value_name = "FILE")]
    predict: Option<PathBuf>,
    /// Write the model to this new or empty directory, which `embed --model` can read
    #[arg(long, value_name = "DIRECTORY")]
    save: Option<PathBuf>,
    #[command(flatten)]
    compute: Compute,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let file = &arguments.file;
    let labelled = Labelled::parse(&read_file_or_input(file)?);
    let labelled = labelled.with_context(|| format!("cannot learn from {file:?}"))?;
    let unlabelled = arguments.predict.as_deref().map(read_lines).transpose()?.unwrap_or_default();
    arguments.save.as_deref().map(make_empty_directory).transpose()?;

    let ctx = arguments.compute.context()?;
    ctx.seed(arguments.seed, 0)?;
    let source = Source::new(&arguments.model)?;
    let model = Classifier::load(&ctx, &source, labelled.labels.clone())?;
    let (training, held_out) = labelled.split(&shuffled(&ctx, labelled.samples.len())?);
    let (labels, kept, left) = (labelled.labels.len(), training.len(), held_out.len());
    writeln!(stdout(), "Learning {labels} labels from {kept} lines, with {left} held out.")?;
    profiled(&ctx, arguments.compute.profile, "finetune", || {
        fit(&ctx, &model, &training, arguments)
    })?;
    if let Some(directory) = &arguments.save {
        model.save_to(&ctx, &source, directory).context("cannot save the model")?;
    }

    model.eval();
    let lines: Vec<_> = unlabelled.iter().map(|(_, line)| line.as_str()).collect();
    for (label, line) in model.predict(&ctx, &lines)?.into_iter().zip(lines) {
        writeln!(stdout(), "{}\t{}", printable(&labelled.labels[label]), printable(line))?;
    }
    let (texts, labels): (Vec<_>, Vec<_>) = held_out.iter().map(|s| (&*s.text, s.label)).unzip();
    print_accuracy(&model.predict(&ctx, &texts)?, &labels).map(drop)
}

fn make_empty_directory(path: &Path) -> Result<()> {
    let entries = fs::create_dir_all(path).and_then(|()| fs::read_dir(path));
    let is_empty = entries.with_context(|| format!("cannot save in {path:?}"))?.next().is_none();
    ensure!(is_empty, "cannot save in {path:?}, which is not empty");
    Ok(())
}

fn shuffled(ctx: &Context, count: usize) -> Result<Vec<usize>> {
    let order = ctx.random_permutation(count)?;
    Ok(order.as_slice::<i64>()?.iter().map(|&index| index as usize).collect())
}

fn fit(
    ctx: &Context,
    model: &Classifier,
    samples: &[&Sample],
    arguments: &Arguments,
) -> Result<()> {
    let epochs = usize::from(arguments.epochs.get());
    let steps = (epochs * samples.len().div_ceil(BATCH)) as u64;
    let schedule = Schedule::linear(1.0, 0.0, steps - steps / 10).after_warm_up(steps / 10);
    let mut optimizer = AdamW::new(model, arguments.learning_rate).group(&model.head, HEAD_RATE);
    let mut progress = Progress::start(epochs, samples.len())?;
    for _ in 0..epochs {
        for batch in shuffled(ctx, samples.len())?.chunks(BATCH) {
            let texts: Vec<_> = batch.iter().map(|&index| &*samples[index].text).collect();
            let labels: Vec<_> = batch.iter().map(|&index| samples[index].label as i64).collect();
            let (tape, (tokens, mask)) = (ctx.tape()?, model.tokenize(ctx, &texts)?);
            let logits = model.forward(&tape.input(tokens)?, &mask)?;
            let loss = logits.cross_entropy(&ctx.tensor(&[batch.len()], &labels)?)?;
            let mut gradients = tape.backward(&loss)?;
            gradients.clip_norm(ctx, MAX_GRADIENT_NORM)?;
            optimizer.apply_schedule(&schedule, optimizer.steps())?;
            optimizer.step(ctx, &gradients)?;
            progress.add(loss.item()?, batch.len())?;
        }
        progress.end_epoch()?;
    }
    Ok(())
}
