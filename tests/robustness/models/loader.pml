/* The loader. Process 0 is the consumer, which runs EPOCHS epochs of BATCHES batches, may abandon
 * any but the last, and then closes the loader. The others are workers. SURPRISES times in all, a
 * sample fails or a worker is cancelled, after which it runs again or leaves. SHORTAGES times, a
 * batch finds no room, and the consumer requests it again with fewer ahead.
 *
 * It shows that each batch arrives whole, in order and once, and stays so while it is held; that one
 * fails only for a cause; that a peer is reported dead only if it is; and that no one waits for
 * ever. All workers have joined before it starts, and each has one thread.
 *
 * mirrors: src/shm/loader/schedule.c tl_schedule_start withdraw_all withdraw tl_schedule_retry
 * mirrors: src/shm/loader/schedule.c tl_schedule_request post_request
 * mirrors: src/shm/loader/schedule.c tl_schedule_count_held tl_schedule_recover recover
 * mirrors: src/shm/loader/schedule.c tl_schedule_next_state tl_schedule_take
 * mirrors: src/shm/loader/next.c try_to_fetch catch_up pass_over take are_workers_gone
 * mirrors: src/shm/loader/loader.c tl_loader_destroy
 * mirrors: src/shm/loader/worker.c try_to_claim claim_oldest claim_request tl_load_batch
 * mirrors: src/shm/loader/fill.c tl_consumer_status fill_by_index complete
 * short: PROCESSES=3 DEATHS=1 EPOCHS=1 BATCHES=1 PREFETCH=1 ROWS=1 SURPRISES=0 ATTEMPTS=2
 * full: PROCESSES=3 DEATHS=2 EPOCHS=1 BATCHES=1 PREFETCH=1 ROWS=2 SURPRISES=1 ATTEMPTS=1
 * full: PROCESSES=3 DEATHS=3 EPOCHS=2 BATCHES=1 PREFETCH=1 ROWS=2 SURPRISES=1 ATTEMPTS=2
 * full: PROCESSES=3 DEATHS=2 EPOCHS=1 BATCHES=3 PREFETCH=2 ROWS=1 SURPRISES=0 ATTEMPTS=1
 * full: PROCESSES=3 DEATHS=1 EPOCHS=2 BATCHES=2 PREFETCH=2 ROWS=1 SURPRISES=0 ATTEMPTS=2
 * full: PROCESSES=3 DEATHS=1 EPOCHS=1 BATCHES=2 PREFETCH=2 ROWS=1 SURPRISES=0 ATTEMPTS=2 SHORTAGES=2
 * fault: READY_BEFORE_WRITTEN => data
 * fault: CLAIMS_BY_STORE DEATHS=0 => loading
 * fault: MOVES_THE_HEAD_FIRST => deadlock
 * fault: REUSES_A_BUSY_SLOT EPOCHS=2 => loading
 * fault: FORGETS_WHAT_IS_GIVEN_BACK SURPRISES=1 => deadlock
 * fault: PROBES_AFTER_LOOKING DEATHS=2 => records
 * fault: TRUSTS_ONE_READING => open
 * fault: SKIPS_WHAT_FOUND_NO_ROOM SHORTAGES=1 DEATHS=0 => deadlock
 */
#include "processes.pml"

#ifndef SHORTAGES
#define SHORTAGES 0
#endif

/* No signal tells of a worker that has left. */
bool has_left;
#define TIMER_RUNS (deaths > 0 || has_left)
#include "events.pml"

#define CONSUMER 0
#define WORKER_SET (BIT(PROCESSES) - 1 - BIT(CONSUMER))
#define SLOTS (PREFETCH + 1)

#define FREE 0
#define WRITING 1
#define READY 2
#define FAILED 3
#define READING 4
#define WANTED 5
#define WORD(number, tag) ((number) * 8 + (tag))
#define NUMBER(word) ((word) / 8)
#define TAG(word) ((word) % 8)

#define STAMP(epoch, batch) (1 + (epoch) * BATCHES + (batch))

typedef Record {
    byte state;
    byte stamp;  /* its epoch and batch */
    byte sample; /* 1 + the row being loaded, or 0 */
    bool cancelled, found_no_room;
    byte data[ROWS];
    /* Only for the assertions. */
    byte loading; /* the workers that think it theirs */
    bool sample_failed
}

Record records[SLOTS];
byte ring[SLOTS], head, tail, surprises, shortages;
bool open = true;
Event wanted, loaded;

