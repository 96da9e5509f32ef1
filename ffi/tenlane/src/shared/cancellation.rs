//! Ending waits from another thread or from a signal handler.

use std::ptr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Timeout;
use crate::ffi::{Concurrent, Owned};
use crate::worker::Worker;
use crate::{Context, Error, ErrorKind, Result, sys};

handles!(tl_cancellation => tl_cancellation_destroy);

/// A flag that ends the waits of every context that [watches](Context::set_cancellation) it. Its
/// clones are the same flag.
///
/// While it is cancelled, each call that is given a nonzero timeout fails with
/// [`Cancelled`](ErrorKind::Cancelled), even if it would not have had to wait. As after a timeout,
/// the call has taken nothing. Calls with a zero timeout, computations and futures run as usual.
///
/// ```
/// # use tenlane::*;
/// # let ctx = Runtime::isolated()?.context().build()?;
/// let queue = Queue::create(&ctx, "requests", &[Field::new("x", DType::F32, &[])], 4)?;
/// let stop = Cancellation::new(&ctx)?;
/// ctx.set_cancellation(Some(&stop))?;
///
/// let server = std::thread::spawn(move || queue.pop(&ctx, FOREVER).map(drop));
/// stop.cancel();
/// assert_eq!(server.join().unwrap().unwrap_err().kind(), ErrorKind::Cancelled);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Cancellation(Arc<Owned<sys::tl_cancellation>>);

arguments! {
    |cancellation: Option<&Cancellation>| -> *mut sys::tl_cancellation {
        cancellation.map_or(ptr::null_mut(), |shared| shared.0.0.as_ptr())
    }
}

impl Cancellation {
    /// One that is not cancelled, and that no context watches yet.
    pub fn new(ctx: &Context) -> Result<Self> {
        create!(ctx, tl_cancellation_create()).map(Arc::new).map(Self)
    }

    /// Ends the waits in progress, and all later ones until a [`reset`](Self::reset). A signal
    /// handler may call it: it neither locks nor allocates, and it keeps `errno`.
    pub fn cancel(&self) {
        c!(tl_cancellation_cancel(Concurrent(&*self.0)))
    }

    /// Lets later waits run again. Those that were in progress when it was cancelled still end.
    pub fn reset(&self) {
        c!(tl_cancellation_reset(Concurrent(&*self.0)))
    }

    /// Whether it is cancelled.
    pub fn is_cancelled(&self) -> bool {
        c!(tl_cancellation_is_cancelled(&*self.0))
    }
}

/// # Cancellation
impl Context {
    /// Makes the context watch `cancellation` in place of any other, or none.
    pub fn set_cancellation(&self, cancellation: Option<&Cancellation>) -> Result<()> {
        call!(self, tl_context_set_cancellation(cancellation))
    }
}

/// A worker is awaited on a socket, and no system call sleeps on both that and a futex.
const WORKER_POLL: Duration = Duration::from_millis(10);

impl Worker {
    /// As [`wait`](Self::wait), but fails with [`Cancelled`](ErrorKind::Cancelled) if it finds
    /// `cancellation` cancelled, which it checks every 10 ms. The worker goes on running.
    pub fn wait_unless(
        &mut self,
        cancellation: &Cancellation,
        timeout: impl Timeout,
    ) -> Result<bool> {
        let (start, limit) = (Instant::now(), timeout.duration().unwrap_or(Duration::MAX));
        loop {
            if !limit.is_zero() && cancellation.is_cancelled() {
                let message = format!("cancelled while waiting for worker process {}", self.id());
                return Err(Error::new(ErrorKind::Cancelled, message));
            }
            let left = limit.saturating_sub(start.elapsed());
            let finished = self.wait(left.min(WORKER_POLL));
            if finished || left.is_zero() {
                return Ok(finished);
            }
        }
    }
}
