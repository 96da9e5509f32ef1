/* The arguments of attention's kernels for a panel of queries: see prefill.h. */
#ifndef TL_KERNELS_NN_PANEL_STEP_H
#define TL_KERNELS_NN_PANEL_STEP_H

#include "kernels/family.h"

enum { TL_MAX_PANEL_QUERIES = 32 };

/* A panel's state has this many rows for its online softmax: the largest score, and the sum of the
 * exponentials about that. A row for each element of the output follows. */
enum { TL_SOFTMAX_ROWS = 2 };

/* A panel against a block of keys. A row has an element for each query, and is aligned. */
typedef struct tl_panel_step {
    const void *queries; /* `query_size` rows */
    void *state;
    void *scores; /* scratch: a row for each key */
    size_t query_size, value_size, key_count;
    const void *keys, *values; /* each key and value is contiguous */
    int64_t key_stride, value_stride;
    double scale;
    /* Unless `sees_all`, each query sees the keys from `first` to before `end`. */
    bool sees_all;
    int32_t first[TL_MAX_PANEL_QUERIES], end[TL_MAX_PANEL_QUERIES];
    const void *mask;    /* NULL, or a row for each key */
    bool mask_is_shared; /* it has one element for each key instead */
    bool mask_is_bool;   /* zero hides a key; otherwise the mask is added, and -inf hides */
    const void *dropout; /* NULL, or a row for each key, which multiplies its weights */
    /* The slow way, for when a weight of zero would not cancel a value's infinity or NaN. */
    bool skips_hidden;
} tl_panel_step;

#endif
