//! The worker's side: finding the function, calling it and reporting back.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::panic::resume_unwind;
use std::{process, thread};

use libc::{STDIN_FILENO, STDOUT_FILENO, dup2};

use super::leaving::Leaving;
use super::orphan::{self, Namespace, Parent};
use super::sealed::Value;
use super::wire::{self, Request};
use super::{FunctionId, Output, interrupt};
use crate::cause::{caught, describe};
use crate::shared::LoaderWorker;
use crate::{Context, Error, ErrorKind, Result};

/// If this process was started as a worker for `function`, runs it and exits. Otherwise returns.
///
/// The function runs on a thread of its own, so it can start an async runtime even if `main` is in
/// one, as under `#[tokio::main]`.
///
/// Call it at the top of `main`, once for each function, before reading arguments or printing. A
/// program that forgets to gets an error, and does not start itself again and again:
///
/// ```standalone_crate
/// # use tenlane::*;
/// fn work(_: &Context, _: &[u8]) -> Result<()> {
///     Ok(())
/// }
///
/// let error = Runtime::new()?.worker(work).spawn().unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::NotFound);
/// # Ok::<(), Error>(())
/// ```
///
/// Two functions with the same name are distinct:
///
/// ```standalone_crate
/// # use tenlane::*;
/// let (first, second) = (
///     { fn work(_: &Context, _: &[u8]) -> Result<String> { Ok("first".into()) } work },
///     { fn work(_: &Context, _: &[u8]) -> Result<String> { Ok("second".into()) } work },
/// );
/// worker::serve(first);
/// worker::serve(second);
/// assert_eq!(Runtime::new()?.worker(second).spawn()?.join()?, b"second");
/// # Ok::<(), Error>(())
/// ```
pub fn serve<F, T, E>(function: F)
where
    F: Fn(&Context, &[u8]) -> Result<T, E> + 'static,
    T: Output,
    E: Display,
{
    orphan::serve_as_sweeper();
    let id = FunctionId::of::<F>();
    if !id.is_closure() && wire::wanted_function().is_some_and(|(_, hash)| hash == id.hash) {
        let function = NamedFn(function);
        let served = run_on_new_thread(&|ctx, args| {
            caught(|| function.get()(ctx, args).map(T::into_value).map_err(describe))
        });
        process::exit(served.is_err().into());
    }
}

struct NamedFn<F>(F);

// SAFETY: `serve` wraps only a zero-sized function that is no closure, and so captures nothing.
unsafe impl<F> Sync for NamedFn<F> {}

impl<F> NamedFn<F> {
    fn get(&self) -> &F {
        &self.0
    }
}

type Function<'a> = dyn Fn(&Context, &[u8]) -> Result<Value, String> + Sync + 'a;

/// The calling thread may be inside an async runtime, where the function could not start its own.
fn run_on_new_thread(function: &Function<'_>) -> io::Result<()> {
    interrupt::ignore();
    let builder = thread::Builder::new().name("worker".into()).stack_size(main_stack_size());
    thread::scope(|scope| {
        let running = builder.spawn_scoped(scope, || run(function))?;
        running.join().unwrap_or_else(|panic| resume_unwind(panic))
    })
}

/// As much as the main thread may have, and at least the usual 8 MB.
fn main_stack_size() -> usize {
    const USUAL: usize = 8 << 20;
    const FOR_UNLIMITED: usize = 256 << 20;
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is a valid place to write.
    unsafe { libc::getrlimit(libc::RLIMIT_STACK, &mut limit) };
    match limit.rlim_cur {
        libc::RLIM_INFINITY => FOR_UNLIMITED,
        bytes => USUAL.max(bytes as usize),
    }
}

fn run(function: &Function<'_>) -> io::Result<()> {
    let mut socket = take_socket()?;
    let parent = Parent::new(Namespace::decode(&mut socket)?);
    let outcome = call(function, &mut socket, &parent);
    let flushed = io::stdout().flush();
    let sent = socket.write_all(&wire::encode_outcome(outcome.as_deref()));
    let consumer_died = outcome.is_err_and(|error| error.kind() == ErrorKind::PeerDied);
    if sent.is_err() || consumer_died || parent.is_gone() {
        parent.sweep_once_gone();
    }
    flushed.and(sent).and_then(|()| socket.shutdown(Shutdown::Write))
}

/// Drops all of the worker's handles before it returns, so they are closed before the parent gets
/// the result.
fn call(function: &Function<'_>, socket: &mut UnixStream, parent: &Parent) -> Result<Vec<u8>> {
    socket.write_all(wire::HELLO)?;
    let (runtime, ctx, loader, args) = Request::decode(socket, &parent.namespace)?;
    let leaving = Leaving::defer(runtime);
    parent.watch(socket.try_clone()?, leaving.clone())?;
    ctx.pin_beside_workers()?;
    let loader = (!loader.is_empty()).then(|| LoaderWorker::join(&ctx, &loader)).transpose()?;
    socket.write_all(&wire::encode_outcome(Ok(&[])))?;

    let value = function(&ctx, &args);
    let returned = value.is_ok();
    if !returned {
        leaving.settle(false);
    }
    let outcome = deliver(&ctx, value, loader);
    leaving.settle(returned && outcome.is_ok());
    outcome
}

/// Returns the function's reply, or serves the loader that asked for its dataset.
fn deliver(
    ctx: &Context,
    value: Result<Value, String>,
    loader: Option<LoaderWorker>,
) -> Result<Vec<u8>> {
    match (value, loader) {
        (Ok(Value::Reply(reply)), _) => Ok(reply),
        (Ok(Value::Dataset(_)), None) => {
            Err(Error::new(ErrorKind::Argument, "it gave a dataset, which only a loader can use"))
        }
        (Err(cause), None) => Err(Error::new(ErrorKind::WorkerFailed, cause)),
        (Ok(Value::Dataset(dataset)), Some(worker)) => {
            worker.run(ctx, &Ok(dataset)).map(|()| vec![])
        }
        (Err(cause), Some(worker)) => worker.run(ctx, &Err(cause)).map(|()| vec![]),
    }
}

/// Moves the socket off standard output, restores the real output from standard input, and
/// redirects standard input from `/dev/null`.
fn take_socket() -> io::Result<UnixStream> {
    io::stdout().flush()?;
    let socket = io::stdout().as_fd().try_clone_to_owned()?;
    let nothing = File::open("/dev/null")?;
    // SAFETY: the standard streams stay open, and no owned descriptor is replaced.
    if unsafe {
        dup2(STDIN_FILENO, STDOUT_FILENO) < 0 || dup2(nothing.as_raw_fd(), STDIN_FILENO) < 0
    } {
        return Err(io::Error::last_os_error());
    }
    Ok(socket.into())
}
