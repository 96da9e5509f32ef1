/* Vectors of bytes, and rounding four vectors of floats to one of them. */
#ifndef TL_KERNELS_INT8_BYTES_H
#define TL_KERNELS_INT8_BYTES_H

#include "kernels/int8/rounding.h"
#include "kernels/simd/dot.h"
#include "kernels/simd/unroll.h"
#include "kernels/simd/widen.h"

typedef uint8_t vbytes __attribute__((vector_size(TL_VECTOR_BYTES)));

/* x86 packs and unpacks within each 128 bits. These orders of 32-bit lanes make up for that. */
#if TL_TARGET_ISA == TL_ISA_AVX512
typedef __m512i x86_vector;
#define X86(name, a, b) _mm512_##name((x86_vector)(a), (x86_vector)(b))
#define AFTER_PACKING(v) \
    X86(permutexvar_epi32, ((vint){0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15}), v)
#define BEFORE_UNPACKING AFTER_PACKING
#elif TL_TARGET_ISA == TL_ISA_AVX2
typedef __m256i x86_vector;
#define X86(name, a, b) _mm256_##name((x86_vector)(a), (x86_vector)(b))
#define AFTER_PACKING(v) X86(permutevar8x32_epi32, v, ((vint){0, 4, 1, 5, 2, 6, 3, 7}))
#define BEFORE_UNPACKING(v) X86(permutevar8x32_epi32, v, ((vint){0, 2, 4, 6, 1, 3, 5, 7}))
#endif

/* The lanes of four vectors, which are from 0 to 255. */
TL_INLINE vbytes v_narrow_u8(const vint v[4]) {
#if defined(X86)
    return (vbytes)AFTER_PACKING(
        X86(packus_epi16, X86(packs_epi32, v[0], v[1]), X86(packs_epi32, v[2], v[3])));
#elif TL_TARGET_ISA == TL_ISA_NEON
    return (vbytes)vuzp1q_u8((uint8x16_t)v_narrow_i16(v[0], v[1]),
                             (uint8x16_t)v_narrow_i16(v[2], v[3]));
#else
    vbytes narrow = {0};
    for (size_t i = 0; i < sizeof narrow; i++) {
        narrow[i] = (uint8_t)v[i / LANES][i % LANES];
    }
    return narrow;
#endif
}

/* Transposes four vectors of bytes in place: lane i of the result has byte i of each. */
TL_INLINE void v_interleave_u8(vbytes v[4]) {
#if defined(X86)
    x86_vector pairs[2][2];
    EACH(i, 2) {
        const x86_vector first = BEFORE_UNPACKING(v[2 * i]);
        const x86_vector second = BEFORE_UNPACKING(v[2 * i + 1]);
        pairs[0][i] = X86(unpacklo_epi8, first, second);
        pairs[1][i] = X86(unpackhi_epi8, first, second);
    }
    EACH(i, 2) {
        v[2 * i] = (vbytes)X86(unpacklo_epi16, pairs[i][0], pairs[i][1]);
        v[2 * i + 1] = (vbytes)X86(unpackhi_epi16, pairs[i][0], pairs[i][1]);
    }
#else
    uint8_t lanes[sizeof *v][4];
    for (size_t i = 0; i < sizeof *v; i++) {
        EACH(j, 4) {
            lanes[i][j] = v[j][i];
        }
    }
    memcpy(v, lanes, sizeof lanes);
#endif
}

TL_INLINE vbytes v_max_u8(vbytes a, vbytes b) {
#if defined(X86)
    return (vbytes)X86(max_epu8, a, b);
#else
    const vbytes is_a = (vbytes)(a > b);
    return (is_a & a) | (~is_a & b);
#endif
}

/* A whole vector if `count` is as many bytes or more. Otherwise the rest is zero, or not stored. */
TL_INLINE vbytes v_load_bytes(const void *from, size_t count) {
    if (count >= sizeof(vbytes)) {
        return (vbytes)v_load(from);
    }
#if TL_TARGET_ISA == TL_ISA_AVX512
    return (vbytes)_mm512_maskz_loadu_epi8(((uint64_t)1 << count) - 1, from);
#else
    vbytes part = {0};
    memcpy(&part, from, count);
    return part;
#endif
}

TL_INLINE void v_store_bytes(void *to, vbytes v, size_t count) {
#if TL_TARGET_ISA == TL_ISA_AVX512
    _mm512_mask_storeu_epi8(to, count < sizeof v ? ((uint64_t)1 << count) - 1 : UINT64_MAX,
                            (x86_vector)v);
#else
    if (count >= sizeof v) {
        v_store(to, (vreal)v);
    } else if (count == sizeof v / 2) {
        memcpy(to, &v, sizeof v / 2);
    } else {
        const vbytes part = v;
        memcpy(to, &part, count);
    }
#endif
}

/* Adding this to a small float rounds it to an integer, which is then in the low bits. */
#define ROUNDER 0x1.8p23F
enum { ROUNDER_BITS = 0x4B400000 };

/* Rounds up to four vectors of quotients. The bytes past them are of no use. */
TL_INLINE vbytes v_round_to_bytes(const vreal *quotients, size_t vectors, tl_rounding rounding) {
    vint rounded[4];
    EACH(v, 4) {
        const vreal x = quotients[v < vectors ? v : vectors - 1];
        const vreal clamped = v_min(v_max(x, v_splat(rounding.low)), v_splat(rounding.high));
        rounded[v] = (vint)(clamped + ROUNDER) + (rounding.zero_point - ROUNDER_BITS);
    }
    return v_narrow_u8(rounded) ^ rounding.flip;
}

TL_INLINE vreal v_to_real(vint x) {
    return __builtin_convertvector(x, vreal);
}

#endif
