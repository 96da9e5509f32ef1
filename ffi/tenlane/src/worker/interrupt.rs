//! A terminal sends Ctrl-C's `SIGINT` to the workers as well as to their parent. Only the parent
//! should act on it, so a worker starts with it blocked, and then ignores it.

use std::ffi::c_int;
use std::{mem, ptr};

use libc::{SIG_BLOCK, SIG_DFL, SIG_IGN, SIG_SETMASK, SIG_UNBLOCK, SIGINT, sigset_t};

/// Changes the calling thread's signal mask, and returns the old one.
fn change_mask(how: c_int, set: &sigset_t) -> sigset_t {
    // SAFETY: all zeros is a valid `sigset_t`, and with a valid `how` the call cannot fail.
    unsafe {
        let mut old = mem::zeroed();
        libc::pthread_sigmask(how, set, &mut old);
        old
    }
}

fn only_interrupt() -> sigset_t {
    // SAFETY: all zeros is a valid `sigset_t`, and `SIGINT` is a valid signal.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigemptyset(&mut set);
        libc::sigaddset(&mut set, SIGINT);
        set
    }
}

/// Runs `spawn` with `SIGINT` blocked, so that the new process inherits that mask. A signal for the
/// caller is only delayed.
pub(super) fn blocked<T>(spawn: impl FnOnce() -> T) -> T {
    let old = change_mask(SIG_BLOCK, &only_interrupt());
    let child = spawn();
    change_mask(SIG_SETMASK, &old);
    child
}

/// Ignores `SIGINT`, which also discards a pending one, unless the program has installed a handler.
/// Then unblocks it.
pub(super) fn ignore() {
    // SAFETY: all zeros is a valid `sigaction`, and it goes back with only its handler changed.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        if libc::sigaction(SIGINT, ptr::null(), &mut action) == 0 && action.sa_sigaction == SIG_DFL
        {
            action.sa_sigaction = SIG_IGN;
            libc::sigaction(SIGINT, &action, ptr::null_mut());
        }
    }
    change_mask(SIG_UNBLOCK, &only_interrupt());
}
