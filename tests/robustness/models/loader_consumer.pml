/* The consumer's steps in loader.pml. Its lists of idle and busy slots are sets here, of which it
 * takes the lowest. Private work shares a step with a neighbouring access. */

/* Its private memory. */
byte epoch, next, requested, idle, busy, pending, ahead;
bool awaits_writers;
byte slot_of_batch[SLOTS], batch_in[SLOTS], fatal_sample[SLOTS], deaths_in[SLOTS];

#define NEXT_SLOT slot_of_batch[next % SLOTS]
#define NEXT_STATE (next < requested -> TAG(records[NEXT_SLOT].state) : FREE)

inline forget() {
    unwatch(loaded, me);
    for (slot : 0 .. SLOTS - 1) {
        slot_of_batch[slot] = 0; batch_in[slot] = 0; fatal_sample[slot] = 0; deaths_in[slot] = 0
    };
    epoch = 0; next = 0; requested = 0; idle = 0; busy = 0; pending = 0; ahead = 0; awaits_writers = 0;
    slot = 0; held = 0; check = 0; workers_gone = 0
}

/* The record's stores are one step, since the assertion shows that no one is reading it. */
inline post_request(next_slot) {
    d_step {
        assert((records[slot].loading & ~ended) == 0 && TAG(records[slot].state) != READING);
        assert(tail < 31); /* it fits in a word */
        records[slot].stamp = STAMP(epoch, batch_in[slot]);
        records[slot].sample = 0;
        records[slot].cancelled = false;
        records[slot].found_no_room = false;
        records[slot].loading = 0;
        records[slot].sample_failed = false;
        records[slot].data[0] = 0;
        records[slot].data[ROWS - 1] = 0;
        records[slot].state = WORD(tail, WANTED)
    };
    ring[tail % SLOTS] = slot;
    tail++;
    atomic { signal_one(wanted); slot = next_slot }
}

#ifdef FAULT_REUSES_A_BUSY_SLOT
#define IS_IN_USE(s) (TAG(records[s].state) == READING)
#else
#define IS_IN_USE(s) (TAG(records[s].state) == READING || TAG(records[s].state) == WRITING)
#endif

/* One step, though it reads each slot: a busy slot only ever stops being in use, so a delay
 * between two reads is like a delay in the worker. */
inline count_held() {
    for (slot : 0 .. SLOTS - 1) {
        idle = idle | (IS_IN_USE(slot) -> 0 : busy & BIT(slot))
    };
    busy = busy & ~idle;
    slot = 0
}

inline assign() {
    slot = (idle & 1 -> 0 : (idle & 2 -> 1 : 2));
    idle = idle & ~BIT(slot);
    pending = pending | BIT(slot);
    batch_in[slot] = requested;
    slot_of_batch[requested % SLOTS] = slot;
    requested++
}

/* `least` is 1 while the consumer waits for the next batch. */
#define WANTS_MORE(least) \
    (!awaits_writers && requested < next + (ahead > least -> ahead : least) && requested < BATCHES)

inline request_batches(least) {
#if SHORTAGES > 0
    d_step {
        if
        :: awaits_writers -> count_held(); awaits_writers = (busy != 0) /* it holds no batch now */
        :: else
        fi
    };
#endif
#ifndef FAULT_FORGETS_WHAT_IS_GIVEN_BACK
    if
    :: d_step { next < requested && NEXT_STATE == FREE -> slot = NEXT_SLOT }; post_request(0)
    :: !(next < requested && NEXT_STATE == FREE)
    fi;
#endif
    do
    :: d_step { WANTS_MORE(least) && idle != 0 -> assign() }; post_request(0)
    :: d_step { WANTS_MORE(least) && idle == 0 -> count_held() };
        if
        :: idle == 0 -> break
        :: d_step { idle != 0 -> assign() }; post_request(0)
        fi
    :: !WANTS_MORE(least) -> break
    od
}

inline drop_assignment() {
    pending = pending & ~BIT(slot);
    busy = busy | BIT(slot);
    batch_in[slot] = 0; fatal_sample[slot] = 0; deaths_in[slot] = 0
}

