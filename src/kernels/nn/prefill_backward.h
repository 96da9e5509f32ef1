/* The gradient of attention, for a panel of queries against a block of keys. */
#ifndef TL_KERNELS_NN_PREFILL_BACKWARD_H
#define TL_KERNELS_NN_PREFILL_BACKWARD_H

#include "kernels/nn/panel_step.h"

/* A panel's state has a row more than the online softmax left. */
enum { TL_BACKWARD_STATE_ROWS = TL_SOFTMAX_ROWS + 1 };

/* A padded row has `size` elements, and then zeros up to a multiple of `panel_queries`. */
typedef struct tl_prefill_backward_kernels {
    /* Completes a state whose first rows are the online softmax's. The other two arguments are
     * panels of the result and of its gradient. */
    void (*start)(void *state, size_t value_size, const void *y, const void *y_gradient);

    /* The step's scores hold the dot products of queries and keys, and become the weights.
     * `gradients` holds those of the result's gradient and the values, and becomes the gradient of
     * the scores. Both are exactly 0 where a key is hidden. */
    void (*step)(const tl_panel_step *step, void *gradients);

    /* Writes vectors times `scale` as padded rows. With `only_finite`, infinity and NaN become 0.
     */
    void (*pad)(size_t count, const void *const *vectors, size_t size, double scale,
                bool only_finite, void *rows);

    /* Adds to each query of the panel `sums` the padded rows of the keys, times its `factors`. */
    void (*add_to_queries)(size_t key_count, const void *factors, size_t size, const void *rows,
                           void *sums);

    /* Adds to each key's padded row of `sums` the padded rows of the queries, times its `factors`.
     * Those are `panels` panels, each with a row for each key. */
    void (*add_to_keys)(size_t key_count, size_t panels, const void *factors, size_t size,
                        const void *rows, void *sums);

    /* The reverse of `pack`. With `adds` it adds to the vectors in turn, so they may repeat. */
    void (*unpack)(const void *panel, size_t size, size_t count, bool adds, void *const *vectors);
} tl_prefill_backward_kernels;

TL_FAMILY_BY_WIDTH(tl_prefill_backward_kernels)

#endif
