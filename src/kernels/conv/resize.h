/* Kernels that resample an image with a separable filter: down each column, then along each row. */
#ifndef TL_KERNELS_CONV_RESIZE_H
#define TL_KERNELS_CONV_RESIZE_H

#include "kernels/family.h"

/* One output position is a weighted sum of `count` consecutive inputs. */
typedef struct tl_taps {
    size_t first, count;
    const void *weights; /* of the image's dtype */
} tl_taps;

static inline void tl_set_weight(tl_dtype dtype, void *weights, size_t tap, double weight) {
    if (dtype == TL_F64) {
        ((double *)weights)[tap] = weight;
    } else {
        ((float *)weights)[tap] = (float)weight;
    }
}

/* Up to TL_RESIZE_ROWS output rows of a contiguous [height, width, channels] image. */
typedef struct tl_resize_band {
    const void *x;
    void *y;
    size_t rows, channels, x_width, y_width;
    const tl_taps *vertical, *horizontal; /* for each of these rows, and for each output column */
    void *scratch;                        /* tl_resize_scratch elements */
} tl_resize_band;

enum { TL_RESIZE_ROWS = 16 };

static inline size_t tl_resize_scratch(size_t x_width, size_t channels) {
    return channels > 1 ? x_width * channels
                        : tl_round_up(x_width, TL_RESIZE_ROWS) * TL_RESIZE_ROWS;
}

/* `count` columns of an f16 or bf16 image. Strides are in elements. */
typedef struct tl_half_columns {
    tl_dtype dtype;
    const uint16_t *x;
    size_t count;
    int64_t row_stride, step;
} tl_half_columns;

typedef struct tl_resize_kernels {
    void (*resample)(const tl_resize_band *band);
    /* The vertical pass alone, from f16 or bf16 to f32. Only the 32-bit tables have it. */
    void (*blend_halves)(const tl_half_columns *columns, const tl_taps *taps, float *y);
} tl_resize_kernels;

TL_FAMILY_BY_WIDTH(tl_resize_kernels)

#endif