/* Only the consumer makes a slot wanted, so its load and its CAS are one step. */
inline withdraw_all(first, most, must_wait) {
    do
    :: d_step {
        slot < SLOTS ->
        records[slot].state = (TAG(records[slot].state) == WANTED -> FREE : records[slot].state)
    };
        d_step { records[slot].cancelled = true; drop_assignment(); slot_of_batch[slot] = 0; slot++ }
    :: d_step {
        slot == SLOTS ->
        slot = 0; head = tail; idle = 0; next = first; ahead = most; awaits_writers = must_wait;
        requested = first
    };
        break
    od
}

inline start_epoch() {
    withdraw_all(0, PREFETCH, false);
    request_batches(0)
}

#define IS_ABANDONED (TAG(records[slot].state) == WRITING && is_dead(NUMBER(records[slot].state)))

/* No one else changes a dead worker's record. */
inline recover_from_dead_workers() {
    do
    :: d_step {
        slot < SLOTS && IS_ABANDONED ->
        records[slot].state = FREE;
        if
        :: (pending & BIT(slot)) != 0 && records[slot].sample != 0 ->
            deaths_in[slot] = (records[slot].sample == fatal_sample[slot] -> deaths_in[slot] + 1 : 1);
            fatal_sample[slot] = records[slot].sample
        :: else
        fi
    };
        if
        :: (pending & BIT(slot)) != 0 && deaths_in[slot] < ATTEMPTS -> post_request(slot + 1)
        :: d_step { deaths_in[slot] >= ATTEMPTS -> records[slot].state = FAILED; slot++ }
        :: d_step { (pending & BIT(slot)) == 0 -> slot++ }
        fi
    :: d_step { slot < SLOTS && !IS_ABANDONED -> slot++ }
    :: d_step { slot == SLOTS -> slot = 0; check = false }; break
    od
}

#define is_loaded (NEXT_STATE == READY || NEXT_STATE == FAILED)
#define has_no_room (NEXT_STATE == FAILED && records[NEXT_SLOT].found_no_room)
#define ARE_WORKERS_GONE ((ended & WORKER_SET) == WORKER_SET)

inline check_batch(number) {
    assert(records[held - 1].data[0] == STAMP(epoch, number));
    assert(records[held - 1].data[ROWS - 1] == STAMP(epoch, number))
}

/* `held` is 1 + the batch's slot, or 0 if it failed. No one else changes a loaded slot. */
inline take() {
    slot = NEXT_SLOT;
    if
    :: TAG(records[slot].state) == READY ->
        records[slot].state = WORD(MEMBER(me), READING);
        held = 1 + slot;
        check_batch(next)
    :: else -> assert(records[slot].sample_failed || deaths >= ATTEMPTS && deaths_in[slot] > 0)
    fi;
    drop_assignment();
    NEXT_SLOT = 0;
    next++;
    slot = 0; workers_gone = false;
    timed_out = timed_out & ~BIT(me); /* the next wait has a timer of its own */
    unwatch(loaded, me)
}

inline fetch() {
    d_step { count_held() };
    do
    :: watch(loaded, me);
        if
#ifndef FAULT_PROBES_AFTER_LOOKING
        :: d_step { check -> workers_gone = ARE_WORKERS_GONE }; recover_from_dead_workers()
#else
        :: check -> recover_from_dead_workers()
#endif
        :: !check
        fi;
        request_batches(1);
        if
        :: atomic { is_loaded && !has_no_room -> take() }; break
        :: has_no_room ->
#ifndef FAULT_SKIPS_WHAT_FOUND_NO_ROOM
            withdraw_all(next, ahead / 2, true) /* with none ahead, the user calls again */
#else
            withdraw_all(next + 1, ahead / 2, true)
#endif
        :: atomic { !is_loaded && workers_gone -> assert(ARE_WORKERS_GONE) }; goto close
        :: !is_loaded && !workers_gone ->
#ifdef FAULT_PROBES_AFTER_LOOKING
            if
            :: atomic { ARE_WORKERS_GONE -> assert(!is_loaded) }; goto close
            :: else
            fi;
#endif
            sleep_on(loaded, me, check)
        fi
    od;
    request_batches(0)
}

/* The batch is checked when it is taken, and again here. */
inline let_go() {
    atomic {
        if
        :: held != 0 -> check_batch(next - 1); records[held - 1].state = FREE; held = 0
        :: else
        fi
    }
}
