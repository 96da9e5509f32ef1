/* Loads that widen f16 and bf16 to f32, and i8, u8 and i16 to i32, exactly. For 32-bit lanes. */
#ifndef TL_KERNELS_SIMD_WIDEN_H
#define TL_KERNELS_SIMD_WIDEN_H

#include "kernels/simd/f16.h"

typedef uint16_t vhalves __attribute__((vector_size(TL_VECTOR_BYTES / 2)));

/* gcc makes several instructions of the generic conversion, where x86 has one. */
#if TL_TARGET_ISA == TL_ISA_AVX2
#define V_EXTENDING_LOAD(name, type, intrinsic)                                     \
    TL_INLINE vint name(const void *from) {                                         \
        return (vint)_mm256_##intrinsic(sizeof(type) == 1 ? _mm_loadl_epi64(from)   \
                                                          : _mm_loadu_si128(from)); \
    }
#elif TL_TARGET_ISA == TL_ISA_AVX512 && !defined(__clang__)
#define V_EXTENDING_LOAD(name, type, intrinsic)                                \
    TL_INLINE vint name(const void *from) {                                    \
        long long elements __attribute__((vector_size(LANES * sizeof(type)))); \
        memcpy(&elements, from, sizeof elements);                              \
        return (vint)_mm512_##intrinsic(elements);                             \
    }
#else
#define V_EXTENDING_LOAD(name, type, intrinsic)                           \
    TL_INLINE vint name(const void *from) {                               \
        type elements __attribute__((vector_size(LANES * sizeof(type)))); \
        memcpy(&elements, from, sizeof elements);                         \
        return __builtin_convertvector(elements, vint);                   \
    }
#endif

V_EXTENDING_LOAD(v_extend_i8, int8_t, cvtepi8_epi32)
V_EXTENDING_LOAD(v_extend_u8, uint8_t, cvtepu8_epi32)
V_EXTENDING_LOAD(v_extend_i16, int16_t, cvtepi16_epi32)
V_EXTENDING_LOAD(v_extend_u16, uint16_t, cvtepu16_epi32)

/* LANES contiguous elements. For an integer dtype, the result has the bits of a `vint`. */
TL_INLINE vreal v_load_narrow(tl_dtype dtype, const void *from) {
    switch (dtype) {
    case TL_F16:
        return v_load_f16(from);
    case TL_BF16:
        return (vreal)((vuint)v_extend_u16(from) << 16);
    case TL_I8:
        return (vreal)v_extend_i8(from);
    case TL_U8:
        return (vreal)v_extend_u8(from);
    default:
        return (vreal)v_extend_i16(from);
    }
}

/* The same for `count` elements, or LANES if that is fewer, and zero in the other lanes. */
TL_INLINE vreal v_load_narrow_up_to(tl_dtype dtype, const void *from, size_t count) {
    if (count >= LANES) {
        return v_load_narrow(dtype, from);
    }
    uint16_t padded[LANES] = {0};
    memcpy(padded, from, count * tl_element_size(dtype));
    return v_load_narrow(dtype, padded);
}

/* The same for f16 or bf16 elements that are `step` elements apart. `count` is not zero. */
TL_INLINE vreal v_gather_halves(tl_dtype dtype, const uint16_t *from, int64_t step, size_t count) {
    vhalves gathered = {0};
    if (step == 1 && count >= LANES) {
        return dtype == TL_F16 ? v_load_narrow(TL_F16, from) : v_load_narrow(TL_BF16, from);
    }
    if (count >= LANES) {
        TL_UNROLL
        for (size_t lane = 0; lane < LANES; lane++) {
            gathered[lane] = from[(int64_t)lane * step];
        }
    } else {
        TL_UNROLL
        for (size_t lane = 0; lane < LANES; lane++) {
            gathered[lane] = lane < count ? from[(int64_t)lane * step] : 0;
        }
    }
    return dtype == TL_F16 ? v_load_narrow(TL_F16, &gathered) : v_load_narrow(TL_BF16, &gathered);
}

#endif
