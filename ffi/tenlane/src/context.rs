//! The context: one calling thread's thread pool, random generator and buffer cache.

use std::ffi::CStr;
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};

use crate::ffi::{narrow, set_flag};
use crate::{Error, ErrorKind, Result, Runtime, sys};

/// A thread count: as many as the CPU list or affinity mask and the cgroup CPU quota allow.
pub const AUTO_THREADS: usize = usize::MAX;

/// One calling thread's thread pool, random generator and buffer cache. Every operation is a method
/// of a context, and contexts share no state.
///
/// A context is `Send` but not `Sync`: it may move to another thread, but two threads cannot share
/// one.
///
/// | to | see |
/// |---|---|
/// | set it up | [threads, seed and cache](#threads-seed-and-cache), [profiling](#profiling) |
/// | make tensors | [new tensors](#new-tensors), [slices and vectors](#slices-and-vectors), [random numbers](#random-numbers) |
/// | rearrange them | [views](#views), [copying and casting](#copying-and-casting), [joining and padding](#joining-and-padding), [indexing](#indexing), [sorting](#sorting) |
/// | compute | [unary](#unary-operations) and [binary operations](#binary-operations), [reductions](#reductions), [matrix multiplication](#matrix-multiplication), [tolerances](#tolerances) |
/// | chain operations | [values](#values) |
/// | run networks | [linear layers](#linear-layers), [convolution](#convolution), [recurrent layers](#recurrent-layers), [softmax and normalisation](#softmax-and-normalisation), [attention](#attention), [pooling](#pooling), [resizing](#resizing), [quantised data](#quantised-data) |
/// | train them | [optimiser steps](#optimiser-steps); with the `train` feature, [gradients](#gradients), [losses and dropout](#losses-and-dropout), [RMSprop](#rmsprop) |
/// | load and exchange | [files](#files), [DLPack](#dlpack); with its feature, [ndarray](#ndarray) |
/// | share memory | [shared memory](#shared-memory), [atomics](#atomics), [cancellation](#cancellation), [housekeeping](#housekeeping) |
///
/// Searching for PyTorch's name of an operation finds it too.
#[derive(Debug)]
pub struct Context {
    raw: NonNull<sys::tl_context>,
    runtime: ManuallyDrop<Runtime>,
}

// SAFETY: a C context may move between threads.
unsafe impl Send for Context {}

arguments! {
    |ctx: &Context| -> *mut sys::tl_context { ctx.as_raw() }
}

/// # Threads, seed and cache
impl Context {
    /// A single-threaded context on a new default runtime. For other settings, use
    /// [`Runtime::context`].
    pub fn new() -> Result<Self> {
        Runtime::new()?.context().build()
    }

    /// The runtime that the context came from.
    pub fn runtime(&self) -> &Runtime {
        &self.runtime
    }

    /// The number of compute threads, including the caller.
    #[doc(alias = "get_num_threads")]
    pub fn threads(&self) -> usize {
        c!(tl_context_threads(self)) as usize
    }

    /// Sets the thread count, or [`AUTO_THREADS`]. On failure the context keeps the old one.
    #[doc(alias = "set_num_threads")]
    pub fn set_threads(&self, threads: usize) -> Result<()> {
        call!(self, tl_context_set_threads(thread_count(threads)))
    }

    /// The CPUs that the context's worker threads are pinned to, ascending. Empty if none were set.
    pub fn cpus(&self) -> Vec<usize> {
        // SAFETY: the call writes no more than the capacity that it is given.
        read_cpus(|cpus| unsafe {
            sys::tl_context_cpus(self.as_raw(), cpus.as_mut_ptr(), cpus.len())
        })
    }

    /// Pins the context's worker threads, and no other thread, to these CPUs. An empty list resets
    /// them to the calling thread's affinity. On failure the context keeps the old list.
    pub fn set_cpus(&self, cpus: &[usize]) -> Result<()> {
        let cpus = cpu_list(cpus);
        call!(self, tl_context_set_cpus(..cpus))
    }

    /// Pins the calling thread to these CPUs. The affinity remains after the context is dropped.
    pub fn pin_calling_thread(&self, cpus: &[usize]) -> Result<()> {
        let cpus = cpu_list(cpus);
        call!(self, tl_pin_calling_thread(..cpus))
    }

    /// Pins the calling thread to the context's CPUs, if it has a list.
    pub(crate) fn pin_beside_workers(&self) -> Result<()> {
        let cpus = self.cpus();
        if cpus.is_empty() { Ok(()) } else { self.pin_calling_thread(&cpus) }
    }

    /// Restarts the generator at the beginning of random stream `stream` of `seed`.
    #[doc(alias = "manual_seed")]
    pub fn seed(&self, seed: u64, stream: u64) -> Result<()> {
        call!(self, tl_context_seed(seed, stream))
    }

    /// Returns the context's cached buffers to the allocator.
    pub fn empty_cache(&self) -> Result<()> {
        call!(self, tl_context_empty_cache())
    }

    /// Turns the status of a C call that was just made in this context into a `Result`.
    #[inline]
    pub fn check(&self, status: sys::tl_status) -> Result<()> {
        if status == sys::TL_OK { Ok(()) } else { Err(self.last_error(status)) }
    }

