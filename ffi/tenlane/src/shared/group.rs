//! All-reduce, broadcast and all-gather among the processes of one machine.

use std::ptr;

use super::{SharedName, Timeout, nanoseconds};
use crate::ffi::{Concurrent, Item, Owned, narrow};
use crate::{Context, Result, Tensor, TensorRef, sys};

handles!(tl_group => tl_group_destroy);

codes! {
    /// How [`Group::all_reduce`] combines the ranks' elements.
    #[doc(alias = "ReduceOp")]
    AllReduce {
        /// `(x0 + x1) + x2` and so on. f16 and bf16 are summed in f32, and integers wrap.
        Sum = TL_REDUCE_SUM,
        /// That sum divided by the number of ranks, of floats only.
        #[doc(alias = "AVG")]
        Mean = TL_REDUCE_MEAN,
        /// The smallest. NaN propagates.
        Min = TL_REDUCE_MIN,
        /// The largest. NaN propagates.
        Max = TL_REDUCE_MAX,
    }
}

/// One rank of a named group of processes or threads, like `torch.distributed`'s process group.
/// Every rank makes the same calls in the same order, with the same dtypes and shapes.
///
/// ```
/// # use tenlane::*;
/// let runtime = Runtime::isolated()?;
/// let run = |rank: usize| {
///     let ctx = runtime.context().build()?;
///     let group = Group::create(&ctx, SharedName::new("job").or_open(), rank, 2)?;
///     let mut x = ctx.tensor(&[2], &[1.0f32, rank as f32])?;
///     group.all_reduce(&ctx, AllReduce::Sum, &mut [&mut x], FOREVER)?;
///     ctx.to_vec::<f32>(&x)
/// };
/// std::thread::scope(|scope| {
///     let other = scope.spawn(|| run(1));
///     assert_eq!(run(0)?, [2.0, 1.0]);
///     assert_eq!(other.join().unwrap()?, [2.0, 1.0]);
///     Ok::<(), Error>(())
/// })?;
/// # Ok::<(), Error>(())
/// ```
///
/// | error | cause | afterwards |
/// |---|---|---|
/// | `Timeout`, `Cancelled` | not every rank has made its call yet | nothing is written; call again |
/// | `Argument`, `DType`, `Shape` | the ranks disagree, or this rank's arguments are refused | nothing is written, and the group goes on |
/// | `WorkerFailed` | another rank's arguments are refused | the same |
/// | `PeerDied` | a rank died, dropped its handle, or stalled in the middle of a call | each element is as it was or final, and the group is broken for good |
///
/// A broken group gives up its name. To start again, drop the handles and then create and open as
/// before.
#[derive(Debug)]
#[doc(alias("ProcessGroup", "communicator"))]
pub struct Group(Owned<sys::tl_group>);

fn writable(tensors: &mut [&mut TensorRef]) -> Vec<*mut sys::tl_tensor> {
    tensors.iter_mut().map(|tensor| tensor.as_raw_mut()).collect()
}

