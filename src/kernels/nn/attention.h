/* Attention's online softmax, which runs between its two GEMMs, and the RoPE kernel. */
#ifndef TL_KERNELS_NN_ATTENTION_H
#define TL_KERNELS_NN_ATTENTION_H

#include "kernels/family.h"

/* The state of one query's online softmax, as its keys arrive a block at a time. */
typedef struct tl_online_softmax {
    double largest; /* the running maximum score; starts at minus infinity */
    double total;   /* of the weights, each exp(score - largest); starts at 0 */
} tl_online_softmax;

/* One query's dot products with a block of keys. */
typedef struct tl_scores {
    void *values; /* a whole number of vectors, with `count` in use */
    size_t count;
    size_t expired; /* the scores before a sliding window, which are masked, whatever they hold */
    size_t visible; /* the causal limit: later scores are masked, whatever they hold */
    double scale;
    const void *mask;  /* NULL, or one value for each score */
    bool mask_is_bool; /* zero masks a score; otherwise the mask is added, and -inf masks */
} tl_scores;

typedef struct tl_attention_kernels {
    /* One step of online softmax. Turns the dot products into weights in place, and rescales the
     * `size` elements of `sums`, the output accumulated from earlier blocks, to the new maximum.
     * `sums` may be NULL for the first block. */
    void (*softmax_step)(const tl_scores *scores, tl_online_softmax *softmax, void *sums,
                         size_t size);

    /* Divides `sums` by the total, or zeroes it if all keys were masked. Returns whether any
     * element is NaN. */
    bool (*softmax_finish)(const tl_online_softmax *softmax, void *sums, size_t size);

    /* Copies a value vector with its infinities and NaNs replaced by zero, so that the zero weight
     * of a masked key cannot make a NaN. Returns true if it has none. */
    bool (*keep_finite)(const void *value, void *finite, size_t size);

    /* Adds the weighted elements that `keep_finite` dropped to `sums`, unless `key` is masked. */
    void (*add_not_finite)(const tl_scores *weights, size_t key, const void *value, void *sums,
                           size_t size);

    /* One half of RoPE. Operands: the result, the features, the other feature of each pair, the
     * cosines and the sines. The parameter is a double, the sign of the sines. */
    tl_map_kernel *rotate;
} tl_attention_kernels;

TL_FAMILY_BY_WIDTH(tl_attention_kernels)

#endif
