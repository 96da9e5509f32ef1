//! The error of every fallible call.

use std::{fmt, io};

use crate::cause::chain;
use crate::ffi::array_text;
use crate::sys;

/// The result of a fallible call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

codes! {
    /// The causes of failure that a caller would handle differently.
    ErrorKind {
        /// An argument or option is out of range or contradicts another.
        Argument = TL_ERR_ARGUMENT,
        /// A shape, rank or axis does not fit the operation.
        Shape = TL_ERR_SHAPE,
        /// The operation does not support this dtype, or the operands' dtypes differ.
        DType = TL_ERR_DTYPE,
        /// An index is out of range.
        Index = TL_ERR_INDEX,
        /// The destination is read-only.
        ReadOnly = TL_ERR_READ_ONLY,
        /// The allocator, the system or the runtime's memory limit refused an allocation.
        Memory = TL_ERR_MEMORY,
        /// The file system is full.
        NoSpace = TL_ERR_NO_SPACE,
        /// A limit of the library or of the system was exceeded. The message names it.
        Limit = TL_ERR_LIMIT,
        /// The named file, segment or tensor does not exist.
        NotFound = TL_ERR_NOT_FOUND,
        /// The name is already taken.
        Exists = TL_ERR_EXISTS,
        /// The system denied access, or the segment belongs to another user.
        Permission = TL_ERR_PERMISSION,
        /// A file or segment is damaged, or is not of the expected kind.
        Format = TL_ERR_FORMAT,
        /// The data was written by another release, or packed for another instruction set.
        Version = TL_ERR_VERSION,
        /// A system call failed. [`Error::os_error`] has its `errno`.
        Io = TL_ERR_IO,
        /// The wait timed out.
        Timeout = TL_ERR_TIMEOUT,
        /// The queue is closed and has nothing left to deliver, or the loader's epoch is over.
        Closed = TL_ERR_CLOSED,
        /// A process that this call depends on has died.
        PeerDied = TL_ERR_PEER_DIED,
        /// A worker returned an error or panicked. The message holds its text.
        WorkerFailed = TL_ERR_WORKER_FAILED,
        /// Another thread is in a call on this context, or was when the process forked.
        Busy = TL_ERR_BUSY,
        /// The generator or handle was inherited over `fork` and is not valid in the child.
        Forked = TL_ERR_FORKED,
        /// This build or system does not support the request.
        Unsupported = TL_ERR_UNSUPPORTED,
        /// The wait was ended by a [`Cancellation`](crate::Cancellation).
        Cancelled = TL_ERR_CANCELLED,
    }
}

/// Why a call failed: a kind to match on, and a message that names the cause.
///
/// ```
/// # use tenlane::*;
/// # let ctx = Context::new()?;
/// let x = ctx.zeros(DType::F32, &[2, 3])?;
/// let error = ctx.transpose(&x, 0, 2).unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::Shape);
/// assert!(error.to_string().contains("axis 2"));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    os_error: Option<i32>,
}

impl Error {
    /// An error of your own, for code that returns this crate's [`Result`].
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), os_error: None }
    }

    /// The kind of error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The message, such as `matmul: inner sizes differ: [2, 3] x [4, 2]`.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The `errno` of the system call that failed, if one did.
    pub fn os_error(&self) -> Option<i32> {
        self.os_error
    }

    pub(crate) fn from_status(status: sys::tl_status, message: String, os_error: i32) -> Self {
        let kind = ErrorKind::from_raw(status).unwrap_or(ErrorKind::Unsupported);
        Self { kind, message, os_error: (os_error != 0).then_some(os_error) }
    }

    pub(crate) fn from_report(report: &sys::tl_error) -> Self {
        Self::from_status(report.status, array_text(&report.message), report.os_error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        let kind = match error.kind() {
            io::ErrorKind::NotFound => ErrorKind::NotFound,
            io::ErrorKind::AlreadyExists => ErrorKind::Exists,
            io::ErrorKind::PermissionDenied => ErrorKind::Permission,
            io::ErrorKind::StorageFull => ErrorKind::NoSpace,
            io::ErrorKind::OutOfMemory => ErrorKind::Memory,
            io::ErrorKind::TimedOut => ErrorKind::Timeout,
            _ => ErrorKind::Io,
        };
        Self { kind, message: chain(&error), os_error: error.raw_os_error() }
    }
}
