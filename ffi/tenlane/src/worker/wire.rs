//! The protocol between a parent and its worker, over a Unix socket.
//!
//! The worker starts with the socket as its standard output, so that a test harness's banner goes
//! there, and with the parent's standard output as its standard input. When it finds its function,
//! it restores its standard streams and sends [`HELLO`]. The parent sends a [`Request`]. The worker
//! sends one outcome when it is ready to call the function, and another when that has returned.
//!
//! The [`Namespace`] is in the socket before the worker starts, so that it can sweep for a parent
//! that dies before it has sent the request.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use super::FunctionId;
use super::orphan::Namespace;
use crate::{Context, Error, ErrorKind, Isa, Result, Runtime, sys};

pub const HELLO: &[u8] = b"\0tenlane worker\0";

/// These make a test harness run only the entry point that `test_workers!` declares. In a `main`,
/// `serve` exits before the program parses them.
pub(super) const HARNESS_ARGUMENTS: [&str; 4] =
    ["--ignored", "--nocapture", "--test-threads=1", "tenlane_worker_entry"];

/// The running executable. If a rebuild has replaced its file, `/proc/self/exe` still opens the old
/// one.
pub(super) fn program() -> PathBuf {
    let program = std::env::current_exe().ok().filter(|path| path.exists());
    program.unwrap_or_else(|| "/proc/self/exe".into())
}

/// The arguments of a worker that is to run `function` and has `socket` as its output.
pub(super) fn arguments(function: FunctionId, socket: BorrowedFd<'_>) -> io::Result<Vec<String>> {
    let mut arguments = Vec::from(HARNESS_ARGUMENTS.map(String::from));
    arguments.push(format!("{}@{}@{}", function.name, function.hash, inode(socket)?));
    Ok(arguments)
}

/// The argument that follows the harness's, if this process was started with those.
pub(super) fn last_argument() -> Option<String> {
    let mut arguments = std::env::args_os().skip(1);
    HARNESS_ARGUMENTS.iter().try_for_each(|ours| (arguments.next()? == **ours).then_some(()))?;
    arguments.next()?.into_string().ok()
}

/// The name and hash of the function that this process was started to run, if it is a worker and has
/// not found it yet.
pub fn wanted_function() -> Option<(String, u64)> {
    let last = last_argument()?;
    let (function, socket) = last.rsplit_once('@')?;
    let (name, hash) = function.rsplit_once('@')?;
    let wanted = (name.into(), hash.parse().ok()?);
    (socket.parse() == Ok(inode(io::stdout().as_fd()).ok()?)).then_some(wanted)
}

fn inode(descriptor: BorrowedFd<'_>) -> io::Result<u64> {
    Ok(File::from(descriptor.try_clone_to_owned()?).metadata()?.ino())
}

/// A message is a sequence of `u64`s and length-prefixed byte strings.
#[derive(Default)]
struct Writer(Vec<u8>);

impl Writer {
    fn numbers(mut self, numbers: impl IntoIterator<Item = u64>) -> Self {
        self.0.extend(numbers.into_iter().flat_map(u64::to_ne_bytes));
        self
    }

    fn bytes(mut self, bytes: impl AsRef<[u8]>) -> Self {
        self = self.numbers([bytes.as_ref().len() as u64]);
        self.0.extend(bytes.as_ref());
        self
    }
}

fn read_number(from: &mut impl Read) -> io::Result<u64> {
    let mut bytes = [0; 8];
    from.read_exact(&mut bytes).map(|()| u64::from_ne_bytes(bytes))
}

fn read_bytes(from: &mut impl Read) -> io::Result<Vec<u8>> {
    let (length, mut bytes) = (read_number(from)?, Vec::new());
    let whole = from.take(length).read_to_end(&mut bytes)? as u64 == length;
    if whole { Ok(bytes) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}

fn read_text(from: &mut impl Read) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&read_bytes(from)?).into_owned())
}

impl Namespace {
    pub(super) fn encode(&self) -> Vec<u8> {
        Writer::default().bytes(self.directory.as_os_str().as_bytes()).bytes(&self.name).0
    }

    pub(super) fn decode(from: &mut impl Read) -> io::Result<Self> {
        Ok(Self { directory: OsString::from_vec(read_bytes(from)?).into(), name: read_text(from)? })
    }
}

/// How a worker is to call its function.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub args: Vec<u8>,
    pub threads: usize,
    pub cpus: Vec<usize>,
    pub seed: Option<[u64; 2]>,
    /// The name of the loader that the function's dataset is for, or empty.
    pub loader: String,
}

impl Request {
    /// Also sends the runtime's memory limit and choice of kernels, so that the worker computes the
    /// same bits as the parent.
    pub fn encode(&self, runtime: &Runtime) -> Vec<u8> {
        let writer = Writer::default()
            .numbers([runtime.isa() as u64, runtime.uses_blis().into()])
            .numbers([runtime.memory_limit().unwrap_or(usize::MAX) as u64])
            .numbers([self.threads as u64, self.cpus.len() as u64])
            .numbers(self.cpus.iter().map(|&cpu| cpu as u64))
            .numbers([self.seed.is_some().into()])
            .numbers(self.seed.into_iter().flatten());
        writer.bytes(&self.loader).bytes(&self.args).0
    }

    /// The context that the request describes, the loader's name and the function's arguments.
    pub(super) fn decode(
        from: &mut impl Read,
        namespace: &Namespace,
    ) -> Result<(Runtime, Context, String, Vec<u8>)> {
        let runtime = namespace
            .runtime()
            .max_isa(Isa::from_raw(read_number(from)? as u32).unwrap_or(Isa::Portable))
            .blis(read_number(from)? != 0)
            .memory_limit(read_number(from)? as usize);
        let threads = read_number(from)? as usize;
        let cpus = (0..read_number(from)?).map(|_| Ok(read_number(from)? as usize));
        let cpus = cpus.collect::<io::Result<Vec<_>>>()?;
        let seeded = read_number(from)? != 0;
        let seed = if seeded { Some((read_number(from)?, read_number(from)?)) } else { None };
        let (loader, args) = (read_text(from)?, read_bytes(from)?);

        let runtime = runtime.build()?;
        let ctx = runtime.context().threads(threads).cpus(&cpus).build()?;
        seed.map(|(seed, stream)| ctx.seed(seed, stream)).transpose()?;
        Ok((runtime, ctx, loader, args))
    }
}

pub fn encode_outcome(outcome: Result<&[u8], &Error>) -> Vec<u8> {
    let (status, bytes) = match outcome {
        Ok(reply) => (sys::TL_OK, reply),
        Err(error) => (error.kind() as u32, error.message().as_bytes()),
    };
    Writer::default().numbers([status.into()]).bytes(bytes).0
}

/// The outer error means that the message is incomplete: the worker died.
pub fn decode_outcome(from: &mut impl Read) -> io::Result<Result<Vec<u8>>> {
    Ok(match ErrorKind::from_raw(read_number(from)? as u32) {
        None => Ok(read_bytes(from)?),
        Some(kind) => Err(Error::new(kind, read_text(from)?)),
    })
}
