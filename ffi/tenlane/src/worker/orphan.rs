//! When its parent dies, a worker exits and sweeps their namespace. The last worker to do so
//! removes every segment that only they and the parent were holding.

use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, parent_id};
use std::path::PathBuf;
use std::process::{self, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use super::leaving::Leaving;
use super::wire;
use crate::{Namespaces, Runtime, RuntimeBuilder};

/// How long a worker may outlive its parent, so that its function can notice and return.
const GRACE: Duration = Duration::from_millis(1500);

const POLL: Duration = Duration::from_millis(100);

/// The last argument, and the environment variables, of a process that is started only to sweep.
const SWEEPER: &str = "tenlane-sweep";
const DIRECTORY: &str = "TENLANE_SWEEP_DIRECTORY";
const NAMESPACE: &str = "TENLANE_SWEEP_NAMESPACE";

/// Where a parent and its workers keep their segments.
#[derive(Clone, Debug)]
pub(super) struct Namespace {
    pub(super) directory: PathBuf,
    pub(super) name: String,
}

impl Namespace {
    pub(super) fn of(runtime: &Runtime) -> Self {
        Self { directory: runtime.shared_directory().into(), name: runtime.namespace().into() }
    }

    pub(super) fn runtime(&self) -> RuntimeBuilder {
        Runtime::builder().shared_directory(&self.directory).namespace(&self.name)
    }

    /// Errors are ignored, as there is no one to report them to. The next program's sweep removes
    /// what is left.
    pub(super) fn sweep(&self) {
        let ctx = self.runtime().build().and_then(|runtime| runtime.context().threads(1).build());
        drop(ctx.and_then(|ctx| ctx.sweep_shared(Namespaces::Own)));
    }
}

#[derive(Clone, Debug)]
pub(super) struct Parent {
    id: u32,
    pub(super) namespace: Namespace,
}

impl Parent {
    pub(super) fn new(namespace: Namespace) -> Self {
        Self { id: parent_id(), namespace }
    }

    /// Starts a thread that ends this process soon after the parent. The parent sends nothing more,
    /// so end-of-file on the socket means that it died. If a forked child of the parent keeps the
    /// socket open, the change of parent id shows the death instead.
    pub(super) fn watch(&self, mut socket: UnixStream, leaving: Leaving) -> io::Result<()> {
        socket.set_read_timeout(Some(POLL))?;
        let watched = self.clone();
        thread::Builder::new().name("parent watch".into()).spawn(move || {
            let is_quiet = |error: io::Error| {
                matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted)
            };
            while !watched.is_gone() && socket.read(&mut [0]).is_err_and(is_quiet) {
                leaving.prune();
            }
            thread::sleep(GRACE);
            watched.become_sweeper()
        })?;
        Ok(())
    }

    pub(super) fn is_gone(&self) -> bool {
        parent_id() != self.id
    }

    /// For a worker that has dropped all its handles. A dying parent closes its socket before it
    /// releases its segments, and its children are reparented after that, so this waits for the
    /// reparenting.
    pub(super) fn sweep_once_gone(&self) {
        let start = Instant::now();
        while !self.is_gone() && start.elapsed() < GRACE {
            thread::sleep(Duration::from_millis(2));
        }
        self.namespace.sweep();
    }

    /// The function is still running and holds segments. Only `exec` releases them while leaving a
    /// process that can sweep them.
    fn become_sweeper(&self) -> ! {
        self.namespace.sweep(); // removes the parent's segments even if `exec` fails
        let _ = Command::new(wire::program())
            .args(wire::HARNESS_ARGUMENTS)
            .arg(SWEEPER)
            .env(DIRECTORY, &self.namespace.directory)
            .env(NAMESPACE, &self.namespace.name)
            .stdout(Stdio::null())
            .exec();
        process::exit(1)
    }
}

/// If `become_sweeper` started this process, sweeps and exits.
pub(super) fn serve_as_sweeper() {
    if wire::last_argument().is_some_and(|last| last == SWEEPER) {
        if let (Some(directory), Ok(name)) = (env::var_os(DIRECTORY), env::var(NAMESPACE)) {
            Namespace { directory: directory.into(), name }.sweep();
        }
        process::exit(1);
    }
}

/// A worker sweeps for a parent that died while it was starting. This needs a `main`, since a test
/// harness gives up when it cannot print its banner.
///
/// ```standalone_crate
/// use std::os::unix::process::parent_id;
/// use std::time::{Duration, Instant};
/// use std::{env, fs, thread};
/// use tenlane::*;
///
/// fn parent(ctx: &Context, _: &[u8]) -> Result<()> {
///     let _table = ctx.create_shared("table", DType::U8, &[])?;
///     ctx.runtime().worker(late).spawn().map(drop)
/// }
///
/// fn late(_: &Context, _: &[u8]) -> Result<()> {
///     Ok(())
/// }
///
/// fn main() -> Result<()> {
///     worker::serve(parent);
///     if env::args().any(|argument| argument.contains("::late@")) {
///         // SAFETY: the call has no preconditions. The parent is waiting for this process.
///         unsafe { libc::kill(parent_id() as libc::pid_t, libc::SIGKILL) };
///     }
///     worker::serve(late);
///
///     let directory = env::temp_dir().join(format!("tenlane-{}", Runtime::isolated()?.namespace()));
///     fs::create_dir(&directory)?;
///     // It is joined only at the end, since that would sweep.
///     let mut killed = Runtime::builder().shared_directory(&directory).build()?.worker(parent).spawn()?;
///     killed.wait(FOREVER);
///     let start = Instant::now();
///     while fs::remove_dir(&directory).is_err() {
///         assert!(start.elapsed() < Duration::from_secs(120), "the table is left");
///         thread::sleep(Duration::from_millis(20));
///     }
///     assert_eq!(killed.join().unwrap_err().kind(), ErrorKind::PeerDied);
///     Ok(())
/// }
/// ```
#[cfg(doctest)]
struct ParentDiesFirst;
