//! A loader's settings, and starting its workers.

use std::fmt::Display;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};
use std::{process, ptr};

use super::order::Sampler;
use super::{Consumer, Loader, Order, WorkerPool};
use crate::cause::describe;
use crate::ffi::{Argument, Owned, c_text, narrow, wide};
use crate::lockless::Thread;
use crate::shared::dataset::{LoaderWorker, Samples, Source, load_sample};
use crate::shared::futures::Request;
use crate::shared::slot::RawFields;
use crate::shared::{nanoseconds, stream};
use crate::{
    BoxError, Cancellation, Context, Error, ErrorKind, Field, Loadable, Result, Runtime, Timeout,
    sys,
};

impl Runtime {
    /// Returns a builder for a loader with this batch size.
    pub fn loader(&self, batch_size: usize) -> LoaderBuilder<'_> {
        let (options, cpus, replacements) = Default::default();
        LoaderBuilder {
            runtime: self,
            batch_size,
            options,
            threads: 1,
            cpus,
            replacements,
            timeout: -1,
            cancellation: None,
            sampler: None,
        }
    }
}

/// The settings of a new loader, from [`Runtime::loader`].
#[derive(Clone, Debug)]
#[must_use]
pub struct LoaderBuilder<'r> {
    runtime: &'r Runtime,
    batch_size: usize,
    options: sys::tl_loader_options,
    threads: usize,
    cpus: Vec<Vec<usize>>,
    replacements: usize,
    timeout: i64,
    cancellation: Option<Cancellation>,
    sampler: Option<Sampler>,
}

/// Marks a count that the user set to zero, which is an error. C would take zero for the default.
const EXPLICIT_ZERO: u32 = u32::MAX;

fn mark_zero(count: u32) -> u32 {
    if count == 0 { EXPLICIT_ZERO } else { count }
}

