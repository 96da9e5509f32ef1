/* One name. It starts free, stale or persistent. Each process makes ROUNDS calls, each of which
 * opens, creates, creates or opens, replaces, unlinks or sweeps, and closes the handle that it gets.
 *
 * It shows that only an unlink takes the name from a segment that has a live handle or is persistent,
 * that no remover or replacer takes it from a file other than the one that it checked, that
 * "not found" means that the name was free during the call, that without a death no stale segment
 * is left, and that no one waits for ever. With CLAIMS, at most one live process is building a file.
 *
 * A lock counts only while its owner is alive, which is what a witnessed lock gives. Temporary
 * names, format 1, and handles that share one runtime's hold are left out.
 *
 * mirrors: src/shm/named/create.c create_unless_found replace try_to_replace
 * mirrors: src/shm/named/draft.c tl_draft_link tl_draft_rename_over
 * mirrors: src/os/linux/claim.c tl_os_claim
 * mirrors: src/shm/segment/segment.c try_to_attach hold_named tl_segment_release unlink_name
 * mirrors: src/shm/segment/probe.c remove_if_not_held unlink_if_named tl_remove_name tl_sweep_path
 * mirrors: src/shm/liveness/name_lock.c lock tl_check_not_sweeping
 * short: PROCESSES=3 DEATHS=1 ROUNDS=1 FIXED_CALLS
 * full: PROCESSES=3 DEATHS=0 ROUNDS=1 CLAIMS
 * full: PROCESSES=3 DEATHS=3 ROUNDS=1 CLAIMS
 * full: PROCESSES=3 DEATHS=3 ROUNDS=1
 * full: PROCESSES=3 DEATHS=3 ROUNDS=2 FIXED_CALLS
 * fault: RENAMES_WITHOUT_LOCK => file
 * fault: UNLINKS_THEN_LINKS => has_handle
 * fault: GONE_IS_NOT_FOUND => was_free
 * fault: SWEEPS_AFTER_ONE_SEARCH => has_handle
 * fault: OPENS_DURING_A_SWEEP => has_handle
 * fault: SWEEPER_GIVES_UP => deaths
 * fault: CLAIMS_WITHOUT_LOOKING CLAIMS => building
 */
#include "processes.pml"

/* A file is a number, and 0 is none. */
#define PERSISTENT 128
#define FIRST_FILE 64
#define is_persistent(f) (((f) & PERSISTENT) != 0)

byte name;
byte held[3], locked[3]; /* the file that each process holds, and whose name lock it has or is taking */
byte to_sweep;           /* the processes for which that lock is a sweep's */
byte claims;             /* the processes that have locked the directory */

/* Only for the assertions. */
byte has_handle, building;
byte looking, was_free; /* those in a call that can give "not found", and have seen the name free */

#define OTHER(test) (test(0) || test(1) || test(2))
#define IS_OTHER(p) (p != me && is_alive(p))
#define HOLDS(p) (IS_OTHER(p) && held[p] == file)
#define USES(p) (HOLDS(p) && (has_handle & BIT(p)))
#define LOCKS(p) (IS_OTHER(p) && locked[p] == file)
#define SWEEPS(p) (LOCKS(p) && (to_sweep & BIT(p)))
#define UNLINKS(p) (LOCKS(p) && !(to_sweep & BIT(p)))
#define others_in(set) (((set) & ~ended & ~BIT(me)) != 0)
#define has(set) (((set) & BIT(me)) != 0)
#define add(set) set = set | BIT(me)
#define drop(set) set = set & ~BIT(me)

/* The calls. Closing a handle goes on as a sweep. */
mtype = { OPEN, CREATE, OR_OPEN, REPLACE, UNLINK, SWEEP };

/* A process is a state machine with one system call in each step, which keeps the search small. */
mtype = {
    START, LOOK_UP, SEARCH, TAKE_SLOT, CHECK_SLOTS, SEARCH_AGAIN, CHECK_NAME, REMOVE, UNLOCK,
    BACK_OFF, HOLD, AWAIT_SWEEPS, VERIFY, LET_GO, AWAIT_CLAIM, TAKE_CLAIM, CHECK_CLAIM, DROP_CLAIM,
    LINK, CLOSE, RETURN
};

