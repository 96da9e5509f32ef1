//! A thread and a once-cell that are fork-safe: they take none of the standard library's locks,
//! which a forked child could inherit while held. `std::thread` takes a process-wide lock whenever
//! a thread starts or ends.

use std::ffi::{CStr, c_void};
use std::marker::PhantomData;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::os::unix::thread::RawPthread;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::{io, process, ptr};

/// The usual size of a main thread's stack. musl's default is too small for a user's code.
const STACK_BYTES: usize = 8 << 20;

/// The process in which something was made, to tell a forked child's copy from the original.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Origin(u32);

impl Origin {
    pub(crate) fn here() -> Self {
        Self(process::id())
    }

    pub(crate) fn is_here(self) -> bool {
        self.0 == process::id()
    }
}

/// A pthread that is joined on drop, except in a forked child, where its handle may refer to
/// another thread.
pub(crate) struct Thread {
    /// An integer. `libc::pthread_t` is a pointer with musl, and so neither `Send` nor `Sync`.
    handle: RawPthread,
    origin: Origin,
}

impl Thread {
    pub(crate) fn spawn(
        name: &'static CStr,
        work: impl FnOnce() + Send + 'static,
    ) -> io::Result<Self> {
        Self::spawn_unnamed(move || {
            // SAFETY: the handle is this thread's own, and the name ends with a zero.
            unsafe { libc::pthread_setname_np(libc::pthread_self(), name.as_ptr()) };
            work();
        })
    }

    fn spawn_unnamed<F: FnOnce() + Send + 'static>(work: F) -> io::Result<Self> {
        extern "C" fn start<F: FnOnce()>(work: *mut c_void) -> *mut c_void {
            // SAFETY: only the call of `pthread_create` below starts this, and gives it the box.
            let work = unsafe { Box::from_raw(work.cast::<F>()) };
            drop(panic::catch_unwind(AssertUnwindSafe(work)));
            ptr::null_mut()
        }
        let work = Box::into_raw(Box::new(work));
        let (mut thread, mut attributes) = (MaybeUninit::uninit(), MaybeUninit::uninit());
        let attributes = attributes.as_mut_ptr();
        // SAFETY: the attributes are initialised before use. On Linux that cannot fail, nor can
        // setting this size. The box goes to the thread, or is freed here if none was started.
        let thread = unsafe {
            libc::pthread_attr_init(attributes);
            libc::pthread_attr_setstacksize(attributes, STACK_BYTES);
            let error =
                libc::pthread_create(thread.as_mut_ptr(), attributes, start::<F>, work.cast());
            libc::pthread_attr_destroy(attributes);
            if error != 0 {
                drop(Box::from_raw(work));
                return Err(io::Error::from_raw_os_error(error));
            }
            thread.assume_init()
        };
        Ok(Self { handle: thread as RawPthread, origin: Origin::here() })
    }

    /// Lets the thread end by itself.
    pub(crate) fn detach(self) {
        // SAFETY: only `drop` would join the thread, and it does not run.
        unsafe { libc::pthread_detach(ManuallyDrop::new(self).handle as libc::pthread_t) };
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        if self.origin.is_here() {
            // SAFETY: the thread is not detached, and is joined only here. A thread that joins
            // itself gets an error, and continues.
            unsafe { libc::pthread_join(self.handle as libc::pthread_t, ptr::null_mut()) };
        }
    }
}

/// A once-cell that never blocks. Racing threads each make a value, and the first CAS wins.
pub(crate) struct FirstValue<T: Send + Sync>(AtomicPtr<T>, PhantomData<Box<T>>);

impl<T: Send + Sync> FirstValue<T> {
    pub(crate) fn new() -> Self {
        Self(AtomicPtr::default(), PhantomData)
    }

    pub(crate) fn get(&self) -> Option<&T> {
        // SAFETY: as in `get_or_make`.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    pub(crate) fn get_or_make<E>(&self, make: impl FnOnce() -> Result<T, E>) -> Result<&T, E> {
        // Acquire, so that the value behind the pointer is visible.
        let mut held = self.0.load(Acquire);
        if held.is_null() {
            let made = Box::into_raw(Box::new(make()?));
            held = self.0.compare_exchange(held, made, AcqRel, Acquire).err().unwrap_or(made);
            if held != made {
                // SAFETY: the box lost the race, so no one else has seen it.
                drop(unsafe { Box::from_raw(made) });
            }
        }
        // SAFETY: a box that is in the cell stays there, unchanged, until the cell is dropped.
        Ok(unsafe { &*held })
    }
}

impl<T: Send + Sync> Drop for FirstValue<T> {
    fn drop(&mut self) {
        let held = *self.0.get_mut();
        if !held.is_null() {
            // SAFETY: the cell owns the box, and nothing borrows the cell.
            drop(unsafe { Box::from_raw(held) });
        }
    }
}
