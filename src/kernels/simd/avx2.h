/* The SIMD primitives for AVX2 with FMA. Only vector.h includes this, and it documents them. */
#ifndef TL_KERNELS_SIMD_AVX2_H
#define TL_KERNELS_SIMD_AVX2_H

#include "kernels/simd/x86.h"

#if TL_WIDTH == 64
#define AVX(name) _mm256_##name##_pd
#else
#define AVX(name) _mm256_##name##_ps
#endif

TL_INLINE vreal v_splat(real x) {
    return AVX(set1)(x);
}

TL_INLINE vreal v_fma(vreal a, vreal b, vreal c) {
    return AVX(fmadd)(a, b, c);
}

TL_INLINE vreal v_select(vint mask, vreal a, vreal b) {
    return AVX(blendv)(b, a, (vreal)mask);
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
    return AVX(round)(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

TL_INLINE vreal v_floor(vreal x) {
    return AVX(floor)(x);
}

TL_INLINE vreal v_ceil(vreal x) {
    return AVX(ceil)(x);
}

TL_INLINE bool v_any(vint mask) {
    return AVX(movemask)((vreal)mask) != 0;
}

TL_INLINE vreal v_load_part(const void *from, size_t count) {
    return AVX(maskload)(from, (__m256i)v_first(count));
}

/* Up to three plain stores, because a masked store is microcoded on AMD. */
TL_INLINE void v_store_part(void *to, vreal v, size_t count) {
    char *bytes = to;
    size_t size = count * sizeof(real);
    if (size == sizeof v) {
        v_store(to, v);
        return;
    }
    __m128i rest = _mm256_castsi256_si128((__m256i)v);
    if (size & 16) {
        memcpy(bytes, &rest, 16);
        rest = _mm256_extracti128_si256((__m256i)v, 1);
        bytes += 16;
    }
    if (size & 8) {
        memcpy(bytes, &rest, 8);
        rest = _mm_unpackhi_epi64(rest, rest);
        bytes += 8;
    }
    if (size & 4) {
        memcpy(bytes, &rest, 4);
    }
}

TL_INLINE vreal v_gather_quads(const char *from, const size_t *offsets) {
    return (vreal)_mm256_loadu2_m128((const float *)(from + offsets[1]),
                                     (const float *)(from + offsets[0]));
}

TL_INLINE vreal v_repeat_quad(const float *from, size_t count) {
    if (count == 4) {
        return (vreal)_mm256_broadcast_ps((const void *)from);
    }
    __m128 quad = _mm_maskload_ps(from, _mm256_castsi256_si128((__m256i)v_first(count)));
    return (vreal)_mm256_set_m128(quad, quad);
}

TL_INLINE void v_transpose(vreal rows[LANES]) {
    /* Transpose within each 128-bit half, then exchange the halves. */
    vreal pairs[LANES];
    TL_UNROLL
    for (size_t i = 0; i < LANES; i += 2) {
        pairs[i] = AVX(unpacklo)(rows[i], rows[i + 1]);
        pairs[i + 1] = AVX(unpackhi)(rows[i], rows[i + 1]);
    }
#if TL_WIDTH == 64
    const vreal *halves = pairs;
#else
    vreal halves[LANES];
    TL_UNROLL
    for (size_t i = 0; i < LANES; i += 4) {
        halves[i] = _mm256_shuffle_ps(pairs[i], pairs[i + 2], 0x44);
        halves[i + 1] = _mm256_shuffle_ps(pairs[i], pairs[i + 2], 0xEE);
        halves[i + 2] = _mm256_shuffle_ps(pairs[i + 1], pairs[i + 3], 0x44);
        halves[i + 3] = _mm256_shuffle_ps(pairs[i + 1], pairs[i + 3], 0xEE);
    }
#endif
    TL_UNROLL
    for (size_t i = 0; i < LANES / 2; i++) {
        rows[i] = AVX(permute2f128)(halves[i], halves[i + LANES / 2], 0x20);
        rows[i + LANES / 2] = AVX(permute2f128)(halves[i], halves[i + LANES / 2], 0x31);
    }
}

#undef AVX

#endif
