/* The kernels of attention that are not products, and of rotary embedding. */
#ifndef TL_KERNELS_NN_ATTENTION_H
#define TL_KERNELS_NN_ATTENTION_H

#include "kernels/family.h"

/* One query's softmax so far, as its keys come a block at a time. */
typedef struct tl_online_softmax {
    double largest; /* starts at minus infinity */
    double total;   /* of the weights, each exp(score - largest); starts at 0 */
} tl_online_softmax;

typedef struct tl_scores {
    void *values; /* a whole number of vectors, with `count` in use */
    size_t count;
    size_t visible; /* the rest are hidden, whatever they hold */
    double scale;
    const void *mask;  /* NULL, or as many values */
    bool mask_is_bool; /* zero hides a score; another mask is added, and hides by minus infinity */
} tl_scores;

typedef struct tl_attention_kernels {
    /* Turns dot products into weights, and rescales the `size` elements of `sums`, the values that
     * earlier blocks weighted, to match. `sums` may be NULL for the first block. */
    void (*weigh)(const tl_scores *scores, tl_online_softmax *softmax, void *sums, size_t size);

    /* Divides by the total, or gives zeros where no key was seen. Returns whether any is NaN. */
    bool (*conclude)(const tl_online_softmax *softmax, void *sums, size_t size);

    /* Copies a value with zeros for its infinities and NaNs. Returns true if it has none. */
    bool (*keep_finite)(const void *value, void *finite, size_t size);

    /* Adds what that left out of the value of `key` to `sums`, unless the mask hides the key. */
    void (*add_not_finite)(const tl_scores *weights, size_t key, const void *value, void *sums,
                           size_t size);

    /* Operands: the turned features, their own values, their partners', the cosines and the sines.
     * The parameter is a double, the sign of the sines. */
    tl_map_kernel *rotate;
} tl_attention_kernels;

TL_FAMILY_BY_WIDTH(tl_attention_kernels)

#endif
