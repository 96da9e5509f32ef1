//! Worker processes, started from inside the test harness.

use std::time::Duration;

use tenlane::*;

use crate::{PATIENCE, Scratch, assert_ends, assert_fails, die, is_running, isolated, layered};

test_workers!(
    reverse,
    misbehave,
    describe,
    sleep,
    start_sleeper,
    allocate,
    log_to_nowhere,
    fail_boxed,
    fail_locally,
    fail_in_io,
    fail_converted,
    produce_and_end,
    open_and_end,
    use_a_deep_stack
);

fn reverse(_: &Context, args: &[u8]) -> Result<Vec<u8>> {
    Ok(args.iter().rev().copied().collect())
}

#[test]
fn any_bytes_go_there_and_back() -> Result<()> {
    let (runtime, bytes) = (Runtime::new()?, (0..3_000_000).map(|i| i as u8).collect::<Vec<_>>());
    let mut worker = runtime.worker(reverse).args(&bytes).spawn()?;
    while !worker.is_finished() {
        std::thread::sleep(Duration::from_millis(1));
    }
    assert!(worker.join()?.into_iter().eq(bytes.into_iter().rev()));
    Ok(())
}

fn misbehave(ctx: &Context, how: &[u8]) -> Result<()> {
    match how {
        b"fail" => ctx.open_shared("absent").map(drop),
        b"panic" => std::panic::resume_unwind(Box::new("out of ideas")),
        b"exit" => std::process::exit(0),
        _ => die(),
    }
}

#[test]
fn every_way_to_go_wrong_reaches_the_parent() -> Result<()> {
    let runtime = Runtime::isolated()?;
    let run = |how| runtime.worker(misbehave).args(how).spawn()?.join();
    assert_fails(run("fail"), ErrorKind::WorkerFailed, "absent");
    assert_fails(run("panic"), ErrorKind::WorkerFailed, "misbehave: panicked: out of ideas");
    assert_fails(run("exit"), ErrorKind::PeerDied, "exit status: 0");
    assert_fails(run("die"), ErrorKind::PeerDied, "SIGKILL");
    assert_fails(runtime.worker(misbehave).threads(5000).spawn(), ErrorKind::Limit, "1024");
    Ok(())
}

#[test]
fn a_function_that_is_never_reached_is_an_error() -> Result<()> {
    fn unlisted(_: &Context, _: &[u8]) -> Result<()> {
        Ok(())
    }
    let runtime = Runtime::new()?;
    assert_fails(runtime.worker(unlisted).spawn(), ErrorKind::NotFound, "test_workers!");
    assert_fails(
        runtime.worker(|ctx, _| unlisted(ctx, &[])).spawn(),
        ErrorKind::Argument,
        "closure",
    );
    Ok(())
}

#[test]
fn a_worker_that_is_killed_while_it_starts_has_died() -> Result<()> {
    let runtime = Runtime::isolated()?;
    let children = std::fs::canonicalize("/proc/thread-self")?.join("children");
    let kill_the_next_child = || loop {
        if let Ok(id) = std::fs::read_to_string(&children).unwrap().trim().parse() {
            // SAFETY: it only sends a signal, to a child that has not been waited for.
            break unsafe { libc::kill(id, libc::SIGKILL) };
        }
    };
    for _ in 0..10 {
        let outcome = std::thread::scope(|scope| {
            scope.spawn(kill_the_next_child);
            runtime.worker(sleep).spawn()?.join()
        });
        assert_fails(outcome, ErrorKind::PeerDied, "SIGKILL");
    }
    Ok(())
}

fn describe(ctx: &Context, _: &[u8]) -> Result<String> {
    let runtime = ctx.runtime();
    Ok(format!("{runtime:?} in {:?}", runtime.shared_directory()))
}

#[test]
fn a_worker_has_its_parents_names_and_kernels() -> Result<()> {
    let scratch = Scratch::new();
    let builder = Runtime::builder().isolated(true).shared_directory(&scratch.0);
    for builder in [builder.clone(), builder.clone().blis(false), builder.max_isa(Isa::Portable)] {
        let ctx = builder.build()?.context().build()?;
        assert_eq!(
            ctx.runtime().worker(describe).spawn()?.join()?,
            describe(&ctx, &[])?.as_bytes()
        );
    }
    Ok(())
}

