//! Worker processes that divide a job by taking numbers from a shared counter.

use std::num::NonZero;
use std::thread::available_parallelism;

use anyhow::Result;
use tenlane::worker::{Worker, WorkerBuilder};
use tenlane::{Context, DType, SharedTensor};

#[derive(clap::Args)]
pub struct Arguments {
    /// Worker processes [default: one for each CPU]
    #[arg(long)]
    workers: Option<NonZero<usize>>,
    /// Threads in each worker
    #[arg(long, default_value = "1")]
    threads: NonZero<usize>,
}

impl Arguments {
    /// Starts the workers, but no more than there are `pieces` of work.
    pub fn spawn(&self, worker: WorkerBuilder, pieces: usize) -> Result<Vec<Worker>> {
        let threads = self.threads.get();
        let cpus = available_parallelism().map_or(1, NonZero::get);
        let count = self.workers.map_or(cpus.div_ceil(threads), NonZero::get).min(pieces);
        let worker = worker.threads(threads);
        (0..count).map(|_| Ok(worker.spawn()?)).collect()
    }
}

/// A number in shared memory that gives each of its values to one taker.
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
