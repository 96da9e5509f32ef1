/* Returning a segment as the public handle of a mutex, semaphore, barrier, queue or board. */
#include "shm/segment/segment.h"

#include <string.h>

/* C gives all pointers to structs the same representation, so memcpy can set any handle type. */
static tl_status return_handle(tl_segment *segment, void *out) {
    tl_segment_retain(segment);
    memcpy(out, &segment, sizeof segment);
    return TL_OK;
}

tl_status tl_create_handle(tl_context *ctx, const char *name, const tl_contents *contents,
                           tl_fill_fn *fill, const void *user, const tl_shared_options *options,
                           void *out) {
    tl_segment *segment;
    TL_TRY(tl_segment_create(ctx, name, contents, fill, user, options, &segment));
    return return_handle(segment, out);
}

tl_status tl_open_handle(tl_context *ctx, const char *name, tl_segment_kind kind,
                         const tl_shared_options *options, void *out) {
    tl_segment *segment;
    TL_TRY(tl_segment_open(ctx, name, kind, options, &segment));
    return return_handle(segment, out);
}
