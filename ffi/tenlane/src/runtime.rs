//! The runtime: the settings and memory accounting that a group of contexts shares.

use std::alloc::{GlobalAlloc, Layout};
use std::ffi::{CStr, OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fmt, ptr};

use crate::ffi::{Owned, c_path, c_text, rust_text, set_flag};
use crate::{Error, Result, sys};

codes! {
    /// An instruction set that kernels are compiled for.
    Isa {
        /// Kernels that run on every CPU of the architecture.
        Portable = TL_ISA_PORTABLE,
        /// x86-64 with AVX2, FMA and F16C.
        Avx2 = TL_ISA_AVX2,
        /// x86-64 with AVX-512 F, DQ, BW and VL.
        Avx512 = TL_ISA_AVX512,
        /// AArch64 with NEON.
        Neon = TL_ISA_NEON,
    }
}

handles!(tl_runtime => tl_runtime_destroy);

/// Holds the allocator, the memory limit, the choice of kernels and the shared-memory namespace.
///
/// Any number of threads may use one runtime, and any number of runtimes may coexist. Everything
/// created from a runtime keeps it alive, so this value may be dropped first.
///
/// ```
/// let ctx = tenlane::Runtime::new()?.context().threads(2).seed(7).build()?;
/// assert_eq!(ctx.threads(), 2);
/// # Ok::<(), tenlane::Error>(())
/// ```
pub struct Runtime(pub(crate) Owned<sys::tl_runtime>);

impl Runtime {
    /// A runtime with the defaults. It shares the default shared-memory namespace with this user's
    /// other such runtimes.
    pub fn new() -> Result<Self> {
        Self::builder().build()
    }

    /// A runtime with a fresh shared-memory namespace, which only its own workers share. Tests that
    /// run in parallel can then all use the same names.
    pub fn isolated() -> Result<Self> {
        Self::builder().isolated(true).build()
    }

    /// A builder for a runtime with other settings.
    pub fn builder() -> RuntimeBuilder {
        RuntimeBuilder::default()
    }

    /// The instruction set that the runtime chose.
    pub fn isa(&self) -> Isa {
        Isa::from_raw(c!(tl_runtime_isa(&self.0))).expect("every instruction set has a variant")
    }

    /// Describes the kernels in use, such as `avx2+fma, BLIS haswell`.
    pub fn kernels(&self) -> &str {
        // SAFETY: the string lives as long as the runtime.
        unsafe { rust_text(sys::tl_runtime_kernels(self.as_raw())) }.unwrap_or_default()
    }

    /// Whether large f32 and f64 products of `matmul` and `gemm` run on BLIS's microkernels. Layers
    /// never do. A [`Profile`](crate::Profile) names the kernel that a call ran.
    pub fn uses_blis(&self) -> bool {
        c!(tl_runtime_uses_blis(&self.0))
    }

    /// Whether the kernels have a bf16 dot product, for layers with the option
    /// [`bf16_dot`](crate::LinearOptions::bf16_dot). They do on a CPU with AVX-512 BF16.
    pub fn has_bf16_dot(&self) -> bool {
        c!(tl_runtime_has_bf16_dot(&self.0))
    }

    /// The limit on the runtime's heap bytes, if it has one.
    pub fn memory_limit(&self) -> Option<usize> {
        Some(c!(tl_runtime_memory_limit(&self.0)) as usize).filter(|&bytes| bytes != 0)
    }

    /// The directory that holds the runtime's shared segments.
    pub fn shared_directory(&self) -> &Path {
        // SAFETY: the string is never null, and lives as long as the runtime.
        let path = unsafe { CStr::from_ptr(sys::tl_runtime_shared_directory(self.as_raw())) };
        Path::new(OsStr::from_bytes(path.to_bytes()))
    }

    /// The runtime's shared-memory namespace.
    pub fn namespace(&self) -> &str {
        // SAFETY: the string lives as long as the runtime.
        unsafe { rust_text(sys::tl_runtime_shared_namespace(self.as_raw())) }.unwrap_or_default()
    }

    /// Counts the runtime's live objects and bytes, to find leaks. The counts are exact when no
    /// other thread is using it.
    pub fn live_counts(&self) -> LiveCounts {
        let mut counts = sys::tl_live_counts::default();
        // SAFETY: the handle is live, and `counts` states its own size.
        unsafe { sys::tl_runtime_live_counts(self.as_raw(), &mut counts) };
        let sys::tl_live_counts {
            contexts, tensors, objects, bytes, cached_bytes, peak_bytes, ..
        } = counts;
        LiveCounts { contexts, tensors, objects, bytes, cached_bytes, peak_bytes }
    }

    /// The C handle, which this value still owns.
    pub fn as_raw(&self) -> *mut sys::tl_runtime {
        self.0.0.as_ptr()
    }

    /// The C handle, which the caller must then destroy.
    pub fn into_raw(self) -> *mut sys::tl_runtime {
        self.0.into_raw()
    }

