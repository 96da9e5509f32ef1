/* Creating, opening and closing segments. A segment is a named file in shared memory. It lasts
 * while it has a holder, which is any handle that created or opened it, or until it is unlinked if
 * it is persistent. */
#ifndef TL_SHM_SEGMENT_SEGMENT_H
#define TL_SHM_SEGMENT_SEGMENT_H

#include "shm/liveness/hold.h"
#include "shm/segment/layout.h"
#include "shm/segment/mapping.h"

/* One holder of a segment. A mutex, semaphore, barrier, queue or board handle points to one of
 * these. */
typedef struct tl_segment {
    atomic_size_t references;
    void *control;
    tl_segment_layout layout;
    tl_hold *hold;
    uint64_t flags; /* of the options */
    uint64_t
        temporary_of; /* while the file has a temporary name, the process number that gave it */
    bool created, is_read_only;
    tl_mapping mapping;
} tl_segment;

/* Initialises a new segment, before any other process can open it. */
typedef tl_status tl_fill_fn(tl_context *ctx, tl_segment *segment, const void *user);

/* Both return a reference that is released when the call ends: retain it to keep it. `fill` may be
 * NULL. */
tl_status tl_segment_create(tl_context *ctx, const char *name, const tl_contents *contents,
                            tl_fill_fn *fill, const void *user, const tl_shared_options *given,
                            tl_segment **out);
tl_status tl_segment_open(tl_context *ctx, const char *name, tl_segment_kind kind,
                          const tl_shared_options *given, tl_segment **out);

/* The same, retained, for a kind whose public handle is the tl_segment. `out` is the handle's
 * address. */
tl_status tl_create_handle(tl_context *ctx, const char *name, const tl_contents *contents,
                           tl_fill_fn *fill, const void *user, const tl_shared_options *options,
                           void *out);
tl_status tl_open_handle(tl_context *ctx, const char *name, tl_segment_kind kind,
                         const tl_shared_options *options, void *out);

/* Opens the segment again as a separate holder. It fails if the segment has lost its name. */
tl_status tl_segment_open_again(tl_context *ctx, const tl_segment *held, tl_segment **out);

/* Unlinks the segment, unless another process has done so or is doing so. Those give ENOENT and
 * EAGAIN. Returns 0 or an errno. */
int tl_segment_drop_name(const tl_segment *segment);

/* Returns its argument. */
void *tl_segment_retain(tl_segment *segment);

/* A tl_release_fn. NULL is allowed. */
void tl_segment_release(void *pointer);

/* The steps that create.c shares with opening. */

tl_status tl_read_shared_options(tl_context *ctx, const tl_shared_options *given,
                                 tl_segment_kind kind, bool creating, tl_shared_options *options);

/* Allocates a tl_segment with no file, which is released when the call ends. `name` is already
 * validated. */
tl_status tl_segment_new(tl_context *ctx, const char *name, uint64_t flags, tl_segment **out);

tl_status tl_segment_map(tl_context *ctx, tl_segment *segment);

/* Becomes the holder of a mapped file that has no name yet, and undoes that. */
tl_status tl_segment_hold(tl_context *ctx, tl_segment *segment);
void tl_segment_unhold(tl_segment *segment);

/* Becomes a holder of the segment at `path`. If there is none, or it is stale, returns
 * TL_ERR_NOT_FOUND with no message. Kind zero only tests for one, and returns TL_ERR_EXISTS if it
 * is there. */
tl_status tl_segment_attach(tl_context *ctx, tl_segment *segment, const tl_path *path,
                            tl_segment_kind kind);

/* Sets `*out`, and sets the option `created` if the call succeeds. */
tl_status tl_segment_return(tl_context *ctx, tl_segment *segment, const tl_shared_options *options,
                            tl_segment **out);

#endif
