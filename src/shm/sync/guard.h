/* A guard owns a word of a segment until it is released: a mutex, a permit, a board's pin or a
 * slot. */
#ifndef TL_SHM_SYNC_GUARD_H
#define TL_SHM_SYNC_GUARD_H

#include "shm/segment/segment.h"
#include "tenlane/sync.h"

struct tl_guard {
    tl_segment *segment;
    uint64_t process, member_id;
    tl_word *word;     /* NULL while it owns none */
    uint64_t released; /* the value that releasing stores in the word */
    tl_event *event;   /* one of its waiters is woken on release, unless it is NULL */
    /* If not NULL, it releases the word, in place of the store and the signal. */
    void (*release)(tl_guard *guard);
    /* If not NULL, it is called when the guard is destroyed, in a forked child too. */
    void (*end)(tl_guard *guard);
    tl_lease lease;
    bool ends_lease; /* it is the buffer's only user, so the lease ends with its release */
};

/* An empty guard. Call it before claiming the word, so that nothing can fail afterwards. */
tl_status tl_guard_new(tl_context *ctx, tl_segment *segment, tl_guard **guard);

/* The same at the start of `bytes` zeroed bytes, and an empty tensor whose new storage covers the
 * segment and owns the guard. Only that storage's end destroys it. */
tl_status tl_guard_with_storage(tl_context *ctx, tl_segment *segment, size_t bytes,
                                tl_guard **guard, tl_tensor **storage);

/* Stores the guard in `*out` if `status` is TL_OK, and otherwise destroys it. Returns `status`. */
tl_status tl_guard_hand_over(tl_guard *guard, tl_status status, tl_guard **out);

/* Ends every lease on a buffer. Its new owner calls this before writing it. */
void tl_next_generation(_Atomic uint64_t *generation);

/* Gives the guard's storage a lease (tensor/types.h) on the buffer that it has just claimed, and
 * ends earlier ones. */
void tl_guard_lease(tl_storage *storage, tl_guard *guard, _Atomic uint64_t *generation);

/* The same for one of several readers. The lease then lasts until the buffer's next writer. */
void tl_guard_share_lease(tl_storage *storage, tl_guard *guard, _Atomic uint64_t *generation);

/* Call it before the buffer changes hands other than by tl_guard_release. It can be repeated. */
void tl_guard_end_lease(tl_guard *guard);

void tl_guard_release(tl_guard *guard);

static inline bool tl_guard_is_inherited(const tl_guard *guard) {
    return guard->process != tl_process_number(guard->segment->mapping.runtime);
}

#endif
