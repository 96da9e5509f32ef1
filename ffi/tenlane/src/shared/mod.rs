//! Named shared memory: tensors and bundles here, and what is built on it in the other files.

/// Declares `open` for a type that wraps the handle of a shared structure.
macro_rules! open_by_name {
    ($function:ident) => {
        open_by_name!($function, Self);
    };
    ($function:ident, $wrap:expr) => {
        /// Opens the one that was created under this name.
        pub fn open<'n>(
            ctx: &$crate::Context,
            name: impl Into<$crate::SharedName<'n>>,
        ) -> $crate::Result<Self> {
            let name = name.into();
            create!(ctx, $function(&name.text()?, &name)).map($wrap)
        }
    };
}

mod atomic;
mod board;
mod builder;
mod cancellation;
mod dataset;
mod futures;
mod group;
mod housekeeping;
mod loader;
mod queue;
mod slot;
mod stream;
mod sync;
mod writable;

use std::cell::Cell;
use std::ffi::CString;
use std::marker::PhantomData;
use std::time::Duration;

pub use atomic::{Atomic, AtomicValue};
pub use board::{Board, Version};
pub use builder::BundleBuilder;
pub use cancellation::Cancellation;
pub use dataset::{BoxError, Dataset, Loadable};
pub(crate) use dataset::{LoaderWorker, Samples};
pub use group::{AllReduce, Group};
pub use housekeeping::{Namespaces, SegmentInfo, SegmentKind, SegmentState};
pub use loader::{Batch, Epoch, Loader, LoaderBuilder, LoaderPosition, Order};
pub use queue::{Delivery, Message, Queue, QueueCounts, QueueRole, Reservation};
pub use slot::{Field, Slot};
pub use stream::{Items, IterableDataset, Shard, Streamed};
pub use sync::{Barrier, Guard, Mutex, Semaphore, TensorGuard};
pub use writable::WritableBundle;

use crate::ffi::{c_text, set_flag};
use crate::{Bundle, Context, DType, Result, SharedTensor, TensorRef, sys};

/// How long to wait: a [`Duration`], of which zero tries once, or [`FOREVER`].
#[expect(private_bounds, reason = "sealed")]
pub trait Timeout: Copy + sealed::Timeout {}

impl Timeout for Duration {}
impl Timeout for Option<Duration> {}

mod sealed {
    use std::time::Duration;

    pub(crate) trait Timeout {
        fn duration(self) -> Option<Duration>;
    }

    impl Timeout for Duration {
        fn duration(self) -> Option<Duration> {
            Some(self)
        }
    }

    impl Timeout for Option<Duration> {
        fn duration(self) -> Option<Duration> {
            self
        }
    }
}

/// The [`Timeout`] that never runs out.
pub const FOREVER: Option<Duration> = None;

fn nanoseconds(timeout: impl Timeout) -> i64 {
    timeout.duration().and_then(|duration| duration.as_nanos().try_into().ok()).unwrap_or(-1)
}

/// The name of something shared, with how to create or open it. A `&str` is a name with the
/// defaults. A name is any text but the empty one, and never a path.
///
/// ```
/// # use tenlane::*;
/// # let ctx = Runtime::isolated()?.context().build()?;
/// let mut first = false;
/// let name = SharedName::new("totals").or_open().report_created(&mut first);
/// let totals = ctx.create_shared(name, DType::I64, &[4])?;
/// assert!(first);
/// assert!(ctx.open_shared(SharedName::new("totals").read_only())?.is_read_only());
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct SharedName<'a> {
    name: &'a str,
    options: sys::tl_shared_options,
    created: PhantomData<&'a Cell<bool>>,
}

arguments! {
    |name: &SharedName<'_>| -> *const sys::tl_shared_options { &name.options }
}

impl<'a> SharedName<'a> {
    /// The name, with the defaults.
    pub fn new(name: &'a str) -> Self {
        Self { name, options: Default::default(), created: PhantomData }
    }

    /// For creating: keeps the segment when its last holder is gone, until it is unlinked.
    pub fn persistent(self) -> Self {
        self.flag(sys::TL_SHARED_PERSISTENT)
    }

    /// For creating: if the name exists, opens that segment instead. It must have the requested
    /// kind, dtypes and shapes, and keeps its contents. Of any number of racing callers, exactly
    /// one creates, and the others wait for it.
    pub fn or_open(self) -> Self {
        self.flag(sys::TL_SHARED_OR_OPEN)
    }

