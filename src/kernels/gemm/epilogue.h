/* The epilogue that a layer fuses into its kernel: bias, residual and activation. */
#ifndef TL_KERNELS_GEMM_EPILOGUE_H
#define TL_KERNELS_GEMM_EPILOGUE_H

#include "kernels/pointwise/activation.h"

/* Applied in this order. A row of the result is one position, with an element for each output
 * channel. A zeroed struct does nothing. */
typedef struct tl_epilogue {
    const void *bias;     /* one row, or NULL */
    const void *residual; /* may be NULL */
    int64_t residual_row_stride;
    bool clamps; /* ReLU or ReLU6: to between 0 and `ceiling`, while the sums are still in registers
                  */
    float ceiling;
    tl_map_kernel *activate;
    double slope;
} tl_epilogue;

static inline tl_epilogue tl_epilogue_for(tl_isa isa, tl_dtype dtype, tl_activation activation,
                                          double slope) {
    return (tl_epilogue){
        .clamps = activation == TL_ACTIVATION_RELU || activation == TL_ACTIVATION_RELU6,
        .ceiling = activation == TL_ACTIVATION_RELU6 ? 6 : __builtin_inff(),
        .activate = tl_activation_kernels_for(isa, dtype)->activate[activation],
        .slope = slope,
    };
}

/* Applies an activation that is not a clamp, in place on `rows` rows of `count` elements. */
static inline void tl_activate(const tl_epilogue *epilogue, size_t rows, size_t count, void *x,
                               int64_t row_stride, size_t element_size) {
    size_t rows_per_call = row_stride == (int64_t)count ? rows : 1;
    for (size_t row = 0; epilogue->activate != NULL && row < rows; row += rows_per_call) {
        void *run = (char *)x + (int64_t)row * row_stride * (int64_t)element_size;
        epilogue->activate(rows_per_call * count, (void *[]){run, run}, &epilogue->slope, 0);
    }
}

/* The epilogue of the part of a result that starts at this row and column. */
static inline tl_epilogue tl_epilogue_at(tl_epilogue whole, size_t row, size_t column,
                                         size_t element_size) {
    if (whole.bias != NULL) {
        whole.bias = (const char *)whole.bias + column * element_size;
    }
    if (whole.residual != NULL) {
        int64_t offset = (int64_t)row * whole.residual_row_stride + (int64_t)column;
        whole.residual = (const char *)whole.residual + offset * (int64_t)element_size;
    }
    return whole;
}

#endif
