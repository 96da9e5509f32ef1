/* Quantising f32 weights to int8, Q8 or Q4, and rotating them first. Every instruction set gives
 * the same values. */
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
    /* An orthonormal Walsh-Hadamard transform, which is its own inverse. `count` is a multiple of
     * TL_GROUP_ELEMENTS up to TL_INT8_GROUP, and is split into powers of two, largest first. `to`
     * may be `x`. */
    void (*rotate)(const float *x, size_t count, float *to);
} tl_quantizers;

TL_FAMILY_BY_ISA(tl_quantizers)

/* Up to TL_INT8_GROUP of a row's `k` terms from `start`, as the config quantises them: padded with
 * zeros to whole groups, and rotated if its format is. They are in the row or in `buffer`. */
static inline const float *tl_terms_to_quantize(const tl_gemm_config *config, const float *row,
                                                size_t k, size_t start,
                                                float buffer[TL_INT8_GROUP]) {
    const size_t used = tl_min_size(TL_INT8_GROUP, k - start);
    const size_t count = tl_round_up(used, TL_GROUP_ELEMENTS);
    const float *terms = row + start;
    if (used != count) {
        terms = memcpy(memset(buffer, 0, count * sizeof *row), terms, used * sizeof *row);
    }
    if (config->weights == TL_WEIGHTS_INT8_ROTATED) {
        tl_quantizers_for(config->isa)->rotate(terms, count, buffer);
        return buffer;
    }
    return terms;
}

#endif