#define is_sweeping (call != REPLACE && call != UNLINK)

inline forget() {
    drop(claims); drop(building); drop(looking); drop(was_free);
    call = 0; file = 0; fresh = 0; next = 0
}

inline end_call() {
    forget();
    if
    :: held[me] != 0 -> step = CLOSE
    :: else -> step = START; round++
    fi
}

inline go_to(target) {
    if
    :: target == RETURN -> end_call()
    :: else -> step = target
    fi
}

inline unlock_then(target) {
    step = UNLOCK;
    next = target
}

/* After EAGAIN, or on finding that the file has gone. A sweep never waits. */
#define RETRY (call == SWEEP -> RETURN : BACK_OFF)

inline build() {
#ifdef CLAIMS
    assert(!others_in(building));
    add(building);
#endif
    fresh = fresh | (1 + me + PROCESSES * round)
}

/* The new file has been held since it was built, but no one could see that. */
inline name_fresh() {
    name = fresh;
    held[me] = fresh;
    add(has_handle)
}

inline start_call() {
    if
    :: call == OPEN || call == UNLINK -> add(looking); was_free = (name == 0 -> looking : was_free)
    :: else
    fi;
    step = LOOK_UP;
    if
#ifdef CLAIMS
    :: call == REPLACE -> step = AWAIT_CLAIM
#else
    :: call == REPLACE -> build()
#endif
    :: else
    fi
}

inline name_is_free() {
    if
    :: call == OPEN || call == UNLINK -> assert(has(was_free)); end_call()
    :: call == SWEEP -> end_call()
#ifdef CLAIMS
    :: (call == CREATE || call == OR_OPEN) && !has(claims) -> step = AWAIT_CLAIM
#endif
    :: else -> build(); step = LINK
    fi
}

/* Opens the path. */
inline look_up() {
    file = name;
    if
    :: file == 0 -> name_is_free()
#ifdef FAULT_RENAMES_WITHOUT_LOCK
    :: file != 0 && call == REPLACE -> step = CHECK_NAME
#endif
    :: else -> step = (is_sweeping -> SEARCH : TAKE_SLOT)
    fi
}

/* The first search for a holder. A plain creation only looks, and does not become one. */
inline search() {
    if
    :: !is_persistent(file) && !OTHER(HOLDS) -> step = TAKE_SLOT
    :: else -> go_to((call == OPEN || call == OR_OPEN -> HOLD : RETURN))
    fi
}

/* The name lock: take the slot of one's purpose, and then look for a lock in the other. */
inline take_slot() {
    if
    :: (is_sweeping -> OTHER(SWEEPS) : OTHER(UNLINKS)) -> go_to(RETRY)
    :: else ->
        locked[me] = file;
        to_sweep = to_sweep | (is_sweeping -> BIT(me) : 0);
        step = CHECK_SLOTS
    fi
}

inline check_slots() {
    if
    :: OTHER(LOCKS) -> unlock_then(RETRY)
#ifdef FAULT_SWEEPS_AFTER_ONE_SEARCH
    :: else -> step = CHECK_NAME
#else
    :: else -> step = (is_sweeping -> SEARCH_AGAIN : CHECK_NAME)
#endif
    fi
}

inline search_again() {
    if
#ifdef FAULT_SWEEPER_GIVES_UP
    :: OTHER(HOLDS) -> unlock_then(RETRY)
#else
    :: OTHER(HOLDS) -> unlock_then(SEARCH)
#endif
    :: else -> step = CHECK_NAME
    fi
}

inline check_name() {
    if
    :: name == file -> step = REMOVE
#ifdef FAULT_GONE_IS_NOT_FOUND
    :: name != file && call == OPEN -> assert(has(was_free))
#endif
    :: else -> unlock_then(RETRY)
    fi
}

