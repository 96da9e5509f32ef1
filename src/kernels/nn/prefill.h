/* Attention for many queries, as in a prompt. A panel is some queries, transposed so that each has
 * a lane. The softmax then needs no horizontal sum, and the keys and values no packing. */
#ifndef TL_KERNELS_NN_PREFILL_H
#define TL_KERNELS_NN_PREFILL_H

#include "kernels/family.h"

enum { TL_MAX_PANEL_QUERIES = 32 };

/* A panel's state has a row for each element of the output, and this many for its online softmax.
 */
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
    /* The slow way, for when a weight of zero would not cancel a value's infinity or NaN. */
    bool skips_hidden;
} tl_panel_step;

typedef struct tl_prefill_kernels {
    size_t panel_queries; /* which changes no bit of a result */

    /* Transposes `count` vectors of `size` elements into the rows of a panel, padded with zeros. */
    void (*pack)(size_t count, const void *const *vectors, size_t size, void *panel);

    void (*start)(void *state, size_t value_size);
    void (*step)(const tl_panel_step *step);

    /* Writes the results of the first `count` queries, and returns whether any has a NaN. */
    bool (*finish)(const void *state, size_t value_size, size_t count, void *const *results);
} tl_prefill_kernels;

TL_FAMILY_BY_WIDTH(tl_prefill_kernels)

#endif
