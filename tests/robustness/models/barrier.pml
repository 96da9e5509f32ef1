/* The barrier. Each process opens it, makes CALLS calls, each a wait or a reset, and destroys its
 * handle. A wait may be given up. There are more processes than PARTIES, so one can replace another.
 *
 * It shows that all callers of a round get the same result, however late they wake; that a round
 * passes with exactly PARTIES callers, and never with a newcomer beside one that had died waiting;
 * and that no one waits for ever for a process that died after opening.
 *
 * Each process has a ticket of its own, the scan of one member table is one step, and any waiter
 * may check for deaths, where the real ones take turns.
 *
 * mirrors: src/shm/sync/barrier.c register_opener join announce_newcomer arrive meet try_to_pass
 * mirrors: src/shm/sync/barrier.c wait_result withdraw is_party_gone break_if_party_died
 * mirrors: src/shm/sync/barrier.c break_barrier reset clear_if_dead end_broken_round
 * short: PROCESSES=3 PARTIES=2 DEATHS=1 CALLS=1
 * full: PROCESSES=3 PARTIES=2 DEATHS=3 CALLS=2
 * full: PROCESSES=3 PARTIES=3 DEATHS=3 CALLS=2
 * fault: RESET_FAILS_EVERY_TICKET => passed
 * fault: RESET_MARKS_NO_TICKET => passed
 * fault: IGNORES_OPENERS => deadlock
 * fault: IGNORES_NEWCOMERS => doomed
 * fault: WITHDRAWS_BLINDLY => passed
 */
#define TIMER_RUNS (ended != 0)
#include "processes.pml"
#include "events.pml"

typedef State {
    byte round, waiting, newcomers;
    bool broken
}

State state;
Event moved;
byte parties, openers; /* sets of processes */
byte ticket[PROCESSES], marked;

/* Only for the assertions. */
byte counted; /* the callers that count in this round */
byte passed;  /* those whose round has passed, and that have yet to return */
byte awaited; /* the processes that have opened, and that no reset can have removed */
byte resetting;
bool doomed; /* a party joined after one had died waiting in this round */

#define SIZE(set) (((set) & 1) + ((set) >> 1 & 1) + ((set) >> 2 & 1) + ((set) >> 3 & 1))
#define UNCHANGED (state.round == seen.round && state.waiting == seen.waiting && \
                   state.newcomers == seen.newcomers && state.broken == seen.broken)

inline load() {
    seen.round = state.round;
    seen.waiting = state.waiting;
    seen.newcomers = state.newcomers;
    seen.broken = state.broken
}

inline forget_seen() {
    seen.round = 0;
    seen.waiting = 0;
    seen.newcomers = 0;
    seen.broken = false
}

inline next_round() {
    state.round++;
    state.waiting = 0;
    state.newcomers = 0;
    state.broken = false;
    counted = 0;
    doomed = false
}

/* Clears `gone` unless a round has begun since `found`. */
inline break_barrier() {
    if
    :: d_step { state.round == found -> assert(ended != 0); state.broken = true; found = 0 };
        signal(moved);
        gone = false
    :: d_step { state.round != found -> found = 0 }
    fi
}

inline break_if_party_died() {
    do
    :: found = state.round;
#ifndef FAULT_IGNORES_OPENERS
        gone = (openers & ended) != 0;
#endif
        gone = (parties & ended) != 0 || (gone && SIZE(parties) < PARTIES);
        if
        :: gone -> break_barrier()
        :: else -> found = 0
        fi;
        if
        :: gone -> gone = false
        :: else -> break
        fi
    od
}

inline join() {
    if
    :: (parties & BIT(me)) == 0 ->
        d_step {
            doomed = doomed || (counted & ended) != 0;
            state.newcomers = (state.broken -> state.newcomers : state.newcomers + 1)
        };
        parties = parties | BIT(me);
        openers = openers & ~BIT(me)
    :: else
    fi
}

/* Sets `waits` if the caller now counts and is not the last. */
inline arrive() {
    do
    :: d_step { load() };
        if
        :: d_step { seen.broken -> forget_seen() }; break
        :: d_step { !seen.broken && seen.waiting + 1 < PARTIES ->
                    ticket[me] = seen.round; marked = marked & ~BIT(me) };
            if
            :: d_step { UNCHANGED -> state.waiting++; counted = counted | BIT(me); waits = true;
                        forget_seen() };
                break
            :: d_step { !UNCHANGED -> forget_seen() }
            fi
        :: !seen.broken && seen.waiting + 1 >= PARTIES ->
#ifndef FAULT_IGNORES_NEWCOMERS
            if
            :: seen.newcomers != 0 -> break_if_party_died()
            :: else
            fi;
#endif
            if
            :: d_step { UNCHANGED -> assert(SIZE(counted) + 1 == PARTIES); assert(!doomed);
                        passed = passed | counted; next_round(); forget_seen() };
                signal(moved);
                break
            :: d_step { !UNCHANGED -> forget_seen() }
            fi
        fi
    od
}

