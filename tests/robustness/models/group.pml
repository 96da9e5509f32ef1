/* A group's rounds. Each rank makes calls of ROUNDS rounds each, and destroys its handle after
 * CALLS of them or after a failure. It may give up any wait: it then withdraws from a call's first
 * round and calls again, or breaks the group in a later one.
 *
 * It shows that a round passes for every rank or for none, however late one wakes; that a rank
 * reads in each buffer what was written for its round, and finds every reply in its own a round
 * later; and that no one waits for ever.
 *
 * Every rank has its seat from the start, and any waiter may probe, where the real ones take turns.
 *
 * mirrors: src/shm/group/round.c arrive outcome try_to_pass withdraw abandon tl_break_group
 * mirrors: src/shm/group/round.c tl_probe_group tl_first_round tl_next_round
 * mirrors: src/shm/group/group.c tl_group_destroy
 * mirrors: src/shm/group/collectives.c reduce_in_parts
 * short: PROCESSES=3 DEATHS=1 CALLS=1 ROUNDS=2
 * full: PROCESSES=3 DEATHS=3 CALLS=2 ROUNDS=2
 * full: PROCESSES=3 DEATHS=1 CALLS=1 ROUNDS=3
 * fault: ONE_BUFFER => buffer
 * fault: LOOKS_FOR_A_BREAK_FIRST => passed
 * fault: WITHDRAWS_BLINDLY => passed
 * fault: NEVER_PROBES => deadlock
 */
#include "processes.pml"
#include "events.pml"

#if PROCESSES != 3
#error "the loop over buffers is written out"
#endif

byte round, waiting;
bool broken;
Event moved;
byte buffer[2 * PROCESSES]; /* each holds the round that it was written for, plus one */
byte replied[2 * PROCESSES]; /* the ranks that have written their reply in each */

byte passed; /* only for the assertions: the ranks whose round has passed, and that do not know yet */

#ifdef FAULT_ONE_BUFFER
#define BUFFER(p) buffer[2 * (p)]
#else
#define BUFFER(p) buffer[2 * (p) + own % 2]
#endif

#ifdef FAULT_LOOKS_FOR_A_BREAK_FIRST
#define HAS_PASSED (round != own && !broken)
#define HAS_FAILED broken
#else
#define HAS_PASSED (round != own)
#define HAS_FAILED (round == own && broken)
#endif
#define IS_OPEN (round == own && !broken)
#define IS_FIRST (own % ROUNDS == 0)

#define REPLY(p) replied[2 * (p) + (own + 1) % 2] = replied[2 * (p) + (own + 1) % 2] | BIT(me)

mtype = { PASSED, WITHDREW, FAILED };

inline finish(how) {
    assert((how == PASSED) == ((passed & BIT(me)) != 0));
    passed = passed & ~BIT(me);
    result = how;
    check = false;
    timed_out = timed_out & ~BIT(me);
    unwatch(moved, me)
}

inline break_group() {
    broken = true;
    signal(moved)
}

/* A withdrawal or a break whose CAS fails ends in one of the first two ways. */
inline await_round() {
    do
    :: watch(moved, me);
        if
        :: atomic { HAS_PASSED -> finish(PASSED) }; break
        :: atomic { HAS_FAILED -> finish(FAILED) }; break
        :: atomic { IS_OPEN && IS_FIRST -> waiting--; finish(WITHDREW) }; break
#ifdef FAULT_WITHDRAWS_BLINDLY
        :: atomic { HAS_PASSED && IS_FIRST -> finish(WITHDREW) }; break
#endif
        :: atomic { IS_OPEN && !IS_FIRST -> broken = true; finish(FAILED) }; signal(moved); break
        :: atomic { IS_OPEN && check -> check = false; unwatch(moved, me) };
#ifndef FAULT_NEVER_PROBES
            if
            :: ended != 0 -> break_group()
            :: else
            fi
#endif
        :: IS_OPEN && !check -> sleep_on(moved, me, check)
        fi
    od
}

inline take_round() {
    BUFFER(me) = own + 1;
    if
    :: atomic { broken -> finish(FAILED) }
    :: atomic { !broken && waiting + 1 < PROCESSES -> waiting++ }; await_round()
    :: atomic {
        !broken && waiting + 1 >= PROCESSES ->
        waiting = 0;
        round++;
        passed = BIT(PROCESSES) - 1;
        finish(PASSED)
    };
        signal(moved)
    fi
}

/* `own` has moved on, so it selects the rank's next buffer, and `own + 1` those just read. */
inline exchange_replies() {
    atomic {
        assert(own % ROUNDS == 1 || replied[2 * me + own % 2] == BIT(PROCESSES) - 1);
        replied[2 * me + own % 2] = 0
    };
    if
    :: atomic { !IS_FIRST -> REPLY(0); REPLY(1); REPLY(2) }
    :: else
    fi
}

active [PROCESSES] proctype rank() {
    byte me = _pid, own;
    bool check;
    mtype result;
    {
        do
        :: result != FAILED && own < CALLS * ROUNDS ->
            take_round();
            if
            :: atomic {
                result == PASSED ->
                assert(BUFFER(0) == own + 1 && BUFFER(1) == own + 1 && BUFFER(2) == own + 1);
                own++
            };
                exchange_replies()
            :: else
            fi
        :: else -> break
        od;
        break_group();
        atomic { own = 0; result = 0; end_member(me) }
    } unless {
        atomic { killed(me); unwatch(moved, me); own = 0; check = 0; result = 0 }
    }
}

active proctype killer() { kill_at_random() }
