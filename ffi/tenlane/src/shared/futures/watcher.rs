//! The thread that sleeps for a handle's futures, since no executor can sleep on a futex.
//!
//! A future tries its operation with no timeout, and if that would wait, it leaves its waker here.
//! The thread waits until the operation is ready, and wakes it. It waits for a state and not for a
//! change, so nothing is missed between the attempt and the wait.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::{Poll, Waker};
use std::time::Duration;
use std::{fmt, mem};

use crate::lockless::{FirstValue, Origin, Thread};
use crate::{Cancellation, Result};

/// How long a woken future has to take its turn before the next one is woken too. It may belong to
/// a task that is busy with something else.
const TURN: Duration = Duration::from_millis(10);

/// Waits for what futures with this key wait for. False means that the wait was cut short.
pub(super) type Wait = Box<dyn FnMut(u64) -> bool + Send>;

/// What the thread works with. It holds this only while it waits, so a handle that is dropped can
/// take it back without depending on what a waker does.
pub(super) struct Job {
    pub(super) wait: Wait,
    /// Cuts `wait` short.
    pub(super) interrupt: Cancellation,
    /// Readiness is enough for all futures, and not just for one.
    pub(super) wakes_all: bool,
}

#[derive(Default)]
struct State {
    /// By key and then by age. What is ready for one key is ready for all lower ones.
    waiting: BTreeMap<(u64, u64), Waker>,
    tickets: u64,
    job: Option<Job>,
    /// The key that the thread is waiting for, and how to interrupt it.
    watching: Option<(u64, Cancellation)>,
    /// The future that was woken and has not yet answered.
    turn: Option<(u64, u64)>,
    stopped: bool,
}

impl State {
    fn interrupt(&self) {
        if let Some((_, interrupt)) = &self.watching {
            interrupt.cancel();
        }
    }

    /// The futures to wake when `key` is ready.
    fn take_ready(&mut self, key: u64, all: bool) -> Vec<Waker> {
        let mut wakers = Vec::new();
        while let Some(first) = self.waiting.first_entry().filter(|first| first.key().0 <= key) {
            let (place, waker) = first.remove_entry();
            wakers.push(waker);
            if !all {
                self.turn = Some(place);
                break;
            }
        }
        wakers
    }
}

/// Wakers are never woken or dropped under the lock, since either can drop a future.
#[derive(Default)]
struct Monitor {
    state: Mutex<State>,
    changed: Condvar,
}

impl Monitor {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn lock_when(&self, ready: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let waited = self.changed.wait_while(self.lock(), |state| !ready(state));
        waited.unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits once, and gives the wakers of what is ready. `None` ends the thread.
    fn watch(&self) -> Option<Vec<Waker>> {
        let mut state = self.lock_when(|state| state.stopped || !state.waiting.is_empty());
        let &(key, _) = state.waiting.keys().next().filter(|_| !state.stopped)?;
        let mut job = state.job.take()?;
        job.interrupt.reset();
        state.watching = Some((key, job.interrupt.clone()));
        drop(state);

        // After a panic the future tries again, and so meets the cause itself.
        let ready = panic::catch_unwind(AssertUnwindSafe(|| (job.wait)(key))).unwrap_or(true);

        let mut state = self.lock();
        let wakers = if ready { state.take_ready(key, job.wakes_all) } else { Vec::new() };
        (state.watching, state.job) = (None, Some(job));
        if state.stopped {
            self.changed.notify_all();
        }
        Some(wakers)
    }

    fn run(&self) {
        while let Some(wakers) = self.watch() {
            for waker in wakers {
                drop(panic::catch_unwind(AssertUnwindSafe(|| waker.wake())));
            }
            let unanswered = |state: &mut State| state.turn.is_some() && !state.stopped;
            let waited = self.changed.wait_timeout_while(self.lock(), TURN, unanswered);
            waited.unwrap_or_else(PoisonError::into_inner).0.turn = None;
        }
    }
}

/// One process's thread. A forked child has neither the thread nor a lock that it can trust, so it
/// starts another.
struct Started {
    origin: Origin,
    monitor: Arc<Monitor>,
    in_child: Watcher,
}

impl Started {
    fn new(job: Job) -> Result<Self> {
        let monitor = Arc::<Monitor>::default();
        monitor.lock().job = Some(job);
        let theirs = monitor.clone();
        Thread::spawn(c"tenlane-watcher", move || theirs.run())?.detach();
        Ok(Self { origin: Origin::here(), monitor, in_child: Watcher::default() })
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        if self.origin.is_here() {
            let mut state = self.monitor.lock();
            state.stopped = true;
            state.interrupt();
            drop(state);
            self.monitor.changed.notify_all();
            let job = self.monitor.lock_when(|state| state.job.is_some()).job.take();
            drop(job);
        }
    }
}

/// A future's place among those that wait.
struct Ticket<'a> {
    started: &'a Started,
    place: (u64, u64),
}