/* The unlink, or the rename. */
inline remove() {
    assert(name == file);
    if
#ifndef FAULT_UNLINKS_THEN_LINKS
    :: call == REPLACE -> name_fresh(); unlock_then(RETURN)
#endif
    :: else ->
        assert(call == UNLINK || !(OTHER(USES) || is_persistent(file)));
        name = 0;
        was_free = looking;
        unlock_then((call == UNLINK -> RETURN : RETRY))
    fi
}

inline unlock() {
    locked[me] = 0;
    drop(to_sweep);
    go_to(next);
    next = 0
}

/* An opener checks the name once it holds the file and no sweep has the lock. */
inline verify() {
    if
    :: name == file -> add(has_handle); end_call()
    :: else -> step = LET_GO
    fi
}

inline link() {
    if
    :: name == 0 -> name_fresh(); end_call()
    :: else -> step = LOOK_UP
    fi
}

#ifdef FAULT_OPENS_DURING_A_SWEEP
#define MAY_VERIFY true
#else
#define MAY_VERIFY !OTHER(SWEEPS)
#endif

#ifdef FAULT_CLAIMS_WITHOUT_LOOKING
#define HAS_RIVAL false
#else
#define HAS_RIVAL others_in(claims)
#endif

bool started;

active [PROCESSES] proctype user() {
    byte me = _pid, round, file, fresh;
    mtype call, step = START, next;
    {
        do
        :: atomic {
            step == START && started && round < ROUNDS;
            if
#ifdef FIXED_CALLS
            :: call = (me == 0 -> OPEN : (me == 1 -> OR_OPEN : REPLACE))
#else
            :: call = OPEN
            :: call = CREATE
            :: call = OR_OPEN
            :: call = REPLACE
            :: call = REPLACE; fresh = PERSISTENT
            :: call = UNLINK
            :: call = SWEEP
#endif
            fi;
            start_call()
        }
        :: d_step { step == LOOK_UP -> look_up() }
        :: d_step { step == SEARCH -> search() }
        :: d_step { step == TAKE_SLOT -> take_slot() }
        :: d_step { step == CHECK_SLOTS -> check_slots() }
        :: d_step { step == SEARCH_AGAIN -> search_again() }
        :: d_step { step == CHECK_NAME -> check_name() }
        :: d_step { step == REMOVE -> remove() }
        :: d_step { step == UNLOCK -> unlock() }
        :: d_step { step == BACK_OFF && !OTHER(LOCKS) -> file = 0; step = LOOK_UP }
        :: d_step { step == HOLD -> held[me] = file; step = AWAIT_SWEEPS }
        :: d_step { step == AWAIT_SWEEPS && MAY_VERIFY -> step = VERIFY }
        :: d_step { step == VERIFY -> verify() }
        :: d_step { step == LET_GO -> held[me] = 0; file = 0; step = LOOK_UP }
        :: d_step { step == LINK -> link() }
        :: d_step { step == CLOSE -> held[me] = 0; drop(has_handle); call = SWEEP; step = LOOK_UP }
#ifdef CLAIMS
        :: d_step { step == AWAIT_CLAIM && !others_in(claims) -> step = TAKE_CLAIM }
        :: d_step { step == TAKE_CLAIM -> add(claims); step = CHECK_CLAIM }
        :: d_step {
            step == CHECK_CLAIM;
            step = (HAS_RIVAL -> DROP_CLAIM : LOOK_UP);
            if
            :: step == LOOK_UP && call == REPLACE -> build()
            :: else
            fi
        }
        :: d_step { step == DROP_CLAIM -> drop(claims); step = AWAIT_CLAIM }
#endif
        :: atomic { step == START && round == ROUNDS -> end_member(me) }; break
        od
    } unless {
        atomic {
            killed(me);
            forget(); drop(has_handle); drop(to_sweep);
            held[me] = 0; locked[me] = 0; round = 0; step = 0
        }
    }
}

active proctype directory() {
    atomic {
        if
        :: name = 0
        :: name = FIRST_FILE
        :: name = FIRST_FILE | PERSISTENT
        fi;
        started = true
    };
    ended == BIT(PROCESSES) - 1;
    assert(deaths > 0 || name == 0 || is_persistent(name))
}

active proctype killer() { kill_at_random() }
