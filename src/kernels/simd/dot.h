/* Integer dot products, for quantised GEMM on 32-bit lanes. Every result is exact. */
#ifndef TL_KERNELS_SIMD_DOT_H
#define TL_KERNELS_SIMD_DOT_H

#include "kernels/simd/vector.h"

/* The parts of <immintrin.h> that x86.h leaves out. The second needs the first. */
#if TL_TARGET_ISA == TL_ISA_AVX512 && !defined(__clang__) && __GNUC__ == 12
/* clang-format off */
#include <avx512vlintrin.h>
#include <avx512bwintrin.h>
/* clang-format on */
#endif

typedef int16_t vshort __attribute__((vector_size(TL_VECTOR_BYTES)));

/* Keeps an accumulator in its register. gcc would otherwise reassociate a chain of integer sums
 * into a tree, which needs more registers than there are. */
#if defined(__clang__) || TL_TARGET_ISA == TL_ISA_PORTABLE
#define V_OPAQUE(vector) ((void)0)
#elif TL_TARGET_ISA == TL_ISA_NEON
#define V_OPAQUE(vector) __asm__("" : "+w"(vector))
#else
#define V_OPAQUE(vector) __asm__("" : "+v"(vector))
#endif

/* The four bytes at `from`, in every lane. */
TL_INLINE vint v_broadcast_lane(const void *from) {
    int32_t bytes;
    memcpy(&bytes, from, sizeof bytes);
    return (vint){0} + bytes;
}

/* Each instruction set supplies:
 *   v_load_i8_as_i16(from)   2 * LANES signed bytes, sign-extended
 *   v_narrow_i16(a, b)       the lanes of `a` and then of `b`, which fit, as 16-bit integers
 *   v_dot_i16(a, b)          in each lane, the sum of two products of 16-bit integers
 *   v_dot_u4(u, s)           in each 16 bits, the sum of two products of a byte of `u`, which is
 *                            below 16, and a signed byte of `s`
 * and, for a CPU that has DOT_FEATURE:
 *   v_dot_i8(sums, w, s)     `sums` plus, in each lane, four products of bytes. `s` is signed, and
 *                            `w` is unsigned on x86-64 and signed on AArch64.
 * The last is assembly, so that it can be inlined into code that is compiled without the feature.
 */
#if TL_TARGET_ISA == TL_ISA_AVX512

#define DOT_FEATURE TL_FEATURE_AVX512_VNNI
#define DOT_INSTRUCTION(sums, w, s) __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(w), "v"(s))

TL_INLINE vshort v_load_i8_as_i16(const void *from) {
    return (vshort)_mm512_cvtepi8_epi16(_mm256_loadu_si256(from));
}

TL_INLINE vshort v_narrow_i16(vint a, vint b) {
    const vshort even = {0,  2,  4,  6,  8,  10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30,
                         32, 34, 36, 38, 40, 42, 44, 46, 48, 50, 52, 54, 56, 58, 60, 62};
    return (vshort)_mm512_permutex2var_epi16((__m512i)a, (__m512i)even, (__m512i)b);
}

TL_INLINE vint v_dot_i16(vshort a, vshort b) {
    return (vint)_mm512_madd_epi16((__m512i)a, (__m512i)b);
}

TL_INLINE vshort v_dot_u4(vint u, vint s) {
    return (vshort)_mm512_maddubs_epi16((__m512i)u, (__m512i)s);
}

#elif TL_TARGET_ISA == TL_ISA_AVX2

/* Older toolchains cannot assemble AVX-VNNI. */
#if __GNUC__ >= 11 || __clang_major__ >= 12
#define DOT_FEATURE TL_FEATURE_AVX_VNNI
#define DOT_INSTRUCTION(sums, w, s) \
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(w), "x"(s))
#endif

TL_INLINE vshort v_load_i8_as_i16(const void *from) {
    return (vshort)_mm256_cvtepi8_epi16(_mm_loadu_si128(from));
}

TL_INLINE vshort v_narrow_i16(vint a, vint b) {
    return (vshort)_mm256_permute4x64_epi64(_mm256_packs_epi32((__m256i)a, (__m256i)b), 0xD8);
}

TL_INLINE vint v_dot_i16(vshort a, vshort b) {
    return (vint)_mm256_madd_epi16((__m256i)a, (__m256i)b);
}

TL_INLINE vshort v_dot_u4(vint u, vint s) {
    return (vshort)_mm256_maddubs_epi16((__m256i)u, (__m256i)s);
}

#elif TL_TARGET_ISA == TL_ISA_NEON

#define DOT_FEATURE TL_FEATURE_NEON_DOT
/* `sdot sums.4s, w.16b, s.16b`, encoded by hand from the registers' numbers, because no directive
 * that enables it works with both GNU as and clang's assembler. */
__asm__(".irp n, "
        "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
        ".set .Ltl_v\\n, \\n\n"
        ".endr");
#define DOT_INSTRUCTION(sums, w, s)                                         \
    __asm__(".inst 0x4E809400 | .Ltl_%0 | (.Ltl_%1 << 5) | (.Ltl_%2 << 16)" \
            : "+w"(sums)                                                    \
            : "w"(w), "w"(s))

TL_INLINE vshort v_load_i8_as_i16(const void *from) {
    return (vshort)vmovl_s8(vld1_s8(from));
}

TL_INLINE vshort v_narrow_i16(vint a, vint b) {
    return (vshort)vuzp1q_s16((int16x8_t)a, (int16x8_t)b);
}

TL_INLINE vint v_dot_i16(vshort a, vshort b) {
    int16x8_t x = (int16x8_t)a, y = (int16x8_t)b;
    return (vint)vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y));
}

TL_INLINE vshort v_dot_u4(vint u, vint s) {
    int8x16_t x = (int8x16_t)u, y = (int8x16_t)s;
    return (vshort)vpaddq_s16(vmull_s8(vget_low_s8(x), vget_low_s8(y)), vmull_high_s8(x, y));
}

#else

typedef uint16_t vushort __attribute__((vector_size(TL_VECTOR_BYTES)));

TL_INLINE vshort v_load_i8_as_i16(const void *from) {
    int8_t bytes __attribute__((vector_size(TL_VECTOR_BYTES / 2)));
    memcpy(&bytes, from, sizeof bytes);
    return __builtin_convertvector(bytes, vshort);
}

TL_INLINE vshort v_narrow_i16(vint a, vint b) {
    vshort narrow = {0};
    for (size_t lane = 0; lane < LANES; lane++) {
        narrow[lane] = (int16_t)a[lane];
        narrow[LANES + lane] = (int16_t)b[lane];
    }
    return narrow;
}

TL_INLINE vint v_dot_i16(vshort a, vshort b) {
    vint low_a = (vint)((vuint)a << 16) >> 16, low_b = (vint)((vuint)b << 16) >> 16;
    return low_a * low_b + ((vint)a >> 16) * ((vint)b >> 16);
}

TL_INLINE vshort v_dot_u4(vint u, vint s) {
    vshort low_s = (vshort)((vushort)s << 8) >> 8;
    return ((vshort)u & 0xFF) * low_s + ((vshort)u >> 8) * ((vshort)s >> 8);
}

#endif

/* A test build for a CPU without the feature defines TL_EMULATED_DOT. */
TL_INLINE vint v_dot_i8(vint sums, vint w, vint s) {
#if defined(TL_EMULATED_DOT)
    TL_EMULATED_DOT(sums, w, s);
#elif defined(DOT_FEATURE)
    DOT_INSTRUCTION(sums, w, s);
#else
    (void)w, (void)s; /* no config calls it */
#endif
    return sums;
}

#endif
