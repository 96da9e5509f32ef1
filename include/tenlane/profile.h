/* The profiler: where one context's time goes. */
#ifndef TENLANE_PROFILE_H
#define TENLANE_PROFILE_H

#include "context.h"

#ifdef __cplusplus
extern "C" {
#endif

/** What a context has spent on one operation. */
typedef struct tl_profile_entry {
    /** `sizeof(tl_profile_entry)`, set by the caller. */
    size_t size;
    /** The operation's name, as its error messages start. The text is static. */
    const char *operation;
    /** The calls that succeeded. */
    uint64_t calls;
    /** Their time, from entering to returning. */
    uint64_t nanoseconds;
    /**
     * Their multiplications and additions, as the plain method would do them, for matrix products,
     * linear layers, convolution, recurrence and attention. It is 0 for other operations.
     */
    double flops;
} tl_profile_entry;

/** Starts an empty profile. Each later call in the context then reads the clock twice. */
tl_status tl_profile_start(tl_context *ctx);

/** Stops profiling, and discards the profile. */
tl_status tl_profile_stop(tl_context *ctx);

/**
 * Fills in `entry` for operation `index`, in order of most time taken. Returns false if
 * there is none, or if `entry->size` is too small. No other thread may be inside the context.
 */
bool tl_profile_get(const tl_context *ctx, size_t index, tl_profile_entry *entry);

#ifdef __cplusplus
}
#endif

#endif