    /// Takes ownership of a C handle.
    ///
    /// # Safety
    /// `raw` is a live handle that nothing else destroys.
    pub unsafe fn from_raw(raw: *mut sys::tl_runtime) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { Owned::from_raw(raw) })
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime")
            .field("kernels", &self.kernels())
            .field("namespace", &self.namespace())
            .finish_non_exhaustive()
    }
}

/// A runtime's live objects and bytes, from [`Runtime::live_counts`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LiveCounts {
    /// Contexts.
    pub contexts: u64,
    /// Tensor handles, views included.
    pub tensors: u64,
    /// All other handles, such as layers and bundles, and open segments and files.
    pub objects: u64,
    /// Heap bytes in use.
    pub bytes: u64,
    /// Heap bytes that contexts cache for reuse. They count towards the memory limit.
    pub cached_bytes: u64,
    /// The peak of `bytes + cached_bytes`.
    pub peak_bytes: u64,
}

/// The settings of a new runtime, from [`Runtime::builder`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RuntimeBuilder {
    options: sys::tl_runtime_options,
    directory: Option<PathBuf>,
    namespace: Option<String>,
}

impl RuntimeBuilder {
    /// The maximum heap bytes, counting caches but not file or shared-memory mappings. The default
    /// is no limit. Each [worker process](crate::worker) gets a limit of the same size.
    ///
    /// Once a call has obtained a slot or a bundle, the limit does not make it fail: if the tensor
    /// handles do not fit, they come from the C library's allocator, so that no data is lost.
    pub fn memory_limit(mut self, bytes: usize) -> Self {
        self.options.memory_limit = bytes.max(1) as u64;
        self
    }

    /// The newest instruction set that kernels may use. The default is the CPU's best. An
    /// instruction set of another architecture selects the portable kernels.
    pub fn max_isa(mut self, isa: Isa) -> Self {
        self.options.max_isa = isa as u32;
        self
    }

    /// Whether GEMM may run on BLIS's microkernels, where the build has them. The default is yes.
    pub fn blis(mut self, blis: bool) -> Self {
        set_flag(&mut self.options.flags, sys::TL_RUNTIME_NO_BLIS, !blis);
        self
    }

    /// The directory that holds shared segments. The default is `/dev/shm`.
    pub fn shared_directory(mut self, directory: impl Into<PathBuf>) -> Self {
        self.directory = Some(directory.into());
        self
    }

    /// Only runtimes of one namespace see each other's names. The default is the empty one.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.namespace = Some(namespace.into());
        self
    }

    /// Whether to use a fresh namespace, as [`Runtime::isolated`] does.
    pub fn isolated(mut self, isolated: bool) -> Self {
        set_flag(&mut self.options.flags, sys::TL_RUNTIME_PRIVATE_NAMESPACE, isolated);
        self
    }

    /// Supplies all of the runtime's heap memory. The default is the C library's allocator.
    pub fn allocator<A: GlobalAlloc + Sync>(mut self, allocator: &'static A) -> Self {
        self.options.allocate = Some(allocate::<A>);
        self.options.deallocate = Some(deallocate::<A>);
        self.options.user = ptr::from_ref(allocator).cast_mut().cast();
        self
    }

    /// Creates the runtime.
    pub fn build(&self) -> Result<Runtime> {
        let directory = self.directory.as_ref().map(c_path).transpose()?;
        let namespace = self.namespace.as_ref().map(c_text).transpose()?;
        let options = sys::tl_runtime_options {
            shared_directory: directory.as_deref().map_or(ptr::null(), CStr::as_ptr),
            shared_namespace: namespace.as_deref().map_or(ptr::null(), CStr::as_ptr),
            ..self.options
        };
        let (mut report, mut raw) = (sys::tl_error::default(), ptr::null_mut());
        // SAFETY: the call copies the strings, the allocator is static, and the new handle is ours.
        unsafe {
            match sys::tl_runtime_create(&options, &mut report, &mut raw) {
                sys::TL_OK => Ok(Runtime::from_raw(raw)),
                _ => Err(Error::from_report(&report)),
            }
        }
    }
}

// An allocator must not unwind. If one does, these functions abort before the panic reaches C.
unsafe extern "C" fn allocate<A: GlobalAlloc>(
    user: *mut c_void,
    size: usize,
    alignment: usize,
) -> *mut c_void {
    match Layout::from_size_align(size.max(1), alignment) {
        // SAFETY: `user` is the `&'static A` that came with this function, and the size is not 0.
        Ok(layout) => unsafe { (*user.cast::<A>()).alloc(layout).cast() },
        Err(_) => ptr::null_mut(),
    }
}

unsafe extern "C" fn deallocate<A: GlobalAlloc>(
    user: *mut c_void,
    memory: *mut c_void,
    size: usize,
    alignment: usize,
) {
    // SAFETY: the library passes back what `allocate` gave, with the same size and alignment.
    unsafe {
        let layout = Layout::from_size_align_unchecked(size.max(1), alignment);
        (*user.cast::<A>()).dealloc(memory.cast(), layout);
    }
}
