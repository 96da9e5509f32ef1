/* The profiler: where one context's time goes. */
#ifndef TENLANE_PROFILE_H
#define TENLANE_PROFILE_H

#include "context.h"

#ifdef __cplusplus
extern "C" {
#endif

/** The totals for one operation in a context's profile. */
typedef struct tl_profile_entry {
    /** `sizeof(tl_profile_entry)`, set by the caller. */
    size_t size;
    /** The operation's name, as it appears at the start of its error messages. Static. */
    const char *operation;
    /** The number of calls that succeeded. */
    uint64_t calls;
    /** Their total wall-clock time. */
    uint64_t nanoseconds;
    /**
     * Their floating-point multiplications and additions, counted as for the direct algorithm, for
     * GEMM, linear layers, convolution, recurrent layers and attention. It is 0 for other
     * operations.
     */
    double flops;
    /**
     * The kernel or method that ran, such as `BLIS haswell` or `Winograd F(4x4, 3x3)`, for GEMM,
     * linear layers, convolution and recurrent layers. Of several, it is the one that took the most
     * time. It is NULL for other operations. Static, and for people: a release may change it.
     */
    const char *kernel;
} tl_profile_entry;

/** Starts an empty profile. Each later call in the context then reads the clock twice. */
tl_status tl_profile_start(tl_context *ctx);

/** Stops profiling, and discards the profile. */
tl_status tl_profile_stop(tl_context *ctx);

/**
 * Fills in `entry` for operation `index`, sorted by descending time. Returns false if there is
 * none, or if `entry->size` is too small. No other thread may be in a call on the context.
 */
bool tl_profile_get(const tl_context *ctx, size_t index, tl_profile_entry *entry);

/**
 * As `tl_profile_get`, with an entry for each pair of an operation and a kernel that it ran, and
 * none for an operation that names no kernel.
 */
bool tl_profile_get_by_kernel(const tl_context *ctx, size_t index, tl_profile_entry *entry);

#ifdef __cplusplus
}
#endif

#endif
