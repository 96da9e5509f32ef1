//! A bounded queue of tensors between any number of producers and consumers.

use super::futures::Watcher;
use super::slot::{HeldSlot, OnDrop, RawFields, held_slot};
use super::{Field, SharedName, Timeout, nanoseconds};
use crate::cause::{as_note, describe};
use crate::ffi::{Concurrent, Owned, c_text, narrow};
use crate::{Context, Result, sys};

handles!(tl_queue => tl_queue_destroy);

/// A fixed number of slots, each of the same fields, filled and read in place. Messages come out in
/// the order of their commits, and never half written. A [`Message`] whose consumer dies or panics
/// is delivered again.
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
pub struct Queue {
    /// For reserving and for popping. Their threads use the handle, so they are dropped first.
    pub(super) watchers: [Watcher; 2],
    pub(super) handle: Owned<sys::tl_queue>,
    explicit_finish: bool,
}

codes! {
    /// What happens to a message whose consumer dies or fails.
    Delivery {
        /// It is delivered again, as it was committed, and before any later message that still
        /// waits. This is the default.
        AtLeastOnce = TL_QUEUE_AT_LEAST_ONCE,
        /// It is dropped.
        AtMostOnce = TL_QUEUE_AT_MOST_ONCE,
    }
}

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
    /// Messages that were dropped because their consumers died or failed.
    pub lost: u64,
    /// Deliveries of a message after its first.
    pub redelivered: u64,
}

arguments! {
    |counts: &mut sys::tl_queue_counts| -> *mut sys::tl_queue_counts { counts }
}

impl Queue {
    /// How many consumers a message may fail, until [`limit_failures`](Self::limit_failures).
    pub const DEFAULT_FAILURES: usize = sys::TL_DEFAULT_FAILURES as usize;

