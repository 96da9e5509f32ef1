//! Awaiting a loader. Getting a batch can mean loading it or starting a process, so the watcher's
//! thread does all of it. A loader has one consumer, so the batch can wait there for the next call.

use std::mem;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError};

use super::unless_waiting;
use super::watcher::{Job, Watcher};
use crate::lockless::Origin;
use crate::shared::loader::Consumer;
use crate::{Batch, Cancellation, Error, ErrorKind, Result};

/// What a future has asked of the thread.
#[derive(Default)]
pub(in crate::shared) enum Request {
    #[default]
    None,
    Wanted,
    Fetched(Result<Batch>),
}

impl Request {
    /// Ends a request whose future was dropped, and gives the batch or the failure that it used up.
    /// Any other error may no longer hold, and would come again if it did.
    pub(in crate::shared) fn salvage(&mut self) -> Option<Result<Batch>> {
        let used_up = self.has_used_a_batch();
        match mem::take(self) {
            Self::Fetched(item) if used_up => Some(item),
            _ => None,
        }
    }

    /// Whether the loader has moved past a batch that its user has not been given yet.
    pub(in crate::shared) fn has_used_a_batch(&self) -> bool {
        match self {
            Self::Fetched(Err(error)) => error.kind() == ErrorKind::WorkerFailed,
            Self::Fetched(Ok(_)) => true,
            Self::None | Self::Wanted => false,
        }
    }
}

/// Has the loader's consumer, which the watcher's thread borrows while it fetches a batch.
pub(in crate::shared) struct Lender {
    // The watcher's job shares the consumer. It is dropped first, so this reference is the last.
    watcher: Watcher,
    consumer: Arc<Mutex<Consumer>>,
    /// Makes the thread give the consumer back.
    interrupt: Cancellation,
    origin: Origin,
}

fn lock(consumer: &Mutex<Consumer>) -> MutexGuard<'_, Consumer> {
    consumer.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Lender {
    pub(in crate::shared) fn new(consumer: Consumer, interrupt: Cancellation) -> Self {
        let consumer = Arc::new(Mutex::new(consumer));
        Self { watcher: Watcher::default(), consumer, interrupt, origin: Origin::here() }
    }

    fn try_borrow(&self) -> Result<Option<MutexGuard<'_, Consumer>>> {
        match self.consumer.try_lock() {
            Ok(consumer) => Ok(Some(consumer)),
            Err(TryLockError::Poisoned(consumer)) => Ok(Some(consumer.into_inner())),
            Err(TryLockError::WouldBlock) if self.origin.is_here() => Ok(None),
            Err(TryLockError::WouldBlock) => Err(Error::new(
                ErrorKind::Forked,
                "the loader belongs to the process that this one was forked from",
            )),
        }
    }

    /// The consumer, which the thread gives back if it was still waiting for a dropped future.
    pub(in crate::shared) fn recall(&self) -> Result<MutexGuard<'_, Consumer>> {
        self.watcher.dismiss();
        Ok(self.try_borrow()?.unwrap_or_else(|| lock(&self.consumer)))
    }

    fn attempt(&self, is_first: bool) -> Option<Result<Batch>> {
        let mut consumer = match self.try_borrow() {
            Ok(consumer) => consumer?,
            Err(error) => return Some(Err(error)),
        };
        let fetched = match mem::take(&mut consumer.request) {
            Request::Fetched(item) if !is_first => Some(item),
            mut older => older.salvage(),
        };
        let item = fetched.or_else(|| {
            if consumer.only_waits() { unless_waiting(consumer.fetch(0)) } else { None }
        });
        if item.is_none() {
            consumer.request = Request::Wanted;
        }
        item
    }

    fn job(&self) -> Job {
        let (consumer, watched) = (self.consumer.clone(), self.interrupt.clone());
        let wait = Box::new(move |_| {
            let mut consumer = lock(&consumer);
            if matches!(consumer.request, Request::Wanted) {
                match consumer.fetch_unless(&watched) {
                    Err(error) if error.kind() == ErrorKind::Cancelled => return false,
                    item => consumer.request = Request::Fetched(item),
                }
            }
            true
        });
        Job { wait, interrupt: self.interrupt.clone(), wakes_all: false }
    }

    pub(in crate::shared) async fn next(&self) -> Result<Batch> {
        let attempt = |is_first: &mut bool| self.attempt(mem::take(is_first));
        self.watcher.until(0, true, attempt, |_| Ok(self.job())).await
    }
}