#include "loader_consumer.pml"

active proctype consumer() {
    byte me = _pid, slot, held;
    bool check, workers_gone;
    {
        do
        :: start_epoch();
            do
            :: next < BATCHES -> fetch(); let_go()
            :: d_step { epoch + 1 < EPOCHS -> epoch++ }; break
            :: next == BATCHES && epoch + 1 == EPOCHS -> goto close
            od
        od;
close:  atomic { open = false; forget() };
        signal(wanted);
        end_member(me)
    } unless {
        atomic { killed(me); forget() }
    }
}

/* A probe that finds the consumer alive would have done so earlier, so it can share a step. */
inline check_consumer() {
    d_step { watch(wanted, me); seen = (check && !is_alive(CONSUMER)); check = false };
    atomic {
        if
#ifndef FAULT_TRUSTS_ONE_READING
        :: !open -> goto leave
        :: open && seen -> assert(deaths > 0); goto leave
#else
        :: seen -> assert(open); goto leave
        :: !open && !seen -> goto leave
#endif
        :: else
        fi
    }
}

#define MOVE_HEAD(to) head = (head == request -> (to) : head)

inline claim_request() {
    slot = ring[request % SLOTS];
#ifdef FAULT_MOVES_THE_HEAD_FIRST
    MOVE_HEAD(request + 1);
#endif
#ifdef FAULT_CLAIMS_BY_STORE
    seen = records[slot].state;
#define CURRENT seen
#else
#define CURRENT records[slot].state
#endif
    d_step {
        if
        :: CURRENT == WORD(request, WANTED) ->
            assert((records[slot].loading & ~ended) == 0);
            records[slot].state = WORD(MEMBER(me), WRITING);
            records[slot].loading = BIT(me);
            stamp = records[slot].stamp; /* no one writes it now: see post_request */
            unwatch(wanted, me)
        :: else -> slot = 0
        fi;
        seen = 0
    };
    d_step { MOVE_HEAD(request + 1); request = 0 }
}

/* `stamp` is nonzero once it has a batch. */
inline claim() {
    check_consumer();
    do
    :: stamp != 0 -> break
    :: d_step { stamp == 0 -> request = head };
        if
        :: d_step { request >= tail -> request = 0 }; sleep_on(wanted, me, check); check_consumer()
        :: d_step { request + SLOTS < tail -> seen = tail - SLOTS };
            d_step { MOVE_HEAD(seen); request = 0; seen = 0 }
        :: request < tail && request + SLOTS >= tail -> claim_request()
        fi
    od
}

/* A probe of the consumer may or may not be due. */
inline fill() {
#ifdef FAULT_READY_BEFORE_WRITTEN
    records[slot].state = READY;
#endif
    do
    :: d_step { row == ROWS -> records[slot].sample = 0; outcome = READY }; break
    :: d_step {
        row == ROWS && shortages < SHORTAGES ->
        shortages++; records[slot].found_no_room = true; outcome = FAILED
    };
        break
    :: row < ROWS && (records[slot].cancelled || !open || !is_alive(CONSUMER)) -> break
    :: d_step { row < ROWS && !records[slot].cancelled -> records[slot].sample = 1 + row };
        if
        :: d_step { records[slot].data[row] = stamp; row++ }
        :: d_step { surprises < SURPRISES -> surprises++; outcome = FAILED }; break
        :: d_step { surprises < SURPRISES -> surprises++; is_cancelled = true }; break
        fi
    od
}

active [PROCESSES - 1] proctype worker() {
    byte me = _pid, slot, seen, request, stamp, row, outcome;
    bool check, is_cancelled;
    {
        do
        :: claim();
            fill();
            atomic {
                records[slot].state = outcome;
                records[slot].loading = 0;
                records[slot].sample_failed = (outcome == FAILED);
                slot = 0; stamp = 0; row = 0; outcome = FREE
            };
            if
            :: atomic { signal(loaded); is_cancelled = false }
            :: atomic { is_cancelled -> signal(loaded); is_cancelled = false; has_left = true }; break
            fi
        od;
leave:  atomic { unwatch(wanted, me); seen = 0; end_member(me) }
    } unless {
        atomic {
            killed(me);
            unwatch(wanted, me);
            slot = 0; seen = 0; request = 0; stamp = 0; row = 0; outcome = 0;
            check = 0; is_cancelled = 0
        }
    }
}

active proctype killer() { kill_at_random() }
