//! A mutex, a semaphore and a barrier that are found by name and survive their users' deaths.

use std::ops::{Deref, DerefMut};

use super::{SharedName, Timeout, nanoseconds};
use crate::ffi::{Concurrent, Owned, narrow};
use crate::{Context, Result, SharedTensor, TensorRef, sys};

handles! {
    tl_guard => tl_guard_destroy,
    tl_mutex => tl_mutex_destroy,
    tl_semaphore => tl_semaphore_destroy,
    tl_barrier => tl_barrier_destroy,
}

/// A held [`Mutex`] or [`Semaphore`] permit, which is released when this is dropped or its process
/// dies. It may move between threads.
#[derive(Debug)]
#[must_use = "the lock or permit is released when this is dropped"]
pub struct Guard {
    _handle: Owned<sys::tl_guard>,
    holder_died: bool,
}

impl Guard {
    /// Whether the mutex's previous holder died while holding it, so that what it protects may be
    /// half written.
    pub fn holder_died(&self) -> bool {
        self.holder_died
    }
}

/// A lock between threads and processes. It is neither recursive nor fair.
#[derive(Debug)]
pub struct Mutex(pub(super) Owned<sys::tl_mutex>);

impl Mutex {
    /// Creates an unlocked mutex.
    pub fn create<'n>(ctx: &Context, name: impl Into<SharedName<'n>>) -> Result<Self> {
        let name = name.into();
        create!(ctx, tl_mutex_create(&name.text()?, &name)).map(Self)
    }

    open_by_name!(tl_mutex_open);

    /// Waits for the lock.
    pub fn lock(&self, ctx: &Context, timeout: impl Timeout) -> Result<Guard> {
        let (timeout, mut holder_died) = (nanoseconds(timeout), false);
        let handle = create!(ctx, tl_mutex_lock(Concurrent(&self.0), timeout, &mut holder_died))?;
        Ok(Guard { _handle: handle, holder_died })
    }
}

/// A locked [`SharedTensor`], which is read and written through this guard. It gives no slice,
/// since those who do not lock can still write the memory.
#[derive(Debug)]
#[must_use = "the tensor is unlocked when it is dropped"]
pub struct TensorGuard {
    guard: Guard,
    tensor: SharedTensor,
}

impl SharedTensor {
    /// Waits for the mutex in the tensor's segment. It excludes only those who lock it too. The
    /// tensors of a [`WritableBundle`](crate::WritableBundle) have one between them. A handle's
    /// first lock needs the segment to still have its name.
    ///
    /// ```
    /// # use tenlane::*;
    /// # let ctx = Runtime::isolated()?.context().build()?;
    /// let totals = ctx.create_shared("totals", DType::F32, &[2])?;
    /// let mut guard = totals.lock(&ctx, FOREVER)?;
    /// if guard.holder_died() {
    ///     ctx.fill(0, &mut guard)?;
    /// }
    /// ctx.add_assign(&mut guard, 2.5)?;
    /// assert_eq!(ctx.to_vec::<f32>(&guard)?, [2.5, 2.5]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn lock(&self, ctx: &Context, timeout: impl Timeout) -> Result<TensorGuard> {
        let mutex = self.mutex().get_or_make(|| create!(ctx, tl_shared_mutex(self)).map(Mutex))?;
        Ok(TensorGuard { guard: mutex.lock(ctx, timeout)?, tensor: self.clone() })
    }
}

impl TensorGuard {
    /// Whether the last holder died with the lock, so that the tensor may be half written.
    pub fn holder_died(&self) -> bool {
        self.guard.holder_died()
    }
}

impl Deref for TensorGuard {
    type Target = TensorRef;
    fn deref(&self) -> &TensorRef {
        &self.tensor
    }
}

impl DerefMut for TensorGuard {
    fn deref_mut(&mut self) -> &mut TensorRef {
        &mut self.tensor
    }
}

impl AsRef<TensorRef> for TensorGuard {
    fn as_ref(&self) -> &TensorRef {
        self
    }
}

/// A count of permits, between threads and processes.
#[derive(Debug)]
pub struct Semaphore(Owned<sys::tl_semaphore>);

impl Semaphore {
    /// Creates a semaphore with `permits` permits. There can never be more than `limit`, those held
    /// as guards included.
    pub fn create<'n>(
        ctx: &Context,
        name: impl Into<SharedName<'n>>,
        permits: usize,
        limit: usize,
    ) -> Result<Self> {
        let (name, permits, limit) = (name.into(), narrow(permits), narrow(limit));
        create!(ctx, tl_semaphore_create(&name.text()?, permits, limit, &name)).map(Self)
    }

    open_by_name!(tl_semaphore_open);

    /// Waits for a permit, and holds it as a guard.
    pub fn acquire(&self, ctx: &Context, timeout: impl Timeout) -> Result<Guard> {
        let handle = create!(ctx, tl_semaphore_acquire(Concurrent(&self.0), nanoseconds(timeout)))?;
        Ok(Guard { _handle: handle, holder_died: false })
    }

    /// Waits for a permit, and consumes it.
    pub fn wait(&self, ctx: &Context, timeout: impl Timeout) -> Result<()> {
        call!(ctx, tl_semaphore_wait(Concurrent(&self.0), nanoseconds(timeout)))
    }

    /// Adds a permit, unless that would pass the limit.
    pub fn post(&self, ctx: &Context) -> Result<()> {
        call!(ctx, tl_semaphore_post(Concurrent(&self.0)))
    }

    /// The number of permits that could be taken now, including those that dead processes held.
    pub fn available(&self, ctx: &Context) -> Result<usize> {
        let mut permits = 0u32;
        call!(ctx, tl_semaphore_available(Concurrent(&self.0), &mut permits))?;
        Ok(permits as usize)
    }
}

/// A reusable barrier for a fixed number of parties. Dropping a party's handle has the same effect
/// as its death.
#[derive(Debug)]
pub struct Barrier(Owned<sys::tl_barrier>);

impl Barrier {
    /// Creates a barrier that opens each time `parties` callers wait at it.
    pub fn create<'n>(
        ctx: &Context,
        name: impl Into<SharedName<'n>>,
        parties: usize,
    ) -> Result<Self> {
        let name = name.into();
        create!(ctx, tl_barrier_create(&name.text()?, narrow(parties), &name)).map(Self)
    }

    open_by_name!(tl_barrier_open);

    /// Makes the handle a party, so that dropping it breaks the barrier. The first wait does this
    /// too. Before that its death counts only until `parties` have joined or a round has passed.
    pub fn join(&self, ctx: &Context) -> Result<()> {
        call!(ctx, tl_barrier_join(Concurrent(&self.0)))
    }

    /// Waits for the other parties, and returns `true` to one caller of each round. Once a party is
    /// gone, every wait fails with [`PeerDied`](crate::ErrorKind::PeerDied) until a reset.
    pub fn wait(&self, ctx: &Context, timeout: impl Timeout) -> Result<bool> {
        let mut leader = false;
        call!(ctx, tl_barrier_wait(Concurrent(&self.0), nanoseconds(timeout), &mut leader))?;
        Ok(leader)
    }

    /// Removes the parties that are gone, so that others can take their place.
    pub fn reset(&self, ctx: &Context) -> Result<()> {
        call!(ctx, tl_barrier_reset(Concurrent(&self.0)))
    }
}
