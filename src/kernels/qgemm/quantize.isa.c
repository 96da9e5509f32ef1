/* Quantising weights. The loops over a group have no branch, so the compiler vectorises them. */
#include "kernels/qgemm/quantize.h"

#include "kernels/simd/unroll.h"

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

/* The butterflies between `count` vectors, nearest first. */
TL_INLINE void butterflies(vreal *v, size_t count) {
    TL_UNROLL
    for (size_t half = 1; half < count; half *= 2) {
        EACH(i, count) {
            if ((i & half) == 0) {
                const vreal first = v[i], second = v[i + half];
                v[i] = first + second;
                v[i + half] = first - second;
            }
        }
    }
}

/* The butterflies within each group of `size` terms, after scaling them. */
static void rotate_groups(const float *x, size_t size, float scale, float *to) {
    enum { VECTORS = TL_GROUP_ELEMENTS / LANES };
    for (size_t start = 0; start < size; start += TL_GROUP_ELEMENTS) {
        vreal v[VECTORS];
        EACH(i, VECTORS) {
            v[i] = v_load(x + start + i * LANES) * scale;
            TL_UNROLL
            for (size_t half = 1; half < LANES; half *= 2) {
                const vint is_second = (v_lane_numbers() & (integer)half) != 0;
                v[i] = v_fma(v[i], __builtin_convertvector(is_second | 1, vreal),
                             v_exchange(v[i], half));
            }
        }
        butterflies(v, VECTORS);
        EACH(i, VECTORS) {
            v_store(to + start + i * LANES, v[i]);
        }
    }
}

/* Rotates `groups` groups as one, if they are among the powers of two of `count`. */
TL_INLINE void rotate_block(const float *x, size_t count, size_t groups, float *to) {
    const size_t size = groups * TL_GROUP_ELEMENTS, start = count & -(2 * size);
    if ((count & size) == 0) {
        return;
    }
    rotate_groups(x + start, size, (float)(1 / __builtin_sqrt((double)size)), to + start);
    for (size_t at = start; groups > 1 && at < start + TL_GROUP_ELEMENTS; at += LANES) {
        vreal v[TL_INT8_GROUP / TL_GROUP_ELEMENTS];
        EACH(i, groups) {
            v[i] = v_load(to + at + i * TL_GROUP_ELEMENTS);
        }
        butterflies(v, groups);
        EACH(i, groups) {
            v_store(to + at + i * TL_GROUP_ELEMENTS, v[i]);
        }
    }
}

static void rotate(const float *x, size_t count, float *to) {
    rotate_block(x, count, 8, to);
    rotate_block(x, count, 4, to);
    rotate_block(x, count, 2, to);
    rotate_block(x, count, 1, to);
}

TL_DEFINE_BY_ISA(tl_quantizers) = {
    .largest_magnitude = largest_magnitude, .quantize = quantize, .rotate = rotate};
