/* The barrier. Each process opens it, makes CALLS calls, and destroys its handle. The first WAITERS
 * may wait, and give up a wait, and the last RESETTERS may reset. With more waiters than PARTIES,
 * one can replace another.
 *
 * It shows that all callers of a round get the same result, however late they wake; that a round
 * passes with exactly PARTIES callers, and never with a newcomer beside one that had died waiting;
 * and that no one waits for ever for a process that died after opening.
 *
 * Each process has a ticket of its own, the scan of the member tables is one step, and any waiter
 * may check for deaths, where the real ones take turns.
 *
 * mirrors: src/shm/sync/barrier.c register_opener join announce_newcomer arrive meet try_to_pass
 * mirrors: src/shm/sync/barrier.c wait_result withdraw is_party_gone break_if_party_died
 * mirrors: src/shm/sync/barrier.c break_barrier reset clear_if_dead end_broken_round
 * short: PROCESSES=3 PARTIES=2 WAITERS=2 RESETTERS=1 DEATHS=1 CALLS=1
 * full: PROCESSES=3 PARTIES=2 WAITERS=3 RESETTERS=3 DEATHS=3 CALLS=1
 * full: PROCESSES=3 PARTIES=3 WAITERS=3 RESETTERS=1 DEATHS=3 CALLS=1
 * full: PROCESSES=3 PARTIES=2 WAITERS=2 RESETTERS=1 DEATHS=3 CALLS=2
 * full: PROCESSES=3 PARTIES=2 WAITERS=3 RESETTERS=1 DEATHS=0 CALLS=2
 * fault: RESET_FAILS_EVERY_TICKET => passed
 * fault: RESET_MARKS_NO_TICKET => passed
 * fault: IGNORES_OPENERS => deadlock
 * fault: IGNORES_NEWCOMERS WAITERS=3 => doomed
 * fault: WITHDRAWS_BLINDLY => passed
 */
#define TIMER_RUNS (ended != 0)
#include "processes.pml"
#include "events.pml"

typedef Word {
    byte round, waiting, newcomers;
    bool broken, has_passed
}

Word state;
Event moved;
byte parties, openers; /* sets of processes */
byte ticket[PROCESSES], marked; /* the round that each names, and the set that a reset marked */

/* Only for the assertions. */
byte counted; /* the callers that count in this round */
byte passed;  /* those whose round has passed, and that have yet to return */
byte awaited; /* the processes that have opened, and that no reset can have removed */
byte resetting;
bool doomed; /* a party joined after one had died waiting in this round */

#if PROCESSES != 3
#error "the loops over processes are written out"
#endif
#define SIZE(set) (((set) & 1) + ((set) >> 1 & 1) + ((set) >> 2 & 1))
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

inline next_round(passing) {
    state.has_passed = passing;
    state.round++;
    state.waiting = 0;
    state.newcomers = 0;
    state.broken = false;
    counted = 0;
    doomed = false
}

#define LACKS_PARTY (!state.has_passed && SIZE(parties) < PARTIES)
#ifdef FAULT_IGNORES_OPENERS
#define IS_PARTY_GONE ((parties & ended) != 0)
#else
#define IS_PARTY_GONE ((parties & ended) != 0 || ((openers & ended) != 0 && LACKS_PARTY))
#endif

inline break_if_party_died() {
    do
    :: found = state.round;
        if
        :: atomic { !IS_PARTY_GONE -> found = 0 }; break
        :: IS_PARTY_GONE ->
            if
            :: atomic { state.round == found -> state.broken = true; found = 0 }; signal(moved); break
            :: atomic { state.round != found -> found = 0 }
            fi
        fi
    od
}

inline finish(succeeded) {
    assert((succeeded) == ((passed & BIT(me)) != 0));
    passed = passed & ~BIT(me);
    marked = marked & ~BIT(me);
    ticket[me] = 0;
    timed_out = timed_out & ~BIT(me); /* the next wait has a timer of its own */
    check = false;
    unwatch(moved, me)
}

#define IS_OVER (state.round != ticket[me])
#define IS_OPEN (!IS_OVER && !state.broken)

/* Waiting for ever is right if the round is open, and no one that it might wait for is gone. */
#define IS_RIGHT_TO_WAIT ((counted & BIT(me)) != 0 && !state.broken && \
                          (awaited & ended & ~(state.has_passed -> openers & ~parties : 0)) == 0)

/* A withdrawal whose CAS fails ends in one of the first two ways. */
inline await_result() {
    do
    :: watch(moved, me);
        if
        :: IS_OVER -> atomic { finish((marked & BIT(me)) == 0) }; break
        :: atomic { !IS_OVER && state.broken -> finish(false) }; break
        :: atomic { IS_OPEN -> state.waiting--; counted = counted & ~BIT(me); finish(false) }; break
#ifdef FAULT_WITHDRAWS_BLINDLY
        :: atomic { IS_OVER -> finish(false) }; break
#endif
        :: atomic { IS_OPEN && check -> check = false; unwatch(moved, me) }; break_if_party_died()
        :: IS_OPEN && !check ->
            { sleep_on(moved, me, check) } unless {
                timeout && IS_RIGHT_TO_WAIT;
                atomic { state.waiting--; counted = counted & ~BIT(me); finish(false) };
                break
            }
        fi
    od
}