impl<'a> Ticket<'a> {
    fn new(started: &'a Started, key: u64) -> Self {
        let mut state = started.monitor.lock();
        state.tickets += 1;
        Self { started, place: (key, state.tickets) }
    }

    /// Waits with this waker or stops waiting, and ends the future's turn.
    fn answer(&self, waker: Option<Waker>) {
        let monitor = &self.started.monitor;
        let mut state = monitor.lock();
        let ended_turn = state.turn.take_if(|turn| *turn == self.place).is_some();
        let is_first = waker.is_some() && state.waiting.is_empty();
        if waker.is_some() && state.watching.as_ref().is_some_and(|(key, _)| self.place.0 < *key) {
            state.interrupt();
        }
        let replaced = match waker {
            Some(waker) => state.waiting.insert(self.place, waker),
            None => state.waiting.remove(&self.place),
        };
        drop(state);
        if ended_turn || is_first {
            monitor.changed.notify_all();
        }
        drop(replaced);
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        if self.started.origin.is_here() {
            self.answer(None);
        }
    }
}

/// The thread of one handle and one operation. It starts when a future first has to wait. Dropping
/// this ends the wait that it is in, and drops its [`Job`].
pub(in crate::shared) struct Watcher(FirstValue<Started>);

impl Default for Watcher {
    fn default() -> Self {
        Self(FirstValue::new())
    }
}

impl fmt::Debug for Watcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watcher").finish_non_exhaustive()
    }
}

impl Watcher {
    fn start(&self, job: impl Fn() -> Result<Job>) -> Result<&Started> {
        let started = self.0.get_or_make(|| Started::new(job()?))?;
        if started.origin.is_here() { Ok(started) } else { started.in_child.start(job) }
    }

    /// Repeats `attempt`, which must not block, until it gives something. It and `job` both get
    /// `with`, which need not be `Sync`.
    pub(super) async fn until<W, T>(
        &self,
        key: u64,
        mut with: W,
        mut attempt: impl FnMut(&mut W) -> Option<Result<T>>,
        job: impl Fn(&W) -> Result<Job> + Copy,
    ) -> Result<T> {
        let mut ticket = None::<Ticket<'_>>;
        poll_fn(move |task| {
            if let Some(outcome) = attempt(&mut with) {
                return Poll::Ready(outcome);
            }
            let held = match ticket.take().filter(|held| held.started.origin.is_here()) {
                Some(held) => held,
                None => Ticket::new(self.start(|| job(&with))?, key),
            };
            ticket.insert(held).answer(Some(task.waker().clone()));
            Poll::Pending
        })
        .await
    }

    /// Cuts the thread's wait short for good. No future may be alive, though some may have leaked.
    pub(super) fn dismiss(&self) {
        match self.0.get() {
            Some(started) if started.origin.is_here() => {
                let mut state = started.monitor.lock();
                let leaked = mem::take(&mut state.waiting);
                state.interrupt();
                drop(state);
                drop(leaked);
            }
            Some(inherited) => inherited.in_child.dismiss(),
            None => {}
        }
    }
}
