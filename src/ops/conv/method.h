/* The algorithms for convolution. Each takes NHWC images and a window that is not transposed, and
 * every other case is reduced to that. Only indirect GEMM takes f64 as well as f32. A tap is one
 * position of the window. */
#ifndef TL_OPS_CONV_METHOD_H
#define TL_OPS_CONV_METHOD_H

#include "gemm/partition.h"
#include "ops/conv/filters.h"
#include "ops/image/window.h"

/* What a method must do with the taps outside the image. It matters only if a weight is infinite or
 * NaN, because multiplying that by zero gives NaN. */
typedef enum {
    TL_PADDING_EITHER,     /* the weights are finite */
    TL_PADDING_MULTIPLIED, /* the padding is zeros */
    TL_PADDING_SKIPPED,    /* a transposed convolution has no such terms */
} tl_padding_rule;

typedef struct tl_conv_shape {
    tl_isa isa;
    tl_dtype dtype;
    bool transient; /* the weights are packed for one call, so packing must be quick */
    size_t inputs, outputs, groups;
    tl_window window; /* a size may be zero, and the padding negative */
    tl_padding_rule padding;
    const tl_gemm_config *gemm; /* of indirect GEMM, for the methods that use it */
} tl_conv_shape;

typedef struct tl_conv_pass {
    tl_conv_shape shape;
    const void *weights;
    tl_tensor x; /* has contiguous channels */
    tl_tensor y; /* the same, with evenly spaced pixels, as the residual has */
    tl_epilogue epilogue;
    const void *zeros; /* a pixel of padding, or a window's row of them if taps are joined */
    tl_thread_scratch scratch;
} tl_conv_pass;

typedef struct tl_conv_method {
    /* NULL for a method that does no GEMM. */
    const tl_gemm_config *(*select_gemm)(tl_cpu cpu, const tl_conv_shape *shape);
    size_t (*weight_bytes)(const tl_conv_shape *shape);
    /* `packed` is zeroed. */
    tl_status (*pack)(tl_context *ctx, const tl_conv_shape *shape, const tl_filters *filters,
                      void *packed);
    /* The reverse, for a layer's gradient: writes the weight of `filters`, which is f32. */
    tl_status (*unpack)(tl_context *ctx, const tl_conv_shape *shape, const tl_filters *filters,
                        void *packed);
    /* For each thread. It does not depend on the image. */
    size_t (*scratch_bytes)(const tl_conv_shape *shape); /* NULL for none */
    void (*run)(tl_context *ctx, const tl_conv_pass *pass);
    bool takes_uneven_pixels; /* in `y`, where there is no residual */
} tl_conv_method;

extern const tl_conv_method tl_conv_igemm, tl_conv_depthwise, tl_conv_grouped, tl_conv_winograd;

const tl_gemm_config *tl_igemm_select(tl_cpu cpu, const tl_conv_shape *shape);
tl_status tl_igemm_unpack(tl_context *ctx, const tl_conv_shape *shape, const tl_filters *filters,
                          void *packed);
bool tl_grouped_suits(const tl_conv_shape *shape);
bool tl_winograd_suits(const tl_conv_shape *shape);
/* For finite weights of such a shape. `filter` is room for one filter. */
bool tl_winograd_suits_weights(const tl_conv_shape *shape, const tl_filters *filters,
                               float *filter);

/* The parts into which threads divide the packing of this many panels. Each has a staging buffer,
 * and several panels, so that the buffers stay small beside the layer on many threads. */
static inline size_t tl_packing_parts(const tl_context *ctx, size_t panels) {
    enum { MIN_PANELS_PER_PART = 4 };
    return tl_min_size(ctx->threads, tl_divide_up(panels, MIN_PANELS_PER_PART));
}

/* Runs indirect GEMM on up to TL_MC consecutive pixels. The pass's weights start with that
 * method's. The block's columns are output channels, from a multiple of `nr`. */
void tl_igemm_block(const tl_conv_pass *pass, tl_block block, void *scratch);

/* Whether an output channel's weights at a tap, counted row by row, are all finite. */
typedef bool tl_finite_tap_fn(const tl_conv_pass *pass, size_t output, size_t tap);

/* After a pass that skipped the padding, writes the NaNs that TL_PADDING_MULTIPLIED calls for. */
void tl_multiply_skipped_taps(tl_context *ctx, const tl_conv_pass *pass,
                              tl_finite_tap_fn *is_finite);

/* With few channels, the taps of a window's row are read as one contiguous run. `x` must then have
 * no gaps between its pixels. */
static inline bool tl_conv_joins_taps(const tl_conv_shape *shape) {
    enum { MAX_CHANNELS = 16 };
    return shape->groups == 1 && shape->inputs <= MAX_CHANNELS && shape->window.dilation[1] == 1 &&
           shape->window.size[1] > 1 && shape->padding != TL_PADDING_SKIPPED;
}

/* The stride between the pixels of an image whose channels are contiguous and whose pixels are
 * evenly spaced, which makes it a matrix. Returns false for any other image. */
bool tl_pixel_stride(const tl_tensor *image, int64_t *stride);

/* Whether the pass is a 1x1 convolution on such an `x`, and so a plain GEMM. */
bool tl_is_pointwise(const tl_conv_pass *pass, int64_t *x_pixel);

#endif
