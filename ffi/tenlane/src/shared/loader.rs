//! A data loader: batches in order, collated by any number of workers into shared slots.

use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};
use std::{mem, process, ptr, slice};

use super::dataset::{LoaderWorker, Source, load_sample};
use super::slot::{HeldSlot, RawFields, held_slot};
use super::{Dataset, Timeout, nanoseconds};
use crate::cause::describe;
use crate::ffi::{Argument, Owned, c_text, narrow, wide};
use crate::lockless::Thread;
use crate::worker::Worker;
use crate::{Context, Error, ErrorKind, Result, Runtime, sys};

handles!(tl_loader => tl_loader_destroy);

/// Batches of a [`Dataset`], in order. They are the same bits for any number of workers, be they
/// threads or processes. A killed worker's batch goes to another.
///
/// ```
/// # use tenlane::*;
/// struct Squares;
///
/// impl Dataset for Squares {
///     fn count(&self) -> usize {
///         5
///     }
///     fn fields(&self) -> Vec<Field> {
///         vec![Field::new("square", DType::I64, &[])]
///     }
///     fn load(&self, ctx: &Context, _: u64, index: usize, sample: &mut Slot) -> Result<(), BoxError> {
///         Ok(ctx.fill(index * index, &mut sample.get_mut("square")?)?)
///     }
/// }
///
/// let mut loader = Runtime::isolated()?.loader(2).workers(2).on_threads(Squares)?;
/// let mut squares = Vec::new();
/// for batch in loader.epoch(0) {
///     squares.push(batch?.slice::<i64>("square")?.to_vec());
/// }
/// assert_eq!(squares, [vec![0, 1], vec![4, 9], vec![16]]);
/// # Ok::<(), Error>(())
/// ```
pub struct Loader {
    // Fields drop in order. Destroying the handle stops the workers, so it precedes the pool that
    // joins them.
    handle: Owned<sys::tl_loader>,
    pool: WorkerPool,
    timeout: i64,
}

/// How long a dropped loader waits for its worker processes to exit, before it kills them.
const EXIT_GRACE: Duration = Duration::from_secs(2);

type Starter = Box<dyn Fn(&Runtime) -> Result<Worker> + Send>;

/// A loader's workers, and what they need.
struct WorkerPool {
    ctx: Context,
    name: String,
    /// The dataset, which the consumer uses if there are no workers. It also holds the segments
    /// that worker processes open by name.
    source: Arc<Source>,
    threads: Vec<Thread>,
    processes: Vec<(Worker, Starter)>,
    replacements: usize,
}

impl WorkerPool {
    /// Restarts each process that has ended, or `all` of them, while replacements remain.
    fn replace_dead(&mut self, all: bool) -> Result<()> {
        for (process, start) in &mut self.processes {
            if self.replacements > 0 && !process.is_inherited() && (all || process.is_finished()) {
                self.replacements -= 1;
                *process = start(self.ctx.runtime())?;
            }
        }
        Ok(())
    }
}

impl Drop for WorkerPool {
    fn drop(&mut self) {
        // A process that ends by itself closes its segments. One that is stuck gets killed.
        let deadline = Instant::now() + EXIT_GRACE;
        for (mut process, _) in self.processes.drain(..) {
            process.wait(deadline.saturating_duration_since(Instant::now()));
        }
        self.threads.clear();
    }
}

impl Loader {
    /// The batches of an epoch, whose number decides the shuffling and the samples' random numbers.
    /// What was left of the last epoch is dropped.
    pub fn epoch(&mut self, epoch: u64) -> Epoch<'_> {
        let started = call!(&self.pool.ctx, tl_loader_start_epoch(&mut self.handle, epoch));
        Epoch { loader: Some(self), not_started: started.err(), out_of_memory: false }
    }

    /// The number of batches in each epoch.
    pub fn batch_count(&self) -> usize {
        c!(tl_loader_batch_count(&self.handle)) as usize
    }

    /// The ids of the worker processes. A dead one is listed until it is replaced.
    pub fn process_ids(&self) -> Vec<u32> {
        self.pool.processes.iter().map(|(process, _)| process.id()).collect()
    }

    /// Unlinks the segment if no more workers will join. An unnamed segment cannot be left behind,
    /// however its holders end.
    fn drop_name(self) -> Result<Self> {
        let WorkerPool { ctx, name, threads, processes, replacements, .. } = &self.pool;
        if threads.len() + processes.len() > 0 && *replacements == 0 {
            ctx.unlink_shared(name)?;
        }
        Ok(self)
    }

    fn next(&mut self) -> Result<Batch> {
        self.pool.replace_dead(false)?;
        loop {
            let ctx = &self.pool.ctx;
            match create!(ctx, tl_loader_next(&mut self.handle, self.timeout)) {
                Err(error) if error.kind() == ErrorKind::PeerDied && self.pool.replacements > 0 => {
                    self.pool.replace_dead(true)?;
                }
                slot => return HeldSlot::new(ctx, slot?).map(Batch),
            }
        }
    }
}

impl fmt::Debug for Loader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loader").field("name", &self.pool.name).finish_non_exhaustive()
    }
}

/// The batches of one epoch, from [`Loader::epoch`].
///
/// [`WorkerFailed`](ErrorKind::WorkerFailed) replaces a batch if one of its samples returned an
/// error, panicked or kept killing its workers. After a [`Timeout`](ErrorKind::Timeout), the next
/// item retries the same batch. So it does after a [`Memory`](ErrorKind::Memory) error, unless that
/// happens twice in a row. Any other error, such as the loss of every worker, is the last item.
#[derive(Debug)]
#[must_use]
pub struct Epoch<'a> {
    loader: Option<&'a mut Loader>,
    not_started: Option<Error>,
    /// The previous item was a `Memory` error.
    out_of_memory: bool,
}

