//! Ctrl-C, which a terminal sends to a whole process group. Here a worker plays the program.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{fs, thread};

use tenlane::*;

use crate::{PATIENCE, Scratch, assert_ends, assert_fails};

test_workers!(interrupted_program, patient_program, samples, hold_and_sleep);

/// Gives the process a group of its own, with this handler for `SIGINT`.
fn act_as_a_job(handler: libc::sighandler_t) {
    // SAFETY: the calls change only this process, and the one handler here only stores an atomic.
    unsafe {
        assert_eq!(libc::setpgid(0, 0), 0);
        assert_ne!(libc::signal(libc::SIGINT, handler), libc::SIG_ERR);
    }
}

fn press_ctrl_c() {
    // SAFETY: the calls have no preconditions. The group is this process and its workers.
    unsafe {
        assert_eq!(libc::getpgrp(), libc::getpid());
        libc::kill(0, libc::SIGINT);
    }
}

/// Each holds the shared tensor "table". If it is stuck, sample 1 never ends.
struct Samples {
    _table: Option<SharedTensor>,
    stuck: bool,
}

fn samples(ctx: &Context, how: &[u8]) -> Result<Samples> {
    Ok(Samples { _table: ctx.open_shared("table").ok(), stuck: how == b"stuck" })
}

impl Dataset for Samples {
    fn count(&self) -> usize {
        50
    }

    fn fields(&self) -> Vec<Field> {
        vec![Field::new("x", DType::U8, &[1000])]
    }

    fn load(&self, _: &Context, _: u64, index: usize, _: &mut Slot) -> Result<(), BoxError> {
        if self.stuck && index == 1 {
            thread::sleep(2 * PATIENCE);
        }
        Ok(())
    }
}

fn hold_and_sleep(ctx: &Context, _: &[u8]) -> Result<()> {
    let _own = ctx.create_shared("the worker's own", DType::U8, &[])?;
    thread::sleep(2 * PATIENCE);
    Ok(())
}

/// Notes the ids of its workers in the file "ids", and dies of Ctrl-C after its first batch.
fn interrupted_program(ctx: &Context, how: &[u8]) -> Result<()> {
    act_as_a_job(libc::SIG_DFL);
    let (runtime, two) = (ctx.runtime(), ctx.runtime().loader(1).workers(2));
    let shares = matches!(how, b"replaceable" | b"stuck" | b"function");
    let _table = shares.then(|| ctx.create_shared("table", DType::U8, &[1000])).transpose()?;
    let mut loader = match how {
        b"alone" | b"function" => runtime.loader(1).on_threads(samples(ctx, how)?)?,
        b"threads" => two.on_threads(samples(ctx, how)?)?,
        b"processes" => two.on_processes(samples, how)?,
        _ => two.replacements(2).on_processes(samples, how)?,
    };
    let mut ids = loader.process_ids();
    let worker =
        (how == b"function").then(|| runtime.worker(hold_and_sleep).spawn()).transpose()?;
    if let Some(worker) = &worker {
        ctx.open_shared(SharedName::new("the worker's own").wait(PATIENCE))?;
        ids.push(worker.id());
    }
    let ids: String = ids.iter().map(|id| format!("{id}\n")).collect();
    fs::write(runtime.shared_directory().join("ids"), ids)?;
    loader.epoch(0).next().unwrap()?;
    press_ctrl_c();
    thread::sleep(PATIENCE);
    Ok(())
}

fn assert_nothing_is_left(how: &str) -> Result<()> {
    let scratch = Scratch::new();
    let runtime = Runtime::builder().isolated(true).shared_directory(&scratch.0).build()?;
    // It is joined only at the end, since that would sweep.
    let mut program = runtime.worker(interrupted_program).args(how).spawn()?;
    assert!(program.wait(PATIENCE));
    assert_ends(&program.id().to_string());
    fs::read_to_string(scratch.0.join("ids"))?.lines().for_each(assert_ends);
    let files: Vec<_> = fs::read_dir(&scratch.0)?.map(|entry| entry.unwrap().file_name()).collect();
    assert_eq!(files, ["ids"], "{how}");
    assert_fails(program.join(), ErrorKind::PeerDied, "SIGINT");
    Ok(())
}

#[test]
fn ctrl_c_leaves_nothing_of_a_loader() -> Result<()> {
    ["alone", "threads", "processes", "replaceable"]
        .into_iter()
        .try_for_each(assert_nothing_is_left)
}

#[test]
fn nor_of_what_busy_workers_held() -> Result<()> {
    ["stuck", "function"].into_iter().try_for_each(assert_nothing_is_left)
}

fn patient_program(ctx: &Context, _: &[u8]) -> Result<String> {
    static INTERRUPTED: AtomicBool = AtomicBool::new(false);
    extern "C" fn note(_: libc::c_int) {
        INTERRUPTED.store(true, SeqCst);
    }
    act_as_a_job(note as extern "C" fn(_) as libc::sighandler_t);
    // It keeps coming, so also while the workers start.
    let done = AtomicBool::new(false);
    let batches = thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(SeqCst) {
                press_ctrl_c();
                thread::sleep(Duration::from_millis(1));
            }
        });
        let loader = ctx.runtime().loader(1).workers(2).on_processes(samples, "");
        let batches = loader.and_then(|mut loader| {
            loader.epoch(0).try_fold(0, |count, batch| {
                press_ctrl_c();
                batch.map(|_| count + 1)
            })
        });
        done.store(true, SeqCst);
        batches
    })?;
    let start = Instant::now();
    while !INTERRUPTED.load(SeqCst) && start.elapsed() < PATIENCE {
        thread::yield_now();
    }
    Ok(format!("{batches} {}", INTERRUPTED.load(SeqCst)))
}

#[test]
fn a_program_that_handles_ctrl_c_finishes_its_epoch() -> Result<()> {
    assert_eq!(Runtime::isolated()?.worker(patient_program).spawn()?.join()?, b"50 true");
    Ok(())
}

#[test]
fn dropping_a_worker_removes_what_only_it_held() -> Result<()> {
    let scratch = Scratch::new();
    let ctx = Runtime::builder().shared_directory(&scratch.0).build()?.context().build()?;
    let worker = ctx.runtime().worker(hold_and_sleep).spawn()?;
    ctx.open_shared(SharedName::new("the worker's own").wait(PATIENCE))?;
    drop(worker);
    assert_eq!(fs::read_dir(&scratch.0)?.count(), 0);
    Ok(())
}
