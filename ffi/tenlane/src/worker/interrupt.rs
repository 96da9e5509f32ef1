//! A terminal sends its signals to the workers as well as to their parent. Only the parent should act
//! on them, and if it dies the workers must live to sweep. So a worker starts with them blocked, and
//! then ignores them.

use std::ffi::c_int;
use std::{mem, ptr};

use libc::{SA_RESTART, SIG_BLOCK, SIG_DFL, SIG_IGN, SIG_SETMASK, SIG_UNBLOCK, sigset_t};
use libc::{SIGHUP, SIGINT, SIGQUIT};

/// Those of Ctrl-C, of Ctrl-\ and of a closed terminal.
const SIGNALS: [c_int; 3] = [SIGINT, SIGQUIT, SIGHUP];

/// Changes the calling thread's signal mask, and returns the old one.
fn change_mask(how: c_int, set: &sigset_t) -> sigset_t {
    // SAFETY: all zeros is a valid `sigset_t`, and with a valid `how` the call cannot fail.
    unsafe {
        let mut old = mem::zeroed();
        libc::pthread_sigmask(how, set, &mut old);
        old
    }
}

fn signal_set() -> sigset_t {
    // SAFETY: all zeros is a valid `sigset_t`, and the signals are valid.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigemptyset(&mut set);
        for signal in SIGNALS {
            libc::sigaddset(&mut set, signal);
        }
        set
    }
}

/// Runs `spawn` with the signals blocked, so that the new process inherits that mask. One for the
/// caller is only delayed.
pub(super) fn blocked<T>(spawn: impl FnOnce() -> T) -> T {
    let old = change_mask(SIG_BLOCK, &signal_set());
    let child = spawn();
    change_mask(SIG_SETMASK, &old);
    child
}

extern "C" fn do_nothing(_: c_int) {}

/// Makes the signals harmless, unless the program has set them otherwise, and then unblocks them.
/// Subprocesses inherit the ignoring of `SIGINT`. They inherit no handler, so the others end them.
pub(super) fn ignore() {
    for signal in SIGNALS {
        let handler = do_nothing as extern "C" fn(_) as libc::sighandler_t;
        // SAFETY: all zeros is a valid `sigaction`, and the handler does nothing.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut action);
            if action.sa_sigaction == SIG_DFL {
                action.sa_sigaction = if signal == SIGINT { SIG_IGN } else { handler };
                action.sa_flags = SA_RESTART;
                libc::sigaction(signal, &action, ptr::null_mut());
            }
        }
    }
    change_mask(SIG_UNBLOCK, &signal_set());
}
