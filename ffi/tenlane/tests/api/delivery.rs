//! What becomes of a queue's message that its consumer does not finish.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use tenlane::*;

use crate::{PATIENCE, assert_fails, die, isolated};

test_workers!(overwrite_and_die);

const NOW: Duration = Duration::ZERO;

/// A queue that holds the messages 1 to `count`.
fn jobs(ctx: &Context, count: i32) -> Result<Queue> {
    let jobs = Queue::create(ctx, "jobs", &[Field::new("x", DType::I32, &[2])], 4)?;
    for number in 1..=count {
        let mut job = jobs.reserve(ctx, NOW)?;
        job.slice_mut("x")?.fill(number);
        job.commit(ctx)?;
    }
    Ok(jobs)
}

#[track_caller]
fn popped(ctx: &Context, jobs: &Queue, number: i32, attempts: usize) -> Message {
    let job = jobs.pop(ctx, PATIENCE).unwrap();
    assert_eq!((job.slice("x").unwrap(), job.attempts()), (&[number; 2][..], attempts));
    job
}

fn overwrite_and_die(ctx: &Context, way: &[u8]) -> Result<()> {
    let mut job = Queue::open(ctx, "jobs")?.pop(ctx, PATIENCE)?;
    match way {
        b"slice" => job.slice_mut("x")?[0] = -1,
        _ => ctx.fill(-1, &mut job.get_mut("x")?)?,
    }
    die()
}

#[test]
fn a_dead_workers_message_comes_back_as_it_was_sent() -> Result<()> {
    let ctx = isolated();
    let jobs = jobs(&ctx, 1)?;
    jobs.close(&ctx)?;
    for way in ["slice", "view"] {
        assert!(ctx.runtime().worker(overwrite_and_die).args(way).spawn()?.join().is_err());
    }
    popped(&ctx, &jobs, 1, 3);
    assert_fails(jobs.pop(&ctx, PATIENCE), ErrorKind::Closed, "");
    assert_eq!(jobs.counts(&ctx)?.redelivered, 2);
    Ok(())
}

#[test]
fn a_panic_fails_a_message_and_putting_it_back_does_not() -> Result<()> {
    let ctx = isolated();
    let jobs = jobs(&ctx, 2)?;
    jobs.limit_failures(&ctx, Some(2))?;
    for attempts in [1, 3] {
        popped(&ctx, &jobs, 1, attempts).put_back(&ctx)?;
        let job = popped(&ctx, &jobs, 1, attempts + 1);
        let _ = catch_unwind(AssertUnwindSafe(move || panic!("cannot handle {job:?}")));
    }
    assert_fails(jobs.pop(&ctx, NOW), ErrorKind::WorkerFailed, "2 consumers died or failed");
    popped(&ctx, &jobs, 2, 1);
    assert_fails(jobs.pop(&ctx, NOW), ErrorKind::Timeout, "");
    Ok(())
}

#[test]
fn a_message_that_is_popped_during_a_panic_is_finished() -> Result<()> {
    struct Drain<'a>(&'a Context, &'a Queue);
    impl Drop for Drain<'_> {
        fn drop(&mut self) {
            drop(self.1.pop(self.0, NOW));
        }
    }
    let ctx = isolated();
    let jobs = jobs(&ctx, 1)?;
    let _ = catch_unwind(AssertUnwindSafe(|| {
        let _drain = Drain(&ctx, &jobs);
        panic!("for another reason");
    }));
    assert_eq!(jobs.counts(&ctx)?.ready, 0);
    Ok(())
}

#[test]
fn with_explicit_finish_an_early_return_fails_a_message() -> Result<()> {
    let ctx = isolated();
    let jobs = jobs(&ctx, 2)?.explicit_finish();
    let handle = |field| -> Result<()> {
        let job = jobs.pop(&ctx, NOW)?;
        job.get(field)?;
        job.finish();
        Ok(())
    };
    jobs.limit_failures(&ctx, None)?;
    assert!((0..5).all(|_| handle("missing").is_err()));
    popped(&ctx, &jobs, 1, 6);
    handle("x")?;
    jobs.set_delivery(&ctx, Delivery::AtMostOnce)?;
    popped(&ctx, &jobs, 2, 1);
    let counts = jobs.counts(&ctx)?;
    assert_eq!([counts.ready, counts.reading, counts.lost], [0, 0, 1]);
    Ok(())
}
