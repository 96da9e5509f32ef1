/* Reading an options struct that may come from an older or a newer release. */
#ifndef TL_CORE_OPTIONS_H
#define TL_CORE_OPTIONS_H

#include "core/error.h"

/* Copies `*given`, which may be NULL, into the struct `*own`, with zero for what it lacks.
 * `last_field` ends the struct as first released, and never changes. */
#define TL_READ_OPTIONS(ctx, given, own, last_field) \
    tl_read_options(ctx, given, own, sizeof *(own), TL_SIZE_THROUGH(own, last_field))

#define TL_SIZE_THROUGH(pointer, field) \
    (offsetof(__typeof__(*(pointer)), field) + sizeof((pointer)->field))

tl_status tl_read_options(tl_context *ctx, const void *given, void *own, size_t own_size,
                          size_t first_size);

/* The same for callers that have no context. Returns what is wrong, or NULL. */
const char *tl_copy_options(const void *given, void *own, size_t own_size, size_t first_size);

/* Fails if `flags` has a bit that `known` lacks. */
tl_status tl_check_flags(tl_context *ctx, uint64_t flags, uint64_t known);

#endif
