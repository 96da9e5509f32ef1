//! Awaiting a queue or a board. The watcher's thread waits until the operation is ready and takes
//! nothing, and the future then does it with a zero timeout.

use std::ptr::NonNull;
use std::time::Duration;

use super::unless_waiting;
use super::watcher::Job;
use crate::ffi::{Destroy, Owned};
use crate::shared::nanoseconds;
use crate::{
    Board, Cancellation, Context, Message, Queue, QueueRole, Reservation, Result, Version, sys,
};

/// A thread whose futures have all been dropped stops watching after this long. Stopping it at once
/// would cost two system calls for each turn of a `select!` loop.
const LONGEST_WATCH: Duration = Duration::from_secs(1);

/// A context for a future or its thread. A future that borrowed the caller's would not be `Send`.
fn context_beside(ctx: &Context) -> Result<Context> {
    ctx.runtime().context().build()
}

/// A handle as its watcher's thread has it.
struct Watched<T>(NonNull<T>);

// SAFETY: threads may share the handles of queues and boards.
unsafe impl<T: Destroy> Send for Watched<T> {}

impl<T> Watched<T> {
    fn as_raw(&self) -> *mut T {
        self.0.as_ptr()
    }
}

/// A job that waits with a C function of a context, the handle, a key and a timeout. Any error but
/// an interruption counts as readiness, since the future will meet it too. So does a timeout: a
/// queue may have ended for the future's thread, which holds a message, but not for this one.
///
/// # Safety
/// The job is dropped before `handle`, and `wait` is sound with any key.
unsafe fn job_on<T: Destroy + 'static>(
    ctx: &Context,
    handle: &Owned<T>,
    wakes_all: bool,
    wait: unsafe fn(*mut sys::tl_context, *mut T, u64, i64) -> sys::tl_status,
) -> Result<Job> {
    let (ctx, handle) = (context_beside(ctx)?, Watched(handle.0));
    let interrupt = Cancellation::new(&ctx)?;
    ctx.set_cancellation(Some(&interrupt))?;
    let wait = Box::new(move |key| {
        // SAFETY: the context is this closure's own, and the rest is the caller's promise.
        let status =
            unsafe { wait(ctx.as_raw(), handle.as_raw(), key, nanoseconds(LONGEST_WATCH)) };
        status != sys::TL_ERR_CANCELLED
    });
    Ok(Job { wait, interrupt, wakes_all })
}

impl Queue {
    /// [`reserve`](Self::reserve) as a future. See [`pop_async`](Self::pop_async).
    pub fn reserve_async<'q>(
        &'q self,
        ctx: &Context,
    ) -> impl Future<Output = Result<Reservation>> + Send + use<'q> {
        self.in_role(context_beside(ctx), QueueRole::Producer, Self::reserve)
    }

    /// [`pop`](Self::pop) as a future, for any executor. It takes a message only in the poll that
    /// returns it, so dropping it loses nothing. That is also how to end it: it has no timeout, and
    /// watches no [`Cancellation`].
    ///
    /// The future uses the runtime of `ctx`, and does not borrow it. However many futures wait on
    /// one handle, one thread sleeps for them, and wakes the oldest for each message. It starts
    /// when the first has to wait, and ends with the handle.
    ///
    /// ```
    /// # use tenlane::*;
    /// async fn total(ctx: Context, queue: &Queue) -> Result<f32> {
    ///     let mut total = 0.0;
    ///     loop {
    ///         match queue.pop_async(&ctx).await {
    ///             Err(error) if error.kind() == ErrorKind::Closed => return Ok(total),
    ///             message => total += message?.slice::<f32>("reward")?[0],
    ///         }
    ///     }
    /// }
    /// ```
    pub fn pop_async<'q>(
        &'q self,
        ctx: &Context,
    ) -> impl Future<Output = Result<Message>> + Send + use<'q> {
        self.in_role(context_beside(ctx), QueueRole::Consumer, Self::pop)
    }

    async fn in_role<T>(
        &self,
        ctx: Result<Context>,
        role: QueueRole,
        take: fn(&Self, &Context, Duration) -> Result<T>,
    ) -> Result<T> {
        let attempt = |ctx: &mut Context| unless_waiting(take(self, ctx, Duration::ZERO));
        // SAFETY: a queue drops its watchers before its handle, and C checks the role.
        let job = |ctx: &Context| unsafe {
            job_on(ctx, &self.handle, false, |ctx, queue, role, timeout| {
                sys::tl_queue_wait(ctx, queue, role as u32, timeout)
            })
        };
        let watcher = &self.watchers[usize::from(role == QueueRole::Consumer)];
        watcher.until(role as u64, ctx?, attempt, job).await
    }
}

impl Board {
    /// [`newer_than`](Self::newer_than) as a future, for any executor. It pins a version only in the
    /// poll that returns it. The rest is as for [`Queue::pop_async`].
    pub fn newer_than_async<'b>(
        &'b self,
        ctx: &Context,
        after: u64,
    ) -> impl Future<Output = Result<Version>> + Send + use<'b> {
        let ctx = context_beside(ctx);
        let attempt =
            move |ctx: &mut Context| unless_waiting(self.newer_than(ctx, after, Duration::ZERO));
        // SAFETY: a board drops its watcher before its handle, and any version may be waited for.
        let job = |ctx: &Context| unsafe {
            job_on(ctx, &self.handle, true, |ctx, board, after, timeout| {
                sys::tl_board_wait(ctx, board, after, timeout)
            })
        };
        async move { self.watcher.until(after, ctx?, attempt, job).await }
    }
}
