/* Creating and releasing guards. */
#include "shm/sync/guard.h"

#include "shm/segment/buffer.h"
#include "shm/segment/member.h"
#include "shm/segment/wait.h"

#include <string.h>

static tl_guard *start_guard(tl_guard *zeroed, tl_segment *segment, const tl_member *member) {
    zeroed->segment = tl_segment_retain(segment);
    zeroed->process = member->process;
    zeroed->member_id = member->id;
    return zeroed;
}

static void end_guard(tl_guard *guard) {
    tl_guard_release(guard);
    if (guard->end != NULL) {
        guard->end(guard);
    }
    tl_segment_release(guard->segment);
}

tl_status tl_guard_new(tl_context *ctx, tl_segment *segment, tl_guard **guard) {
    tl_member *member;
    TL_TRY(tl_member_of(ctx, &segment->mapping, &member));
    tl_guard *created = tl_object_allocate(ctx, sizeof *created);
    TL_TRY(tl_allocated(created));
    *guard = start_guard(created, segment, member);
    return TL_OK;
}

static void end_guard_of(void *pointer) {
    tl_storage *storage = pointer;
    end_guard((tl_guard *)storage->first.data);
    tl_count_destroyed(storage, TL_LIVE_OBJECTS);
}

/* The guard takes the place of the tensor's elements, so that a message needs one block less. */
tl_status tl_guard_with_storage(tl_context *ctx, tl_segment *segment, size_t bytes,
                                tl_guard **guard, tl_tensor **storage) {
    tl_member *member;
    TL_TRY(tl_member_of(ctx, &segment->mapping, &member));
    tl_tensor room = {.dtype = TL_U8, .rank = 1, .shape = {(int64_t)bytes}};
    TL_TRY(tl_tensor_allocate(ctx, &room, storage));
    tl_storage *block = (*storage)->storage;
    block->first.shape[0] = 0;
    tl_cover_segment(segment, end_guard_of, block, block);
    tl_count_made(block, TL_LIVE_OBJECTS);
    *guard = start_guard(memset(block->first.data, 0, bytes), segment, member);
    return TL_OK;
}

tl_status tl_guard_hand_over(tl_guard *guard, tl_status status, tl_guard **out) {
    if (status == TL_OK) {
        *out = guard;
    } else {
        tl_guard_destroy(guard);
    }
    return status;
}

/* The fence keeps the caller's writes to the buffer from passing the increment. */
void tl_next_generation(_Atomic uint64_t *generation) {
    atomic_fetch_add(generation, 1);
    atomic_thread_fence(memory_order_release);
}

void tl_guard_share_lease(tl_storage *storage, tl_guard *guard, _Atomic uint64_t *generation) {
    guard->lease = (tl_lease){generation, atomic_load(generation), guard->process,
                              guard->segment->mapping.runtime, NULL};
    storage->foreign.lease = &guard->lease;
}

void tl_guard_lease(tl_storage *storage, tl_guard *guard, _Atomic uint64_t *generation) {
    tl_next_generation(generation);
    tl_guard_share_lease(storage, guard, generation);
    guard->ends_lease = true;
}

void tl_guard_end_lease(tl_guard *guard) {
    if (guard->ends_lease && !tl_guard_is_inherited(guard)) {
        tl_next_generation(guard->lease.generation);
    }
    guard->ends_lease = false;
}

/* No CAS is needed: the guard keeps its member alive, so no other process has changed the word. */
static void free_word(tl_guard *guard) {
    atomic_store(guard->word, guard->released);
    if (guard->event != NULL) {
        tl_event_signal_one(guard->event);
    }
}

void tl_guard_release(tl_guard *guard) {
    tl_guard_end_lease(guard);
    if (guard->word != NULL && !tl_guard_is_inherited(guard)) {
        (guard->release != NULL ? guard->release : free_word)(guard);
    }
    guard->word = NULL;
}

void tl_guard_destroy(tl_guard *guard) {
    if (guard != NULL) {
        end_guard(guard);
        tl_object_release(guard);
    }
}
