/* A word that this process has taken and will give back: a lock, a permit, a pin or a slot. */
#ifndef TL_SHM_SYNC_GUARD_H
#define TL_SHM_SYNC_GUARD_H

#include "shm/segment/segment.h"
#include "tenlane/sync.h"

struct tl_guard {
    tl_segment *segment;
    uint64_t process, token;
    tl_word *word;     /* NULL while it holds nothing */
    uint64_t released; /* what goes back in the word */
    tl_event *event;   /* rung then, unless NULL */
};

/* A guard that holds nothing yet, at the start of a zeroed block of `bytes`. It comes first so
 * that nothing can fail once the word is taken. */
tl_status tl_guard_new(tl_context *ctx, tl_segment *segment, size_t bytes, tl_guard **guard);

/* The same, with an empty tensor on new storage over the segment. The storage owns the guard. */
tl_status tl_guard_with_storage(tl_context *ctx, tl_segment *segment, size_t bytes,
                                tl_guard **guard, tl_tensor **storage);

/* Gives the guard to the caller if `status` is TL_OK, and otherwise destroys it. */
tl_status tl_guard_hand_over(tl_guard *guard, tl_status status, tl_guard **out);

void tl_guard_give_back(tl_guard *guard);

static inline bool tl_guard_is_inherited(const tl_guard *guard) {
    return guard->process != tl_process_number(guard->segment->mapping.runtime);
}

#endif
