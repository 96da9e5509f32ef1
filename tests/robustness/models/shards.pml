/* The shards of a stream. Process 0 is the consumer, which takes one epoch and then closes the
 * loader. The others are workers, which start at any time and share SEATS seats. Shard 0 has FIRST
 * batches, and the others are empty. LEAVES times, a worker returns after a batch or within one,
 * and runs again. loader.pml has the rest of a slot's life, and the consumer's death.
 *
 * It shows that each batch arrives in order and once, that the end comes after the last, and that no
 * one waits for ever. Until a worker dies or leaves, it also shows that no reader has to go back.
 * Fewer workers die than there are.
 *
 * mirrors: src/shm/loader/seats.c tl_take_seat tl_leave_seat tl_empty_seats_of_dead ownership_of
 * mirrors: src/shm/loader/seats.c scan is_being_read tl_find_request
 * mirrors: src/shm/loader/worker.c claim_from_shards claim_slot tl_load_batch tl_worker_run_stream
 * mirrors: src/shm/loader/schedule.c tl_schedule_request post_request request_from withdraw
 * mirrors: src/shm/loader/schedule.c tl_schedule_end_shard tl_schedule_recover
 * mirrors: src/shm/loader/next.c try_to_fetch pass_over
 * short: PROCESSES=3 DEATHS=1 SEATS=1 SHARDS=1 FIRST=1 SLOTS=1 LEAVES=0
 * full: PROCESSES=3 DEATHS=1 SEATS=1 SHARDS=1 FIRST=2 SLOTS=2 LEAVES=1
 * full: PROCESSES=3 DEATHS=1 SEATS=2 SHARDS=2 FIRST=1 SLOTS=1 LEAVES=0
 * full: PROCESSES=3 DEATHS=0 SEATS=2 SHARDS=2 FIRST=1 SLOTS=2 LEAVES=0
 * fault: KEEPS_THE_SEATS_OF_THE_DEAD => deadlock
 * fault: WAKES_ONE DEATHS=0 => deadlock
 * fault: SCANS_ONCE DEATHS=0 SLOTS=2 => reader
 * fault: ENDS_WITH_ONE_SHARD DEATHS=0 SHARDS=2 FIRST=2 => given
 */
#include "processes.pml"
#include "events.pml"

#define CONSUMER 0
#define NONE 255

#define FREE 0
#define WRITING 1
#define READY 2
#define WANTED 5
#define WORD(number, tag) ((number) * 8 + (tag))
#define NUMBER(word) ((word) / 8)
#define TAG(word) ((word) % 8)

#define LENGTH(shard) ((shard) == 0 -> FIRST : 0)
#define EXISTS(batch) ((batch) / SHARDS < LENGTH((batch) % SHARDS))

typedef Record {
    byte state, batch;
    bool cancelled, has_rows
}

Record records[SLOTS];
byte seats[SEATS], tail, leaves;
bool open = true;
Event wanted, loaded;

/* The consumer's private memory. `pending` and `has_ended` are sets of slots and of shards. */
byte pending, has_ended, requested, given[SHARDS];

#define ALL_ENDED (has_ended == BIT(SHARDS) - 1)
#define IS_IDLE(s) ((pending & BIT(s)) == 0 && TAG(records[s].state) != WRITING)

inline post_request() {
    d_step {
        assert(tail < 31); /* it fits in a word */
        records[slot].cancelled = false;
        records[slot].has_rows = false;
        records[slot].state = WORD(tail, WANTED)
    };
    tail++;
#ifndef FAULT_WAKES_ONE
    signal(wanted)
#else
    signal_one(wanted)
#endif
}

/* Sets `next` to the slot of the earliest pending batch. */
inline find_next() {
    next = NONE;
    for (slot : 0 .. SLOTS - 1) {
        if
        :: (pending & BIT(slot)) != 0 &&
           (next == NONE || records[slot].batch < records[next].batch) -> next = slot
        :: else
        fi
    };
    slot = 0
}

