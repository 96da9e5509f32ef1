//! `train`: trains the demo's reader of handwritten digits from random weights, in any number of
//! processes, and resumes from a checkpoint.
//!
//! This process is rank 0, and no other touches the checkpoint. So the workers of a killed run
//! cannot disturb the next one, however long they take to end.

mod files;
mod trainer;

use std::io::{Write, stdout};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use tenlane::worker::Worker;
use tenlane::{
    Bundle, Checkpoint, Context, DType, ErrorKind, FOREVER, Group, Module, Namespaces, Runtime,
    SaveOptions,
};

use super::progress::{Progress, print_accuracy};
use super::{Compute, profiled};
use files::{check_writable, resolved};
use trainer::{BATCH, CANNOT_SAVE, EPOCHS, Trainer, digits};

/// The percentage of the held-out digits below which the model did not learn.
const LEAST_ACCURACY: f64 = 95.0;
/// How often a wait for the workers to join looks whether one has died.
const POLL: Duration = Duration::from_millis(100);
const THREADS_HELP: &str = "Threads in each process [default: its share of the CPUs]";

#[derive(clap::Args)]
#[command(mut_arg("threads", |threads| threads.help(THREADS_HELP)))]
pub struct Arguments {
    /// Seeds the first weights, the order of the digits and their noise
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Write the weights to this safetensors file, with PyTorch's names
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Save the whole run to this file as it goes, and resume from it if it exists
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
    /// Processes that divide each batch, this one included
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=BATCH as i64))]
    workers: u16,
    #[command(flatten)]
    compute: Compute,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    if let (Some(save), Some(checkpoint)) = (&arguments.save, &arguments.checkpoint) {
        ensure!(resolved(save) != resolved(checkpoint), "--save would overwrite the checkpoint");
    }
    if let Some(path) = &arguments.save {
        check_writable(path).with_context(|| format!("cannot save the model to {path:?}"))?;
    }
    let ctx = arguments.compute.context_of(&Runtime::isolated()?)?;
    let workers = usize::from(arguments.workers);
    if arguments.compute.threads.is_none() {
        ctx.set_threads((ctx.threads() / workers).max(1))?;
    }
    let mut trainer = Trainer::new(&ctx, arguments.seed, 0, workers)?;
    let file = arguments.checkpoint.as_deref();
    let saved = file.map_or(Ok(None), |path| create_or_resume(&ctx, &mut trainer, path))?;

    let credit = digits(&ctx, "training")?.metadata("credit").unwrap_or_default().to_owned();
    writeln!(stdout(), "Digits of {credit}.")?;
    if saved.is_some() {
        writeln!(stdout(), "Resuming after step {}.", trainer.losses().len())?;
    }
    lead(&ctx, arguments, &mut trainer, saved.as_ref())?;
    // Every program removes stale segments as it starts, when a killed run may still have held its
    // own. One that cannot be removed is no fault of this run.
    drop(ctx.sweep_shared(Namespaces::All));
    if let Some(path) = &arguments.save {
        trainer.model().save(&ctx, path).context("cannot save the model")?;
    }

    let held_out = digits(&ctx, "held-out")?;
    let logits = trainer.model().forward(&ctx.value(held_out.get("images")?))?;
    let labels = ctx.value(held_out.get("labels")?).cast(DType::I64)?.to_vec::<i64>()?;
    let accuracy = print_accuracy(&logits.argmax(&[1], false)?.to_vec()?, &labels)?;
    ensure!(accuracy >= LEAST_ACCURACY, "it did not learn: that is under {LEAST_ACCURACY}%");
    Ok(())
}

