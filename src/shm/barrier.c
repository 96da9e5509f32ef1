/* The barrier. All its state is one word, so each step is one compare-and-swap. */
#include "shm/member.h"
#include "shm/wait.h"

/* The fields of the state: callers waiting, whether a party is gone, resets, and rounds passed. */
#define WAITING UINT64_C(0xffff)
#define BROKEN (UINT64_C(1) << 16)
#define RESET (UINT64_C(1) << 17)
#define ROUND (UINT64_C(1) << 32)
#define RESETS (ROUND - RESET)

static tl_status create(tl_context *ctx, const char *name, uint32_t parties,
                        const tl_shared_options *options, tl_barrier **out) {
    tl_contents contents = {.kind = TL_SEGMENT_BARRIER, .capacity = parties};
    TL_GIVE_SEGMENT(out, tl_segment_create(ctx, name, &contents, NULL, NULL, options, &segment));
}

tl_status tl_barrier_create(tl_context *ctx, const char *name, uint32_t parties,
                            const tl_shared_options *options, tl_barrier **out) {
    return TL_CALL_OUT(ctx, "barrier_create", out, create(ctx, name, parties, options, out));
}

static tl_status open_barrier(tl_context *ctx, const char *name, const tl_shared_options *options,
                              tl_barrier **out) {
    TL_GIVE_SEGMENT(out, tl_segment_open(ctx, name, TL_SEGMENT_BARRIER, options, &segment));
}

tl_status tl_barrier_open(tl_context *ctx, const char *name, const tl_shared_options *options,
                          tl_barrier **out) {
    return TL_CALL_OUT(ctx, "barrier_open", out, open_barrier(ctx, name, options, out));
}

/* The token ends and stays on the roster, just as if the process had died. */
void tl_barrier_destroy(tl_barrier *barrier) {
    tl_segment_release(barrier);
}

static tl_status join(tl_context *ctx, tl_segment *barrier) {
    TL_REQUIRE_POINTER(ctx, barrier);
    tl_barrier_control *control = barrier->control;
    return tl_join(ctx, barrier, &control->parties, 0, "parties", false);
}

tl_status tl_barrier_join(tl_context *ctx, tl_barrier *barrier) {
    return TL_CALL(ctx, "barrier_join", join(ctx, (tl_segment *)barrier));
}

static bool has_lost_a_party(const tl_segment *barrier) {
    tl_barrier_control *control = barrier->control;
    return tl_take_census(barrier, &control->parties, UINT64_MAX).dead > 0;
}

typedef struct arrival {
    tl_segment *barrier;
    uint64_t state; /* as the caller found it */
} arrival;

/* A round that passed counts, even if a party has gone since. */
static tl_status judge(tl_context *ctx, const arrival *job, uint64_t state) {
    bool was_reset = (state ^ job->state) & RESETS;
    if (!was_reset && state / ROUND != job->state / ROUND) {
        return TL_OK;
    }
    TL_REQUIRE(ctx, !was_reset && (state & BROKEN) == 0, TL_ERR_PEER_DIED,
               "a party of %s has died or destroyed its handle", tl_quote(job->barrier->name).text);
    return TL_AGAIN;
}

static tl_status try_to_pass(tl_context *ctx, void *argument, bool patrol) {
    const arrival *job = argument;
    tl_barrier_control *control = job->barrier->control;
    uint64_t state = atomic_load(&control->state);
    tl_status status = judge(ctx, job, state);
    bool lost = status == TL_AGAIN && patrol && has_lost_a_party(job->barrier);
    /* The swap fails if the round has passed or a reset has come since the census. */
    while (lost && status == TL_AGAIN) {
        if (atomic_compare_exchange_strong(&control->state, &state, state | BROKEN)) {
            state |= BROKEN;
            tl_ring(&control->moved);
        }
        status = judge(ctx, job, state);
    }
    return status;
}

/* Stops waiting after a timeout, unless the round has ended just now. */
static tl_status withdraw(tl_context *ctx, const arrival *job) {
    tl_barrier_control *control = job->barrier->control;
    uint64_t state = atomic_load(&control->state);
    tl_status status;
    while ((status = judge(ctx, job, state)) == TL_AGAIN &&
           !atomic_compare_exchange_strong(&control->state, &state, state - 1)) {
    }
    return status == TL_AGAIN ? TL_ERR_TIMEOUT : status;
}

static tl_status meet(tl_context *ctx, tl_segment *barrier, int64_t timeout_ns, bool *leader) {
    TL_TRY(join(ctx, barrier));
    tl_barrier_control *control = barrier->control;
    arrival job = {barrier, atomic_load(&control->state)};
    bool last;
    do {
        if (job.state & BROKEN) {
            return judge(ctx, &job, job.state);
        }
        last = (job.state & WAITING) + 1 >= barrier->plan.contents.capacity;
    } while (!atomic_compare_exchange_weak(&control->state, &job.state,
                                           last ? (job.state & ~WAITING) + ROUND : job.state + 1));
    if (leader != NULL) {
        *leader = last;
    }
    if (last) {
        tl_ring(&control->moved);
        return TL_OK;
    }
    tl_status status = tl_wait(ctx, barrier, &control->moved, timeout_ns, "the other parties of",
                               try_to_pass, &job);
    return status == TL_ERR_TIMEOUT ? withdraw(ctx, &job) : status;
}

tl_status tl_barrier_wait(tl_context *ctx, tl_barrier *barrier, int64_t timeout_ns, bool *leader) {
    return TL_CALL(ctx, "barrier_wait", meet(ctx, (tl_segment *)barrier, timeout_ns, leader));
}

/* It breaks the barrier before it forgets anyone, so dying half way leaves it broken. */
static tl_status reset(tl_context *ctx, const tl_segment *barrier) {
    TL_REQUIRE_POINTER(ctx, barrier);
    tl_barrier_control *control = barrier->control;
    uint64_t found = atomic_load(&control->state), state = found;
    if ((found & BROKEN) == 0 && !has_lost_a_party(barrier)) {
        return TL_OK;
    }
    /* Each step gives way to another caller who has reset it meanwhile. */
    while (((state ^ found) & RESETS) == 0 &&
           !atomic_compare_exchange_strong(&control->state, &state, state | BROKEN)) {
    }
    if (((state ^ found) & RESETS) == 0) {
        tl_reap(barrier, control->parties.seats, TL_MAX_PARTICIPANTS);
        state |= BROKEN; /* nothing but a reset changes a broken state */
        atomic_compare_exchange_strong(&control->state, &state,
                                       state / ROUND * ROUND + ((state + RESET) & RESETS));
        tl_ring(&control->moved);
    }
    return TL_OK;
}

tl_status tl_barrier_reset(tl_context *ctx, tl_barrier *barrier) {
    return TL_CALL(ctx, "barrier_reset", reset(ctx, (tl_segment *)barrier));
}
