/* The SIMD primitives for AVX-512. Only vector.h includes this, and it documents them. */
#ifndef TL_KERNELS_SIMD_AVX512_H
#define TL_KERNELS_SIMD_AVX512_H

#include "kernels/simd/x86.h"

#if TL_WIDTH == 64
#define AVX(name) _mm512_##name##_pd
#define COMPARE _mm512_cmp_pd_mask
#else
#define AVX(name) _mm512_##name##_ps
#define COMPARE _mm512_cmp_ps_mask
#endif
#define ROUND(x, mode) AVX(roundscale)(x, ((mode) | _MM_FROUND_NO_EXC))

TL_INLINE vreal v_splat(real x) {
    return AVX(set1)(x);
}

TL_INLINE vreal v_fma(vreal a, vreal b, vreal c) {
    return AVX(fmadd)(a, b, c);
}

TL_INLINE vreal v_select(vint mask, vreal a, vreal b) {
    return (vreal)((mask & (vint)a) | (~mask & (vint)b));
}

TL_INLINE vreal v_select_less(vreal x, vreal y, vreal a, vreal b) {
    return AVX(mask_blend)(COMPARE(x, y, _CMP_LT_OQ), b, a);
}

TL_INLINE vreal v_min(vreal a, vreal b) {
    return AVX(min)(a, b);
}

TL_INLINE vreal v_max(vreal a, vreal b) {
    return AVX(max)(a, b);
}

TL_INLINE vreal v_sqrt(vreal x) {
    return AVX(sqrt)(x);
}

TL_INLINE vreal v_round(vreal x) {
    return ROUND(x, _MM_FROUND_TO_NEAREST_INT);
}

TL_INLINE vreal v_floor(vreal x) {
    return ROUND(x, _MM_FROUND_TO_NEG_INF);
}

TL_INLINE vreal v_ceil(vreal x) {
    return ROUND(x, _MM_FROUND_TO_POS_INF);
}

TL_INLINE bool v_any(vint mask) {
    return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask) != 0;
}

TL_INLINE vreal v_load_part(const void *from, size_t count) {
    return AVX(maskz_loadu)((1U << count) - 1, from);
}

TL_INLINE void v_store_part(void *to, vreal v, size_t count) {
    AVX(mask_storeu)(to, (1U << count) - 1, v);
}

TL_INLINE vreal v_gather_quads(const char *from, const size_t *offsets) {
    __m512 quads = _mm512_broadcast_f32x4(_mm_loadu_ps((const float *)(from + offsets[0])));
    quads = _mm512_insertf32x4(quads, _mm_loadu_ps((const float *)(from + offsets[1])), 1);
    quads = _mm512_insertf32x4(quads, _mm_loadu_ps((const float *)(from + offsets[2])), 2);
    return (vreal)_mm512_insertf32x4(quads, _mm_loadu_ps((const float *)(from + offsets[3])), 3);
}

TL_INLINE vreal v_repeat_quad(const float *from, size_t count) {
    __m128 quad = count == 4 ? _mm_loadu_ps(from)
                             : _mm_maskload_ps(from, _mm_cmpgt_epi32(_mm_set1_epi32((int)count),
                                                                     _mm_setr_epi32(0, 1, 2, 3)));
    return (vreal)_mm512_broadcast_f32x4(quad);
}

/* Interleaving the first half of the rows with the second, log2(LANES) times, transposes them. */
TL_INLINE void v_transpose(vreal rows[LANES]) {
    const vint front = (v_lane_numbers() >> 1) + (v_lane_numbers() & 1) * (integer)LANES;
    const vint back = front + (integer)(LANES / 2);
    TL_UNROLL
    for (size_t span = 1; span < LANES; span *= 2) {
        vreal mixed[LANES];
        TL_UNROLL
        for (size_t i = 0; i < LANES / 2; i++) {
            mixed[2 * i] = AVX(permutex2var)(rows[i], (__m512i)front, rows[i + LANES / 2]);
            mixed[2 * i + 1] = AVX(permutex2var)(rows[i], (__m512i)back, rows[i + LANES / 2]);
        }
        TL_UNROLL
        for (size_t i = 0; i < LANES; i++) {
            rows[i] = mixed[i];
        }
    }
}

#undef AVX
#undef COMPARE
#undef ROUND

#endif
