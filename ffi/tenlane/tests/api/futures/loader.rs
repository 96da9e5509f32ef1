//! Awaiting a loader.

use std::time::Duration;
use std::{mem, thread};

use tenlane::*;

use super::{Task, block_on};
use crate::{PATIENCE, assert_ends, assert_fails, isolated};

test_workers!(Gated::open);

/// Each sample waits for a permit of the semaphore "gate".
pub struct Gated(Semaphore);

impl Gated {
    pub const SAMPLES: usize = 4;

    pub fn open(ctx: &Context, _: &[u8]) -> Result<Self> {
        Semaphore::open(ctx, "gate").map(Self)
    }
}

impl Dataset for Gated {
    fn count(&self) -> usize {
        Self::SAMPLES
    }

    fn fields(&self) -> Vec<Field> {
        vec![Field::new("epoch", DType::I64, &[])]
    }

    fn load(&self, ctx: &Context, epoch: u64, _: usize, sample: &mut Slot) -> Result<(), BoxError> {
        self.0.wait(ctx, PATIENCE)?;
        Ok(ctx.fill(epoch as i64, &mut sample.get_mut("epoch")?)?)
    }
}

#[test]
fn a_dropped_futures_batch_goes_to_the_next_call() -> Result<()> {
    for (workers, replacements) in [(0, 0), (1, 0), (1, 1)] {
        let ctx = isolated();
        let gate = Semaphore::create(&ctx, "gate", 0, 64)?;
        let settings = ctx.runtime().loader(1).workers(workers).replacements(replacements);
        let mut loader = settings.on_processes(Gated::open, "")?;
        let mut epoch = loader.epoch(0);
        let mut indices = Vec::new();
        for (index, is_woken) in (0..Gated::SAMPLES).zip([true, true, false, false]) {
            let task = Task::pending(epoch.next_async());
            gate.post(&ctx)?;
            if is_woken {
                task.await_wake();
            }
            drop(task);
            assert_eq!(epoch.position()?.batch(), index as u64);
            let batch = if index % 2 == 0 { epoch.next() } else { block_on(epoch.next_async()) };
            indices.extend_from_slice(batch.unwrap()?.indices());
        }
        assert_eq!(indices, [0, 1, 2, 3]);
        assert!(block_on(epoch.next_async()).is_none());
    }
    Ok(())
}

#[test]
fn a_loader_restarts_or_ends_while_its_thread_still_waits() -> Result<()> {
    for workers in [0, 1] {
        let ctx = isolated();
        let gate = Semaphore::create(&ctx, "gate", 0, 64)?;
        let mut loader = ctx.runtime().loader(1).workers(workers).on_processes(Gated::open, "")?;
        mem::forget(Task::pending(loader.epoch(0).next_async()));
        thread::sleep(Duration::from_millis(5));
        assert_eq!(loader.process_ids().len(), workers);
        drop(Task::pending(loader.epoch(1).next_async()));
        let mut epoch = loader.epoch(2);
        (0..16).try_for_each(|_| gate.post(&ctx))?;
        let batch = block_on(epoch.next_async()).unwrap()?;
        assert_eq!((batch.indices(), batch.slice::<i64>("epoch")?), (&[0][..], &[2][..]));
    }
    let ctx = isolated();
    let _gate = Semaphore::create(&ctx, "gate", 0, 1)?;
    let mut loader = ctx.runtime().loader(1).on_threads(Gated::open(&ctx, &[])?)?;
    drop(Task::pending(loader.epoch(0).next_async()));
    drop(loader);
    assert_eq!(ctx.runtime().live_counts().contexts, 1);
    Ok(())
}

#[test]
fn a_loaders_future_replaces_a_dead_worker_and_reports_the_last() -> Result<()> {
    let ctx = isolated();
    let gate = Semaphore::create(&ctx, "gate", 0, 64)?;
    let settings = ctx.runtime().loader(1).workers(1).replacements(1);
    let mut loader = settings.on_processes(Gated::open, "")?;
    let kill_worker = |loader: &Loader| {
        // SAFETY: the call has no preconditions, and the process is this loader's child.
        assert_eq!(unsafe { libc::kill(loader.process_ids()[0] as i32, libc::SIGKILL) }, 0);
    };
    kill_worker(&loader);
    assert_ends(&loader.process_ids()[0].to_string());
    gate.post(&ctx)?;
    assert_eq!(block_on(loader.epoch(0).next_async()).unwrap()?.indices(), [0]);
    kill_worker(&loader);
    assert_fails(block_on(loader.epoch(1).next_async()).unwrap(), ErrorKind::PeerDied, "worker");
    Ok(())
}
