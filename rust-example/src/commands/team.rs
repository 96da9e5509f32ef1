//! Worker processes that divide a job by taking numbers from a shared counter.

use std::num::NonZero;
use std::sync::Arc;
use std::thread::available_parallelism;

use anyhow::{Context as _, Result};
use signal_hook::consts::SIGTERM;
use tenlane::worker::{Worker, WorkerBuilder};
use tenlane::{Context, DType, SharedTensor};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Worker processes [default: one for each CPU]
    #[arg(long)]
    workers: Option<NonZero<usize>>,
    /// Threads in each worker
    #[arg(long, default_value = "1")]
    threads: NonZero<usize>,
    /// Have each worker print its time in each operation to standard error
    #[arg(long)]
    profile: bool,
}

impl Arguments {
    /// For a command that runs in one process unless it is given many jobs.
    #[cfg(feature = "text")]
    pub fn new(workers: Option<NonZero<usize>>, compute: &super::Compute) -> Self {
        Self {
            workers,
            threads: compute.threads.unwrap_or(NonZero::<usize>::MIN),
            profile: compute.profile,
        }
    }

    /// Starts the workers, but no more than there are `pieces` of work. Each gets `job`, by way of
    /// [`take_job`].
    pub fn spawn(&self, worker: WorkerBuilder, job: &[u8], pieces: usize) -> Result<Vec<Worker>> {
        let threads = self.threads.get();
        let cpus = available_parallelism().map_or(1, NonZero::get);
        let count = self.workers.map_or(cpus.div_ceil(threads), NonZero::get).min(pieces);
        let worker = worker.threads(threads).args([&[self.profile.into()], job].concat());
        (0..count).map(|_| Ok(worker.spawn()?)).collect()
    }
}

/// In a worker: does `work` on the job that its `args` hold.
pub fn take_job<T>(
    ctx: &Context,
    args: &[u8],
    work: fn(&Context, &[u8]) -> Result<T>,
) -> Result<T> {
    // `timeout` and service managers send this to every process. A worker that outlives its parent
    // removes their segments, and then exits.
    signal_hook::flag::register(SIGTERM, Arc::default())?;
    let (&profile, job) = args.split_first().context("the worker has no job")?;
    super::profiled(ctx, profile != 0, &format!("worker {}", std::process::id()), || work(ctx, job))
}

/// An atomic counter in shared memory. Each of its values goes to exactly one caller.
pub struct Counter(SharedTensor);

impl Counter {
    pub fn create(ctx: &Context, name: &str) -> Result<Self> {
        Ok(Self(ctx.create_shared(name, DType::I64, &[])?))
    }

    pub fn open(ctx: &Context, name: &str) -> Result<Self> {
        Ok(Self(ctx.open_shared(name)?))
    }

    /// The next number, unless all those below `end` are taken.
    pub fn take(&self, ctx: &Context, end: usize) -> Result<Option<usize>> {
        let number = ctx.atomic::<i64>(&self.0, 0).fetch_add(1)? as usize;
        Ok((number < end).then_some(number))
    }
}
