/* The mutex: one word that holds its owner's member id. */
#include "shm/control/mutex.h"
#include "shm/segment/member.h"
#include "shm/segment/wait.h"
#include "shm/sync/guard.h"
#include "tenlane/writable.h"
#include "tensor/bundle.h"

static tl_status create(tl_context *ctx, const char *name, const tl_shared_options *options,
                        tl_mutex **out) {
    tl_contents contents = {.kind = TL_SEGMENT_MUTEX};
    return tl_create_handle(ctx, name, &contents, NULL, NULL, options, out);
}

tl_status tl_mutex_create(tl_context *ctx, const char *name, const tl_shared_options *options,
                          tl_mutex **out) {
    return TL_CALL_OUT(ctx, "mutex_create", out, create(ctx, name, options, out));
}

tl_status tl_mutex_open(tl_context *ctx, const char *name, const tl_shared_options *options,
                        tl_mutex **out) {
    return TL_CALL_OUT(ctx, "mutex_open", out,
                       tl_open_handle(ctx, name, TL_SEGMENT_MUTEX, options, out));
}

/* A member needs a descriptor and a writable header, so the tensor's segment is opened again. */
static tl_status open_mutex_of(tl_context *ctx, const tl_tensor *tensor, tl_mutex **out) {
    TL_REQUIRE_POINTER(ctx, tensor);
    const tl_foreign_memory *memory = &tensor->storage->foreign;
    const tl_segment *held = memory->release == tl_segment_release ? memory->user : NULL;
    const tl_segment_kind kind = held != NULL ? held->layout.contents.kind : 0;
    TL_REQUIRE(ctx, kind == TL_SEGMENT_TENSOR || kind == TL_SEGMENT_WRITABLE_BUNDLE,
               TL_ERR_ARGUMENT, "tensor is not a shared tensor or a view of one");
    tl_segment *segment;
    TL_TRY(tl_segment_open_again(ctx, held, &segment));
    *out = tl_segment_retain(segment);
    return TL_OK;
}

tl_status tl_shared_mutex(tl_context *ctx, const tl_tensor *tensor, tl_mutex **out) {
    return TL_CALL_OUT(ctx, "shared_mutex", out, open_mutex_of(ctx, tensor, out));
}

static tl_status open_mutex_of_bundle(tl_context *ctx, const tl_writable_bundle *bundle,
                                      tl_mutex **out) {
    TL_REQUIRE_POINTER(ctx, bundle);
    return open_mutex_of(ctx, tl_writable_bundle_view(bundle)->anchor, out);
}

tl_status tl_writable_bundle_mutex(tl_context *ctx, const tl_writable_bundle *bundle,
                                   tl_mutex **out) {
    return TL_CALL_OUT(ctx, "writable_bundle_mutex", out, open_mutex_of_bundle(ctx, bundle, out));
}

void tl_mutex_destroy(tl_mutex *mutex) {
    tl_segment_release(mutex);
}

typedef struct lock_job {
    tl_guard *guard;
    bool holder_died;
} lock_job;

/* One CAS moves the word from a dead owner to the new one, so `holder_died` cannot be lost. */
static tl_status try_to_lock(tl_context *ctx, void *argument, bool check_liveness) {
    (void)ctx;
    lock_job *job = argument;
    tl_guard *guard = job->guard;
    tl_mutex_control *mutex = guard->segment->control;
    uint64_t owner = 0, locked = tl_word_of(guard->member_id, 0);
    if (!atomic_compare_exchange_strong(&mutex->owner, &owner, locked)) {
        if (!check_liveness ||
            !tl_replace_if_dead(&guard->segment->mapping, &mutex->owner, owner, locked)) {
            return TL_AGAIN;
        }
        job->holder_died = true;
    }
    guard->word = &mutex->owner;
    guard->event = &mutex->unlocked;
    return TL_OK;
}

static tl_status lock(tl_context *ctx, tl_segment *mutex, int64_t timeout_ns, bool *holder_died,
                      tl_guard **out) {
    TL_REQUIRE_POINTER(ctx, mutex);
    tl_mutex_control *control = mutex->control;
    lock_job job = {0};
    TL_TRY(tl_guard_new(ctx, mutex, &job.guard));
    tl_status status = tl_wait(ctx, &mutex->mapping, &control->unlocked, timeout_ns, "the lock on",
                               try_to_lock, &job);
    if (holder_died != NULL) {
        *holder_died = job.holder_died;
    }
    return tl_guard_hand_over(job.guard, status, out);
}

tl_status tl_mutex_lock(tl_context *ctx, tl_mutex *mutex, int64_t timeout_ns, bool *holder_died,
                        tl_guard **out) {
    return TL_CALL_OUT(ctx, "mutex_lock", out,
                       lock(ctx, (tl_segment *)mutex, timeout_ns, holder_died, out));
}