impl Iterator for Epoch<'_> {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Result<Batch>> {
        let loader = self.loader.as_mut()?;
        let item = self.not_started.take().map_or_else(|| loader.next(), Err);
        let kind = item.as_ref().map_err(Error::kind);
        let was_out_of_memory =
            mem::replace(&mut self.out_of_memory, matches!(kind, Err(ErrorKind::Memory)));
        match kind {
            Err(ErrorKind::Memory) if !was_out_of_memory => Some(item),
            Ok(_) | Err(ErrorKind::WorkerFailed | ErrorKind::Timeout) => Some(item),
            Err(kind) => {
                self.loader = None;
                (kind != ErrorKind::Closed).then_some(item)
            }
        }
    }
}

held_slot! {
    /// A loader's [`Slot`](crate::Slot) of samples. Dropping it lets a worker fill it again.
    Batch
}

impl Batch {
    /// The dataset index of each sample.
    pub fn indices(&self) -> &[usize] {
        let slot = &self.0.handle;
        let (first, count) = (c!(tl_slot_indices(slot)), c!(tl_slot_sample_count(slot)));
        // SAFETY: the array lives as the slot does, and its 64-bit indices are not negative.
        unsafe { slice::from_raw_parts(first.cast(), count) }
    }
}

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
            /// Whether to leave out an epoch's last batch if it is not full.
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

    /// Creates the loader, with worker threads that share `dataset`. Each has 8 MiB of stack. They
    /// are not started by `std::thread`, so a test does not capture what they print. Dropping the
    /// loader waits for the samples that they are loading.
    pub fn on_threads(&self, dataset: impl Dataset) -> Result<Loader> {
        let mut loader = self.create(self.consumer_context()?, dataset)?;
        for cpus in self.cpus_of_each_worker() {
            let ctx = self.runtime.context().threads(self.threads).cpus(cpus).build()?;
            let worker = LoaderWorker::join(&ctx, &loader.pool.name)?;
            let source = loader.pool.source.clone();
            loader.pool.threads.push(Thread::spawn(c"loader", move || {
                drop(match ctx.pin_beside_workers() {
                    Ok(()) => worker.run(&ctx, &source),
                    Err(error) => worker.run(&ctx, &Err(error.to_string())),
                });
            })?);
        }
        loader.drop_name()
    }

    /// Creates the loader, with workers that are processes. This process and each worker call
    /// `constructor` with `args`, and the program must [`serve`](crate::worker::serve) it.
    pub fn on_processes<F, D, E>(&self, constructor: F, args: impl AsRef<[u8]>) -> Result<Loader>
    where
        F: Fn(&Context, &[u8]) -> Result<D, E> + 'static,
        D: Dataset,
        E: Display,
    {
        let ctx = self.consumer_context()?;
        let failed = |error| Error::new(ErrorKind::WorkerFailed, format!("dataset: {error}"));
        let dataset = constructor(&ctx, args.as_ref()).map_err(describe).map_err(failed)?;
        let mut loader = self.create(ctx, dataset)?;
        let worker = self.runtime.worker(constructor).args(args).threads(self.threads);
        let worker = worker.for_loader(&loader.pool.name);
        for cpus in self.cpus_of_each_worker() {
            let start = worker.clone().cpus(cpus).into_starter();
            loader.pool.processes.push((start(self.runtime)?, Box::new(start)));
            loader.pool.replacements = self.replacements;
        }
        loader.drop_name()
    }

    fn cpus_of_each_worker(&self) -> impl Iterator<Item = &[usize]> {
        let lists = self.cpus.iter().map(Vec::as_slice).cycle().chain(std::iter::repeat(&[][..]));
        lists.take(self.options.workers as usize)
    }

    fn consumer_context(&self) -> Result<Context> {
        let threads = if self.options.workers == 0 { self.threads } else { 1 };
        self.runtime.context().threads(threads).build()
    }

    fn create(&self, ctx: Context, dataset: impl Dataset) -> Result<Loader> {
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
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
        let name = format!("loader-{}-{:x}-{now:x}", process::id(), ctx.as_raw().addr());
        let (fields, samples) = (dataset.fields(), wide(dataset.count()));
        let source = Arc::new(Source::Ok(Box::new(dataset)));
        let mut options = self.options;
        if options.workers == 0 {
            options.load = Some(load_sample);
            options.user = Arc::as_ptr(&source).cast_mut().cast();
        }
        let (text, raw, size) = (c_text(&name)?, RawFields::new(&fields)?, narrow(self.batch_size));
        let mut handle = ptr::null_mut();
        // SAFETY: the pool keeps the source alive until after the handle, which we own, is
        // destroyed.
        let handle = unsafe {
            let (text, raw, count) = (text.as_ptr(), (&raw).to_c(), fields.len());
            let out = &mut handle;
            ctx.check(sys::tl_loader_create(
                ctx.as_raw(),
                text,
                raw,
                count,
                samples,
                size,
                &options,
                out,
            ))?;
            Owned::from_raw(handle)
        };
        let pool = WorkerPool {
            ctx,
            name,
            source,
            threads: Vec::new(),
            processes: Vec::new(),
            replacements: 0,
        };
        Ok(Loader { handle, pool, timeout: self.timeout })
    }
}
