/* Multiplying a gradient by a layer's weight, which the layer packed for the transposed product.
 * Blocks of its rows are unpacked to floats, and packed again for the default kernel. */
#ifndef TL_GEMM_PACKED_BACKWARD_H
#define TL_GEMM_PACKED_BACKWARD_H

#include "gemm/prepacked.h"

/* A weight of `rows` x `shape.k`, whose rows are columns of a packed B. Its rows are in `groups`
 * equal groups, as the gates of a recurrent layer are, which take turns: `nr` rows each, and then
 * what is left of each. */
typedef struct tl_packed_weight {
    const tl_gemm_config *gemm;
    tl_gemm_shape shape;
    const char *data;
    size_t rows, groups;
} tl_packed_weight;

typedef struct tl_repacker {
    tl_packed_weight weight;
    const tl_gemm_config *gemm; /* the default one */
    size_t block_rows;
    bool is_ready; /* `packed` holds the whole weight */
    char *staging, *packed;
} tl_repacker;

/* Allocates scratch for a block. A weight that `is_reused` for many products is repacked only once,
 * unless it is large. */
tl_status tl_repacker_for_layer(tl_context *ctx, const tl_packed_weight *weight, bool is_reused,
                                tl_repacker *repacker);

/* Packs the whole of a plain f32 or f64 weight into scratch. */
tl_status tl_repacker_for_tensor(tl_context *ctx, const tl_tensor *weight, tl_repacker *repacker);

/* c = a * weight, or c += a * weight. `a` and `c` are matrices with contiguous rows. */
void tl_multiply_by_weight(tl_context *ctx, tl_repacker *repacker, const tl_tensor *a,
                           const tl_tensor *c, bool accumulates);

#endif
