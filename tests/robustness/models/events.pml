/* Events and waits, as in src/shm/segment/wait.c. A wait is this loop:
 *
 *     watch(event, me); attempt; sleep_on(event, me, check_liveness); and again
 *
 * A real sleep always times out, which would hide a lost wake-up. Here it does so only if
 * TIMER_RUNS, and once between signals, so that a wait that would never end is a deadlock. */
#ifndef TIMER_RUNS
#define TIMER_RUNS (deaths > 0)
#endif

/* In place of a count, the processes for which it has not changed since they read it. */
typedef Event {
    byte watching;
    byte asleep
}

inline watch(event, p) {
    event.watching = event.watching | BIT(p)
}

/* For the end of a wait, and for a death. It only saves states. */
inline unwatch(event, p) {
    event.watching = event.watching & ~BIT(p);
    event.asleep = event.asleep & ~BIT(p)
}

inline signal(event) {
    d_step { event.watching = 0; event.asleep = 0; timed_out = 0 }
}

#define WAKE(event, p) :: (event.asleep & ~ended & BIT(p)) != 0 -> unwatch(event, p)

/* Wakes any one sleeper. Those that have yet to fall asleep see that the count has changed. */
inline signal_one(event) {
    atomic {
        event.watching = event.asleep;
        timed_out = 0;
        if
        WAKE(event, 0) WAKE(event, 1) WAKE(event, 2) WAKE(event, 3)
        WAKE(event, 4) WAKE(event, 5) WAKE(event, 6) WAKE(event, 7)
        :: else
        fi
    }
}

/* Sets `check` to whether the next attempt may probe for dead members. */
inline sleep_on(event, p, check) {
    if
    :: d_step { unwatch(event, p); check = true } /* an early timeout, or a spurious wake-up */
    :: d_step { event.asleep = event.asleep | (event.watching & BIT(p)); check = false };
        if
        :: (event.watching & BIT(p)) == 0
        :: atomic {
            timeout && TIMER_RUNS && (timed_out & BIT(p)) == 0 ->
            timed_out = timed_out | BIT(p);
            unwatch(event, p);
            check = true
        }
        fi
    fi
}
