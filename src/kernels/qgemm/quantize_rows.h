/* Quantising rows of A into the packed form of layout.h. Only qgemm.isa.c includes this. */
#ifndef TL_KERNELS_QGEMM_QUANTIZE_ROWS_H
#define TL_KERNELS_QGEMM_QUANTIZE_ROWS_H

#include "kernels/qgemm/quantize.h"
#include "kernels/simd/dot.h"
#include "kernels/simd/unroll.h"

enum { GROUP_VECTORS = TL_GROUP_ELEMENTS / LANES };

/* The integers of a group are its terms times `boost` and then `inverse`. */
typedef struct factors {
    float scale, boost, inverse;
} factors;

/* The scale is NaN if a term is not finite. The boost is exact, and keeps the inverse finite. */
TL_INLINE factors factors_of(const float *x, size_t count, float limit) {
    const float largest = tl_largest_magnitude(x, count), boost = largest < 0x1p-100F ? 0x1p64F : 1;
    return (factors){largest < __builtin_inff() ? largest / limit : __builtin_nanf(""), boost,
                     limit / (largest * boost)};
}

TL_INLINE uint32_t sum_of_lanes(vuint v) {
    TL_UNROLL
    for (size_t half = LANES / 2; half > 0; half /= 2) {
        v += (vuint)v_exchange((vreal)v, half);
    }
    return v[0];
}

/* A group's values summed in lanes, and the products of Winograd's row term, which may wrap. Each
 * has a second entry for the second halves of groups, where those have their own scale. */
typedef struct value_sums {
    vuint values[2], products[2];
} value_sums;

/* Quantises TL_GROUP_ELEMENTS terms, whose scale is positive. */
TL_INLINE void quantize_terms(size_t a_size, bool by_halves, const float *x, factors by, char *to,
                              value_sums *sums) {
    EACH(pair, GROUP_VECTORS / 2) {
        vint wide[2];
        EACH(v, 2) {
            const vreal terms = v_load(x + (2 * pair + v) * LANES);
            wide[v] = __builtin_convertvector(v_round(terms * by.boost * by.inverse), vint);
        }
        const vshort narrow = v_narrow_i16(wide[0], wide[1]);
        if (a_size == 1) {
            int8_t bytes __attribute__((vector_size(2 * LANES)));
            bytes = __builtin_convertvector(narrow, __typeof__(bytes));
            memcpy(to + pair * sizeof bytes, &bytes, sizeof bytes);
        } else {
            v_store(to + pair * sizeof narrow, (vreal)narrow);
        }
        const vint values = v_dot_i16(narrow, (vshort){0} + 1);
        const vint products = v_dot_i16(narrow, (vshort)v_exchange((vreal)narrow, 1));
        const vint is_second =
            by_halves ? v_lane_numbers() + (integer)(pair * LANES) >= TL_GROUP_HALF / 2 : (vint){0};
        EACH(half, 2) {
            sums->values[half] += (vuint)(values & (half ? is_second : ~is_second));
            sums->products[half] += (vuint)(products & (half ? is_second : ~is_second));
        }
    }
}

/* `count` is a multiple of TL_GROUP_ELEMENTS. A scale of zero or NaN gives zeros. */
TL_INLINE void quantize_group(const tl_quant_layout *layout, size_t a_size, bool by_halves,
                              const float *x, size_t count, factors by, char *to) {
    tl_quant_header header = {.scale = by.scale};
    char *values = to + sizeof header;
    value_sums sums = {0};
    if (header.scale > 0) {
        for (size_t start = 0; start < count; start += TL_GROUP_ELEMENTS) {
            quantize_terms(a_size, by_halves, x + start, by, values + start * a_size, &sums);
        }
    } else {
        memset(values, 0, count * a_size);
    }
    const size_t halves = by_halves ? 2 : 1;
    EACH(half, halves) {
        /* Each product is in two neighbouring lanes. */
        const vuint products = sums.products[half] & -((vuint)v_lane_numbers() & 1);
        header.corrections[half] =
            a_size == 1 ? -layout->zero_point * (int32_t)sum_of_lanes(sums.values[half])
                        : (int32_t)-sum_of_lanes(products);
    }
    if (layout->parameters == TL_SCALE_AND_OFFSET) {
        header.scaled_sum = header.scale * (float)(int32_t)sum_of_lanes(sums.values[0]);
    }
    *(tl_quant_header *)to = header;
}

/* The scales of several groups are found first, so that their latencies overlap. */
TL_INLINE void quantize_row(const tl_gemm_config *config, const tl_quant_layout *layout,
                            size_t a_size, bool by_halves, const float *x, size_t k, char *to) {
    const float limit = config->a_limit;
    for (size_t start = 0; start < k; start += TL_INT8_GROUP) {
        _Alignas(vreal) float buffer[TL_INT8_GROUP];
        factors by[TL_INT8_GROUP / TL_GROUP_ELEMENTS];
        const float *terms = tl_terms_to_quantize(config, x, k, start, buffer);
        const size_t count = tl_round_up(tl_min_size(TL_INT8_GROUP, k - start), TL_GROUP_ELEMENTS);
        if (layout->a_group == TL_INT8_GROUP) {
            quantize_group(layout, a_size, false, terms, count, factors_of(terms, count, limit),
                           to);
            to += sizeof(tl_quant_header) + count * a_size;
            continue;
        }
#pragma GCC unroll 1
        for (size_t i = 0; i < count / TL_GROUP_ELEMENTS; i++) {
            by[i] = factors_of(terms + i * TL_GROUP_ELEMENTS, TL_GROUP_ELEMENTS, limit);
        }
#pragma GCC unroll 1
        for (size_t i = 0; i < count / TL_GROUP_ELEMENTS; i++) {
            quantize_group(layout, a_size, by_halves, terms + i * TL_GROUP_ELEMENTS,
                           TL_GROUP_ELEMENTS, by[i], to);
            to += sizeof(tl_quant_header) + TL_GROUP_ELEMENTS * a_size;
        }
    }
}

static void pack_a(const tl_gemm_config *config, size_t m, size_t k, tl_gemm_matrix a,
                   void *packed) {
    const tl_quant_layout layout = tl_quantized_layout(config);
    for (size_t row = 0; row < m; row++) {
        const float *x = (const float *)a.data + (int64_t)row * a.row_stride;
        char *to = (char *)packed + row * tl_quant_row_bytes(layout, k);
        if (layout.parameters == TL_SCALE_PER_HALF) {
            quantize_row(config, &layout, layout.a_size, true, x, k, to);
        } else if (layout.a_size == 1) {
            quantize_row(config, &layout, 1, false, x, k, to);
        } else {
            quantize_row(config, &layout, 2, false, x, k, to);
        }
    }
}

#endif
