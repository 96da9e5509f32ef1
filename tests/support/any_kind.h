/* Creating, opening and closing a segment of any kind that can be persistent. It uses only what
 * release 1.0.0 had. */
#ifndef TESTS_SUPPORT_ANY_KIND_H
#define TESTS_SUPPORT_ANY_KIND_H

#include "tenlane.h"

typedef struct any_handle {
    tl_tensor *tensor;
    tl_bundle *bundle;
    tl_mutex *mutex;
    tl_semaphore *semaphore;
    tl_barrier *barrier;
    tl_queue *queue;
    tl_board *board;
} any_handle;

/* `flags` are the TL_SHARED_ ones. */
tl_status create_any(tl_context *context, tl_segment_kind kind, const char *name, uint64_t flags,
                     any_handle *out);
tl_status open_any(tl_context *context, tl_segment_kind kind, const char *name, any_handle *out);

/* It may follow a failure too. */
void close_any(const any_handle *handle);

#endif
