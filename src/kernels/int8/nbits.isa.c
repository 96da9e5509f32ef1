/* Dequantising weights of a few bits, to memory or in the registers of a GEMV. */
#include "kernels/int8/nbits.h"

#include "kernels/int8/bytes.h"
#include "kernels/prefetch.h"

enum { ROWS = TL_NBITS_ROWS, CHAINS = 16, VECTORS = CHAINS / LANES };

/* The next LANES weights. */
TL_INLINE vreal load_weights(const uint8_t *from, size_t bits, float scale, float zero_point) {
    const vint starts = v_lane_numbers() * (integer)bits;
#if TL_TARGET_ISA == TL_ISA_AVX512
    if (bits == 4) { /* a vector is a table of the block's 16 weights */
        const vint words = (vint)X86(permutexvar_epi32, starts >> 5,
                                     _mm512_castsi128_si512(_mm_loadl_epi64((const void *)from)));
        return (vreal)X86(permutexvar_epi32, (vuint)words >> (vuint)(starts & 31),
                          (v_to_real(v_lane_numbers()) - zero_point) * scale);
    }
#endif
    vint values;
    if (bits == 8) {
        values = v_extend_u8(from);
    } else {
        uint32_t word = 0;
        memcpy(&word, from, LANES * bits / 8);
        values = (vint)(((vuint){0} + word) >> (vuint)starts) & ((1 << bits) - 1);
    }
    return (v_to_real(values) - zero_point) * scale;
}

/* Stores the weights, or if `to` is NULL multiplies them by `x`. */
TL_INLINE void decode(const tl_nbits_rows *given, size_t bits, float *const *to, const float *x,
                      float *sums) {
    const tl_nbits_rows rows = *given;
    const size_t row_bytes = rows.blocks * rows.block_size * bits / 8;
    vreal chains[ROWS][VECTORS] = {{{0}}};
    for (size_t block = 0, at = 0; block < rows.blocks; block++) {
        float scales[ROWS], zero_points[ROWS];
        EACH(i, ROWS) {
            scales[i] = rows.scales[i][block];
            zero_points[i] = rows.zero_points[i][block];
        }
        const size_t end = at + rows.block_size;
        do {
            /* The next rows, which follow these. */
            tl_prefetch((uintptr_t)rows.values[0] + ROWS * (row_bytes + at * bits / 8));
            EACH(v, VECTORS) {
                EACH(i, ROWS) {
                    const uint8_t *from = rows.values[i] + (at + v * LANES) * bits / 8;
                    const vreal weights = load_weights(from, bits, scales[i], zero_points[i]);
                    if (to != NULL) {
                        v_store(to[i] + at + v * LANES, weights);
                    } else {
                        chains[i][v] = v_fma(v_load(x + at + v * LANES), weights, chains[i][v]);
                    }
                }
            }
            at += CHAINS;
        } while (at < end);
    }
    TL_UNROLL
    for (size_t i = 0; to == NULL && i < ROWS; i++) {
        for (size_t half = VECTORS / 2; half > 0; half /= 2) {
            EACH(v, half) {
                chains[i][v] += chains[i][v + half];
            }
        }
        sums[i] = v_sum(chains[i][0]);
    }
}

TL_INLINE void decode_any(const tl_nbits_rows *rows, float *const *to, const float *x,
                          float *sums) {
    if (rows->bits == 4) {
        decode(rows, 4, to, x, sums);
    } else if (rows->bits == 8) {
        decode(rows, 8, to, x, sums);
    } else {
        decode(rows, 2, to, x, sums);
    }
}

static void dequantize(const tl_nbits_rows *rows, float *const to[ROWS]) {
    float *const starts[ROWS] = {to[0], to[1], to[2], to[3]};
    decode_any(rows, starts, NULL, NULL);
}

static void dot(const tl_nbits_rows *rows, const float *x, float sums[ROWS]) {
    decode_any(rows, NULL, x, sums);
}

TL_DEFINE_BY_ISA(tl_nbits_kernels) = {.dequantize = dequantize, .dot = dot};
