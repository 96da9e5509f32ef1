//! Ending waits with a `Cancellation`. The C suites try every kind of wait.

use std::thread;
use std::time::Duration;

use tenlane::*;

use crate::futures::loader::Gated;
use crate::{PATIENCE, assert_fails, isolated};

test_workers!(take_a_permit);

fn cancel_soon(stop: &Cancellation) {
    let stop = stop.clone();
    thread::spawn(move || {
        thread::sleep(Duration::from_millis(5));
        stop.cancel();
    });
}

#[test]
fn a_clone_on_another_thread_ends_waits_until_the_reset() -> Result<()> {
    let ctx = isolated();
    let (permits, stop) = (Semaphore::create(&ctx, "permits", 0, 1)?, Cancellation::new(&ctx)?);
    ctx.set_cancellation(Some(&stop))?;
    cancel_soon(&stop);
    assert_fails(permits.wait(&ctx, PATIENCE), ErrorKind::Cancelled, "a permit of \"permits\"");
    permits.post(&ctx)?;
    assert_fails(permits.wait(&ctx, FOREVER), ErrorKind::Cancelled, "");
    assert!(stop.is_cancelled());
    stop.reset();
    permits.wait(&ctx, FOREVER)?;

    stop.cancel();
    ctx.set_cancellation(None)?;
    assert_fails(permits.wait(&ctx, Duration::from_millis(1)), ErrorKind::Timeout, "");
    Ok(())
}

#[test]
fn a_cancelled_epoch_resumes_at_its_batch_or_ends_if_it_is_not_reset() -> Result<()> {
    let ctx = isolated();
    let (gate, stop) = (Semaphore::create(&ctx, "gate", 0, 8)?, Cancellation::new(&ctx)?);
    let settings = ctx.runtime().loader(1).workers(1).cancellation(&stop);
    let mut loader = settings.on_threads(Gated::open(&ctx, &[])?)?;
    let mut epoch = loader.epoch(0);
    cancel_soon(&stop);
    assert_fails(epoch.next().unwrap(), ErrorKind::Cancelled, "a batch from");
    stop.reset();
    (0..Gated::SAMPLES).try_for_each(|_| gate.post(&ctx))?;
    assert_eq!(epoch.next().unwrap()?.indices(), [0]);
    stop.cancel();
    assert_eq!(
        Vec::from_iter(epoch.map(|item| item.unwrap_err().kind())),
        [ErrorKind::Cancelled; 2]
    );
    Ok(())
}

fn take_a_permit(ctx: &Context, _: &[u8]) -> Result<String> {
    Semaphore::open(ctx, "permits")?.wait(ctx, PATIENCE).map(|()| "done".into())
}

#[test]
fn a_cancelled_wait_for_a_worker_leaves_it_running() -> Result<()> {
    let ctx = isolated();
    let (permits, stop) = (Semaphore::create(&ctx, "permits", 0, 1)?, Cancellation::new(&ctx)?);
    let mut worker = ctx.runtime().worker(take_a_permit).spawn()?;
    assert!(!worker.wait_unless(&stop, Duration::from_millis(15))?);
    cancel_soon(&stop);
    assert_fails(worker.wait_unless(&stop, PATIENCE), ErrorKind::Cancelled, "worker process");
    stop.reset();
    permits.post(&ctx)?;
    assert!(worker.wait_unless(&stop, FOREVER)?);
    assert_eq!(worker.join()?, b"done");
    Ok(())
}
