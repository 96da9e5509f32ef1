//! A bounded queue of tensors between any number of producers and consumers.

use super::slot::{HeldSlot, RawFields, held_slot};
use super::{Field, SharedName, Timeout, nanoseconds};
use crate::cause::{as_note, describe};
use crate::ffi::{Concurrent, Owned, c_text, narrow};
use crate::{Context, Result, sys};

handles!(tl_queue => tl_queue_destroy);

/// A fixed number of slots, each of the same fields, filled and read in place. Messages come out in
/// the order of their commits, each at most once and never half written.
///
/// ```
/// # use tenlane::*;
/// # let ctx = Runtime::isolated()?.context().build()?;
/// let queue = Queue::create(&ctx, "rollouts", &[Field::new("rewards", DType::F32, &[2])], 4)?;
///
/// let mut reservation = queue.reserve(&ctx, FOREVER)?;
/// reservation.slice_mut("rewards")?.copy_from_slice(&[1.0f32, 0.5]);
/// reservation.commit(&ctx)?;
/// queue.close(&ctx)?;
///
/// assert_eq!(queue.pop(&ctx, FOREVER)?.slice::<f32>("rewards")?, [1.0, 0.5]);
/// assert_eq!(queue.pop(&ctx, FOREVER).unwrap_err().kind(), ErrorKind::Closed);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug)]
pub struct Queue(Owned<sys::tl_queue>);

codes! {
    /// What a handle does with a queue.
    QueueRole {
        /// It reserves and commits.
        Producer = TL_QUEUE_PRODUCER,
        /// It pops.
        Consumer = TL_QUEUE_CONSUMER,
    }
}

/// A queue's counters. They are not read in one atomic step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueCounts {
    /// All slots.
    pub slots: u64,
    /// Slots that producers hold.
    pub writing: u64,
    /// Messages that wait to be popped.
    pub ready: u64,
    /// Messages that consumers hold.
    pub reading: u64,
    /// Living producers.
    pub producers: u64,
    /// Living consumers.
    pub consumers: u64,
    /// Slots reclaimed from producers that died before committing them.
    pub abandoned: u64,
    /// Messages that were lost because their consumer died while holding them.
    pub lost: u64,
}

arguments! {
    |counts: &mut sys::tl_queue_counts| -> *mut sys::tl_queue_counts { counts }
}

impl Queue {
    /// Creates an empty queue.
    pub fn create<'n>(
        ctx: &Context,
        name: impl Into<SharedName<'n>>,
        fields: &[Field],
        slots: usize,
    ) -> Result<Self> {
        let (name, raw) = (name.into(), RawFields::new(fields)?);
        create!(ctx, tl_queue_create(&name.text()?, &raw, fields.len(), narrow(slots), &name))
            .map(Self)
    }

    open_by_name!(tl_queue_open);

    /// Makes the handle a producer or a consumer, so that its death counts from now on. The first
    /// reserve or pop does this too.
    pub fn join(&self, ctx: &Context, role: QueueRole) -> Result<()> {
        call!(ctx, tl_queue_join(Concurrent(&self.0), role))
    }

    /// Says how many producers will join. Until so many have, consumers wait; from then on they get
    /// [`PeerDied`](crate::ErrorKind::PeerDied) whenever none is left, whether they died or dropped
    /// their handles. The count is of all joins since the queue was created.
    pub fn expect_producers(&self, ctx: &Context, producers: usize) -> Result<()> {
        call!(ctx, tl_queue_expect_producers(Concurrent(&self.0), narrow(producers)))
    }

    /// The same for consumers. Once they are all gone, a producer stops waiting on a full queue.
    pub fn expect_consumers(&self, ctx: &Context, consumers: usize) -> Result<()> {
        call!(ctx, tl_queue_expect_consumers(Concurrent(&self.0), narrow(consumers)))
    }

    /// Waits for a free slot, whose tensors hold zeros unless the handle was made with
    /// [`no_zeroing`](SharedName::no_zeroing). Fails with
    /// [`Closed`](crate::ErrorKind::Closed), or with [`PeerDied`](crate::ErrorKind::PeerDied) if
    /// the queue is full and its consumers have died, or those expected have all gone.
    pub fn reserve(&self, ctx: &Context, timeout: impl Timeout) -> Result<Reservation> {
        let slot = create!(ctx, tl_queue_reserve(Concurrent(&self.0), nanoseconds(timeout)))?;
        HeldSlot::new(ctx, slot).map(Reservation)
    }

    /// Waits for the oldest message. One that is an error gives
    /// [`WorkerFailed`](crate::ErrorKind::WorkerFailed) with its text. An empty queue gives
    /// [`Closed`](crate::ErrorKind::Closed), or [`PeerDied`](crate::ErrorKind::PeerDied) if its
    /// producers have died, or those expected have all gone.
    pub fn pop(&self, ctx: &Context, timeout: impl Timeout) -> Result<Message> {
        let slot = create!(ctx, tl_queue_pop(Concurrent(&self.0), nanoseconds(timeout)))?;
        HeldSlot::new(ctx, slot).map(Message)
    }

    /// Ends the queue for everyone. Slots that are already reserved can still be committed, and
    /// consumers get every message first.
    pub fn close(&self, ctx: &Context) -> Result<()> {
        call!(ctx, tl_queue_close(Concurrent(&self.0)))
    }

    /// Reclaims the slots of dead processes, and returns the counters.
    pub fn counts(&self, ctx: &Context) -> Result<QueueCounts> {
        let mut counts = sys::tl_queue_counts::default();
        call!(ctx, tl_queue_count(Concurrent(&self.0), &mut counts))?;
        let sys::tl_queue_counts {
            slots,
            writing,
            ready,
            reading,
            producers,
            consumers,
            abandoned,
            lost,
            ..
        } = counts;
        Ok(QueueCounts { slots, writing, ready, reading, producers, consumers, abandoned, lost })
    }
}

held_slot! {
    /// A queue's [`Slot`](crate::Slot) that a producer is filling. Dropping it sends nothing.
    #[must_use = "nothing is sent until it is committed"]
    Reservation
}

held_slot! {
    /// A queue's [`Slot`](crate::Slot) that a consumer has popped. Dropping it frees the slot.
    Message
}

impl Reservation {
    /// Sends the slot.
    pub fn commit(mut self, ctx: &Context) -> Result<()> {
        call!(ctx, tl_slot_commit(&mut self.0.handle))
    }

    /// Sends `error` as text in place of the data. A text over 400 bytes is shortened in the
    /// middle.
    pub fn commit_error(mut self, ctx: &Context, error: impl std::fmt::Display) -> Result<()> {
        let text = c_text(as_note(&describe(error)))?;
        call!(ctx, tl_slot_commit_error(&mut self.0.handle, &text))
    }
}
