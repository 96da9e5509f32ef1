/* Reading an options struct that may come from an older or a newer release. */
#ifndef TL_CORE_OPTIONS_H
#define TL_CORE_OPTIONS_H

#include "core/error.h"

/* Copies the user's options `*given`, which may be NULL, to the struct `*copy`, and zeroes the
 * fields that they lack. `last_field` is the last field of the struct as first released, and never
 * changes. */
#define TL_READ_OPTIONS(ctx, given, copy, last_field) \
    tl_read_options(ctx, given, copy, sizeof *(copy), TL_SIZE_THROUGH(copy, last_field))

/* The size of a struct up to the end of `field`. */
#define TL_SIZE_THROUGH(pointer, field) \
    (offsetof(__typeof__(*(pointer)), field) + sizeof((pointer)->field))

tl_status tl_read_options(tl_context *ctx, const void *given, void *copy, size_t copy_size,
                          size_t min_size);

/* The same for callers that have no context. Returns what is wrong, or NULL. */
const char *tl_copy_options(const void *given, void *copy, size_t copy_size, size_t min_size);

/* Fails if `flags` has a bit that `known` lacks. */
tl_status tl_check_flags(tl_context *ctx, uint64_t flags, uint64_t known);

#endif
