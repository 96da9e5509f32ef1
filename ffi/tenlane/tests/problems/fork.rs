//! Problem 1. A child of a parent that has used its threads can use threads too. With OpenMP it hangs.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc;

use tenlane::*;

test_workers!(zero_the_second);

fn zero_the_second(ctx: &Context, _: &[u8]) -> Result<()> {
    assert_eq!(ctx.threads(), 2);
    ctx.fill(0, &mut ctx.open_shared("second")?)
}

/// A context of two threads that have worked, and the large tensor that they copied.
fn parent() -> Result<(Context, SharedTensor)> {
    // A container's /dev/shm may hold only 64 MB.
    let runtime = Runtime::builder().isolated(true).shared_directory(env!("CARGO_TARGET_TMPDIR"));
    let ctx = runtime.build()?.context().threads(2).seed(1).build()?;
    let large = ctx.random_uniform(DType::F32, &[157_475, 172], 0.0, 1.0)?;
    let shared = ctx.share("first", &large)?;
    assert_close!(shared, large, atol = 0.0, rtol = 0.0);
    Ok((ctx, shared))
}

fn check_child_zeroes(ctx: &Context, run_child: fn(&Context) -> Result<()>) -> Result<()> {
    let mut second = ctx.create_shared("second", DType::F32, &[9999, 100])?;
    ctx.fill(1, &mut second)?;
    run_child(ctx)?;
    assert!(!ctx.item::<bool>(&ctx.any_all(&second)?)?);
    ctx.unlink_shared("second")
}

fn fork(ctx: &Context) -> Result<()> {
    let mut status = 0;
    // SAFETY: the child uses only the library and the C allocator, which are safe after a fork, and
    // leaves by `_exit`. The alarm ends a child that hangs.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(120);
            let outcome = catch_unwind(AssertUnwindSafe(|| zero_the_second(ctx, &[])));
            libc::_exit(if matches!(outcome, Ok(Ok(()))) { 0 } else { 1 });
        }
        assert!(child > 0 && libc::waitpid(child, &mut status, 0) == child);
    }
    assert_eq!(status, 0, "the child failed or hung");
    Ok(())
}

fn spawn(ctx: &Context) -> Result<()> {
    ctx.runtime().worker(zero_the_second).threads(2).spawn()?.join().map(drop)
}

#[test]
fn a_forked_child_uses_the_inherited_context() -> Result<()> {
    check_child_zeroes(&parent()?.0, fork)
}

#[test]
fn a_spawned_child_opens_the_name() -> Result<()> {
    check_child_zeroes(&parent()?.0, spawn)
}

#[test]
fn children_finish_while_other_threads_multiply() -> Result<()> {
    let (ctx, _large) = parent()?;
    let (runtime, stop, (started, running)) =
        (ctx.runtime(), AtomicBool::new(false), mpsc::channel());
    let multiply = |started: mpsc::Sender<()>| {
        let ctx = runtime.context().threads(2).build()?;
        let a = ctx.full(DType::F32, &[256, 256], 1)?;
        while !stop.load(Relaxed) {
            assert_eq!(ctx.matmul(&a, &a)?.as_slice::<f32>()?[777], 256.0);
            started.send(()).unwrap();
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let threads = [started.clone(), started].map(|started| scope.spawn(|| multiply(started)));
        running.recv().unwrap();
        let children = || {
            (0..10).flat_map(|_| [fork, spawn]).try_for_each(|run| check_child_zeroes(&ctx, run))
        };
        let outcome = catch_unwind(AssertUnwindSafe(children));
        stop.store(true, Relaxed);
        threads.into_iter().try_for_each(|thread| thread.join().unwrap()).and(outcome.unwrap())
    })
}