fn allocate(ctx: &Context, _: &[u8]) -> Result<String> {
    ctx.zeros(DType::U8, &[60_000_000])?;
    Ok(format!("{:?}", ctx.runtime().memory_limit()))
}

#[test]
fn a_worker_inherits_the_memory_limit() -> Result<()> {
    let run = |builder: RuntimeBuilder| builder.build()?.worker(allocate).spawn()?.join();
    assert_fails(
        run(Runtime::builder().memory_limit(50_000_000)),
        ErrorKind::WorkerFailed,
        "limit",
    );
    assert_eq!(run(Runtime::builder().memory_limit(90_000_000))?, b"Some(90000000)");
    assert_eq!(run(Runtime::builder())?, b"None");
    Ok(())
}

fn fail_boxed(_: &Context, _: &[u8]) -> Result<(), BoxError> {
    Err(layered("stopped").into())
}

fn fail_locally(_: &Context, _: &[u8]) -> Result<(), Box<dyn std::error::Error>> {
    Err(layered("stopped").into())
}

fn fail_in_io(_: &Context, _: &[u8]) -> std::io::Result<()> {
    Err(std::io::Error::other(layered("stopped")))
}

fn fail_converted(ctx: &Context, args: &[u8]) -> Result<()> {
    Ok(fail_in_io(ctx, args)?)
}

#[test]
fn an_error_comes_with_its_sources() -> Result<()> {
    let runtime = Runtime::new()?;
    for builder in [
        runtime.worker(fail_boxed),
        runtime.worker(fail_locally),
        runtime.worker(fail_in_io),
        runtime.worker(fail_converted),
    ] {
        let whole = "stopped: cannot read: the disk is gone";
        assert_fails(builder.spawn()?.join(), ErrorKind::WorkerFailed, whole);
    }
    Ok(())
}

fn log_to_nowhere(ctx: &Context, _: &[u8]) -> Result<Vec<u8>> {
    // SAFETY: nothing in this process owns the standard error stream.
    unsafe { libc::close(libc::STDERR_FILENO) };
    let worker = ctx.runtime().worker(reverse).args("ab").spawn()?;
    // SAFETY: the bytes are as many as is said.
    let written = unsafe { libc::write(libc::STDERR_FILENO, b"log".as_ptr().cast(), 3) };
    Ok([worker.join()?, written.to_string().into()].concat())
}

#[test]
fn a_closed_standard_stream_is_not_taken_for_a_workers_socket() -> Result<()> {
    assert_eq!(Runtime::new()?.worker(log_to_nowhere).spawn()?.join()?, b"ba-1");
    Ok(())
}

fn sleep(_: &Context, _: &[u8]) -> Result<()> {
    std::thread::sleep(2 * PATIENCE);
    Ok(())
}

#[test]
fn dropping_or_killing_ends_the_process() -> Result<()> {
    let runtime = Runtime::new()?;
    let (mut killed, dropped) = (runtime.worker(sleep).spawn()?, runtime.worker(sleep).spawn()?);
    let id = dropped.id();
    assert!(is_running(id) && !killed.wait(Duration::from_millis(10)));
    drop(dropped);
    killed.kill()?;
    assert!(!is_running(id) && killed.is_finished());
    assert_fails(killed.join(), ErrorKind::PeerDied, "SIGKILL");
    Ok(())
}

fn start_sleeper(ctx: &Context, _: &[u8]) -> Result<String> {
    let orphan = std::mem::ManuallyDrop::new(ctx.runtime().worker(sleep).spawn()?);
    Ok(orphan.id().to_string())
}

#[test]
fn a_workers_own_worker_ends_with_it() -> Result<()> {
    let orphan =
        String::from_utf8(isolated().runtime().worker(start_sleeper).spawn()?.join()?).unwrap();
    assert_ends(&orphan);
    Ok(())
}

