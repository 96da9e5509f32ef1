//! An epoch's order, as the user supplies it.

use std::ffi::c_void;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use crate::ffi::wide;
use crate::shared::dataset::call_back;
use crate::{BoxError, Context, Result, Tensor, sys};

/// The samples of an epoch, for [`LoaderBuilder::order`](crate::LoaderBuilder::order). There may be
/// any number, and they may repeat.
#[derive(Clone, Debug)]
#[doc(alias("Sampler", "WeightedRandomSampler", "BatchSampler"))]
pub struct Order {
    indices: Vec<i64>,
    batch_sizes: Option<Vec<i64>>,
}

impl Order {
    /// Samples that the loader shares among the ranks and cuts into batches, as it does its own.
    pub fn samples(indices: impl IntoIterator<Item = usize>) -> Self {
        Self { indices: indices.into_iter().map(wide).collect(), batch_sizes: None }
    }

    /// Whole batches, each of 1 to `batch_size` samples. The ranks take them in turn, `shuffle` and
    /// `pad_shards` apply to batches, and `drop_last` leaves as many for every rank.
    pub fn batches<B: IntoIterator<Item = usize>>(batches: impl IntoIterator<Item = B>) -> Self {
        let (mut indices, mut sizes) = (Vec::new(), Vec::new());
        for batch in batches {
            let before = indices.len();
            indices.extend(batch.into_iter().map(wide));
            sizes.push(wide(indices.len() - before));
        }
        Self { indices, batch_sizes: Some(sizes) }
    }
}

type Function = Box<dyn Fn(&Context, u64) -> Result<Order, BoxError> + Send + Sync>;

/// The user's function. Its panics are caught, so it leaves a builder as safe to unwind as it was.
#[derive(Clone)]
pub(super) struct Sampler(Arc<AssertUnwindSafe<Function>>);

impl Sampler {
    pub(super) fn new(function: Function) -> Self {
        Self(Arc::new(AssertUnwindSafe(function)))
    }

    /// A clone of this must outlive the loader that is created with `options`.
    pub(super) fn set_in(&self, options: &mut sys::tl_loader_options) {
        options.order = Some(give_order);
        options.order_user = Arc::as_ptr(&self.0).cast_mut().cast();
    }
}

impl fmt::Debug for Sampler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sampler").finish_non_exhaustive()
    }
}

unsafe extern "C" fn give_order(
    user: *mut c_void,
    ctx: *mut sys::tl_context,
    epoch: u64,
    indices: *mut *mut sys::tl_tensor,
    batch_sizes: *mut *mut sys::tl_tensor,
    error: *mut sys::tl_error,
) -> sys::tl_status {
    // SAFETY: `user` is the sampler's function, which outlives the loader. C lends the two places
    // until this returns, and owns what is stored in them.
    unsafe {
        call_back(ctx, error, |ctx| {
            let order = (*user.cast::<AssertUnwindSafe<Function>>()).0(ctx, epoch)?;
            let vector = |numbers: Vec<i64>| {
                ctx.tensor_from_vec(&[numbers.len()], numbers).map(Tensor::into_raw)
            };
            *indices = vector(order.indices)?;
            if let Some(sizes) = order.batch_sizes {
                *batch_sizes = vector(sizes)?;
            }
            Ok(())
        })
    }
}
