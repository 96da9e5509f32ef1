//! A terminal sends Ctrl-C's `SIGINT` to the workers as well as to their parent. What it means is
//! for the parent to decide, so a worker is born with it blocked, and then ignores it.

use std::ffi::c_int;
use std::ptr;

const SIGINT: c_int = 2;
const SIG_BLOCK: c_int = 0;
const SIG_UNBLOCK: c_int = 1;
const SIG_SETMASK: c_int = 2;
const SIG_DFL: usize = 0;
const SIG_IGN: usize = 1;

/// A `sigset_t`, in glibc and musl alike. Signal `n` is bit `n - 1`.
type SignalSet = [u64; 16];

/// Room for a `struct sigaction`, whose first word is the handler.
type Action = [usize; 19];

unsafe extern "C" {
    fn pthread_sigmask(how: c_int, set: *const SignalSet, old: *mut SignalSet) -> c_int;
    fn sigaction(signal: c_int, action: *const Action, old: *mut Action) -> c_int;
}

/// Changes the calling thread's mask, and gives the old one.
fn change_mask(how: c_int, set: &SignalSet) -> SignalSet {
    let mut old = [0; 16];
    // SAFETY: both sets have the C type's size, and with a valid `how` the call cannot fail.
    unsafe { pthread_sigmask(how, set, &mut old) };
    old
}

fn only_interrupt() -> SignalSet {
    std::array::from_fn(|word| if word == 0 { 1 << (SIGINT - 1) } else { 0 })
}

/// A process that `spawn` starts inherits the mask. The caller's own signal is only delayed.
pub(super) fn blocked<T>(spawn: impl FnOnce() -> T) -> T {
    let old = change_mask(SIG_BLOCK, &only_interrupt());
    let child = spawn();
    change_mask(SIG_SETMASK, &old);
    child
}

/// Ignoring also discards a signal that is pending. A handler that the program installed stays.
pub(super) fn ignore() {
    let mut action: Action = [0; 19];
    // SAFETY: the struct has room for the C type, and goes back with only its handler changed.
    unsafe {
        if sigaction(SIGINT, ptr::null(), &mut action) == 0 && action[0] == SIG_DFL {
            action[0] = SIG_IGN;
            sigaction(SIGINT, &action, ptr::null_mut());
        }
    }
    change_mask(SIG_UNBLOCK, &only_interrupt());
}