    /// For creating: if the name exists, moves it to the new segment in one step. An opener gets
    /// the old segment or the new one, never neither. Those who hold the old one go on using it.
    ///
    /// ```
    /// # use tenlane::*;
    /// # let ctx = Runtime::isolated()?.context().build()?;
    /// let old = ctx.create_shared("table", DType::F32, &[2])?;
    /// let _new = ctx.create_shared(SharedName::new("table").replace(), DType::F32, &[3])?;
    /// assert_eq!(ctx.open_shared("table")?.shape(), [3]);
    /// assert_eq!(old.shape(), [2]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn replace(self) -> Self {
        self.flag(sys::TL_SHARED_REPLACE)
    }

    /// Makes a successful call set `created` to whether it created the segment.
    pub fn report_created(mut self, created: &'a mut bool) -> Self {
        self.options.created = created;
        self
    }

    /// For tensors and writable bundles: maps the elements so that this handle cannot write them.
    pub fn read_only(self) -> Self {
        self.flag(sys::TL_SHARED_READ_ONLY)
    }

    /// For queues: this handle's reserved slots are not zeroed, and hold what an earlier message
    /// left. It saves time for a producer that writes every element.
    pub fn no_zeroing(self) -> Self {
        self.flag(sys::TL_SHARED_NO_ZEROING)
    }

    /// For queues: this handle's pops report the queue's end only once every message is finished,
    /// even one that this handle or this thread popped. It is for threads or tasks that share a
    /// handle. One that pops while it holds a message would then wait for itself at the end.
    pub fn wait_for_held(self) -> Self {
        self.flag(sys::TL_SHARED_WAIT_FOR_HELD)
    }

    /// For creating a [`Board`]: the limit on the size of each later version's metadata. The
    /// default is twice the first's, plus 256 KiB, or an equal share of 4 MiB for over 16 copies.
    pub fn metadata_bytes(mut self, bytes: usize) -> Self {
        self.options.metadata_bytes = bytes as u64;
        self
    }

    /// For opening: waits for the name to appear. For creating: a timeout other than zero limits
    /// the wait for another caller that is creating the name.
    pub fn wait(mut self, timeout: impl Timeout) -> Self {
        self.options.timeout_ns = nanoseconds(timeout);
        self
    }

    fn flag(mut self, bit: u32) -> Self {
        set_flag(&mut self.options.flags, bit, true);
        self
    }

    pub(crate) fn text(&self) -> Result<CString> {
        c_text(self.name)
    }
}

impl<'a, T: AsRef<str> + ?Sized> From<&'a T> for SharedName<'a> {
    fn from(name: &'a T) -> Self {
        Self::new(name.as_ref())
    }
}

/// # Shared memory
///
/// A name and its memory last until the last holder is dropped or dies.
impl Context {
    /// Creates a row-major tensor of zeros under a name in the runtime's namespace.
    ///
    /// ```
    /// # use tenlane::*;
    /// # let ctx = Runtime::isolated()?.context().build()?;
    /// let mut weights = ctx.create_shared("weights", DType::F32, &[2])?;
    /// let elsewhere = ctx.open_shared("weights")?;
    /// ctx.fill(1.5, &mut weights)?;
    /// assert_eq!(ctx.to_vec::<f32>(&elsewhere)?, [1.5, 1.5]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn create_shared<'n>(
        &self,
        name: impl Into<SharedName<'n>>,
        dtype: DType,
        shape: &[usize],
    ) -> Result<SharedTensor> {
        let name = name.into();
        create!(self, tl_shared_create(&name.text()?, dtype, ..shape, &name)).map(SharedTensor::new)
    }

    /// Creates a shared copy of `x`. The name appears only once the copy is complete.
    #[doc(alias = "share_memory_")]
    pub fn share<'n>(
        &self,
        name: impl Into<SharedName<'n>>,
        x: &TensorRef,
    ) -> Result<SharedTensor> {
        let name = name.into();
        create!(self, tl_shared_create_from(&name.text()?, x, &name)).map(SharedTensor::new)
    }

    /// Opens a shared tensor, whose dtype and shape come from the segment.
    pub fn open_shared<'n>(&self, name: impl Into<SharedName<'n>>) -> Result<SharedTensor> {
        let name = name.into();
        create!(self, tl_shared_open(&name.text()?, &name)).map(SharedTensor::new)
    }

    /// Copies a bundle into one new segment, and returns that as [`open_bundle`](Self::open_bundle)
    /// would. Keep it for as long as others should find the name.
    pub fn share_bundle<'n>(
        &self,
        name: impl Into<SharedName<'n>>,
        bundle: &Bundle,
    ) -> Result<Bundle> {
        let name = name.into();
        Bundle::wrap(self, create!(self, tl_bundle_share(&name.text()?, bundle, &name))?)
    }

    /// Opens a shared bundle with no copy. Its tensors never change.
    pub fn open_bundle<'n>(&self, name: impl Into<SharedName<'n>>) -> Result<Bundle> {
        let name = name.into();
        Bundle::wrap(self, create!(self, tl_bundle_open(&name.text()?, &name))?)
    }

    /// Removes a name of any kind at once, so that it can be created again. Those who hold the
    /// segment go on using it.
    pub fn unlink_shared(&self, name: &str) -> Result<()> {
        call!(self, tl_shared_unlink(&c_text(name)?))
    }
}
