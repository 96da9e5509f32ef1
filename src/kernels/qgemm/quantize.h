/* Quantising f32 weights to int8, Q8 or Q4. Every instruction set gives the same values. */
#ifndef TL_KERNELS_QGEMM_QUANTIZE_H
#define TL_KERNELS_QGEMM_QUANTIZE_H

#include "kernels/qgemm/layout.h"

#include <string.h>

enum { TL_Q4_MIN = -8, TL_Q4_MAX = 7 };

/* Compared as integers, infinity and NaN are above all other magnitudes. */
static inline __attribute__((always_inline)) float tl_largest_magnitude(const float *x,
                                                                        size_t count) {
    int32_t largest = 0;
#pragma GCC unroll 4
    for (size_t i = 0; i < count; i++) {
        int32_t bits;
        memcpy(&bits, x + i, sizeof bits);
        bits &= INT32_MAX;
        largest = bits > largest ? bits : largest;
    }
    float magnitude;
    memcpy(&magnitude, &largest, sizeof magnitude);
    return magnitude;
}

typedef struct tl_quantizers {
    float (*largest_magnitude)(const float *x, size_t count);
    /* Sets the values of a zeroed group from TL_GROUP_ELEMENTS weights, which are below
     * tl_quantized_limit. int8 takes `output_scale`, and the other formats set the first scale. */
    void (*quantize)(tl_weight_format format, const float *x, float output_scale,
                     tl_quant_group *group);
} tl_quantizers;

TL_FAMILY_BY_ISA(tl_quantizers)

#endif
