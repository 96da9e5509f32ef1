/* An event's futex word and its flags, which the other models take on trust as events.pml. The first
 * SIGNALLERS processes each add ITEMS items, and signal one waiter or all. Each of the others waits
 * for an item TAKES times, and can time out or be cancelled.
 *
 * It shows that, unless a process dies, no one sleeps while there is an item.
 *
 * mirrors: src/shm/segment/wait.c wake_all tl_event_signal tl_event_signal_one sleep_on
 * mirrors: src/shm/segment/wait.c pass_wake_on wait_for
 * short: PROCESSES=3 DEATHS=0 SIGNALLERS=1 ITEMS=2 TAKES=1
 * full: PROCESSES=3 DEATHS=2 SIGNALLERS=1 ITEMS=3 TAKES=2
 * full: PROCESSES=4 DEATHS=0 SIGNALLERS=1 ITEMS=3 TAKES=1
 * full: PROCESSES=4 DEATHS=0 SIGNALLERS=2 ITEMS=1 TAKES=1
 * fault: KEEPS_THE_WAKE_UP ITEMS=1 => deadlock
 * fault: CLEARS_AFTER_WAKING => deadlock
 * fault: READS_AFTER_THE_ATTEMPT => deadlock
 */
#include "processes.pml"

#define SLEEPING 1
#define CROWDED 2
#define STEP 4

byte event, items;
byte asleep; /* the kernel's queue */

#define WAKE(p) :: (asleep & BIT(p)) != 0 -> asleep = asleep & ~BIT(p); flags = 0

inline wake_all() {
#ifdef FAULT_CLEARS_AFTER_WAKING
    asleep = 0;
    event = event & ~(SLEEPING | CROWDED)
#else
    event = event & ~(SLEEPING | CROWDED);
    asleep = 0
#endif
}

inline signal(only_one) {
    d_step { flags = event & (only_one -> SLEEPING | CROWDED : SLEEPING); event = event + STEP };
    atomic {
        if
        :: flags == (SLEEPING | CROWDED) ->
            if
            WAKE(1) WAKE(2) WAKE(3) WAKE(4)
            :: else
            fi
        :: else
        fi
    };
    if
    :: d_step { (flags & SLEEPING) != 0 -> flags = 0 }; wake_all()
    :: else
    fi
}

/* The second kind of sleep never times out, unless that is right or needed after a death. */
inline sleep_on() {
    d_step {
        if
        :: event == seen ->
            event = seen | ((seen & SLEEPING) != 0 && seen != slept_on -> CROWDED : SLEEPING);
            slept_on = event;
            flags = 1
        :: else
        fi;
        seen = 0
    };
    d_step {
        asleep = asleep | (flags && event == slept_on -> BIT(me) : 0);
        flags = 0
    };
    if
    :: asleep = asleep & ~BIT(me)
    :: skip;
        if
        :: (asleep & BIT(me)) == 0
        :: atomic { timeout && deaths > 0 && items > 0 -> asleep = asleep & ~BIT(me) }
        :: atomic { timeout && items == 0 -> asleep = asleep & ~BIT(me); goto done }
        fi
    fi
}

inline wait_for_an_item() {
    do
    ::
#ifndef FAULT_READS_AFTER_THE_ATTEMPT
        seen = event;
#endif
        if
        :: d_step { items > 0 -> items--; seen = 0; slept_on = 0 }; break
        :: d_step { items == 0 -> seen = 0; slept_on = 0 }; break /* its deadline has passed */
        :: items == 0
        fi;
#ifdef FAULT_READS_AFTER_THE_ATTEMPT
        seen = event;
#endif
        sleep_on();
        if
        :: skip
        :: /* cancelled */
#ifndef FAULT_KEEPS_THE_WAKE_UP
            d_step { slept_on != 0 && event / STEP != slept_on / STEP -> slept_on = 0 };
            signal(true);
            break
        :: d_step { slept_on == 0 || event / STEP == slept_on / STEP -> slept_on = 0 };
#endif
            break
        fi
    od
}

active [PROCESSES] proctype process() {
    byte me = _pid, count, seen, slept_on, flags;
    bool one;
    {
        do
        :: d_step { me < SIGNALLERS && count < ITEMS -> count++; items++ };
            atomic { if :: one = true :: one = false fi };
            signal(one)
        :: d_step { me >= SIGNALLERS && count < TAKES -> count++ }; wait_for_an_item()
        :: else -> break
        od;
done:   atomic { count = 0; slept_on = 0; one = 0 }
    } unless {
        atomic {
            killed(me);
            asleep = asleep & ~BIT(me);
            count = 0; seen = 0; slept_on = 0; flags = 0; one = 0
        }
    }
}

active proctype killer() { kill_at_random() }
