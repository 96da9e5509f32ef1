/* Counting integers into a table, for bincount and unique. */
#ifndef TL_OPS_SELECT_BINS_H
#define TL_OPS_SELECT_BINS_H

#include "ops/select/traverse.h"

/* The bin of `*element`, where bin 0 is for `range.least`. It is read once, and gives bin 0 if
 * another process has since moved it out of the range. */
static inline uint64_t tl_bin_of(const int64_t *element, tl_value_range range) {
    const uint64_t bin = (uint64_t) * (const volatile int64_t *)element - (uint64_t)range.least;
    return bin <= (uint64_t)range.most - (uint64_t)range.least ? bin : 0;
}

/* Adds `copies` to the bin of each element of `x`. */
void tl_count_into_bins(const tl_context *ctx, const tl_tensor *x, int64_t copies,
                        tl_value_range range, int64_t *bins);

#endif