/// Joins a queue as its producer, and drops the handle. Then it sleeps, or ends as `how` says.
fn produce_and_end(ctx: &Context, how: &[u8]) -> Result<()> {
    let queue = Queue::open(ctx, "results")?;
    queue.join(ctx, QueueRole::Producer)?;
    match how {
        b"succeed" => Ok(()),
        b"sleep" => {
            drop(queue);
            sleep(ctx, &[])
        }
        _ => misbehave(ctx, how),
    }
}

fn results_queue(ctx: &Context) -> Result<Queue> {
    Queue::create(ctx, "results", &[Field::new("x", DType::U8, &[])], 1)
}

#[test]
fn an_error_or_a_panic_is_a_death_for_the_queue_and_success_is_not() -> Result<()> {
    let cases = [
        ("fail", ErrorKind::PeerDied),
        ("panic", ErrorKind::PeerDied),
        ("succeed", ErrorKind::Timeout),
    ];
    for (how, expected) in cases {
        let ctx = isolated();
        let queue = results_queue(&ctx)?;
        let joined = ctx.runtime().worker(produce_and_end).args(how).spawn()?.join();
        assert_eq!(joined.is_ok(), how == "succeed");
        assert_fails(queue.pop(&ctx, Duration::ZERO), expected, "results");
    }
    Ok(())
}

/// Publishes to a board, joins another, and only opens a queue and a barrier.
fn open_and_end(ctx: &Context, how: &[u8]) -> Result<()> {
    let _opened = (Queue::open(ctx, "results")?, Barrier::open(ctx, "start")?);
    let board = Board::open(ctx, "weights")?;
    board.publish(ctx, &Bundle::new(ctx)?)?;
    Board::open(ctx, "joined")?.join(ctx)?;
    if how == b"succeed" { Ok(()) } else { misbehave(ctx, how) }
}

#[test]
fn a_failure_is_a_death_for_a_board_and_for_what_was_only_opened() -> Result<()> {
    for (how, expected) in [("fail", ErrorKind::PeerDied), ("succeed", ErrorKind::Timeout)] {
        let ctx = isolated();
        let (queue, barrier) = (results_queue(&ctx)?, Barrier::create(&ctx, "start", 2)?);
        let board = Board::create(&ctx, "weights", &Bundle::new(&ctx)?, 1, 1)?;
        let unpublished = Board::create(&ctx, "joined", &Bundle::new(&ctx)?, 1, 1)?;
        queue.expect_producers(&ctx, 1)?;
        let joined = ctx.runtime().worker(open_and_end).args(how).spawn()?.join();
        assert_eq!(joined.is_ok(), how == "succeed");
        assert_fails(queue.pop(&ctx, Duration::ZERO), expected, "results");
        assert_fails(barrier.wait(&ctx, Duration::ZERO), expected, "start");
        assert_fails(board.newer_than(&ctx, 2, Duration::ZERO), expected, "weights");
        assert_fails(unpublished.newer_than(&ctx, 1, Duration::ZERO), expected, "joined");
    }
    Ok(())
}

#[test]
fn a_handle_that_a_running_worker_dropped_has_left_and_keeps_no_memory() -> Result<()> {
    let ctx = isolated();
    let queue = results_queue(&ctx)?;
    queue.expect_producers(&ctx, 1)?;
    let mut worker = ctx.runtime().worker(produce_and_end).args("sleep").spawn()?;
    assert_fails(queue.pop(&ctx, PATIENCE), ErrorKind::PeerDied, "results");
    drop(queue);
    let start = std::time::Instant::now();
    while std::fs::read_to_string(format!("/proc/{}/maps", worker.id()))?.contains(".results") {
        assert!(start.elapsed() < PATIENCE, "the worker still maps the queue");
        std::thread::sleep(Duration::from_millis(10));
    }
    assert!(!worker.is_finished());
    Ok(())
}

/// Uses more stack than a new thread has by default.
fn use_a_deep_stack(_: &Context, _: &[u8]) -> Result<String> {
    std::hint::black_box(&mut [0u8; 3 << 20]);
    Ok(std::thread::current().name().unwrap_or_default().into())
}

#[test]
fn a_function_has_its_own_thread_with_the_stack_of_a_main_thread() -> Result<()> {
    assert_eq!(Runtime::new()?.worker(use_a_deep_stack).spawn()?.join()?, b"worker");
    Ok(())
}
