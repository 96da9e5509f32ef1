/* Creating and releasing guards. */
#include "shm/sync/guard.h"

#include "shm/segment/buffer.h"
#include "shm/segment/member.h"
#include "shm/segment/wait.h"

tl_status tl_guard_new(tl_context *ctx, tl_segment *segment, size_t bytes, tl_guard **guard) {
    tl_member *member;
    TL_TRY(tl_member_of(ctx, &segment->mapping, &member));
    tl_guard *created = tl_object_allocate(ctx, bytes);
    TL_TRY(tl_allocated(created));
    created->segment = tl_segment_retain(segment);
    created->process = member->process;
    created->member_id = member->id;
    *guard = created;
    return TL_OK;
}

static void destroy_guard(void *guard) {
    tl_guard_destroy(guard);
}

tl_status tl_guard_with_storage(tl_context *ctx, tl_segment *segment, size_t bytes,
                                tl_guard **guard, tl_tensor **storage) {
    tl_guard *created;
    TL_TRY(tl_guard_new(ctx, segment, bytes, &created));
    return tl_guard_hand_over(
        created, tl_segment_storage(ctx, segment, destroy_guard, created, storage), guard);
}

tl_status tl_guard_hand_over(tl_guard *guard, tl_status status, tl_guard **out) {
    if (status == TL_OK) {
        *out = guard;
    } else {
        tl_guard_destroy(guard);
    }
    return status;
}

/* No CAS is needed: the guard keeps its member alive, so no other process has changed the word. */
void tl_guard_release(tl_guard *guard) {
    if (guard->word != NULL && !tl_guard_is_inherited(guard)) {
        atomic_store(guard->word, guard->released);
        if (guard->event != NULL) {
            tl_event_signal(guard->event);
        }
    }
    guard->word = NULL;
}

void tl_guard_destroy(tl_guard *guard) {
    if (guard != NULL) {
        tl_guard_release(guard);
        tl_segment_release(guard->segment);
        tl_object_release(guard);
    }
}