inline request_batches() {
    if
    :: d_step { next != NONE && records[next].state == FREE -> slot = next }; post_request()
    :: !(next != NONE && records[next].state == FREE)
    fi;
    slot = 0;
    do
    :: d_step {
        slot < SLOTS && !ALL_ENDED && IS_IDLE(slot) ->
        do
        :: (has_ended & BIT(requested % SHARDS)) != 0 -> requested++
        :: else -> break
        od;
        records[slot].batch = requested;
        requested++;
        pending = pending | BIT(slot)
    };
        post_request()
    :: d_step { slot < SLOTS && (ALL_ENDED || !IS_IDLE(slot)) -> slot++ }
    :: d_step { slot == SLOTS -> find_next() }; break
    od
}

inline recover() {
    do
    :: d_step {
        slot < SLOTS && TAG(records[slot].state) == WRITING && is_dead(NUMBER(records[slot].state)) ->
        records[slot].state = FREE
    };
        if
        :: (pending & BIT(slot)) != 0 -> post_request()
        :: else
        fi
    :: d_step {
        slot < SLOTS && !(TAG(records[slot].state) == WRITING && is_dead(NUMBER(records[slot].state))) ->
        slot++
    }
    :: d_step { slot == SLOTS -> slot = 0; check = false }; break
    od;
#ifndef FAULT_KEEPS_THE_SEATS_OF_THE_DEAD
    do
    :: d_step { slot < SEATS && is_dead(seats[slot]) -> seats[slot] = 0 }; signal(wanted)
    :: d_step { slot < SEATS && !is_dead(seats[slot]) -> slot++ }
    :: d_step { slot == SEATS -> slot = 0 }; break
    od
#endif
}

#define IS_OF_SHARD(s) ((pending & BIT(s)) != 0 && records[s].batch % SHARDS == shard)

/* Only the consumer makes a slot wanted, so its load and its CAS are one step. */
inline end_shard() {
    do
    :: d_step {
        slot < SLOTS && IS_OF_SHARD(slot) ->
        records[slot].state = (TAG(records[slot].state) == WANTED -> FREE : records[slot].state)
    };
        d_step { records[slot].cancelled = true; pending = pending & ~BIT(slot) }
    :: d_step { slot < SLOTS && !IS_OF_SHARD(slot) -> slot++ }
    :: d_step {
        slot == SLOTS ->
#ifndef FAULT_ENDS_WITH_ONE_SHARD
        has_ended = has_ended | BIT(shard);
#else
        has_ended = BIT(SHARDS) - 1;
#endif
        shard = 0;
        find_next()
    };
        break
    od
}

/* Each earlier shard has had its turn in this round, and each later one in the last. */
inline take() {
    shard = records[next].batch % SHARDS;
    assert(records[next].batch / SHARDS == given[shard]);
    for (slot : 0 .. SHARDS - 1) {
        assert(given[slot] == given[shard] + (slot < shard) || given[slot] == LENGTH(slot))
    };
    given[shard]++;
    pending = pending & ~BIT(next);
    records[next].state = FREE;
    shard = 0;
    timed_out = timed_out & ~BIT(me); /* the next wait has a timer of its own */
    find_next()
}

#define IS_READY (next != NONE && records[next].state == READY)

active proctype consumer() {
    byte me = _pid, slot, shard, next = NONE;
    bool check;
    do
    :: ALL_ENDED -> break
    :: d_step { !ALL_ENDED -> watch(loaded, me) };
        if
        :: check -> recover()
        :: else
        fi;
        request_batches();
        if
        :: d_step { IS_READY && records[next].has_rows -> take() }
        :: d_step { IS_READY && !records[next].has_rows -> shard = records[next].batch % SHARDS };
            end_shard()
        :: !IS_READY -> sleep_on(loaded, me, check)
        fi
    od;
    atomic {
        for (slot : 0 .. SHARDS - 1) { assert(given[slot] == LENGTH(slot)) };
        open = false;
        unwatch(loaded, me)
    };
    signal(wanted)
}

/* With at most two seats, a shard whose seat is empty goes to the other. */
#if SEATS > 2
#error "OWNERSHIP is for one or two seats"
#endif
#define OWN 0
#define ADOPTED 1
#define ANOTHERS 2
#define HOME(batch) ((batch) % SHARDS % SEATS)
#define OWNERSHIP(batch) (HOME(batch) == seat -> OWN : (seats[HOME(batch)] == 0 -> ADOPTED : ANOTHERS))

