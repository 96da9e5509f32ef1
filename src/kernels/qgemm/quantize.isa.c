/* Quantising weights. The loops over a group have no branch, so the compiler vectorises them. */
#include "kernels/qgemm/quantize.h"

/* The first element of the largest magnitude, with its sign. */
static float extreme_of(const float x[TL_GROUP_ELEMENTS]) {
    const float largest = tl_largest_magnitude(x, TL_GROUP_ELEMENTS);
    int32_t first = TL_GROUP_ELEMENTS - 1;
#pragma GCC unroll 1
    for (int32_t i = 0; i < TL_GROUP_ELEMENTS; i++) {
        const int32_t found = __builtin_fabsf(x[i]) == largest ? i : TL_GROUP_ELEMENTS;
        first = found < first ? found : first;
    }
    return largest != 0 ? x[first] : 0;
}

/* To the nearest integer within ±127, with ties away from zero. Twice `x` fits in an int. */
static inline int8_t round_to_int8(float x) {
    const int32_t halves = (int32_t)(2 * x), rounded = halves - halves / 2;
    const int32_t capped = rounded < TL_INT8_MAX ? rounded : TL_INT8_MAX;
    return (int8_t)(capped > -TL_INT8_MAX ? capped : -TL_INT8_MAX);
}

/* Zero for a scale whose f16 is zero anyway. */
static float inverse_of(float scale) {
    return __builtin_fabsf(scale) >= 0x1p-100F ? 1 / scale : 0;
}

/* Q8 and Q4 round as GGUF's Q8_0 and Q4_0 do, so a model quantised here equals such a file. */
static void quantize(tl_weight_format format, const float *restrict x, float output_scale,
                     tl_quant_group *restrict group) {
    if (format == TL_WEIGHTS_Q4) {
        group->scales[0] = extreme_of(x) / TL_Q4_MIN;
        const float inverse = inverse_of(group->scales[0]);
        for (size_t i = 0; i < TL_GROUP_ELEMENTS; i++) {
            const int32_t value = (int32_t)(x[i] * inverse + 8.5F) + TL_Q4_MIN;
            group->values[i] = (int8_t)(value < TL_Q4_MAX ? value : TL_Q4_MAX);
        }
    } else if (format == TL_WEIGHTS_Q8) {
        group->scales[0] = tl_largest_magnitude(x, TL_GROUP_ELEMENTS) / TL_INT8_MAX;
        const float inverse = inverse_of(group->scales[0]);
        for (size_t i = 0; i < TL_GROUP_ELEMENTS; i++) {
            group->values[i] = round_to_int8(x[i] * inverse);
        }
    } else if (output_scale != 0) {
        for (size_t i = 0; i < TL_GROUP_ELEMENTS; i++) {
            group->values[i] = round_to_int8(x[i] / output_scale);
        }
    }
}

static float largest_magnitude(const float *x, size_t count) {
    return tl_largest_magnitude(x, count);
}

TL_DEFINE_BY_ISA(tl_quantizers) = {.largest_magnitude = largest_magnitude, .quantize = quantize};
