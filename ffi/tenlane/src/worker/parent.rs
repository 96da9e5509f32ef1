//! The parent's side: starting a worker, and waiting for it or killing it.

use std::fmt::Display;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use super::orphan::Namespace;
use super::wire::{self, Request};
use super::{FunctionId, Output, interrupt};
use crate::lockless::Origin;
use crate::{Context, Error, ErrorKind, Result, Runtime, Timeout};

/// How long a new process may take to find its function.
const START_LIMIT: Duration = Duration::from_secs(120);

/// How long a process may take to end once its socket has closed.
const EXIT_LIMIT: Duration = Duration::from_secs(1);

const ADVICE: &str = "call `tenlane::worker::serve` with it at the top of `main`, \
                      or in a test binary list it in `tenlane::test_workers!`";

impl Runtime {
    /// Returns a builder for a [worker process](crate::worker) that runs `function`, a named `fn`.
    ///
    /// The worker's runtime has this one's namespace, shared directory and kernels, and a memory
    /// limit of the same size. Its memory comes from the C library's allocator.
    pub fn worker<F, T, E>(&self, _function: F) -> WorkerBuilder<'_>
    where
        F: Fn(&Context, &[u8]) -> Result<T, E> + 'static,
        T: Output,
        E: Display,
    {
        WorkerBuilder {
            runtime: self,
            function: FunctionId::of::<F>(),
            request: Request::default(),
        }
    }
}

/// The settings of a new worker, from [`Runtime::worker`]. One builder can start many.
#[derive(Clone, Debug)]
#[must_use]
pub struct WorkerBuilder<'r> {
    runtime: &'r Runtime,
    function: FunctionId,
    request: Request,
}