/* A record's batch changes only while it is not wanted, and the claim then fails. */
inline scan() {
    do
    :: d_step {
        slot < SLOTS ->
        if
        :: TAG(records[slot].state) == WANTED && (passed_over & BIT(records[slot].batch % SHARDS)) == 0 &&
           (OWNERSHIP(records[slot].batch) < best ||
            OWNERSHIP(records[slot].batch) == best && records[slot].batch < batch) ->
            found = slot; seen = records[slot].state; batch = records[slot].batch; best = OWNERSHIP(batch)
        :: else
        fi;
        slot++
    }
    :: d_step { slot == SLOTS -> slot = (found == NONE -> SLOTS : 0) }; break
    od
}

#define IS_BEING_READ \
    (TAG(records[slot].state) == WRITING && records[slot].batch % SHARDS == batch % SHARDS && \
     !records[slot].cancelled)
#ifndef FAULT_SCANS_ONCE
#define IS_CURRENT (tail == old_tail)
#else
#define IS_CURRENT true
#endif

inline forget_request() {
    found = NONE; best = ANOTHERS; seen = 0; batch = 0; slot = 0; old_tail = 0
}

inline find_request() {
    do
    :: old_tail = tail;
        scan();
        do
        :: d_step { slot < SLOTS && !IS_BEING_READ -> slot++ }
        :: d_step { slot < SLOTS && IS_BEING_READ -> passed_over = passed_over | BIT(batch % SHARDS) };
            break
        :: slot == SLOTS -> break
        od;
        if
        :: d_step { slot == SLOTS && IS_CURRENT -> slot = 0; old_tail = 0; passed_over = 0 }; break
        :: d_step { !(slot == SLOTS && IS_CURRENT) -> forget_request() }
        fi
    od
}

inline take_seat() {
    do
    :: d_step { seat == NONE && slot < SEATS && seats[slot] == 0 -> seats[slot] = MEMBER(me); seat = slot }
    :: d_step { seat == NONE && slot < SEATS && seats[slot] != 0 -> slot++ }
    :: d_step { seat != NONE || slot == SEATS -> slot = 0 }; break
    od
}

inline close_readers() {
    for (slot : 0 .. SHARDS - 1) { reader[slot] = 0 };
    forget_request()
}

/* `reader` is the number of each shard's batches that the worker has read. */
inline load() {
    if
    :: d_step {
        assert(reader[batch % SHARDS] <= batch / SHARDS || deaths + leaves > 0);
        reader[batch % SHARDS] = batch / SHARDS + 1;
        records[found].has_rows = EXISTS(batch);
        records[found].state = READY;
        is_leaving = false
    }
    :: d_step { records[found].cancelled || !open -> records[found].state = FREE }
    :: d_step { leaves < LEAVES -> leaves++; is_leaving = true; records[found].state = FREE }
    fi;
    signal(loaded);
    if
    :: best == ADOPTED -> signal(wanted)
    :: else
    fi;
    if
    :: d_step { !is_leaving -> forget_request() }
    :: d_step {
        is_leaving || leaves < LEAVES ->
        leaves = leaves + !is_leaving; is_leaving = false;
        seats[seat] = 0; seat = NONE; close_readers()
    };
        signal(wanted)
    fi
}

active [PROCESSES - 1] proctype worker() {
    byte me = _pid, seat = NONE, found = NONE, best = ANOTHERS;
    byte slot, seen, batch, old_tail, passed_over, reader[SHARDS];
    bool check, is_leaving;
    {
        do
        :: d_step { watch(wanted, me); check = false };
            if
            :: !open -> break
            :: else -> take_seat()
            fi;
            do
            :: seat == NONE -> sleep_on(wanted, me, check); break
            :: seat != NONE ->
                find_request();
                if
                :: found == NONE -> sleep_on(wanted, me, check); break
                :: d_step {
                    found != NONE && records[found].state == seen ->
                    records[found].state = WORD(MEMBER(me), WRITING); seen = 0; unwatch(wanted, me)
                };
                    load();
                    break
                :: d_step { found != NONE && records[found].state != seen -> forget_request() }
                fi
            od
        od;
        atomic { unwatch(wanted, me); close_readers(); seat = NONE; end_member(me) }
    } unless {
        atomic {
            killed(me);
            unwatch(wanted, me);
            d_step { close_readers(); seat = NONE; passed_over = 0; check = 0; is_leaving = 0 }
        }
    }
}

active proctype killer() { kill_at_random() }
