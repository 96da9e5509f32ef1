/* The semaphore. A counter could not be updated atomically with the record of who holds each
 * permit. So each permit is a word, which is absent, free, or holds the member id of its guard. */
#include "shm/control/semaphore.h"
#include "shm/segment/member.h"
#include "shm/sync/crowd.h"
#include "shm/sync/guard.h"

static tl_status post_first_permits(tl_context *ctx, tl_segment *segment, const void *count) {
    (void)ctx;
    tl_semaphore_control *control = segment->control;
    for (uint32_t index = 0; index < *(const uint32_t *)count; index++) {
        atomic_store(&control->permits[index], TL_PERMIT_EXISTS);
    }
    return TL_OK;
}

static tl_status create(tl_context *ctx, const char *name, uint32_t permits, uint32_t limit,
                        const tl_shared_options *options, tl_semaphore **out) {
    TL_REQUIRE(ctx, permits <= limit, TL_ERR_ARGUMENT,
               "%" PRIu32 " permits are more than the limit of %" PRIu32, permits, limit);
    tl_contents contents = {.kind = TL_SEGMENT_SEMAPHORE, .capacity = limit};
    return tl_create_handle(ctx, name, &contents, post_first_permits, &permits, options, out);
}

tl_status tl_semaphore_create(tl_context *ctx, const char *name, uint32_t permits, uint32_t limit,
                              const tl_shared_options *options, tl_semaphore **out) {
    return TL_CALL_OUT(ctx, "semaphore_create", out,
                       create(ctx, name, permits, limit, options, out));
}

tl_status tl_semaphore_open(tl_context *ctx, const char *name, const tl_shared_options *options,
                            tl_semaphore **out) {
    return TL_CALL_OUT(ctx, "semaphore_open", out,
                       tl_open_handle(ctx, name, TL_SEGMENT_SEMAPHORE, options, out));
}

void tl_semaphore_destroy(tl_semaphore *semaphore) {
    tl_segment_release(semaphore);
}

static bool is_free(uint64_t permit) {
    return tl_word_number(permit) == 0 && (permit & TL_PERMIT_EXISTS);
}

static void reclaim_dead_permits(const tl_segment *semaphore) {
    tl_semaphore_control *control = semaphore->control;
    tl_probes probes = {0};
    for (size_t index = 0; index < semaphore->layout.contents.capacity; index++) {
        uint64_t seen = atomic_load(&control->permits[index]);
        if (tl_word_number(seen) != 0 &&
            tl_is_dead_in_scan(&semaphore->mapping, &probes, tl_word_number(seen)) &&
            atomic_compare_exchange_strong(&control->permits[index], &seen, tl_word_tag(seen))) {
            tl_event_signal_one(&control->freed);
        }
    }
}

/* The next taker then finds the permit at once. */
static void return_permit(tl_guard *guard) {
    tl_semaphore_control *control = guard->segment->control;
    atomic_store(guard->word, guard->released);
    atomic_store(&control->hint, (uint32_t)(guard->word - control->permits));
    tl_event_signal_one(&control->freed);
}

typedef struct take_job {
    tl_segment *semaphore;
    tl_guard *guard;    /* NULL to consume the permit */
    int64_t scanned_at; /* the number of signals before the last scan, or -1 */
} take_job;

/* Without a signal, a permit can have become free only if its signaller then died. */
static bool is_worth_scanning(take_job *job, bool check_liveness) {
    tl_semaphore_control *control = job->semaphore->control;
    int64_t before = job->scanned_at;
    job->scanned_at = atomic_load(&control->freed) / TL_EVENT_STEP;
    return check_liveness || job->scanned_at != before;
}

/* Takers scan down from the last permit used, and posters scan up, so both scans are usually
 * short. */
static tl_status try_to_take(tl_context *ctx, void *argument, bool check_liveness) {
    (void)ctx;
    take_job *job = argument;
    tl_guard *guard = job->guard;
    tl_semaphore_control *control = job->semaphore->control;
    if (check_liveness) {
        reclaim_dead_permits(job->semaphore);
    }
    if (!is_worth_scanning(job, check_liveness)) {
        return TL_AGAIN;
    }
    uint32_t limit = job->semaphore->layout.contents.capacity;
    uint32_t index = atomic_load(&control->hint) % limit;
    for (uint32_t left = limit; left > 0; left--, index = (index == 0 ? limit : index) - 1) {
        uint64_t seen = atomic_load(&control->permits[index]);
        uint64_t taken = guard != NULL ? tl_word_of(guard->member_id, tl_word_tag(seen))
                                       : seen - TL_PERMIT_EXISTS;
        if (is_free(seen) &&
            atomic_compare_exchange_strong(&control->permits[index], &seen, taken)) {
            atomic_store(&control->hint, index);
            if (guard != NULL) {
                guard->word = &control->permits[index];
                guard->released = seen;
                guard->release = return_permit;
            }
            return TL_OK;
        }
    }
    return TL_AGAIN;
}