impl Group {
    /// Creates a group of `size` ranks, as its rank `rank`. With [`SharedName::or_open`], every rank
    /// can call this, in any order.
    #[doc(alias = "init_process_group")]
    pub fn create<'n>(
        ctx: &Context,
        name: impl Into<SharedName<'n>>,
        rank: usize,
        size: usize,
    ) -> Result<Self> {
        let name = name.into();
        create!(ctx, tl_group_create(&name.text()?, narrow(rank), narrow(size), &name)).map(Self)
    }

    /// Opens a group as its rank `rank`, whose death the others notice from now on.
    pub fn open<'n>(ctx: &Context, name: impl Into<SharedName<'n>>, rank: usize) -> Result<Self> {
        let name = name.into();
        create!(ctx, tl_group_open(&name.text()?, narrow(rank), &name)).map(Self)
    }

    /// This handle's rank, from 0.
    pub fn rank(&self) -> usize {
        c!(tl_group_rank(&self.0)) as usize
    }

    /// The number of ranks.
    #[doc(alias = "world_size")]
    pub fn size(&self) -> usize {
        c!(tl_group_size(&self.0)) as usize
    }

    /// Replaces each tensor by its elementwise reduction over the ranks, in rank order. Every rank
    /// gets the same bits.
    #[doc(alias = "allreduce")]
    pub fn all_reduce(
        &self,
        ctx: &Context,
        op: AllReduce,
        tensors: &mut [&mut TensorRef],
        timeout: impl Timeout,
    ) -> Result<()> {
        let (group, raw, timeout) = (self.0.0.as_ptr(), writable(tensors), nanoseconds(timeout));
        // SAFETY: the tensors are borrowed for writing, and C lets one thread at a time use a group.
        ctx.check(unsafe {
            sys::tl_group_all_reduce(ctx.as_raw(), group, op as _, raw.as_ptr(), raw.len(), timeout)
        })
    }

    /// Copies the tensors of rank `root` to every other rank's.
    pub fn broadcast(
        &self,
        ctx: &Context,
        root: usize,
        tensors: &mut [&mut TensorRef],
        timeout: impl Timeout,
    ) -> Result<()> {
        let (group, raw, timeout) = (self.0.0.as_ptr(), writable(tensors), nanoseconds(timeout));
        let root = narrow(root);
        // SAFETY: as in `all_reduce`.
        ctx.check(unsafe {
            sys::tl_group_broadcast(ctx.as_raw(), group, root, raw.as_ptr(), raw.len(), timeout)
        })
    }

    /// For each tensor, every rank's stacked along a new first axis, in rank order.
    #[doc(alias = "allgather")]
    pub fn all_gather(
        &self,
        ctx: &Context,
        tensors: &[&TensorRef],
        timeout: impl Timeout,
    ) -> Result<Vec<Tensor>> {
        let mut results = vec![ptr::null_mut(); tensors.len()];
        // SAFETY: every result is null.
        unsafe { self.gather(ctx, tensors, &mut results, nanoseconds(timeout)) }?;
        // SAFETY: a call that succeeds has made each of them a new tensor.
        Ok(results.into_iter().map(|raw| unsafe { Tensor::from_raw(raw) }).collect())
    }

    /// [`all_gather`](Self::all_gather) of the first tensor of each pair, into the second.
    #[doc(alias = "all_gather_into_tensor")]
    pub fn all_gather_into(
        &self,
        ctx: &Context,
        pairs: &mut [(&TensorRef, &mut TensorRef)],
        timeout: impl Timeout,
    ) -> Result<()> {
        let (tensors, mut results): (Vec<_>, Vec<_>) =
            pairs.iter_mut().map(|(x, dst)| (*x, dst.as_raw_mut())).unzip();
        // SAFETY: the destinations are borrowed for writing.
        unsafe { self.gather(ctx, &tensors, &mut results, nanoseconds(timeout)) }
    }

    /// # Safety
    /// There is a result for each tensor, and each is null or may be written.
    unsafe fn gather(
        &self,
        ctx: &Context,
        tensors: &[&TensorRef],
        results: &mut [*mut sys::tl_tensor],
        timeout: i64,
    ) -> Result<()> {
        let (group, raw, results) = (self.0.0.as_ptr(), Item::list(tensors), results.as_mut_ptr());
        // SAFETY: the caller's promise, and C lets one thread at a time use a group.
        ctx.check(unsafe {
            sys::tl_group_all_gather(ctx.as_raw(), group, raw.as_ptr(), raw.len(), timeout, results)
        })
    }

    /// Waits until every rank has called this.
    pub fn barrier(&self, ctx: &Context, timeout: impl Timeout) -> Result<()> {
        call!(ctx, tl_group_barrier(Concurrent(&self.0), nanoseconds(timeout)))
    }
}