    /// Creates the handles that must follow an irreversible step, such as popping a message. If the
    /// runtime is out of memory, a default runtime supplies their few bytes.
    #[inline]
    pub(crate) fn insist<T>(&self, make: impl Fn(&Self) -> Result<T>) -> Result<T> {
        make(self).or_else(|error| match error.kind() {
            ErrorKind::Memory => Self::new().and_then(|spare| make(&spare)).or(Err(error)),
            _ => Err(error),
        })
    }

    #[cold]
    fn last_error(&self, status: sys::tl_status) -> Error {
        if status == sys::TL_ERR_BUSY {
            return Error::from_status(status, "another thread is inside the context".into(), 0);
        }
        // SAFETY: the string is never null, and it is copied before the context's next call.
        let message = unsafe { CStr::from_ptr(sys::tl_context_error(self.as_raw())) };
        let message = message.to_string_lossy().into_owned();
        Error::from_status(status, message, c!(tl_context_os_error(self)))
    }

    /// The C handle, which this value still owns.
    pub fn as_raw(&self) -> *mut sys::tl_context {
        self.raw.as_ptr()
    }

    /// The C handle, which the caller must then destroy.
    pub fn into_raw(self) -> *mut sys::tl_context {
        ManuallyDrop::new(self).as_raw()
    }

    /// Takes ownership of a C handle. To borrow one, wrap the result in [`ManuallyDrop`].
    ///
    /// # Safety
    /// `raw` is a live handle, which nothing else destroys or uses on another thread.
    pub unsafe fn from_raw(raw: *mut sys::tl_context) -> Self {
        let raw = NonNull::new(raw).expect("the handle is null");
        // SAFETY: the context keeps its runtime alive, and this copy of it is never dropped.
        let runtime = unsafe { Runtime::from_raw(sys::tl_context_runtime(raw.as_ptr())) };
        Self { raw, runtime: ManuallyDrop::new(runtime) }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: this value is the handle's only owner, so no thread is in a call on it.
        unsafe { sys::tl_context_destroy(self.as_raw()) }
    }
}

/// The CPUs that the calling thread may run on, ascending, to divide among contexts or workers. In
/// a container or under `taskset` they need not start at 0. Empty if the system does not say.
#[doc(alias = "sched_getaffinity")]
pub fn calling_thread_cpus() -> Vec<usize> {
    // SAFETY: the call writes no more than the capacity that it is given.
    read_cpus(|cpus| unsafe { sys::tl_calling_thread_cpus(cpus.as_mut_ptr(), cpus.len()) })
}

/// `list` writes CPUs, and returns their count.
fn read_cpus(list: impl FnOnce(&mut [u32]) -> usize) -> Vec<usize> {
    let mut cpus = vec![0; crate::limits::MAX_CPUS];
    let count = list(&mut cpus);
    cpus.iter().take(count).map(|&cpu| cpu as usize).collect()
}

fn thread_count(threads: usize) -> u32 {
    if threads == AUTO_THREADS { sys::TL_THREADS_AUTO } else { narrow(threads) }
}

fn cpu_list(cpus: &[usize]) -> Vec<u32> {
    cpus.iter().copied().map(narrow).collect()
}

impl Runtime {
    /// A builder for a context of this runtime.
    pub fn context(&self) -> ContextBuilder<'_> {
        ContextBuilder { runtime: self, options: Default::default(), cpus: Vec::new() }
    }
}

/// The settings of a new context, from [`Runtime::context`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ContextBuilder<'r> {
    runtime: &'r Runtime,
    options: sys::tl_context_options,
    cpus: Vec<u32>,
}

impl ContextBuilder<'_> {
    /// The number of compute threads, including the caller, or [`AUTO_THREADS`]. The default is
    /// one, which starts no worker threads. Zero also means one.
    pub fn threads(mut self, threads: usize) -> Self {
        self.options.threads = thread_count(threads);
        self
    }

    /// The CPU affinity of the worker threads. The default is that of the calling thread.
    pub fn cpus(mut self, cpus: &[usize]) -> Self {
        self.cpus = cpu_list(cpus);
        self
    }

    /// The generator's seed. The default comes from the system's entropy.
    pub fn seed(mut self, seed: u64) -> Self {
        self.options.seed = seed;
        self.options.flags |= sys::TL_CONTEXT_SEEDED;
        self
    }

    /// Selects one of the seed's independent random streams. Needs a seed.
    pub fn stream(mut self, stream: u64) -> Self {
        self.options.stream = stream;
        self
    }

    /// The maximum bytes of freed buffers to cache for reuse. The default is 128 MiB, and no limit
    /// once the context has created a tape. Zero turns the cache off.
    pub fn cache_limit(mut self, bytes: usize) -> Self {
        self.options.cache_limit = bytes as u64;
        set_flag(&mut self.options.flags, sys::TL_CONTEXT_NO_CACHE, bytes == 0);
        self
    }

    /// Creates the context and starts its worker threads.
    pub fn build(&self) -> Result<Context> {
        let (cpus, cpu_count) = (self.cpus.as_ptr(), self.cpus.len());
        let options = sys::tl_context_options { cpus, cpu_count, ..self.options };
        let (mut report, mut raw) = (sys::tl_error::default(), ptr::null_mut());
        // SAFETY: threads may share a runtime, the call copies the list, and the new handle is ours.
        unsafe {
            match sys::tl_context_create(self.runtime.as_raw(), &options, &mut report, &mut raw) {
                sys::TL_OK => Ok(Context::from_raw(raw)),
                _ => Err(Error::from_report(&report)),
            }
        }
    }
}