/// Saves before the first step, which shows that saving works. Of two runs that start together,
/// only one creates the file. If it exists, this restores the trainer and gives what it holds.
fn create_or_resume(
    ctx: &Context,
    trainer: &mut Trainer<'_>,
    path: &Path,
) -> Result<Option<Bundle>> {
    match trainer.save(path, &SaveOptions::new().exclusive(true)) {
        Err(error) if error.kind() == ErrorKind::Exists => {}
        created => return created.map(|()| None).context(CANNOT_SAVE),
    }
    let cannot_resume = || format!("cannot resume from {path:?}");
    let saved = Checkpoint::load(ctx, path).with_context(cannot_resume)?;
    trainer.restore(&saved).with_context(cannot_resume)?;
    if trainer.losses().len() < EPOCHS * trainer.batches() {
        trainer.save(path, &SaveOptions::new()).context(CANNOT_SAVE)?;
    }
    Ok(Some(saved))
}

/// Starts the other ranks from the same state, and trains with them to the end.
fn lead(
    ctx: &Context,
    arguments: &Arguments,
    trainer: &mut Trainer<'_>,
    saved: Option<&Bundle>,
) -> Result<()> {
    let shared = saved.map(|saved| ctx.share_bundle("checkpoint", saved)).transpose()?;
    let group = Group::create(ctx, "group", 0, arguments.workers.into())?;
    let spawn = |rank| {
        let resumes = u8::from(saved.is_some());
        let job = format!("{} {rank} {} {resumes}", arguments.seed, arguments.workers);
        ctx.runtime().worker(work).threads(ctx.threads()).args(job).spawn()
    };
    let mut workers = (1..arguments.workers).map(spawn).collect::<Result<Vec<_>, _>>()?;
    await_workers(ctx, &group, &mut workers).context("the workers did not all start")?;
    // With no names, nothing stays behind even if every process is killed.
    drop(shared);
    ctx.unlink_shared("group")?;

    let (batches, mut steps) = (trainer.batches(), 0);
    let mut progress = Progress::start(EPOCHS, batches)?;
    let mut show = |loss| {
        progress.add(loss, 1)?;
        steps += 1;
        if steps % batches == 0 { progress.end_epoch() } else { Ok(()) }
    };
    trainer.losses().iter().try_for_each(|&loss| show(loss))?;
    let file = arguments.checkpoint.as_deref();
    let outcome =
        profiled(ctx, arguments.compute.profile, "train", || trainer.fit(&group, file, show));
    if outcome.as_ref().err().is_none_or(is_peers_death) {
        // The error of the worker that ended first says more.
        workers.into_iter().try_for_each(|worker| worker.join().map(drop))?;
    }
    outcome
}

/// The group cannot notice the death of a worker that has yet to open it.
fn await_workers(ctx: &Context, group: &Group, workers: &mut Vec<Worker>) -> Result<()> {
    loop {
        match group.barrier(ctx, POLL) {
            Err(error) if error.kind() == ErrorKind::Timeout => {}
            joined => return Ok(joined?),
        }
        if let Some(ended) = workers.iter_mut().position(Worker::is_finished) {
            workers.remove(ended).join()?;
            bail!("a worker ended before the first step");
        }
    }
}

fn is_peers_death(error: &anyhow::Error) -> bool {
    error.downcast_ref::<tenlane::Error>().is_some_and(|error| error.kind() == ErrorKind::PeerDied)
}

/// A worker process: any rank but 0.
pub fn work(ctx: &Context, job: &[u8]) -> Result<()> {
    let numbers = str::from_utf8(job)?.split(' ').map(str::parse).collect::<Result<Vec<u64>, _>>();
    let [seed, rank, workers, resumes] = numbers?[..] else { bail!("the job is incomplete") };
    let group = Group::open(ctx, "group", rank as usize)?;
    let mut trainer = Trainer::new(ctx, seed, rank as usize, workers as usize)?;
    if resumes != 0 {
        trainer.restore(&ctx.open_bundle("checkpoint")?)?;
    }
    group.barrier(ctx, FOREVER)?;
    // Another process's death is for rank 0 to report.
    let outcome = trainer.fit(&group, None, |_| Ok(()));
    outcome.or_else(|error| if is_peers_death(&error) { Ok(()) } else { Err(error) })
}
