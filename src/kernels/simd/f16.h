/* Widening f16 to f32, which is exact. For 32-bit lanes. */
#ifndef TL_KERNELS_SIMD_F16_H
#define TL_KERNELS_SIMD_F16_H

#include "kernels/simd/vector.h"

/* Widens the f16 in the high half of each lane. A subnormal one is converted as an integer, so that
 * no arithmetic is done on a subnormal f32. */
TL_INLINE vreal v_widen_high_f16(vuint pairs) {
    enum { REBIAS = (127 - 15) << 23, LEAST_NORMAL = 0x400 << 13, LEAST_SPECIAL = 0x7C00 << 13 };
    vint magnitude = (vint)((pairs & 0x7FFF0000) >> 3);
    vint normal = magnitude + REBIAS + ((magnitude >= LEAST_SPECIAL) & REBIAS);
    vreal subnormal = __builtin_convertvector(magnitude, vreal) * 0x1p-37F;
    return v_copy_sign(v_select(magnitude < LEAST_NORMAL, subnormal, (vreal)normal), (vreal)pairs);
}

/* LANES contiguous elements. */
TL_INLINE vreal v_load_f16(const void *from) {
#if TL_TARGET_ISA == TL_ISA_AVX512
    return _mm512_cvtph_ps(_mm256_loadu_si256(from));
#elif TL_TARGET_ISA == TL_ISA_AVX2
    return _mm256_cvtph_ps(_mm_loadu_si128(from));
#elif TL_TARGET_ISA == TL_ISA_NEON
    return vcvt_f32_f16((float16x4_t)vld1_u16(from));
#else
    uint16_t halves __attribute__((vector_size(TL_VECTOR_BYTES / 2)));
    memcpy(&halves, from, sizeof halves);
    return v_widen_high_f16(__builtin_convertvector(halves, vuint) << 16);
#endif
}

#endif
