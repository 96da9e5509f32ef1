//! The profiler: where one context's time goes.

use std::fmt;
use std::time::Duration;

use crate::ffi::rust_text;
use crate::{Context, Result, sys};

/// The time that a context has spent in each operation, from [`Context::profile`]. It prints as a
/// table.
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
pub struct Profile(Vec<ProfileEntry>);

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
}

impl Profile {
    /// The operations, sorted by descending time.
    pub fn entries(&self) -> &[ProfileEntry] {
        &self.0
    }

    /// The total time of all calls.
    pub fn total(&self) -> Duration {
        self.0.iter().map(|entry| entry.time).sum()
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = self.0.iter().map(|entry| entry.operation.len()).fold(9, usize::max);
        let total = self.total().as_secs_f64().max(1e-9);
        write!(f, "{:width$}     calls          ms   share  GFLOP/s", "operation")?;
        for ProfileEntry { operation, calls, time, flops } in &self.0 {
            let seconds = time.as_secs_f64();
            let (milliseconds, share) = (seconds * 1e3, 100.0 * seconds / total);
            write!(f, "\n{operation:width$} {calls:9} {milliseconds:11.3} {share:6.1}%")?;
            if *flops > 0.0 && seconds > 0.0 {
                write!(f, " {:8.1}", flops / seconds / 1e9)?;
            }
        }
        Ok(())
    }
}

arguments! {
    |entry: &mut sys::tl_profile_entry| -> *mut sys::tl_profile_entry { entry }
}

/// Profiling.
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
        let entry = |index: usize| {
            let mut raw = sys::tl_profile_entry::default();
            c!(tl_profile_get(self, index, &mut raw)).then(|| ProfileEntry {
                // SAFETY: the string is static.
                operation: unsafe { rust_text(raw.operation) }.unwrap_or_default(),
                calls: raw.calls,
                time: Duration::from_nanos(raw.nanoseconds),
                flops: raw.flops,
            })
        };
        Profile((0..).map_while(entry).collect())
    }
}