#define IS_LAST (state.waiting + 1 >= PARTIES)

inline arrive_and_wait() {
    do
    :: state.broken -> break
    :: atomic { !state.broken && !IS_LAST -> load() };
        atomic { ticket[me] = seen.round; marked = marked & ~BIT(me) };
        if
        :: atomic { UNCHANGED -> state.waiting++; counted = counted | BIT(me); forget_seen() };
            await_result();
            break
        :: atomic { !UNCHANGED -> forget_seen() }
        fi
    :: atomic { !state.broken && IS_LAST -> load() };
#ifndef FAULT_IGNORES_NEWCOMERS
        if
        :: seen.newcomers != 0 -> break_if_party_died()
        :: else
        fi;
#endif
        if
        :: atomic {
            UNCHANGED ->
            assert(SIZE(counted) + 1 == PARTIES);
            assert(!doomed);
            passed = passed | counted;
            next_round(true);
            forget_seen()
        };
            signal(moved);
            break
        :: atomic { !UNCHANGED -> forget_seen() }
        fi
    od
}

inline announce_newcomer() {
    doomed = doomed || (counted & ended) != 0;
    state.newcomers = (state.broken -> state.newcomers : state.newcomers + 1)
}

/* `index` is the entry. One that is alive when it is read costs no step. */
#define DEAD_PARTIES_LEFT (parties & ended & ~(BIT(index) - 1))
#define CLEAR_IF_DEAD(p) :: atomic { (DEAD_PARTIES_LEFT & (BIT(p + 1) - 1)) == BIT(p) -> index = p }

inline clear_dead_parties() {
    do
    :: atomic { DEAD_PARTIES_LEFT == 0 -> index = 0 }; break
    :: atomic { DEAD_PARTIES_LEFT != 0 -> found = state.round };
        if
        CLEAR_IF_DEAD(0) CLEAR_IF_DEAD(1) CLEAR_IF_DEAD(2)
        :: atomic { DEAD_PARTIES_LEFT == 0 -> index = 0; found = 0 }; break
        fi;
        if
        :: atomic { state.round == found -> state.broken = true; found = 0 };
            signal(moved);
            atomic { parties = parties & ~BIT(index); index++ }
        :: atomic { state.round != found -> found = 0 }
        fi
    od
}

inline mark_ticket(p) {
#if defined(FAULT_RESET_FAILS_EVERY_TICKET)
    marked = marked | BIT(p)
#elif defined(FAULT_RESET_MARKS_NO_TICKET)
    skip
#else
    marked = marked | (ticket[p] == found -> BIT(p) : 0)
#endif
}

inline end_reset() {
    awaited = awaited & ~((resetting & BIT(me)) != 0 -> ended & ~BIT(me) : 0);
    resetting = resetting & ~BIT(me)
}

inline reset() {
    break_if_party_died();
    openers = openers & ~ended;
    clear_dead_parties();
    if
    :: atomic { state.broken -> found = state.round };
        mark_ticket(0);
        mark_ticket(1);
#if WAITERS > 2
        mark_ticket(2);
#endif
        atomic {
            if
            :: state.round == found -> next_round(false)
            :: else
            fi;
            found = 0;
            end_reset()
        };
        signal(moved)
    :: atomic { !state.broken -> end_reset() }
    fi
}

#define MAY_WAIT (calls < CALLS && me < WAITERS)

active [PROCESSES] proctype party() {
    byte me = _pid, calls, found, index;
    bool check;
    Word seen;
    {
        atomic { openers = openers | BIT(me); awaited = awaited | BIT(me) };
        do
        :: if
            :: atomic { MAY_WAIT && (parties & BIT(me)) == 0 -> calls++; announce_newcomer() };
                parties = parties | BIT(me);
                openers = openers & ~BIT(me)
            :: atomic { MAY_WAIT && (parties & BIT(me)) != 0 -> calls++ }
            fi;
            arrive_and_wait()
        :: atomic { calls < CALLS && me >= PROCESSES - RESETTERS ->
                    calls++; resetting = resetting | BIT(me) };
            reset()
        :: atomic { calls == CALLS -> awaited = awaited & ~(openers & BIT(me));
                    openers = openers & ~BIT(me); calls = 0 };
            break
        od;
        atomic { end_member(me) }
    } unless {
        atomic {
            killed(me);
            unwatch(moved, me);
            end_reset();
            forget_seen();
            calls = 0; found = 0; index = 0; check = 0
        }
    }
}

active proctype killer() { kill_at_random() }
