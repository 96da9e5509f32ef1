//! A data loader: batches in order, collated by any number of workers into shared slots.

mod builder;
mod order;
mod position;

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, mem, slice};

pub use builder::LoaderBuilder;
pub use order::Order;
pub use position::LoaderPosition;

use self::order::Sampler;
use super::dataset::Source;
use super::futures::{Lender, Request};
use super::slot::{HeldSlot, held_slot};
use crate::ffi::{Owned, c_text};
use crate::lockless::Thread;
use crate::worker::Worker;
use crate::{Cancellation, Context, Error, ErrorKind, Result, Runtime, sys};

handles!(tl_loader => tl_loader_destroy);

/// Batches of a [`Dataset`](crate::Dataset) or an [`IterableDataset`](crate::IterableDataset), in order.
/// They are the same bits for any number of workers, be they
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
    consumer: Lender,
    name: String,
    batch_count: usize,
    timeout: i64,
}

/// The part of a loader that gets batches.
pub(super) struct Consumer {
    pub(super) request: Request,
    /// Where the loader was before it fetched the request's batch.
    before_request: Option<LoaderPosition>,
    is_started: bool,
    // Fields drop in order. Destroying the handle stops the workers, so it precedes the pool that
    // joins them.
    handle: Owned<sys::tl_loader>,
    pool: WorkerPool,
    cancellation: Option<Cancellation>,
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
    _sampler: Option<Sampler>,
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
        self.batches(|consumer| consumer.start(epoch))
    }

    /// The same from batch `batch` on, with the same contents. None before it is loaded.
    pub fn epoch_from(&mut self, epoch: u64, batch: u64) -> Epoch<'_> {
        self.batches(|consumer| {
            call!(&consumer.pool.ctx, tl_loader_start_epoch_at(&mut consumer.handle, epoch, batch))
                .map(|()| consumer.note_start())
        })
    }

    /// The rest of `epoch` if the loader's [position](Self::position) is in it, and otherwise all
    /// of it. After a [`seek`](Self::seek), a loop over the epochs calls this.
    pub fn resume_epoch(&mut self, epoch: u64) -> Epoch<'_> {
        self.batches(|consumer| {
            let is_inside = consumer.is_started && consumer.position()?.epoch() == epoch;
            if is_inside { Ok(()) } else { consumer.start(epoch) }
        })
    }

    /// The batch that comes next. Those that were loaded ahead do not count.
    #[doc(alias = "state_dict")]
    pub fn position(&self) -> Result<LoaderPosition> {
        self.consumer.recall()?.position()
    }

    /// Returns to a position, from where [`resume_epoch`](Self::resume_epoch) goes on. It fails,
    /// and changes nothing, if the position's loader had settings that give other batches.
    #[doc(alias = "load_state_dict")]
    pub fn seek(&mut self, position: &LoaderPosition) -> Result<()> {
        self.reposition(|consumer| {
            call!(&consumer.pool.ctx, tl_loader_seek(&mut consumer.handle, position))
                .map(|()| consumer.note_start())
        })
    }

    fn reposition(&mut self, step: impl FnOnce(&mut Consumer) -> Result<()>) -> Result<()> {
        let mut consumer = self.consumer.recall()?;
        step(&mut consumer)?;
        self.batch_count = consumer.batch_count();
        Ok(())
    }

    fn batches(&mut self, start: impl FnOnce(&mut Consumer) -> Result<()>) -> Epoch<'_> {
        let started = self.reposition(start);
        Epoch { loader: self, is_over: false, not_started: started.err(), last_error: None }
    }

    /// The number of batches in the epoch. It is 0 where that is not known: for a stream, and
    /// before the first epoch of an [`order`](LoaderBuilder::order).
    pub fn batch_count(&self) -> usize {
        self.batch_count
    }

    /// The ids of the worker processes. A dead one is listed until it is replaced.
    pub fn process_ids(&self) -> Vec<u32> {
        let Ok(consumer) = self.consumer.recall() else { return Vec::new() };
        consumer.pool.processes.iter().map(|(process, _)| process.id()).collect()
    }

    /// Unlinks the segment if no more workers will join. An unnamed segment cannot be left behind,
    /// however its holders end.
    fn new(consumer: Consumer, timeout: i64) -> Result<Self> {
        let WorkerPool { ctx, name, .. } = &consumer.pool;
        if consumer.only_waits() {
            ctx.unlink_shared(name)?;
        }
        ctx.set_cancellation(consumer.cancellation.as_ref())?;
        let (name, interrupt) = (name.clone(), Cancellation::new(ctx)?);
        let batch_count = consumer.batch_count();
        Ok(Self { consumer: Lender::new(consumer, interrupt), name, batch_count, timeout })
    }

    fn next(&mut self) -> Result<Batch> {
        let mut consumer = self.consumer.recall()?;
        consumer.request.salvage().unwrap_or_else(|| consumer.fetch(self.timeout))
    }
}

