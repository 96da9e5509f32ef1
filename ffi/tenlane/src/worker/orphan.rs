//! What a worker does when its parent dies: it ends, and sweeps their namespace. The last of the
//! workers to do so finds everything stale that only the parent and they were holding.

use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, parent_id};
use std::path::PathBuf;
use std::process::{self, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use super::wire;
use crate::{Namespaces, Runtime};

/// How long a worker outlives its parent, so that it can notice and end by itself.
const GRACE: Duration = Duration::from_millis(1500);

const POLL: Duration = Duration::from_millis(100);

/// The last argument, and the variables, of a process that is only to sweep.
const SWEEPER: &str = "tenlane-sweep";
const DIRECTORY: &str = "TENLANE_SWEEP_DIRECTORY";
const NAMESPACE: &str = "TENLANE_SWEEP_NAMESPACE";

/// Where a parent and its workers keep their segments.
#[derive(Clone, Debug)]
pub(super) struct Namespace {
    directory: PathBuf,
    name: String,
}

impl Namespace {
    pub(super) fn of(runtime: &Runtime) -> Self {
        Self { directory: runtime.shared_directory().into(), name: runtime.namespace().into() }
    }

    /// There is no one to tell of a failure, which leaves the segments to the next program's sweep.
    pub(super) fn sweep(&self) {
        let runtime = Runtime::builder().shared_directory(&self.directory).namespace(&self.name);
        let ctx = runtime.build().and_then(|runtime| runtime.context().threads(1).build());
        drop(ctx.and_then(|ctx| ctx.sweep_shared(Namespaces::Own)));
    }
}

#[derive(Clone, Debug)]
pub(super) struct Parent {
    id: u32,
    namespace: Namespace,
}

impl Parent {
    /// Ends this process soon after the parent. That sends nothing more, so the socket's end is the
    /// parent's, unless a child that it forked has a copy. The parent's id tells that case.
    pub(super) fn watch(id: u32, runtime: &Runtime, mut socket: UnixStream) -> io::Result<Self> {
        let parent = Self { id, namespace: Namespace::of(runtime) };
        socket.set_read_timeout(Some(POLL))?;
        let watched = parent.clone();
        thread::Builder::new().name("parent watch".into()).spawn(move || {
            let is_quiet = |error: io::Error| {
                matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted)
            };
            while !watched.is_gone() && socket.read(&mut [0]).is_err_and(is_quiet) {}
            thread::sleep(GRACE);
            watched.become_sweeper()
        })?;
        Ok(parent)
    }

    pub(super) fn is_gone(&self) -> bool {
        parent_id() != self.id
    }

    /// For a worker that holds nothing any more. A dying process closes its socket before it has
    /// let go of its segments, and loses its children after.
    pub(super) fn sweep_once_gone(&self) {
        let start = Instant::now();
        while !self.is_gone() && start.elapsed() < GRACE {
            thread::sleep(Duration::from_millis(2));
        }
        self.namespace.sweep();
    }

    /// The function is still running, and holds segments. Only `exec` lets go of those and leaves a
    /// process to sweep them.
    fn become_sweeper(&self) -> ! {
        self.namespace.sweep(); // the parent's own, in case the program cannot be run again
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

/// If this process is what `become_sweeper` made, sweeps and exits.
pub(super) fn serve_as_sweeper() {
    if wire::last_argument().is_some_and(|last| last == SWEEPER) {
        if let (Some(directory), Ok(name)) = (env::var_os(DIRECTORY), env::var(NAMESPACE)) {
            Namespace { directory: directory.into(), name }.sweep();
        }
        process::exit(1);
    }
}