static tl_status take(tl_context *ctx, tl_segment *semaphore, tl_guard *guard, int64_t timeout_ns) {
    TL_REQUIRE_POINTER(ctx, semaphore);
    tl_semaphore_control *control = semaphore->control;
    return tl_wait_in_crowd(ctx, semaphore, &control->freed, &control->turn, timeout_ns,
                            "a permit of", try_to_take, &(take_job){semaphore, guard, -1});
}

static tl_status acquire(tl_context *ctx, tl_segment *semaphore, int64_t timeout_ns,
                         tl_guard **out) {
    TL_REQUIRE_POINTER(ctx, semaphore);
    tl_guard *guard;
    TL_TRY(tl_guard_new(ctx, semaphore, &guard));
    return tl_guard_hand_over(guard, take(ctx, semaphore, guard, timeout_ns), out);
}

tl_status tl_semaphore_acquire(tl_context *ctx, tl_semaphore *semaphore, int64_t timeout_ns,
                               tl_guard **out) {
    return TL_CALL_OUT(ctx, "semaphore_acquire", out,
                       acquire(ctx, (tl_segment *)semaphore, timeout_ns, out));
}

tl_status tl_semaphore_wait(tl_context *ctx, tl_semaphore *semaphore, int64_t timeout_ns) {
    return TL_CALL(ctx, "semaphore_wait", take(ctx, (tl_segment *)semaphore, NULL, timeout_ns));
}

/* Creates a permit in an absent word. On failure, `*postings` is the sum of all the tags, which
 * changes with every post. */
static bool try_to_post(tl_semaphore_control *control, uint32_t limit, uint64_t *postings) {
    *postings = 0;
    uint32_t index = atomic_load(&control->hint) % limit;
    for (uint32_t left = limit; left > 0; left--, index = index + 1 == limit ? 0 : index + 1) {
        uint64_t seen = atomic_load(&control->permits[index]);
        while ((seen & TL_PERMIT_EXISTS) == 0) {
            uint64_t posted = tl_word_tag(seen + TL_PERMIT_POSTED) | TL_PERMIT_EXISTS;
            if (atomic_compare_exchange_strong(&control->permits[index], &seen, posted)) {
                atomic_store(&control->hint, index);
                return true;
            }
        }
        *postings += tl_word_tag(seen);
    }
    return false;
}

static tl_status post(tl_context *ctx, const tl_segment *semaphore) {
    TL_REQUIRE_POINTER(ctx, semaphore);
    tl_semaphore_control *control = semaphore->control;
    uint32_t limit = semaphore->layout.contents.capacity;
    /* One scan can miss an absent word while others take and post. Two with no post between them
     * cannot. */
    for (uint64_t before = 0, postings; !try_to_post(control, limit, &postings);
         before = postings) {
        TL_REQUIRE(ctx, postings != before, TL_ERR_LIMIT,
                   "%s has %" PRIu32 " permits, which is its limit",
                   tl_quote(semaphore->mapping.name).text, limit);
    }
    tl_event_signal_one(&control->freed);
    return TL_OK;
}

tl_status tl_semaphore_post(tl_context *ctx, tl_semaphore *semaphore) {
    return TL_CALL(ctx, "semaphore_post", post(ctx, (tl_segment *)semaphore));
}

static tl_status count_free(tl_context *ctx, const tl_segment *semaphore, uint32_t *permits) {
    TL_REQUIRE_POINTER(ctx, semaphore);
    TL_REQUIRE_POINTER(ctx, permits);
    tl_semaphore_control *control = semaphore->control;
    reclaim_dead_permits(semaphore);
    *permits = 0;
    for (size_t index = 0; index < semaphore->layout.contents.capacity; index++) {
        *permits += is_free(atomic_load(&control->permits[index]));
    }
    return TL_OK;
}

tl_status tl_semaphore_available(tl_context *ctx, tl_semaphore *semaphore, uint32_t *permits) {
    return TL_CALL(ctx, "semaphore_available", count_free(ctx, (tl_segment *)semaphore, permits));
}