impl LoaderBuilder<'_> {
    setters! {
        options {
            /// The number of workers. With the default, none, the consumer's own thread loads.
            workers: usize,
            /// Decides the shuffling and the samples' random numbers. The default is 0.
            seed: u64,
            /// The maximum number of batches that are loaded ahead. The default is two for each worker.
            prefetch: usize => mark_zero,
            /// The maximum number of batches that the consumer holds at once. The default is two.
            held: usize => mark_zero,
            /// How many workers may die in one sample before its batch fails. The default is three.
            attempts: usize => mark_zero,
        }
        flags {
            /// Whether to visit the samples in an order that depends on the seed and the epoch.
            shuffle = TL_LOADER_SHUFFLE,
            /// Whether to leave out the last batch of an epoch, or of a stream's shard, if it is not full.
            drop_last = TL_LOADER_DROP_LAST,
            /// Whether to give every rank as many samples, by repeating the first few of the epoch.
            pad_shards = TL_LOADER_PAD_SHARDS,
            /// Whether a sample's tensors hold what an earlier one left, and not zeros. It saves time
            /// for a dataset that writes every element.
            no_zeroing = TL_LOADER_NO_ZEROING,
        }
    }

    /// Takes positions `rank`, `rank + world_size` and so on of each epoch's order. All ranks must
    /// use the same seed.
    pub fn shard(mut self, rank: usize, world_size: usize) -> Self {
        (self.options.rank, self.options.world_size) =
            (narrow(rank), mark_zero(narrow(world_size)));
        self
    }

    /// Takes each epoch's order from `order`, and not every sample once. It is called with the
    /// epoch when that starts, and with a context that is seeded from the loader's seed and the
    /// epoch alone. So all ranks get one order, and share it out, and a resumed run gets it again.
    #[doc(alias("sampler", "batch_sampler"))]
    pub fn order(
        mut self,
        order: impl Fn(&Context, u64) -> Result<Order, BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.sampler = Some(Sampler::new(Box::new(order)));
        self
    }

    /// The thread count of each worker's context. The default, which zero also gives, is one.
    pub fn worker_threads(mut self, threads: usize) -> Self {
        self.threads = threads;
        self
    }

    /// Binds each worker to one of these lists of CPUs, taking them in turn.
    pub fn worker_cpus(mut self, lists: &[&[usize]]) -> Self {
        self.cpus = lists.iter().map(|&cpus| cpus.into()).collect();
        self
    }

    /// How many worker processes, in all, to start in place of dead ones. The default is none.
    pub fn replacements(mut self, replacements: usize) -> Self {
        self.replacements = replacements;
        self
    }

    /// How long to wait for each batch. The default is for as long as a worker lives.
    pub fn timeout(mut self, timeout: impl Timeout) -> Self {
        self.timeout = nanoseconds(timeout);
        self
    }

    /// Lets `cancellation` end the wait for a batch. The workers do not watch it.
    pub fn cancellation(mut self, cancellation: &Cancellation) -> Self {
        self.cancellation = Some(cancellation.clone());
        self
    }

    /// Creates the loader, with worker threads that share `dataset`. Each has 8 MiB of stack. They
    /// are not started by `std::thread`, so a test does not capture what they print. Dropping the
    /// loader waits for the samples that they are loading.
    pub fn on_threads(&self, dataset: impl Loadable) -> Result<Loader> {
        let mut consumer = self.create(self.consumer_context()?, dataset)?;
        for cpus in self.cpus_of_each_worker() {
            let ctx = self.runtime.context().threads(self.threads).cpus(cpus).build()?;
            let worker = LoaderWorker::join(&ctx, &consumer.pool.name)?;
            let source = consumer.pool.source.clone();
            consumer.pool.threads.push(Thread::spawn(c"loader", move || {
                drop(match ctx.pin_beside_workers() {
                    Ok(()) => worker.run(&ctx, &source),
                    Err(error) => worker.run(&ctx, &Err(error.to_string())),
                });
            })?);
        }
        Loader::new(consumer, self.timeout)
    }

    /// Creates the loader, with workers that are processes. This process and each worker call
    /// `constructor` with `args`, and the program must [`serve`](crate::worker::serve) it.
    pub fn on_processes<F, D, E>(&self, constructor: F, args: impl AsRef<[u8]>) -> Result<Loader>
    where
        F: Fn(&Context, &[u8]) -> Result<D, E> + 'static,
        D: Loadable,
        E: Display,
    {
        let ctx = self.consumer_context()?;
        let failed = |error| Error::new(ErrorKind::WorkerFailed, format!("dataset: {error}"));
        let dataset = constructor(&ctx, args.as_ref()).map_err(describe).map_err(failed)?;
        let mut consumer = self.create(ctx, dataset)?;
        let worker = self.runtime.worker(constructor).args(args).threads(self.threads);
        let worker = worker.for_loader(&consumer.pool.name);
        for cpus in self.cpus_of_each_worker() {
            let start = worker.clone().cpus(cpus).into_starter();
            consumer.pool.processes.push((start(self.runtime)?, Box::new(start)));
            consumer.pool.replacements = self.replacements;
        }
        Loader::new(consumer, self.timeout)
    }

    fn cpus_of_each_worker(&self) -> impl Iterator<Item = &[usize]> {
        let lists = self.cpus.iter().map(Vec::as_slice).cycle().chain(std::iter::repeat(&[][..]));
        lists.take(self.options.workers as usize)
    }

    fn consumer_context(&self) -> Result<Context> {
        let threads = if self.options.workers == 0 { self.threads } else { 1 };
        self.runtime.context().threads(threads).build()
    }

    fn check_counts(&self) -> Result<()> {
        let sys::tl_loader_options { prefetch, held, attempts, world_size, .. } = self.options;
        let counts = [
            ("prefetch", prefetch),
            ("held", held),
            ("attempts", attempts),
            ("world_size", world_size),
        ];
        if let Some((name, _)) = counts.into_iter().find(|&(_, count)| count == EXPLICIT_ZERO) {
            return Err(Error::new(
                ErrorKind::Argument,
                format!("loader: {name} must be at least 1"),
            ));
        }
        Ok(())
    }

    fn create(&self, ctx: Context, dataset: impl Loadable) -> Result<Consumer> {
        self.check_counts()?;
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
        let name = format!("loader-{}-{:x}-{now:x}", process::id(), ctx.as_raw().addr());
        let samples = dataset.into_samples();
        let (is_stream, (count, fields)) = match &samples {
            Samples::Indexed(dataset) => (false, (dataset.count(), dataset.fields())),
            Samples::Streamed(stream) => (true, stream.shards_and_fields()),
        };
        let source = Arc::new(Source::Ok(samples));
        let (mut options, stream) = (self.options, stream::callbacks(&source));
        let pad_values: Vec<_> = fields.iter().map(Field::pad_value).collect();
        options.pad_values = pad_values.as_ptr();
        if let Some(sampler) = &self.sampler {
            sampler.set_in(&mut options);
        }
        if options.workers == 0 && is_stream {
            options.stream = &stream;
        } else if options.workers == 0 {
            options.load = Some(load_sample);
            options.user = stream.user;
        }
        let (text, raw, size) = (c_text(&name)?, RawFields::new(&fields)?, narrow(self.batch_size));
        let mut handle = ptr::null_mut();
        // SAFETY: the pool keeps the source and the sampler alive until after the handle, which we
        // own, is destroyed. C copies the rest.
        let handle = unsafe {
            let (c, text, raw, length) = (ctx.as_raw(), text.as_ptr(), (&raw).to_c(), fields.len());
            let (shards, samples, out) = (narrow(count), wide(count), &mut handle);
            ctx.check(if is_stream {
                sys::tl_loader_create_stream(c, text, raw, length, shards, size, &options, out)
            } else {
                sys::tl_loader_create(c, text, raw, length, samples, size, &options, out)
            })?;
            Owned::from_raw(handle)
        };
        let pool = WorkerPool {
            ctx,
            name,
            source,
            _sampler: self.sampler.clone(),
            threads: Vec::new(),
            processes: Vec::new(),
            replacements: 0,
        };
        Ok(Consumer {
            request: Request::None,
            before_request: None,
            is_started: false,
            handle,
            pool,
            cancellation: self.cancellation.clone(),
        })
    }
}
