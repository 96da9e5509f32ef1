/* A mapped segment: creating it, opening it and letting it go. */
#ifndef TL_SHM_SEGMENT_SEGMENT_H
#define TL_SHM_SEGMENT_SEGMENT_H

#include "shm/segment/layout.h"
#include "shm/segment/mapping.h"

/* One holder. A mutex, semaphore, barrier, queue or board handle is a pointer to one of these. */
typedef struct tl_segment {
    atomic_size_t references;
    void *control;
    tl_segment_layout layout;
    uint64_t counted_by; /* the process that added itself to the header's holders, or zero */
    uint64_t flags;      /* of the options */
    bool is_draft, created, is_read_only;
    tl_mapping mapping;
} tl_segment;

/* Writes a new segment's first contents, before anyone can open it. */
typedef tl_status tl_fill_fn(tl_context *ctx, tl_segment *segment, const void *user);

/* What either gives lasts until the call ends, unless it is retained. `fill` may be NULL. */
tl_status tl_segment_create(tl_context *ctx, const char *name, const tl_contents *contents,
                            tl_fill_fn *fill, const void *user, const tl_shared_options *given,
                            tl_segment **out);
tl_status tl_segment_open(tl_context *ctx, const char *name, tl_segment_kind kind,
                          const tl_shared_options *given, tl_segment **out);

/* The same for a kind whose public handle is the segment. `out` is the address of that handle. */
tl_status tl_create_handle(tl_context *ctx, const char *name, const tl_contents *contents,
                           tl_fill_fn *fill, const void *user, const tl_shared_options *options,
                           void *out);
tl_status tl_open_handle(tl_context *ctx, const char *name, tl_segment_kind kind,
                         const tl_shared_options *options, void *out);

/* Another holder of the same segment, as long as that has its name. */
tl_status tl_segment_open_again(tl_context *ctx, const tl_segment *held, tl_segment **out);

/* Unlinks the segment, unless that has been or is being done. */
void tl_segment_drop_name(const tl_segment *segment);

/* Returns its argument. */
void *tl_segment_retain(tl_segment *segment);

/* A tl_release_fn. NULL is allowed. */
void tl_segment_release(void *pointer);

/* The steps that create.c shares with opening. */

tl_status tl_read_shared_options(tl_context *ctx, const tl_shared_options *given,
                                 tl_segment_kind kind, bool creating, tl_shared_options *options);

/* A holder of nothing yet, which lasts until the call ends. The name has been checked. */
tl_status tl_segment_new(tl_context *ctx, const char *name, uint64_t flags, tl_segment **out);

tl_status tl_segment_map(tl_context *ctx, tl_segment *segment);

/* Holds the living segment at `path`, or gives TL_ERR_NOT_FOUND with no message. Kind zero only
 * asks whether there is one, and gives TL_ERR_EXISTS if so. */
tl_status tl_segment_attach(tl_context *ctx, tl_segment *segment, const tl_path *path,
                            tl_segment_kind kind);

/* Sets `*out`, and the options' `created`. */
tl_status tl_segment_give(tl_context *ctx, tl_segment *segment, const tl_shared_options *options,
                          tl_segment **out);

#endif
