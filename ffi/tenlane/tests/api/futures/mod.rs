//! Futures, polled by hand so that each wake is counted. The manual's recipes run them on tokio.

pub mod loader;
mod readiness;

use std::pin::Pin;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::task::{self, Poll, Wake, Waker};

use crate::PATIENCE;

struct Bell(Sender<()>);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        let _ = self.0.send(());
    }
}

/// A future that is polled only when the test says so, or when it has been woken.
struct Task<'a, T> {
    future: Pin<Box<dyn Future<Output = T> + Send + 'a>>,
    waker: Waker,
    wakes: Receiver<()>,
}

impl<'a, T> Task<'a, T> {
    fn new(future: impl Future<Output = T> + Send + 'a) -> Self {
        let (bell, wakes) = mpsc::channel();
        Self { future: Box::pin(future), waker: Arc::new(Bell(bell)).into(), wakes }
    }

    #[track_caller]
    fn pending(future: impl Future<Output = T> + Send + 'a) -> Self {
        let mut task = Self::new(future);
        assert!(task.poll().is_pending());
        task
    }

    fn poll(&mut self) -> Poll<T> {
        self.future.as_mut().poll(&mut task::Context::from_waker(&self.waker))
    }

    #[track_caller]
    fn await_wake(&self) {
        self.wakes.recv_timeout(PATIENCE).expect("the future was never woken");
    }

    /// For a task that is pending.
    #[track_caller]
    fn finish(mut self) -> T {
        loop {
            self.await_wake();
            if let Poll::Ready(value) = self.poll() {
                return value;
            }
        }
    }
}

fn block_on<T>(future: impl Future<Output = T> + Send) -> T {
    let mut task = Task::new(future);
    match task.poll() {
        Poll::Ready(value) => value,
        Poll::Pending => task.finish(),
    }
}