impl WorkerBuilder<'_> {
    /// The bytes that the function gets, of any length. The default is none.
    pub fn args(mut self, args: impl AsRef<[u8]>) -> Self {
        self.request.args = args.as_ref().into();
        self
    }

    /// The thread count of the function's context. The default, which zero also gives, is one.
    pub fn threads(mut self, threads: usize) -> Self {
        self.request.threads = threads;
        self
    }

    /// Binds the function's thread and its context's workers to these CPUs.
    pub fn cpus(mut self, cpus: &[usize]) -> Self {
        self.request.cpus = cpus.into();
        self
    }

    /// Seeds the function's context. Give each worker a stream of its own, or they all draw the
    /// same numbers. The default is fresh entropy for each.
    pub fn seed(mut self, seed: u64, stream: u64) -> Self {
        self.request.seed = Some([seed, stream]);
        self
    }

    pub(crate) fn for_loader(mut self, name: &str) -> Self {
        self.request.loader = name.into();
        self
    }

    /// A closure that calls [`spawn`](Self::spawn), for a caller that cannot keep the runtime
    /// borrowed.
    pub(crate) fn into_starter(self) -> impl Fn(&Runtime) -> Result<Worker> + use<> {
        let Self { function, request, .. } = self;
        move |runtime| WorkerBuilder { runtime, function, request: request.clone() }.spawn()
    }

    /// Starts the worker, and returns when it is about to call the function. It is an error, of the
    /// kind [`NotFound`](ErrorKind::NotFound), if the program never gets there, and
    /// [`PeerDied`](ErrorKind::PeerDied) if the process is killed on the way.
    pub fn spawn(&self) -> Result<Worker> {
        let function = self.function.name;
        if let Some((wanted, _)) = wire::wanted_function() {
            // Otherwise each new worker would start another, without end.
            let message = format!("this process was started to run {wanted}: {ADVICE}");
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        if self.function.is_closure() {
            let message = format!("a worker runs a named `fn`, and {function} is a closure");
            return Err(Error::new(ErrorKind::Argument, message));
        }
        let mut worker = Worker::start(self.function, Namespace::of(self.runtime))?;
        if worker.receive(Some(START_LIMIT), |bytes| bytes.ends_with(wire::HELLO))
            != Received::Enough
        {
            if worker.was_killed()? {
                return worker
                    .worker_result(Err(io::ErrorKind::UnexpectedEof.into()))
                    .map(|_| worker);
            }
            let message = format!("worker {function} never reached its function: {ADVICE}");
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        worker.received.clear();
        worker.socket.set_read_timeout(None)?;
        let sent = worker.socket.write_all(&self.request.encode(self.runtime));
        let ready = sent.and_then(|()| wire::decode_outcome(&mut worker.socket));
        worker.worker_result(ready).map(|_| worker)
    }
}

/// A running [worker process](crate::worker).
///
/// Dropping it kills the process, and removes the segments that only it held. The process ignores
/// Ctrl-C and a terminal's other signals. If its parent dies, it exits and removes the segments that
/// either left behind.
///
/// A forked child's copy leaves the process alone: it counts as finished, and `join` and `kill` give
/// [`Forked`](ErrorKind::Forked).
#[derive(Debug)]
#[must_use = "the worker is killed when this is dropped"]
pub struct Worker {
    function: &'static str,
    origin: Origin,
    child: Child,
    socket: UnixStream,
    received: Vec<u8>,
    namespace: Namespace,
    /// The function's result has arrived, so the process has closed all its segments.
    reported: bool,
}

impl Worker {
    fn start(function: FunctionId, namespace: Namespace) -> io::Result<Self> {
        // `try_clone` never returns descriptor 0, 1 or 2, to which a program that closed them may
        // still log.
        let (mut socket, theirs) = UnixStream::pair()
            .and_then(|(ours, theirs)| Ok((ours.try_clone()?, theirs.try_clone()?)))?;
        socket.write_all(&namespace.encode())?;
        let mut command = Command::new(wire::program());
        command.args(wire::arguments(function, theirs.as_fd())?).stdout(OwnedFd::from(theirs));
        command.stdin(io::stdout().as_fd().try_clone_to_owned()?);
        let child = interrupt::blocked(|| command.spawn())?;
        Ok(Self {
            function: function.name,
            origin: Origin::here(),
            child,
            socket,
            received: Vec::new(),
            namespace,
            reported: false,
        })
    }

    /// The process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Whether the function has ended or the process has died.
    pub fn is_finished(&mut self) -> bool {
        self.wait(Duration::ZERO)
    }

    /// Waits until the worker [is finished](Self::is_finished), and says whether it is.
    pub fn wait(&mut self, timeout: impl Timeout) -> bool {
        self.is_inherited() || self.receive(timeout.duration(), |_| false) == Received::End
    }

    /// Waits for the worker, and returns the bytes that its function returned.
    ///
    /// An error or a panic in the function gives [`WorkerFailed`](ErrorKind::WorkerFailed) with its
    /// message. A process that exited or was killed first gives [`PeerDied`](ErrorKind::PeerDied).
    pub fn join(mut self) -> Result<Vec<u8>> {
        self.check_not_inherited()?;
        self.wait(crate::FOREVER);
        let outcome = wire::decode_outcome(&mut self.received.as_slice());
        self.reported = outcome.is_ok();
        self.child.wait()?;
        self.worker_result(outcome)
    }

    /// Kills the process with `SIGKILL`, and waits until it is gone.
    pub fn kill(&mut self) -> Result<()> {
        self.check_not_inherited()?;
        self.child.kill()?;
        self.child.wait()?;
        Ok(())
    }

    pub(crate) fn is_inherited(&self) -> bool {
        !self.origin.is_here()
    }

    fn check_not_inherited(&self) -> Result<()> {
        if self.is_inherited() {
            let cause = "it belongs to the process that this one was forked from";
            return Err(Error::new(
                ErrorKind::Forked,
                format!("worker {}: {cause}", self.function),
            ));
        }
        Ok(())
    }

    /// Whether a signal ends the process. A program that takes itself for the parent may abort.
    fn was_killed(&mut self) -> io::Result<bool> {
        let start = Instant::now();
        while self.child.try_wait()?.is_none() && start.elapsed() < EXIT_LIMIT {
            std::thread::sleep(Duration::from_millis(1));
        }
        let signal = self.child.try_wait()?.and_then(|status| status.signal());
        Ok(signal.is_some_and(|signal| signal != libc::SIGABRT))
    }

    /// Appends what the worker sends to `received`, until `enough` accepts it.
    fn receive(&mut self, timeout: Option<Duration>, enough: impl Fn(&[u8]) -> bool) -> Received {
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let mut buffer = [0; 16 << 10];
        while !enough(&self.received) {
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            let count = (self.socket.set_nonblocking(left == Some(Duration::ZERO)))
                .and_then(|()| self.socket.set_read_timeout(left.filter(|left| !left.is_zero())))
                .and_then(|()| self.socket.read(&mut buffer));
            match count.map_err(|error| error.kind()) {
                Ok(count @ 1..) => self.received.extend(&buffer[..count]),
                Err(io::ErrorKind::Interrupted) => {}
                Err(io::ErrorKind::WouldBlock) => return Received::TimedOut,
                _ => return Received::End,
            }
        }
        Received::Enough
    }

    /// Adds the worker's name to its error, or reports its exit status if it sent no outcome.
    fn worker_result(&mut self, outcome: io::Result<Result<Vec<u8>>>) -> Result<Vec<u8>> {
        let (kind, cause) = match outcome {
            Ok(Ok(reply)) => return Ok(reply),
            Ok(Err(error)) => (error.kind(), error.to_string()),
            Err(_) => (ErrorKind::PeerDied, format!("ended early, with {}", self.child.wait()?)),
        };
        Err(Error::new(kind, format!("worker {}: {cause}", self.function)))
    }
}

#[derive(PartialEq)]
enum Received {
    Enough,
    TimedOut,
    End,
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.kill();
        if !self.reported && !self.is_inherited() {
            self.namespace.sweep();
        }
    }
}
