/* The mutex. Each process locks and unlocks it ROUNDS times, and may give up a wait.
 *
 * It shows that no two live processes hold it, that `holder_died` is set exactly when the last
 * holder never unlocked, and that no one waits for ever.
 *
 * mirrors: src/shm/sync/mutex.c try_to_lock lock
 * mirrors: src/shm/sync/guard.c tl_guard_release
 * mirrors: src/shm/segment/member.c tl_replace_if_dead
 * short: PROCESSES=3 DEATHS=2 ROUNDS=1
 * full: PROCESSES=3 DEATHS=3 ROUNDS=2
 * full: PROCESSES=4 DEATHS=4 ROUNDS=1
 * fault: TAKES_OVER_BY_STORE => inside
 * fault: FREES_THEN_LOCKS => abandoned
 * fault: SIGNALS_BEFORE_UNLOCKING DEATHS=0 => deadlock
 * fault: NEVER_PROBES DEATHS=1 => deadlock
 */
#include "processes.pml"
#include "events.pml"

byte owner;
Event unlocked;

/* Only for the assertions. */
byte inside; /* the processes that have locked and not unlocked */
bool abandoned; /* the last to lock has not unlocked */

inline enter(holder_died) {
    assert((inside & ~ended) == 0);
    assert(holder_died == abandoned);
    owner = MEMBER(me);
    inside = BIT(me);
    abandoned = true;
    held = true
}

inline try_to_lock() {
    d_step {
        if
        :: owner == 0 -> enter(false)
        :: else -> seen = owner
        fi
    };
    if
#ifndef FAULT_NEVER_PROBES
    :: check && is_dead(seen) ->
        d_step {
            if
#if defined(FAULT_TAKES_OVER_BY_STORE)
            :: true -> enter(abandoned)
#elif defined(FAULT_FREES_THEN_LOCKS)
            :: owner == seen -> owner = 0
#else
            :: owner == seen -> enter(true)
#endif
            :: else
            fi;
            seen = 0
        }
#endif
    :: else -> seen = 0
    fi
}

inline unlock() {
#ifdef FAULT_SIGNALS_BEFORE_UNLOCKING
    signal_one(unlocked);
#endif
    d_step { owner = 0; inside = 0; abandoned = false; held = false };
#ifndef FAULT_SIGNALS_BEFORE_UNLOCKING
    signal_one(unlocked)
#endif
}

active [PROCESSES] proctype locker() {
    byte me = _pid, round, seen;
    bool held, check;
    {
        do
        :: round < ROUNDS ->
            watch(unlocked, me);
            try_to_lock();
            if
            :: d_step { held -> unwatch(unlocked, me); check = false; round++ }; unlock()
            :: d_step { !held -> unwatch(unlocked, me); check = false; round++ } /* gives up */
            :: !held -> sleep_on(unlocked, me, check)
            fi
        :: else -> break
        od;
        end_member(me)
    } unless {
        atomic { killed(me); unwatch(unlocked, me); round = 0; seen = 0; held = 0; check = 0 }
    }
}

active proctype killer() { kill_at_random() }
