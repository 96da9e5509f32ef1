/* Attention for a few queries, as in decoding from a KV cache. The lanes run along the features, so
 * the keys and values are read where they are, and widened in registers. */
#ifndef TL_KERNELS_NN_DECODE_H
#define TL_KERNELS_NN_DECODE_H

#include "kernels/family.h"

/* The most keys in a block, which is also the distance between two queries' rows of scores. */
enum { TL_DECODE_KEYS = 128 };

/* A block of keys or of values. */
typedef struct tl_cache_block {
    const char *data;
    int64_t stride; /* in bytes */
    size_t count;
    size_t size;    /* a row's contiguous elements */
    uintptr_t next; /* the rows that are read after these, to prefetch at the same stride */
} tl_cache_block;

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

/* The two products, for `rows` queries. Their queries and sums are rows of the block's size,
 * padded with zeros to a multiple of TL_SHORT_CHAIN_BYTES. */
typedef struct tl_decode_products {
    void (*score)(size_t rows, const void *queries, const tl_cache_block *keys, void *scores);
    /* sums += weights * values */
    void (*mix)(size_t rows, const void *weights, const tl_cache_block *values, void *sums);
} tl_decode_products;

/* Each `sums` is a query's output so far, and its `size` includes the padding. */
typedef struct tl_decode_kernels {
    tl_decode_products products[TL_DTYPE_END]; /* by the dtype of the block */

    /* One step of online softmax. Turns the dot products into weights in place, and rescales `sums`
     * to the new maximum. */
    void (*softmax_step)(const tl_scores *scores, tl_online_softmax *softmax, void *sums,
                         size_t size);

    /* `mix` for one query, on values that need no widening. It skips the masked ones, since their
     * weight of zero would not cancel an infinity or NaN. */
    void (*mix_seen)(const tl_scores *weights, const tl_cache_block *values, void *sums);

    /* Adds the state of the same query over later keys. */
    void (*merge)(tl_online_softmax *softmax, void *sums, const tl_online_softmax *later,
                  const void *later_sums, size_t size);

    bool (*has_nan)(const void *sums, size_t size);

    /* Divides `sums` by the total, or zeroes it if all keys were masked. */
    void (*finish)(const tl_online_softmax *softmax, void *sums, size_t size);
} tl_decode_kernels;

TL_FAMILY_BY_WIDTH(tl_decode_kernels)

#endif
