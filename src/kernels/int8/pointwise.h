/* Elementwise and pooling kernels on quantised values. Each has the bits of ONNX's definition,
 * taken one f32 operation at a time. */
#ifndef TL_KERNELS_INT8_POINTWISE_H
#define TL_KERNELS_INT8_POINTWISE_H

#include "kernels/conv/span.h"
#include "kernels/int8/rounding.h"

/* The parameters of the elementwise kernels on bytes. */
typedef struct tl_int8_map {
    tl_affine inputs[2];
    float scale; /* of the result */
    tl_rounding rounding;
} tl_int8_map;

typedef struct tl_int8_kernels {
    /* From f32 to bytes, from bytes to f32, and from the bytes of one or two inputs to bytes. */
    tl_map_kernel *quantize, *dequantize, *requantize, *add, *multiply;
    /* On four f32 operands: the result, the input, its scales and its zero points. The parameters
     * of the first are the least and the greatest value, as two floats. */
    tl_map_kernel *quantize_each, *dequantize_each;
    /* Widens the least and the greatest value in `range` to include `x`. NaN is ignored. */
    void (*widen_range)(const float *x, size_t count, float range[2]);
    /* Makes `count` pixels of three bytes, from three planes of `count`. */
    void (*join_planes)(const char *from, size_t count, char *to);
    void (*max_pool)(const tl_span *span, uint8_t flip);
} tl_int8_kernels;

TL_FAMILY_BY_ISA(tl_int8_kernels)

#endif