inline finish(succeeded) {
    assert((succeeded) == ((passed & BIT(me)) != 0));
    passed = passed & ~BIT(me);
    marked = marked & ~BIT(me);
    ticket[me] = 0;
    waits = false;
    check = false;
    unwatch(moved, me)
}

/* Clears `waits` if there is a result. */
inline wait_result() {
    if
    :: state.round != ticket[me] -> d_step { finish((marked & BIT(me)) == 0) }
    :: d_step { state.round == ticket[me] && state.broken -> finish(false) }
    :: state.round == ticket[me] && !state.broken
    fi
}

inline withdraw() {
    if
#ifdef FAULT_WITHDRAWS_BLINDLY
    :: d_step { state.round != ticket[me] -> finish(false) }
#endif
    :: d_step { state.round == ticket[me] && !state.broken ->
                state.waiting--; counted = counted & ~BIT(me); finish(false) }
    :: state.round != ticket[me] || state.broken -> wait_result()
    fi
}

/* Waiting for ever is right if the round is open, and no one that it might wait for is gone. */
#define IS_RIGHT_TO_WAIT ((counted & BIT(me)) != 0 && !state.broken && (awaited & ended) == 0)

inline try_to_pass() {
    watch(moved, me);
    wait_result();
    if
    :: waits && check -> check = false; break_if_party_died(); wait_result()
    :: else
    fi
}

inline arrive_and_wait() {
    join();
    arrive();
    do
    :: !waits -> break
    :: waits ->
        try_to_pass();
        if
        :: waits -> withdraw()
        :: waits -> { sleep_on(moved, me, check) } unless { timeout && IS_RIGHT_TO_WAIT -> withdraw() }
        :: else
        fi
    od
}

inline clear_dead_parties() {
    do
    :: index < PROCESSES ->
        if
        :: (parties & ended & BIT(index)) == 0 -> index++
        :: d_step { (parties & BIT(index)) != 0 && !is_alive(index) -> found = state.round };
            if
            :: (parties & BIT(index)) != 0 -> gone = true; break_barrier();
                d_step {
                    if
                    :: gone -> gone = false
                    :: else -> parties = parties & ~BIT(index); index++
                    fi
                }
            :: else -> found = 0
            fi
        fi
    :: d_step { index == PROCESSES -> index = 0 }; break
    od
}

inline end_broken_round() {
#ifndef FAULT_RESET_MARKS_NO_TICKET
    do
    :: d_step {
        index < PROCESSES ->
#ifdef FAULT_RESET_FAILS_EVERY_TICKET
        marked = marked | BIT(index);
#else
        marked = marked | (ticket[index] == found -> BIT(index) : 0);
#endif
        index++
    }
    :: d_step { index == PROCESSES -> index = 0 }; break
    od;
#endif
    d_step {
        if
        :: state.round == found -> next_round()
        :: else
        fi;
        found = 0
    };
    signal(moved)
}

inline end_reset() {
    awaited = awaited & ~((resetting & BIT(me)) != 0 -> ended & ~BIT(me) : 0);
    resetting = resetting & ~BIT(me)
}

inline reset() {
    resetting = resetting | BIT(me);
    break_if_party_died();
    openers = openers & ~ended;
    clear_dead_parties();
    if
    :: d_step { state.broken -> found = state.round }; end_broken_round()
    :: !state.broken
    fi;
    d_step { end_reset() }
}

active [PROCESSES] proctype party() {
    byte me = _pid, calls, found, index;
    bool waits, check, gone;
    State seen;
    {
        d_step { openers = openers | BIT(me); awaited = awaited | BIT(me) };
        do
        :: d_step { calls < CALLS -> calls++ }; arrive_and_wait()
        :: d_step { calls < CALLS -> calls++ }; reset()
        :: calls == CALLS -> break
        od;
        d_step {
            awaited = awaited & ~(openers & BIT(me));
            openers = openers & ~BIT(me);
            calls = 0
        };
        end_member(me)
    } unless {
        atomic {
            killed(me);
            unwatch(moved, me);
            end_reset();
            forget_seen();
            calls = 0; found = 0; index = 0; waits = 0; check = 0; gone = 0
        }
    }
}

active proctype killer() { kill_at_random() }
