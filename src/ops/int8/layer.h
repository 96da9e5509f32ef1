/* An 8-bit integer layer: a convolution, or a matrix product, with packed weights. Its input is
 * quantised already, and its sums are exact: see kernels/int8/gemm.h. Only ONNX models use it, and
 * its functions run inside a call. */
#ifndef TL_OPS_INT8_LAYER_H
#define TL_OPS_INT8_LAYER_H

#include "kernels/int8/gemm.h"
#include "ops/nn/layer.h"

#define TL_BYTES (TL_ONLY(TL_I8) | TL_ONLY(TL_U8))

typedef struct tl_int8_settings {
    int64_t inputs, outputs, groups;
    int64_t size[2]; /* of the window */
    uint64_t flags;
} tl_int8_settings;

enum {
    TL_INT8_DILATED = 1,    /* the columns of the window are apart */
    TL_INT8_ASYMMETRIC = 2, /* a zero point is not the middle of its dtype's range */
    TL_INT8_FLOAT_BIAS = 4,
};

/* How the terms of a sum are arranged, which follows from the settings and the CPU. */
typedef struct tl_int8_plan {
    const tl_int8_gemm *gemm;
    bool is_depthwise;
    size_t products;       /* the separate GEMMs: one for each group, and one if depthwise */
    size_t columns;        /* of each */
    size_t padded_columns; /* to whole vectors */
    size_t run_rows, run_columns, run_terms, steps; /* a window is a grid of runs */
    size_t column_bytes;
} tl_int8_plan;

typedef struct tl_int8_layer {
    tl_layer base;
    tl_int8_settings settings;
} tl_int8_layer;

/* The parts of the packed weights. Each vector has `padded_columns` for each product. */
typedef struct tl_int8_parts {
    int32_t *sums;        /* of a column's values less its zero point */
    int32_t *zero_points; /* as i8 */
    int32_t *integer_bias;
    float *scales, *float_bias;
    char *panels;
    char *ones; /* if the layer is asymmetric and not depthwise: a column that sums a row of A */
} tl_int8_parts;

/* `config` is the layer's `gemm`. */
tl_int8_plan tl_int8_plan_for(const tl_gemm_config *config, const tl_int8_settings *settings);
tl_int8_parts tl_int8_parts_of(const tl_int8_layer *layer, const tl_int8_plan *plan);

typedef struct tl_int8_weights {
    const tl_tensor *values; /* i8 or u8: [outputs, inputs / groups, height, width] */
    /* Each is NULL, or has one element, or one for each output. An i32 bias is added to the integer
     * sums, and a floating one after they are scaled. */
    const tl_tensor *zero_point, *scale, *bias;
    int64_t groups;
    bool is_dilated;
} tl_int8_weights;

/* A view of the right side of a matrix product, `[inputs, outputs]`, as those values. */
tl_tensor tl_int8_matrix_as_filters(const tl_tensor *matrix);

/* Each sets `*out` when the current frame closes, for tl_layer_destroy to free. */
tl_status tl_int8_create(tl_context *ctx, const tl_int8_weights *weights, tl_int8_layer **out);
tl_status tl_int8_from_packed(tl_context *ctx, const tl_tensor *packed, tl_int8_layer **out);

#endif
