//! The profiler: where one context's time goes.

use std::fmt;
use std::time::Duration;

use crate::ffi::rust_text;
use crate::{Context, Result, sys};

/// The time that a context has spent in each operation, from [`Context::profile`]. It prints as a
/// table, with a row for each operation, and under one that ran several kernels a row for each.
///
/// ```
/// # use tenlane::*;
/// # let ctx = Context::new()?;
/// let a = ctx.zeros(DType::F32, &[10, 10])?;
/// ctx.start_profile()?;
/// ctx.matmul(&a, &a)?;
/// let profile = ctx.profile();
/// assert_eq!((profile.entries()[0].operation, profile.entries()[0].flops), ("matmul", 2000.0));
/// println!("{profile}");
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Profile {
    operations: Vec<ProfileEntry>,
    kernels: Vec<ProfileEntry>,
}

/// The totals for one operation in a [`Profile`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct ProfileEntry {
    /// The operation's name, as it appears at the start of its error messages.
    pub operation: &'static str,
    /// The number of calls that succeeded.
    pub calls: u64,
    /// Their total wall-clock time.
    pub time: Duration,
    /// Their floating-point multiplications and additions, counted as for the direct algorithm, for
    /// GEMM, linear layers, convolution, recurrent layers and attention. It is 0 for other
    /// operations.
    pub flops: f64,
    /// The kernel or method that ran, such as `BLIS haswell` or `Winograd F(4x4, 3x3)`, for GEMM,
    /// linear layers, convolution and recurrent layers. Of several, it is the one that took the most
    /// time. The names are for people: a release may change them.
    pub kernel: Option<&'static str>,
}

impl Profile {
    /// The operations, sorted by descending time.
    pub fn entries(&self) -> &[ProfileEntry] {
        &self.operations
    }

    /// An entry for each pair of an operation and a kernel that it ran, sorted by descending time.
    pub fn by_kernel(&self) -> &[ProfileEntry] {
        &self.kernels
    }

    /// The total time of all calls.
    pub fn total(&self) -> Duration {
        self.operations.iter().map(|entry| entry.time).sum()
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = self.operations.iter().map(|entry| entry.operation.len()).fold(9, usize::max);
        let total = self.total().as_secs_f64().max(1e-9);
        let row = |f: &mut fmt::Formatter<'_>, label: &str, entry: &ProfileEntry| {
            let (calls, seconds) = (entry.calls, entry.time.as_secs_f64());
            let (milliseconds, share) = (seconds * 1e3, 100.0 * seconds / total);
            write!(f, "\n{label:width$} {calls:9} {milliseconds:11.3} {share:6.1}%")?;
            match (entry.flops > 0.0 && seconds > 0.0, entry.kernel) {
                (true, _) => write!(f, " {:8.1}", entry.flops / seconds / 1e9)?,
                (false, Some(_)) => write!(f, " {:8}", "")?,
                (false, None) => {}
            }
            entry.kernel.map_or(Ok(()), |kernel| write!(f, "  {kernel}"))
        };
        write!(f, "{:width$}     calls          ms   share  GFLOP/s  kernel", "operation")?;
        for entry in &self.operations {
            let mut parts = self.kernels.iter().filter(|part| part.operation == entry.operation);
            if parts.clone().count() > 1 {
                row(f, entry.operation, &ProfileEntry { kernel: None, ..*entry })?;
                parts.try_for_each(|part| row(f, "", part))?;
            } else {
                row(f, entry.operation, entry)?;
            }
        }
        Ok(())
    }
}

arguments! {
    |entry: &mut sys::tl_profile_entry| -> *mut sys::tl_profile_entry { entry }
}

/// # Profiling
impl Context {
    /// Starts an empty profile. Each later call in the context then reads the clock twice.
    pub fn start_profile(&self) -> Result<()> {
        call!(self, tl_profile_start())
    }

    /// Stops profiling, and discards the profile.
    pub fn stop_profile(&self) -> Result<()> {
        call!(self, tl_profile_stop())
    }

    /// The profile so far. It is empty unless one was started.
    pub fn profile(&self) -> Profile {
        Profile {
            operations: entries_from(|index, raw| c!(tl_profile_get(self, index, raw))),
            kernels: entries_from(|index, raw| c!(tl_profile_get_by_kernel(self, index, raw))),
        }
    }
}

/// Every entry that `get` fills in, until it returns false.
fn entries_from(get: impl Fn(usize, &mut sys::tl_profile_entry) -> bool) -> Vec<ProfileEntry> {
    let entry = |index: usize| {
        let mut raw = sys::tl_profile_entry::default();
        get(index, &mut raw).then(|| ProfileEntry {
            // SAFETY: the string is static.
            operation: unsafe { rust_text(raw.operation) }.unwrap_or_default(),
            calls: raw.calls,
            time: Duration::from_nanos(raw.nanoseconds),
            flops: raw.flops,
            // SAFETY: the string is static, or the pointer is null.
            kernel: unsafe { rust_text(raw.kernel) },
        })
    };
    (0..).map_while(entry).collect()
}
