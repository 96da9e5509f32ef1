//! Datasets of unknown length, and how a loader's workers read them.

use std::ffi::c_void;
use std::ptr;

use super::dataset::{IntoSamples, Samples, Source, call_back};
use crate::cause::caught;
use crate::{BoxError, Context, Field, Loadable, Result, Slot, sys};

/// The items of one shard, from [`IterableDataset::open`].
pub type Items<'a, T> = Box<dyn Iterator<Item = Result<T, BoxError>> + Send + 'a>;

/// A stream of samples whose number is not known, for a [`Loader`](crate::Loader), which takes it
/// as [`Streamed`]. Its shards give a batch each in turn, and each stays with one worker.
pub trait IterableDataset: Send + Sync + 'static {
    /// What is read for a sample, such as a line of a file.
    type Item: Send;

    /// How many shards each rank reads at once, which is also the most workers that it keeps busy.
    /// The batches depend on this, and not on the workers.
    fn shards(&self) -> usize;

    /// The tensors of one sample.
    fn fields(&self) -> Vec<Field>;

    /// The items of a shard, which must be the same each time for the same epoch. After a worker's
    /// death or a [`seek`](crate::Loader::seek), the loader opens it again and skips some, so leave
    /// the costly work to [`load`](Self::load).
    ///
    /// `ctx` is seeded from the loader's seed and the epoch, and so is the same for all shards. An
    /// error or a panic, here or in the iterator, fails a batch and ends the shard for this epoch.
    fn open(&self, ctx: &Context, shard: &mut Shard) -> Result<Items<'_, Self::Item>, BoxError>;

    /// Writes an item into `sample`, as [`Dataset::load`](crate::Dataset::load) does. A failure
    /// costs only its batch.
    fn load(&self, ctx: &Context, item: Self::Item, sample: &mut Slot) -> Result<(), BoxError>;
}

/// The part of an [`IterableDataset`] to open. Its item `i` has the index `i * count + index`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Shard {
    /// The epoch to read.
    pub epoch: u64,
    /// Which part it is, below `count`.
    pub index: usize,
    /// The number of parts on all ranks together, among which each item must occur once.
    pub count: usize,
    /// How many of its first items are not needed. The loader reads past them.
    pub unneeded: usize,
    /// A dataset that can seek sets this to how many of those it has skipped itself.
    pub skipped: usize,
}

/// An [`IterableDataset`], as a loader takes it.
#[derive(Clone, Debug)]
#[expect(clippy::exhaustive_structs, reason = "a wrapper, which users build")]
pub struct Streamed<D>(pub D);

impl<D: IterableDataset> Loadable for Streamed<D> {}
impl<D: IterableDataset> IntoSamples for Streamed<D> {
    fn into_samples(self) -> Samples {
        Samples::Streamed(Box::new(self.0))
    }
}

/// An [`IterableDataset`] of any item.
pub(crate) trait AnyStream: Send + Sync {
    fn shards_and_fields(&self) -> (usize, Vec<Field>);
    fn reader(&self, ctx: &Context, shard: &mut Shard) -> Result<BoxReader<'_>, BoxError>;
}

pub(crate) trait AnyReader: Send {
    /// Returns whether there was another item.
    fn advance(&mut self) -> Result<bool, BoxError>;
    fn load(&mut self, ctx: &Context, sample: &mut Slot) -> Result<(), BoxError>;
}

type BoxReader<'a> = Box<dyn AnyReader + 'a>;

struct Reader<'a, D: IterableDataset> {
    dataset: &'a D,
    items: Items<'a, D::Item>,
    item: Option<D::Item>,
}

impl<D: IterableDataset> AnyStream for D {
    fn shards_and_fields(&self) -> (usize, Vec<Field>) {
        (self.shards(), self.fields())
    }

    fn reader(&self, ctx: &Context, shard: &mut Shard) -> Result<BoxReader<'_>, BoxError> {
        Ok(Box::new(Reader { dataset: self, items: self.open(ctx, shard)?, item: None }))
    }
}

impl<D: IterableDataset> AnyReader for Reader<'_, D> {
    fn advance(&mut self) -> Result<bool, BoxError> {
        self.item = self.items.next().transpose()?;
        Ok(self.item.is_some())
    }

    fn load(&mut self, ctx: &Context, sample: &mut Slot) -> Result<(), BoxError> {
        self.dataset.load(ctx, self.item.take().ok_or("no item was read")?, sample)
    }
}

/// C's callbacks for `source`, which must outlive every reader that they open.
pub(super) fn callbacks(source: &Source) -> sys::tl_stream {
    sys::tl_stream {
        open: Some(open),
        next: Some(next),
        load: Some(load),
        close: Some(close),
        user: ptr::from_ref(source).cast_mut().cast(),
        ..Default::default()
    }
}

unsafe extern "C" fn open(
    user: *mut c_void,
    ctx: *mut sys::tl_context,
    raw: *mut sys::tl_shard,
    error: *mut sys::tl_error,
) -> sys::tl_status {
    // SAFETY: `user` is the source, which outlives the reader. `raw` is lent until this returns.
    unsafe {
        call_back(ctx, error, |ctx| {
            let source = (*user.cast::<Source>()).as_ref().map_err(String::as_str)?;
            let Samples::Streamed(stream) = source else { return Err("it is no stream".into()) };
            let raw = &mut *raw;
            let [index, count, unneeded] = [raw.index, raw.count, raw.unneeded].map(|n| n as usize);
            let mut shard = Shard { epoch: raw.epoch, index, count, unneeded, skipped: 0 };
            raw.reader = Box::into_raw(Box::new(stream.reader(ctx, &mut shard)?)).cast();
            raw.skipped = shard.skipped as u64;
            Ok(())
        })
    }
}

unsafe extern "C" fn next(
    reader: *mut c_void,
    ctx: *mut sys::tl_context,
    ended: *mut bool,
    error: *mut sys::tl_error,
) -> sys::tl_status {
    // SAFETY: the reader is from `open`, and one thread at a time uses it. `ended` is lent.
    unsafe {
        call_back(ctx, error, |_| {
            *ended = !(*reader.cast::<BoxReader>()).advance()?;
            Ok(())
        })
    }
}

unsafe extern "C" fn load(
    reader: *mut c_void,
    ctx: *mut sys::tl_context,
    _: u64,
    _: i64,
    sample: *mut sys::tl_slot,
    error: *mut sys::tl_error,
) -> sys::tl_status {
    // SAFETY: as in `next`. The dataset gets a reference to the sample that ends with this call.
    unsafe {
        call_back(ctx, error, |ctx| {
            let mut entries = Slot::entries(ctx, sample)?;
            (*reader.cast::<BoxReader>()).load(ctx, Slot::new_mut(&mut entries))
        })
    }
}

unsafe extern "C" fn close(reader: *mut c_void) {
    // SAFETY: the reader is from `open`, and C closes it once.
    let reader = unsafe { Box::from_raw(reader.cast::<BoxReader>()) };
    // A destructor's panic must not unwind into C, and has no batch to fail.
    let _ = caught(|| {
        drop(reader);
        Ok(())
    });
}
