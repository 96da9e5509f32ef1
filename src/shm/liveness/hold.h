/* Holding a segment's name. A runtime has one hold on each segment that it has created or opened in
 * this process, which its handles share. A hold is a witnessed lock, so it ends with the process.
 *
 * A handle of a tensor or bundle may have closed its descriptor. It then cannot unlock, and its
 * forked children keep the lock with their copies of the mapping. Such a segment has a *released
 * bit* for each of the first slots, which says that the lock there no longer counts. */
#ifndef TL_SHM_LIVENESS_HOLD_H
#define TL_SHM_LIVENESS_HOLD_H

#include "core/error.h"
#include "shm/liveness/registry.h"

enum { TL_RELEASED_BYTES = 512 };

typedef struct tl_hold tl_hold;

/* The descriptor and mapping of one handle. */
typedef struct tl_held_file {
    tl_shared_file file;
    char *base;
    size_t bytes;
    size_t released_offset; /* of the released bits, or zero if there are none */
    bool is_read_only;
} tl_held_file;

/* A new reference to the runtime's hold on the file, or NULL. */
tl_hold *tl_hold_find(tl_runtime *runtime, const tl_shared_file *file);

/* Locks the handle's own descriptor. `name` is for the message. */
tl_status tl_hold_take(tl_context *ctx, const char *name, const tl_held_file *held, tl_hold **out);

/* Lets tl_hold_find return it. */
void tl_hold_share(tl_hold *hold);

/* Drops a handle's reference, and returns whether that ended the hold. If other handles still rely
 * on this one's descriptor and mapping, they are moved out of `held`. */
bool tl_hold_release(tl_hold *hold, tl_held_file *held);

/* Whether any hold exists, but one that was taken through `file` itself. Returns 0 or an errno. */
int tl_find_holder(const tl_shared_file *file, size_t released_offset, bool *found);

#endif