impl Consumer {
    fn start(&mut self, epoch: u64) -> Result<()> {
        call!(&self.pool.ctx, tl_loader_start_epoch(&mut self.handle, epoch))
            .map(|()| self.note_start())
    }

    fn batch_count(&self) -> usize {
        c!(tl_loader_batch_count(&self.handle)).try_into().unwrap_or(0)
    }

    fn note_start(&mut self) {
        (self.request, self.is_started) = (Request::None, true);
    }

    fn position(&mut self) -> Result<LoaderPosition> {
        if let Some(before) = self.before_request.filter(|_| self.request.has_used_a_batch()) {
            return Ok(before);
        }
        let mut position = LoaderPosition::from_raw(Default::default());
        call!(&self.pool.ctx, tl_loader_tell(&mut self.handle, &mut position)).map(|()| position)
    }

    /// Whether fetching a batch neither loads it nor starts a worker.
    pub(super) fn only_waits(&self) -> bool {
        let WorkerPool { threads, processes, replacements, .. } = &self.pool;
        threads.len() + processes.len() > 0 && *replacements == 0
    }

    pub(super) fn fetch(&mut self, timeout: i64) -> Result<Batch> {
        self.pool.replace_dead(false)?;
        loop {
            let ctx = &self.pool.ctx;
            match create!(ctx, tl_loader_next(&mut self.handle, timeout)) {
                Err(error) if error.kind() == ErrorKind::PeerDied && self.pool.replacements > 0 => {
                    self.pool.replace_dead(true)?;
                }
                slot => return HeldSlot::new(ctx, slot?).map(Batch),
            }
        }
    }

    /// Fetches with no timeout, and with `interrupt` in place of the loader's cancellation.
    pub(super) fn fetch_unless(&mut self, interrupt: &Cancellation) -> Result<Batch> {
        self.before_request = Some(self.position()?);
        self.pool.ctx.set_cancellation(Some(interrupt))?;
        let item = self.fetch(-1);
        self.pool.ctx.set_cancellation(self.cancellation.as_ref()).and(item)
    }
}

impl fmt::Debug for Loader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loader").field("name", &self.name).finish_non_exhaustive()
    }
}

/// The batches of one epoch, from [`Loader::epoch`].
///
/// [`WorkerFailed`](ErrorKind::WorkerFailed) replaces a batch if one of its samples returned an
/// error, panicked or kept killing its workers. After a [`Timeout`](ErrorKind::Timeout), the next
/// item retries the same batch. So it does after [`Memory`](ErrorKind::Memory) or
/// [`Cancelled`](ErrorKind::Cancelled), unless that comes twice in a row. Any other error, such as
/// the loss of every worker or a full directory, is the last item, and
/// [`resume_epoch`](Loader::resume_epoch) then tries the same batch again. An epoch that
/// cannot start has only that error.
#[derive(Debug)]
#[must_use]
pub struct Epoch<'a> {
    loader: &'a mut Loader,
    is_over: bool,
    not_started: Option<Error>,
    /// The kind of the previous item, if it was an error.
    last_error: Option<ErrorKind>,
}

