/* The barrier. All its state is in one word, so each transition is one CAS. */
#include "shm/control/barrier.h"
#include "shm/segment/member.h"
#include "shm/segment/segment.h"
#include "shm/segment/wait.h"

/* The state's bit fields: callers waiting, whether a party is gone, resets, and rounds passed. */
#define WAITING UINT64_C(0xffff)
#define BROKEN (UINT64_C(1) << 16)
#define RESET (UINT64_C(1) << 17)
#define ROUND (UINT64_C(1) << 32)
#define RESETS (ROUND - RESET)

static tl_status create(tl_context *ctx, const char *name, uint32_t parties,
                        const tl_shared_options *options, tl_barrier **out) {
    tl_contents contents = {.kind = TL_SEGMENT_BARRIER, .capacity = parties};
    return tl_create_handle(ctx, name, &contents, NULL, NULL, options, out);
}

tl_status tl_barrier_create(tl_context *ctx, const char *name, uint32_t parties,
                            const tl_shared_options *options, tl_barrier **out) {
    return TL_CALL_OUT(ctx, "barrier_create", out, create(ctx, name, parties, options, out));
}

tl_status tl_barrier_open(tl_context *ctx, const char *name, const tl_shared_options *options,
                          tl_barrier **out) {
    return TL_CALL_OUT(ctx, "barrier_open", out,
                       tl_open_handle(ctx, name, TL_SEGMENT_BARRIER, options, out));
}

/* The member ends but stays in the table of parties, exactly as if its process had died. */
void tl_barrier_destroy(tl_barrier *barrier) {
    tl_segment_release(barrier);
}

/* Returns false if the barrier was reset since its state was `found`, which may have cleared the
 * death that the caller saw. */
static bool break_barrier(tl_barrier_control *control, uint64_t found) {
    for (uint64_t state = found; ((state ^ found) & RESETS) == 0;) {
        if (atomic_compare_exchange_strong(&control->state, &state, state | BROKEN)) {
            tl_event_signal(&control->moved);
            return true;
        }
    }
    return false;
}

static void break_if_party_died(const tl_segment *barrier) {
    tl_barrier_control *control = barrier->control;
    uint64_t found;
    do {
        found = atomic_load(&control->state);
    } while (tl_count_members(&barrier->mapping, &control->parties, UINT64_MAX).dead > 0 &&
             !break_barrier(control, found));
}

/* A new party first checks for dead ones, or it could be counted as waiting beside the one that it
 * replaces. */
static tl_status join(tl_context *ctx, tl_segment *barrier) {
    TL_REQUIRE_POINTER(ctx, barrier);
    const tl_member *member = tl_find_member(&barrier->mapping);
    if (member == NULL || !atomic_load(&member->joined[0])) {
        break_if_party_died(barrier);
    }
    return tl_join_table(ctx, &barrier->mapping, &((tl_barrier_control *)barrier->control)->parties,
                         0, "parties", false);
}

tl_status tl_barrier_join(tl_context *ctx, tl_barrier *barrier) {
    return TL_CALL(ctx, "barrier_join", join(ctx, (tl_segment *)barrier));
}

typedef struct arrival {
    tl_segment *barrier;
    uint64_t state; /* just before the caller arrived */
} arrival;

/* The result of a wait, given the current state. A completed round succeeds even if a party has
 * gone since. */
static tl_status wait_result(tl_context *ctx, const arrival *job, uint64_t state) {
    bool was_reset = (state ^ job->state) & RESETS;
    if (!was_reset && state / ROUND != job->state / ROUND) {
        return TL_OK;
    }
    TL_REQUIRE(ctx, !was_reset && (state & BROKEN) == 0, TL_ERR_PEER_DIED,
               "a party of %s has died or destroyed its handle",
               tl_quote(job->barrier->mapping.name).text);
    return TL_AGAIN;
}

static tl_status try_to_pass(tl_context *ctx, void *argument, bool check_liveness) {
    const arrival *job = argument;
    tl_barrier_control *control = job->barrier->control;
    tl_status status = wait_result(ctx, job, atomic_load(&control->state));
    if (status != TL_AGAIN || !check_liveness) {
        return status;
    }
    break_if_party_died(job->barrier);
    return wait_result(ctx, job, atomic_load(&control->state));
}

/* After a timeout, decrements the waiting count, unless the round has just ended. */
static tl_status withdraw(tl_context *ctx, const arrival *job) {
    tl_barrier_control *control = job->barrier->control;
    uint64_t state = atomic_load(&control->state);
    tl_status status;
    while ((status = wait_result(ctx, job, state)) == TL_AGAIN &&
           !atomic_compare_exchange_strong(&control->state, &state, state - 1)) {
    }
    return status == TL_AGAIN ? TL_ERR_TIMEOUT : status;
}

static tl_status arrive_and_wait(tl_context *ctx, tl_segment *barrier, int64_t timeout_ns,
                                 bool *leader) {
    TL_TRY(join(ctx, barrier));
    tl_barrier_control *control = barrier->control;
    arrival job = {barrier, atomic_load(&control->state)};
    bool last;
    do {
        if (job.state & BROKEN) {
            return wait_result(ctx, &job, job.state);
        }
        last = (job.state & WAITING) + 1 >= barrier->layout.contents.capacity;
    } while (!atomic_compare_exchange_weak(&control->state, &job.state,
                                           last ? (job.state & ~WAITING) + ROUND : job.state + 1));
    if (leader != NULL) {
        *leader = last;
    }
    if (last) {
        tl_event_signal(&control->moved);
        return TL_OK;
    }
    tl_status status = tl_wait(ctx, &barrier->mapping, &control->moved, timeout_ns,
                               "the other parties of", try_to_pass, &job);
    return status == TL_ERR_TIMEOUT ? withdraw(ctx, &job) : status;
}

tl_status tl_barrier_wait(tl_context *ctx, tl_barrier *barrier, int64_t timeout_ns, bool *leader) {
    return TL_CALL(ctx, "barrier_wait",
                   arrive_and_wait(ctx, (tl_segment *)barrier, timeout_ns, leader));
}

/* The barrier is marked broken before the entry is cleared, so a kill between the two hides no
 * death. */
static void clear_if_dead(const tl_segment *barrier, tl_word *entry) {
    tl_barrier_control *control = barrier->control;
    uint64_t found, party;
    do {
        found = atomic_load(&control->state);
        party = atomic_load(entry);
        if (!tl_entry_is_dead(&barrier->mapping, party)) {
            return;
        }
    } while (!break_barrier(control, found));
    atomic_compare_exchange_strong(entry, &party, 0);
}

static tl_status reset(tl_context *ctx, const tl_segment *barrier) {
    TL_REQUIRE_POINTER(ctx, barrier);
    tl_barrier_control *control = barrier->control;
    for (size_t index = 0; index < TL_MAX_PARTICIPANTS; index++) {
        clear_if_dead(barrier, &control->parties.entries[index]);
    }
    /* Only a reset changes a broken state, so if the CAS fails, another caller has reset it. */
    uint64_t state = atomic_load(&control->state);
    if (state & BROKEN) {
        atomic_compare_exchange_strong(&control->state, &state,
                                       state / ROUND * ROUND + ((state + RESET) & RESETS));
        tl_event_signal(&control->moved);
    }
    return TL_OK;
}

tl_status tl_barrier_reset(tl_context *ctx, tl_barrier *barrier) {
    return TL_CALL(ctx, "barrier_reset", reset(ctx, (tl_segment *)barrier));
}
