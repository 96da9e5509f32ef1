//! Datasets, and how a loader's workers call them.

use std::ffi::{c_char, c_void};
use std::mem::ManuallyDrop;
use std::ptr;
use std::sync::Arc;

use super::{Field, SharedName, Slot};
use crate::cause::{as_note, caught, chain};
use crate::ffi::Owned;
use crate::{Context, Result, sys};

/// Any error. `?` converts every error type to it, and `into` converts a string.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Numbered samples of the same fields, for a [`Loader`](crate::Loader).
pub trait Dataset: Send + Sync + 'static {
    /// The number of samples.
    fn count(&self) -> usize;

    /// The tensors of one sample. In a batch, each has an extra leading axis.
    fn fields(&self) -> Vec<Field>;

    /// Writes sample `index` into `sample`, which is a zeroed row of the batch.
    ///
    /// `ctx` is the worker's own, and is seeded from the loader's seed, `epoch` and `index` alone.
    /// An error or a panic fails the batch, and reaches the consumer with `index`, its message and
    /// those of its sources.
    fn load(
        &self,
        ctx: &Context,
        epoch: u64,
        index: usize,
        sample: &mut Slot,
    ) -> Result<(), BoxError>;
}

macro_rules! pointers {
    ($($pointer:ty),*) => {$(
        impl<D: Dataset + ?Sized> Dataset for $pointer {
            fn count(&self) -> usize {
                D::count(self)
            }
            fn fields(&self) -> Vec<Field> {
                D::fields(self)
            }
            fn load(
                &self,
                ctx: &Context,
                epoch: u64,
                index: usize,
                sample: &mut Slot,
            ) -> Result<(), BoxError> {
                D::load(self, ctx, epoch, index, sample)
            }
        }
    )*};
}

pointers!(Box<D>, Arc<D>, &'static D);

/// What C's callback loads from: a dataset, or the reason why there is none.
pub(crate) type Source = Result<Box<dyn Dataset>, String>;

/// The callback of every loader. `user` is a [`Source`].
pub(super) unsafe extern "C" fn load_sample(
    user: *mut c_void,
    ctx: *mut sys::tl_context,
    epoch: u64,
    index: i64,
    sample: *mut sys::tl_slot,
    error: *mut sys::tl_error,
) -> sys::tl_status {
    // SAFETY: `user` outlives the call that calls back. The context and the sample are lent until
    // this returns, and the dataset gets references that last no longer.
    let load = || unsafe {
        let dataset = (*user.cast::<Source>()).as_ref().map_err(String::as_str)?;
        let ctx = ManuallyDrop::new(Context::from_raw(ctx));
        let mut entries = Slot::entries(&ctx, sample)?;
        dataset.load(&ctx, epoch, index as usize, Slot::new_mut(&mut entries))
    };
    let Err(cause) = caught(|| load().map_err(|error: BoxError| chain(&*error))) else {
        return sys::TL_OK;
    };
    // SAFETY: `error` is lent until this returns. Its message has room for a slot's error text.
    let message = unsafe { &mut (*error).message };
    for (place, byte) in message.iter_mut().zip(as_note(&cause).bytes().chain([0])) {
        *place = byte as c_char;
    }
    sys::TL_ERR_WORKER_FAILED
}

handles!(tl_worker => tl_worker_destroy);

/// A worker's side of a loader.
#[derive(Debug)]
pub struct LoaderWorker(Owned<sys::tl_worker>);

impl LoaderWorker {
    /// Joins the loader. From then on, the consumer waits for this worker and notices its death.
    pub(crate) fn join(ctx: &Context, loader: &str) -> Result<Self> {
        let name = SharedName::new(loader);
        create!(ctx, tl_worker_open(&name.text()?, &name)).map(Self)
    }

    /// Loads batches until the loader is dropped or its process dies.
    pub(crate) fn run(self, ctx: &Context, source: &Source) -> Result<()> {
        let (worker, user) = (self.0.0.as_ptr(), ptr::from_ref(source).cast_mut().cast());
        // SAFETY: the worker is ours, and the source outlives the call.
        ctx.check(unsafe { sys::tl_worker_run(ctx.as_raw(), worker, Some(load_sample), user, -1) })
    }
}
