//! Datasets, and how a loader's workers call them.

use std::ffi::{c_char, c_void};
use std::mem::ManuallyDrop;
use std::ptr;
use std::sync::Arc;

use super::stream::{self, AnyStream};
use super::{Field, SharedName, Slot};
use crate::cause::{as_note, caught, chain};
use crate::ffi::Owned;
use crate::{Context, ErrorKind, Result, sys};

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
    /// In an [`Order`](crate::Order), the sample's place stands for `index`, so that repeats differ.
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

/// What a [`Loader`](crate::Loader) takes: any [`Dataset`], or a [`Streamed`](crate::Streamed) one.
#[expect(private_bounds, reason = "sealed")]
#[diagnostic::on_unimplemented(
    note = "implement `Dataset`, or wrap an `IterableDataset` in `Streamed`"
)]
pub trait Loadable: IntoSamples {}

pub(crate) trait IntoSamples {
    fn into_samples(self) -> Samples;
}

impl<D: Dataset> Loadable for D {}
impl<D: Dataset> IntoSamples for D {
    fn into_samples(self) -> Samples {
        Samples::Indexed(Box::new(self))
    }
}

pub(crate) enum Samples {
    Indexed(Box<dyn Dataset>),
    Streamed(Box<dyn AnyStream>),
}

/// What C's callbacks load from, or the reason why there is nothing.
pub(crate) type Source = Result<Samples, String>;

/// Runs the body of a callback, and passes its error or panic to C.
///
/// # Safety
/// `ctx` and `error` are those that C lent to the callback.
pub(super) unsafe fn call_back(
    ctx: *mut sys::tl_context,
    error: *mut sys::tl_error,
    body: impl FnOnce(&Context) -> Result<(), BoxError>,
) -> sys::tl_status {
    // SAFETY: the context is lent until the callback returns, and `body` cannot keep the reference.
    let ctx = ManuallyDrop::new(unsafe { Context::from_raw(ctx) });
    let Err(cause) = caught(|| body(&ctx).map_err(|error| chain(&*error))) else {
        return sys::TL_OK;
    };
    // SAFETY: so is `error`. Its message has room for a slot's error text.
    let message = unsafe { &mut (*error).message };
    for (place, byte) in message.iter_mut().zip(as_note(&cause).bytes().chain([0])) {
        *place = byte as c_char;
    }
    sys::TL_ERR_WORKER_FAILED
}

/// The callback of every loader of a [`Dataset`]. `user` is a [`Source`].
pub(super) unsafe extern "C" fn load_sample(
    user: *mut c_void,
    ctx: *mut sys::tl_context,
    epoch: u64,
    index: i64,
    sample: *mut sys::tl_slot,
    error: *mut sys::tl_error,
) -> sys::tl_status {
    // SAFETY: `user` outlives the call that calls back. The sample is lent until this returns, and
    // the dataset gets a reference that lasts no longer.
    unsafe {
        call_back(ctx, error, |ctx| {
            let source = (*user.cast::<Source>()).as_ref().map_err(String::as_str)?;
            let Samples::Indexed(dataset) = source else { return Err("it is a stream".into()) };
            let mut entries = Slot::entries(ctx, sample)?;
            dataset.load(ctx, epoch, index as usize, Slot::new_mut(&mut entries))
        })
    }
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
        let (raw, stream) = (ctx.as_raw(), stream::callbacks(source));
        // SAFETY: the worker is ours, and the source outlives the call.
        let run_indexed =
            || ctx.check(unsafe { sys::tl_worker_run(raw, worker, Some(load_sample), user, -1) });
        // SAFETY: as above.
        let run_stream =
            || ctx.check(unsafe { sys::tl_worker_run_stream(raw, worker, &stream, -1) });
        match source {
            Ok(Samples::Indexed(_)) => run_indexed(),
            Ok(Samples::Streamed(_)) => run_stream(),
            // Only the loader knows which it is to report the cause to.
            Err(_) => match run_indexed() {
                Err(error) if error.kind() == ErrorKind::Argument => run_stream(),
                outcome => outcome,
            },
        }
    }
}