impl Epoch<'_> {
    /// The loader's [position](Loader::position), for a loop that calls `next` itself.
    pub fn position(&self) -> Result<LoaderPosition> {
        self.loader.position()
    }

    /// [`next`](Iterator::next) as a future, for any executor. If it is dropped, its batch goes to
    /// the next call. That is also how to end it: it ignores the loader's timeout and cancellation.
    ///
    /// The loader starts one thread to wait for its futures. With no workers, that thread loads.
    ///
    /// ```
    /// # use tenlane::*;
    /// async fn count_samples(loader: &mut Loader) -> Result<usize> {
    ///     let (mut epoch, mut samples) = (loader.epoch(0), 0);
    ///     while let Some(batch) = epoch.next_async().await {
    ///         samples += batch?.indices().len();
    ///     }
    ///     Ok(samples)
    /// }
    /// ```
    pub async fn next_async(&mut self) -> Option<Result<Batch>> {
        let loader = (!self.is_over).then_some(&mut *self.loader)?;
        if self.not_started.is_some() {
            return self.fail_to_start();
        }
        let item = loader.consumer.next().await;
        self.deliver(item)
    }

    /// Nothing follows the error, since the loader is still in its old epoch.
    fn fail_to_start(&mut self) -> Option<Result<Batch>> {
        self.is_over = true;
        self.not_started.take().map(Err)
    }

    /// Ends the epoch if `item` is its last.
    fn deliver(&mut self, item: Result<Batch>) -> Option<Result<Batch>> {
        let kind = item.as_ref().err().map(Error::kind);
        let is_repeated = mem::replace(&mut self.last_error, kind) == kind;
        match kind {
            Some(ErrorKind::Memory | ErrorKind::Cancelled) if !is_repeated => Some(item),
            None | Some(ErrorKind::WorkerFailed | ErrorKind::Timeout) => Some(item),
            Some(kind) => {
                self.is_over = true;
                (kind != ErrorKind::Closed).then_some(item)
            }
        }
    }
}

impl Iterator for Epoch<'_> {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Result<Batch>> {
        let loader = (!self.is_over).then_some(&mut *self.loader)?;
        if self.not_started.is_some() {
            return self.fail_to_start();
        }
        let item = loader.next();
        self.deliver(item)
    }
}

held_slot! {
    /// A loader's [`Slot`](crate::Slot) of samples. Dropping it lets a worker fill it again.
    Batch
}

impl Batch {
    /// The dataset index of each sample.
    pub fn indices(&self) -> &[usize] {
        let slot = &*self.0.handle;
        let (first, count) = (c!(tl_slot_indices(slot)), c!(tl_slot_sample_count(slot)));
        // SAFETY: the array lives as the slot does, and its 64-bit indices are not negative.
        unsafe { slice::from_raw_parts(first.cast(), count) }
    }

    /// The length of each sample in a [padded](crate::Field::padded) or
    /// [packed](crate::Field::packed) field.
    pub fn lengths(&self, name: &str) -> Result<&[i64]> {
        self.numbers(name, c!(tl_slot_lengths(&*self.0.handle, &c_text(name)?)), 0)
    }

    /// The running sums of the [`lengths`](Self::lengths), from 0. Sample `i` of a packed field has
    /// the steps from `offsets[i]` up to `offsets[i + 1]`.
    #[doc(alias = "cu_seqlens")]
    pub fn offsets(&self, name: &str) -> Result<&[i64]> {
        self.numbers(name, c!(tl_slot_offsets(&*self.0.handle, &c_text(name)?)), 1)
    }

    /// `first` is this batch's array for the field, with `extra` more numbers than samples.
    fn numbers(&self, name: &str, first: *const i64, extra: usize) -> Result<&[i64]> {
        if first.is_null() {
            self.get(name)?;
            let message = format!("field {name:?} is neither padded nor packed");
            return Err(Error::new(ErrorKind::Argument, message));
        }
        // SAFETY: the array is in this process's own memory, and lives as the slot does.
        Ok(unsafe { slice::from_raw_parts(first, self.indices().len() + extra) })
    }
}
