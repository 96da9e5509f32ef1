/* The passes over a tensor `[N, C, ...]` that batch norm in training, and the gradients of batch
 * and group norm, are made of. They read dense NCHW or NHWC, and give the same bits for both. */
#ifndef TL_TRAIN_CHANNELS_H
#define TL_TRAIN_CHANNELS_H

#include "core/parallel.h"
#include "kernels/train/channels.h"
#include "tensor/tensor.h"

#include <math.h>

/* A cell is what has its own sums and factors: a channel of the whole batch, or of one sample. */
typedef struct tl_channels {
    tl_dtype dtype;
    tl_layout layout; /* that every tensor of a pass must have */
    size_t samples, channels, positions;
    bool by_sample;
    size_t cells, cell_length;
    double *terms, *products; /* for each cell: what tl_sum_channels gives */
    void *factors;            /* for tl_map_channels */
    /* Each sample's positions are cut into pieces, whose sums are added in order. */
    size_t pieces;
    double *piece_sums;
    tl_thread_scratch scratch;
} tl_channels;

/* The layout in which the passes read and write tensors like `x`. */
tl_layout tl_channel_layout(const tl_tensor *x, bool by_sample);

/* Allocates all that the passes need. `x` is f32 or f64 and not empty, and its data is not read. */
tl_status tl_plan_channels(tl_context *ctx, const tl_tensor *x, bool by_sample, tl_channels *plan);

/* Sets the plan's `terms` and `products`, as a tl_channel_sum_kernel does. */
void tl_sum_channels(tl_context *ctx, const tl_channels *plan, const tl_tensor *x,
                     const tl_tensor *gradient, const double *centres);

/* Gives each cell the mean and the population variance of its group of `width` cells. */
void tl_channel_moments(tl_context *ctx, const tl_channels *plan, const tl_tensor *x, size_t width,
                        double *means, double *variances);

/* y = (x - mean) * inverse * slope + shift + gradient * scale. */
typedef struct tl_cell_map {
    double mean, inverse, slope, shift, scale;
} tl_cell_map;

void tl_set_cell_map(const tl_channels *plan, size_t cell, tl_cell_map map);

/* Applies each cell's map. `x` or `gradient` may be NULL, and either may be `y`. */
void tl_map_channels(tl_context *ctx, const tl_channels *plan, const tl_tensor *x,
                     const tl_tensor *gradient, const tl_tensor *y);

/* The inverse deviation of a batch. As in PyTorch, it is 0 for a constant channel with no `eps`. */
static inline double tl_batch_inverse(double variance, double eps) {
    return variance == 0 && eps == 0 ? 0 : 1 / sqrt(variance + eps);
}

/* Element `index` of an f32 or f64 vector, or `otherwise` if that is NULL. */
static inline double tl_channel_value(const tl_tensor *vector, size_t index, double otherwise) {
    if (vector == NULL) {
        return otherwise;
    }
    const int64_t at = (int64_t)index * vector->strides[0];
    return vector->dtype == TL_F64 ? ((const double *)vector->data)[at]
                                   : ((const float *)vector->data)[at];
}

/* Sets it, unless the vector is NULL. */
static inline void tl_set_channel_value(const tl_tensor *vector, size_t index, double value) {
    if (vector == NULL) {
        return;
    }
    const int64_t at = (int64_t)index * vector->strides[0];
    if (vector->dtype == TL_F64) {
        ((double *)vector->data)[at] = value;
    } else {
        ((float *)vector->data)[at] = (float)value;
    }
}

#endif
