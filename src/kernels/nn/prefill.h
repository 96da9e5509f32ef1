/* Attention for many queries, as in a prompt. A panel is some queries, transposed so that each has
 * a lane. The softmax then needs no horizontal sum, and the keys and values no packing. */
#ifndef TL_KERNELS_NN_PREFILL_H
#define TL_KERNELS_NN_PREFILL_H

#include "kernels/nn/panel_step.h"
#include "kernels/random/dropout_mask.h"

typedef struct tl_prefill_kernels {
    size_t panel_queries; /* which changes no bit of a result */

    /* Transposes `count` vectors of `size` elements into the rows of a panel, padded with zeros. */
    void (*pack)(size_t count, const void *const *vectors, size_t size, void *panel);

    /* Row `i` of `products` is the dot products of the panel's queries with vector `i`. */
    void (*dot)(size_t count, size_t size, const void *vectors, int64_t stride, const void *panel,
                void *products);

    /* Turns a mask's Philox draws into what multiplies the weights. */
    void (*dropout_factors)(size_t count, const uint32_t *draws, const tl_dropout_mask *mask,
                            void *factors);

    void (*start)(void *state, size_t value_size);
    void (*step)(const tl_panel_step *step);

    /* Writes the results of the first `count` queries, and returns whether any has a NaN. */
    bool (*finish)(const void *state, size_t value_size, size_t count, void *const *results);
} tl_prefill_kernels;

TL_FAMILY_BY_WIDTH(tl_prefill_kernels)

#endif
