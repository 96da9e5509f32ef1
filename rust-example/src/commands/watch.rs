//! Watching workers through a long job, in a way that leaks no shared memory if it is interrupted.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use tenlane::worker::Worker;
use tenlane::{Context, DType};

use super::printable;

const READY: &str = "ready";
const PAUSE: Duration = Duration::from_millis(20);

/// Has `start` start the workers, and calls `progress` now and then until they finish. Gives the
/// replies of those that succeed, and prints the others' errors.
///
/// The segments `names` are unlinked as soon as each worker has called [`report_ready`]. They are
/// then freed with their last holder.
pub fn watch(
    ctx: &Context,
    names: &[&str],
    start: impl FnOnce() -> Result<Vec<Worker>>,
    mut progress: impl FnMut() -> Result<()>,
) -> Result<Vec<Vec<u8>>> {
    let ready = ctx.create_shared(READY, DType::I64, &[])?;
    let (mut workers, mut names) = (start()?, [names, &[READY]].concat());
    while !workers.iter_mut().all(Worker::is_finished) {
        if ctx.atomic::<i64>(&ready, 0).load()? == workers.len() as i64 {
            names.drain(..).try_for_each(|name| ctx.unlink_shared(name))?;
        }
        progress()?;
        sleep(PAUSE);
    }
    let complain = |error: &tenlane::Error| eprintln!("error: {}", printable(error.message()));
    Ok(workers.into_iter().filter_map(|worker| worker.join().inspect_err(complain).ok()).collect())
}

/// In a worker: says that it has opened all the segments that it needs.
pub fn report_ready(ctx: &Context) -> Result<()> {
    ctx.atomic::<i64>(&ctx.open_shared(READY)?, 0).fetch_add(1)?;
    Ok(())
}
