/* The packed weights of Winograd convolution, in three parts:
 *
 *   - those of indirect GEMM, for the tiles that hold an outlier;
 *   - each input channel's importance, its share of the squared weights, to detect those tiles;
 *   - a packed matrix for each chunk of output channels and, within that, each point.
 *
 * Transient weights with many channels have no third part: see tl_winograd_transforms_late. */
#ifndef TL_OPS_CONV_WINOGRAD_PACK_H
#define TL_OPS_CONV_WINOGRAD_PACK_H

#include "kernels/conv/winograd.h"
#include "kernels/gemm/gemm.h"
#include "ops/conv/method.h"

/* The output channels done at once. */
enum { TL_WINOGRAD_CHUNK = 32 };

static inline bool tl_winograd_has_many_channels(const tl_conv_shape *shape) {
    enum { MAX_CHANNEL_PAIRS = 192 * 192 };
    return shape->inputs * shape->outputs > MAX_CHANNEL_PAIRS;
}

/* Whether each block of tiles transforms the weights itself, a part at a time, so that they are in
 * the cache when it multiplies by them. */
static inline bool tl_winograd_transforms_late(const tl_conv_shape *shape) {
    return shape->transient && tl_winograd_has_many_channels(shape);
}

/* The larger tile saves more arithmetic, but makes the weights four times as large. Layers with
 * many channels have small images, where reading stored weights takes most of the time. */
static inline const tl_winograd_transform *tl_winograd_transform_of(const tl_conv_shape *shape) {
    const tl_winograd_kernels *kernels = tl_winograd_kernels_for(shape->isa);
    return tl_winograd_has_many_channels(shape) && !shape->transient ? &kernels->side_2
                                                                     : &kernels->side_4;
}

static inline size_t tl_winograd_points(const tl_conv_shape *shape) {
    size_t span = tl_winograd_transform_of(shape)->side + 2;
    return span * span;
}

/* Where the second and third parts start, in bytes. */
size_t tl_winograd_importance_offset(const tl_conv_shape *shape);
size_t tl_winograd_matrices_offset(const tl_conv_shape *shape);

/* The GEMM at each point runs on this config, whatever indirect GEMM's is. */
static inline const tl_gemm_config *tl_winograd_gemm(const tl_conv_shape *shape) {
    return tl_default_gemm_for(shape->isa, TL_F32);
}

/* The packed matrices of one chunk. All sizes are in bytes. */
typedef struct tl_winograd_chunk {
    tl_gemm_shape shape; /* of each point's */
    size_t offset;       /* from the first chunk's */
    size_t point_stride;
} tl_winograd_chunk;

static inline tl_winograd_chunk tl_winograd_chunk_at(const tl_conv_shape *shape, size_t chunk) {
    const tl_gemm_config *gemm = tl_winograd_gemm(shape);
    const size_t first = chunk * TL_WINOGRAD_CHUNK;
    const tl_gemm_shape all = {shape->outputs, shape->inputs, 1};
    const tl_gemm_shape part = {tl_min_size(TL_WINOGRAD_CHUNK, all.n - first), all.k, 1};
    return (tl_winograd_chunk){part, gemm->b_offset(gemm, all, first) * tl_winograd_points(shape),
                               gemm->packed_bytes(gemm, part)};
}

/* Judges whether a layer's weights suit the method, from the sum of each output's squared weights
 * at each tap. It starts zeroed. */
typedef struct tl_tap_balance {
    double all, largest, largest_uneven;
} tl_tap_balance;

void tl_tap_balance_add(tl_tap_balance *balance, const double squares[TL_WINOGRAD_TAPS]);
bool tl_tap_balance_suits(const tl_tap_balance *balance, size_t outputs);

size_t tl_winograd_weight_bytes(const tl_conv_shape *shape);
tl_status tl_winograd_pack(tl_context *ctx, const tl_conv_shape *shape, const tl_filters *filters,
                           void *packed);

#endif