    /// Creates an empty queue.
    pub fn create<'n>(
        ctx: &Context,
        name: impl Into<SharedName<'n>>,
        fields: &[Field],
        slots: usize,
    ) -> Result<Self> {
        let (name, raw) = (name.into(), RawFields::new(fields)?);
        create!(ctx, tl_queue_create(&name.text()?, &raw, fields.len(), narrow(slots), &name))
            .map(Self::new)
    }

    fn new(handle: Owned<sys::tl_queue>) -> Self {
        Self { watchers: Default::default(), handle, explicit_finish: false }
    }

    open_by_name!(tl_queue_open, Self::new);

    /// Makes [`Message::finish`] the only way to finish a message that this handle pops. One that is
    /// dropped, as by an early return with `?`, is treated as if its consumer had died.
    ///
    /// ```
    /// # use tenlane::*;
    /// # let ctx = Runtime::isolated()?.context().build()?;
    /// let jobs = Queue::create(&ctx, "jobs", &[], 4)?.explicit_finish();
    /// jobs.reserve(&ctx, FOREVER)?.commit(&ctx)?;
    ///
    /// drop(jobs.pop(&ctx, FOREVER)?);
    /// let job = jobs.pop(&ctx, FOREVER)?;
    /// assert_eq!(job.attempts(), 2);
    /// job.finish();
    /// # Ok::<(), Error>(())
    /// ```
    #[must_use]
    pub fn explicit_finish(mut self) -> Self {
        self.explicit_finish = true;
        self
    }

    /// Sets the delivery of messages that are popped from now on, for all consumers.
    pub fn set_delivery(&self, ctx: &Context, delivery: Delivery) -> Result<()> {
        call!(ctx, tl_queue_set_delivery(Concurrent(&self.handle), delivery))
    }

    /// Sets, for all consumers, how many may die or fail while holding one message. The next pop
    /// then drops it, and gives [`WorkerFailed`](crate::ErrorKind::WorkerFailed). `None` is no limit.
    pub fn limit_failures(&self, ctx: &Context, failures: Option<usize>) -> Result<()> {
        let failures = failures.map_or(sys::TL_NO_FAILURE_LIMIT, narrow);
        call!(ctx, tl_queue_limit_failures(Concurrent(&self.handle), failures))
    }

    /// Makes the handle a producer or a consumer, so that its death counts from now on. The first
    /// reserve or pop does this too.
    pub fn join(&self, ctx: &Context, role: QueueRole) -> Result<()> {
        call!(ctx, tl_queue_join(Concurrent(&self.handle), role))
    }

    /// Says how many producers will join. Until so many have, consumers wait; from then on they get
    /// [`PeerDied`](crate::ErrorKind::PeerDied) whenever none is left, whether they died or dropped
    /// their handles. The count is of all joins since the queue was created. A process that dies
    /// with the queue open, before it has joined, counts as one that has.
    pub fn expect_producers(&self, ctx: &Context, producers: usize) -> Result<()> {
        call!(ctx, tl_queue_expect_producers(Concurrent(&self.handle), narrow(producers)))
    }

    /// The same for consumers. Once they are all gone, a producer stops waiting on a full queue.
    pub fn expect_consumers(&self, ctx: &Context, consumers: usize) -> Result<()> {
        call!(ctx, tl_queue_expect_consumers(Concurrent(&self.handle), narrow(consumers)))
    }

    /// Waits for a free slot, whose tensors hold zeros unless the handle was made with
    /// [`no_zeroing`](SharedName::no_zeroing). Fails with
    /// [`Closed`](crate::ErrorKind::Closed), or with [`PeerDied`](crate::ErrorKind::PeerDied) if
    /// the queue is full and its consumers have died, or those expected have all gone.
    pub fn reserve(&self, ctx: &Context, timeout: impl Timeout) -> Result<Reservation> {
        let slot = create!(ctx, tl_queue_reserve(Concurrent(&self.handle), nanoseconds(timeout)))?;
        HeldSlot::new(ctx, slot).map(Reservation)
    }

    /// Waits for the oldest message. One that is an error, or that has failed too many consumers,
    /// gives [`WorkerFailed`](crate::ErrorKind::WorkerFailed) with the reason. An empty queue gives
    /// [`Closed`](crate::ErrorKind::Closed), or [`PeerDied`](crate::ErrorKind::PeerDied) if its
    /// producers have died, or those expected have all gone.
    ///
    /// Those two wait until other consumers have finished their messages, which might come back. A
    /// message that this handle or this thread popped does not delay them, unless the handle has
    /// [`wait_for_held`](SharedName::wait_for_held).
    pub fn pop(&self, ctx: &Context, timeout: impl Timeout) -> Result<Message> {
        let slot = create!(ctx, tl_queue_pop(Concurrent(&self.handle), nanoseconds(timeout)))?;
        let mut held = HeldSlot::new(ctx, slot)?;
        if self.explicit_finish {
            held.on_drop = OnDrop::Reject;
        } else if !std::thread::panicking() {
            held.on_drop = OnDrop::FinishUnlessPanicking;
        }
        Ok(Message(held))
    }

    /// Ends the queue for everyone. Slots that are already reserved can still be committed, and
    /// consumers get every message first.
    pub fn close(&self, ctx: &Context) -> Result<()> {
        call!(ctx, tl_queue_close(Concurrent(&self.handle)))
    }

    /// Reclaims the slots of dead processes, and returns the counters.
    pub fn counts(&self, ctx: &Context) -> Result<QueueCounts> {
        let mut counts = sys::tl_queue_counts::default();
        call!(ctx, tl_queue_count(Concurrent(&self.handle), &mut counts))?;
        Ok(QueueCounts {
            slots: counts.slots,
            writing: counts.writing,
            ready: counts.ready,
            reading: counts.reading,
            producers: counts.producers,
            consumers: counts.consumers,
            abandoned: counts.abandoned,
            lost: counts.lost,
            redelivered: counts.redelivered,
        })
    }
}

held_slot! {
    /// A queue's [`Slot`](crate::Slot) that a producer is filling. Dropping it sends nothing.
    #[must_use = "nothing is sent until it is committed"]
    Reservation
}

held_slot! {
    /// A queue's [`Slot`](crate::Slot) that a consumer has popped.
    ///
    /// Dropping it finishes the message and frees the slot. If a panic drops it, or the handle has
    /// [`explicit_finish`](Queue::explicit_finish), the consumer has failed instead, and the message
    /// is treated as if that consumer had died.
    Message
}

impl Message {
    /// How often it has been delivered, this time included.
    pub fn attempts(&self) -> usize {
        c!(tl_slot_attempts(&*self.0.handle)) as usize
    }

    /// Finishes the message, and frees its slot.
    pub fn finish(mut self) {
        self.0.on_drop = OnDrop::Finish;
    }

    /// Returns it to its place in the order. That does not count as a failure.
    pub fn put_back(mut self, ctx: &Context) -> Result<()> {
        self.0.on_drop = OnDrop::Reject; // if the call fails
        call!(ctx, tl_slot_put_back(&mut *self.0.handle))
    }
}

impl Reservation {
    /// Sends the slot.
    pub fn commit(mut self, ctx: &Context) -> Result<()> {
        call!(ctx, tl_slot_commit(&mut *self.0.handle))
    }

    /// Sends `error` as text in place of the data. A text over 400 bytes is shortened in the
    /// middle.
    pub fn commit_error(mut self, ctx: &Context, error: impl std::fmt::Display) -> Result<()> {
        let text = c_text(as_note(&describe(error)))?;
        call!(ctx, tl_slot_commit_error(&mut *self.0.handle, &text))
    }
}
