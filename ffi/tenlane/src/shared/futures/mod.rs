//! Futures for queues, boards and loaders, which work on any executor.

mod loader;
mod readiness;
mod watcher;

pub(super) use loader::{Lender, Request};
pub(super) use watcher::Watcher;

use crate::{ErrorKind, Result};

/// The outcome of a call with a zero timeout, unless it would have had to wait.
fn unless_waiting<T>(outcome: Result<T>) -> Option<Result<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::Timeout => None,
        outcome => Some(outcome),
    }
}
