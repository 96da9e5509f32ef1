/* Casts between dtypes, and strided copies. The loops are plain, for the compiler to vectorise. */
#include "kernels/movement/copy.h"

#include "kernels/simd/unroll.h"

TL_INLINE uint32_t bits_of(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

TL_INLINE float float_of(uint32_t bits) {
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

TL_INLINE float from_bf16(uint16_t x) {
    return float_of((uint32_t)x << 16);
}

/* Rounds to nearest even, and keeps a NaN as a quiet NaN. */
TL_INLINE uint16_t to_bf16(float x) {
    uint32_t bits = bits_of(x);
    bool nan = (bits & 0x7FFFFFFF) > 0x7F800000;
    return (uint16_t)((nan ? bits | 0x400000 : bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

/* The exponents of f32 and f16 are biased by 127 and 15. */
enum { REBIAS = (127 - 15) << 23 };

TL_INLINE float from_f16(uint16_t x) {
    uint32_t magnitude = x & 0x7FFFU;
    uint32_t bits = magnitude < 0x400
                        ? bits_of((float)(int32_t)magnitude * 0x1p-24F)
                        : (magnitude << 13) + (magnitude >= 0x7C00 ? 2 * REBIAS : REBIAS);
    return float_of(bits | (x & 0x8000U) << 16);
}

TL_INLINE uint16_t to_f16(float x) {
    uint32_t magnitude = bits_of(x) & 0x7FFFFFFF;
    /* The ULP of 0.5 in f32 equals the spacing of f16's subnormals, so the addition rounds them. */
    uint32_t subnormal = bits_of(float_of(magnitude) + 0.5F) - bits_of(0.5F);
    uint32_t normal = (magnitude - REBIAS + 0xFFF + (magnitude >> 13 & 1)) >> 13;
    uint32_t half = magnitude < bits_of(0x1p-14F)   ? subnormal
                    : magnitude < bits_of(65520.0F) ? normal
                    : magnitude <= 0x7F800000       ? 0x7C00
                                                    : 0x7E00 | (magnitude >> 13 & 0x3FF);
    return (uint16_t)(half | (bits_of(x) >> 16 & 0x8000));
}

TL_INLINE int64_t saturated_i64(double x) {
    return x >= 0x1p63 ? INT64_MAX : x > -0x1p63 ? (int64_t)x : x < 0 ? INT64_MIN : 0;
}

TL_INLINE int32_t saturated_i32(double x) {
    return x >= 0x1p31 ? INT32_MAX : x > -0x1p31 ? (int32_t)x : x < 0 ? INT32_MIN : 0;
}

#define AS_IS(x) (x)
#define TRUTH(x) ((x) != 0)

/* Unrolling is off: gcc would unroll the tail loop, and make each cast 50% larger. */
#define CAST(name, from_type, to_type, value)                                      \
    static void name(size_t count, const void *restrict from, void *restrict to) { \
        _Pragma("GCC unroll 1") for (size_t i = 0; i < count; i++) {               \
            from_type x = ((const from_type *)from)[i];                            \
            ((to_type *)to)[i] = (to_type)(value);                                 \
        }                                                                          \
    }

/* The casts from one dtype, such as f16_to_i32. `read` gives an element's value. Integers wrap, so
 * i8 and u8 share one destination kernel. */
#define CASTS_FROM(dtype, type, read, as_i32, as_i64)              \
    CAST(dtype##_to_f32, type, float, read(x))                     \
    CAST(dtype##_to_f64, type, double, read(x))                    \
    CAST(dtype##_to_f16, type, uint16_t, to_f16((float)read(x)))   \
    CAST(dtype##_to_bf16, type, uint16_t, to_bf16((float)read(x))) \
    CAST(dtype##_to_byte, type, uint8_t, as_i64(read(x)))          \
    CAST(dtype##_to_i16, type, uint16_t, as_i64(read(x)))          \
    CAST(dtype##_to_i32, type, uint32_t, as_i32(read(x)))          \
    CAST(dtype##_to_i64, type, int64_t, as_i64(read(x)))           \
    CAST(dtype##_to_bool, type, uint8_t, read(x) != 0)

/* NOLINTBEGIN(bugprone-signed-char-misuse,cert-str34-c): i8 is a number, not a character */
CASTS_FROM(f32, float, AS_IS, saturated_i32, saturated_i64)
CASTS_FROM(f64, double, AS_IS, saturated_i32, saturated_i64)
CASTS_FROM(f16, uint16_t, from_f16, saturated_i32, saturated_i64)
CASTS_FROM(bf16, uint16_t, from_bf16, saturated_i32, saturated_i64)
CASTS_FROM(i8, int8_t, AS_IS, AS_IS, AS_IS)
CASTS_FROM(i16, int16_t, AS_IS, AS_IS, AS_IS)
CASTS_FROM(i32, int32_t, AS_IS, AS_IS, AS_IS)
CASTS_FROM(i64, int64_t, AS_IS, AS_IS, AS_IS)
CASTS_FROM(u8, uint8_t, AS_IS, AS_IS, AS_IS)
CASTS_FROM(truth, uint8_t, TRUTH, AS_IS, AS_IS)
/* NOLINTEND(bugprone-signed-char-misuse,cert-str34-c) */

/* Half-precision models spend their time in these two casts, so they use F16C or NEON. */
static void widen_f16(size_t count, const void *from, void *to) {
    size_t i = 0;
#if TL_TARGET_ISA == TL_ISA_AVX2 || TL_TARGET_ISA == TL_ISA_AVX512
    for (; i + 8 <= count; i += 8) {
        __m128i halves = _mm_loadu_si128((const void *)((const uint16_t *)from + i));
        _mm256_storeu_ps((float *)to + i, _mm256_cvtph_ps(halves));
    }
#elif TL_TARGET_ISA == TL_ISA_NEON
    for (; i + 4 <= count; i += 4) {
        v_store((float *)to + i, vcvt_f32_f16((float16x4_t)vld1_u16((const uint16_t *)from + i)));
    }
#endif
    f16_to_f32(count - i, (const uint16_t *)from + i, (float *)to + i);
}

static void narrow_to_f16(size_t count, const void *from, void *to) {
    size_t i = 0;
#if TL_TARGET_ISA == TL_ISA_AVX2 || TL_TARGET_ISA == TL_ISA_AVX512
    for (; i + 8 <= count; i += 8) {
        __m256 floats = _mm256_loadu_ps((const float *)from + i);
        _mm_storeu_si128((void *)((uint16_t *)to + i),
                         _mm256_cvtps_ph(floats, _MM_FROUND_TO_NEAREST_INT));
    }
#elif TL_TARGET_ISA == TL_ISA_NEON
    for (; i + 4 <= count; i += 4) {
        vst1_u16((uint16_t *)to + i, (uint16x4_t)vcvt_f16_f32(v_load((const float *)from + i)));
    }
#endif
    f32_to_f16(count - i, (const float *)from + i, (uint16_t *)to + i);
}

#define ROW(dtype, as_f32, as_f16)                                                         \
    {                                                                                      \
        [TL_F32] = (as_f32), [TL_F64] = dtype##_to_f64, [TL_F16] = (as_f16),               \
        [TL_BF16] = dtype##_to_bf16, [TL_I8] = dtype##_to_byte, [TL_I16] = dtype##_to_i16, \
        [TL_I32] = dtype##_to_i32, [TL_I64] = dtype##_to_i64, [TL_U8] = dtype##_to_byte,   \
        [TL_BOOL] = dtype##_to_bool                                                        \
    }
#define PLAIN_ROW(dtype) ROW(dtype, dtype##_to_f32, dtype##_to_f16)

TL_INLINE void strided_as(size_t count, size_t size, const char *restrict from, int64_t from_stride,
                          char *restrict to, int64_t to_stride) {
    if (from_stride == 0 && to_stride == (int64_t)size) {
        for (size_t i = 0; i < count; i++) {
            memcpy(to + i * size, from, size);
        }
        return;
    }
    for (int64_t i = 0; i < (int64_t)count; i++) {
        memcpy(to + i * to_stride, from + i * from_stride, size);
    }
}

static void strided(size_t count, size_t size, const void *from, int64_t from_stride, void *to,
                    int64_t to_stride) {
    if (from_stride == (int64_t)size && to_stride == (int64_t)size) {
        memcpy(to, from, count * size);
    } else if (size == 4) {
        strided_as(count, 4, from, from_stride, to, to_stride);
    } else if (size == 8) {
        strided_as(count, 8, from, from_stride, to, to_stride);
    } else if (size == 2) {
        strided_as(count, 2, from, from_stride, to, to_stride);
    } else {
        strided_as(count, 1, from, from_stride, to, to_stride);
    }
}

/* A run's last vector overlaps the one before, so that only a run of under a vector is masked. */
static void short_runs(size_t count, size_t words, const void *from, int64_t from_stride, void *to,
                       int64_t to_stride) {
    for (int64_t run = 0; run < (int64_t)count; run++) {
        const real *source = (const real *)((const char *)from + run * from_stride);
        real *target = (real *)((char *)to + run * to_stride);
        if (words < LANES) {
            v_store_part(target, v_load_part(source, words), words);
            continue;
        }
        for (size_t at = 0; at + LANES < words; at += LANES) {
            TL_OPAQUE(at); /* or gcc calls memcpy */
            v_store(target + at, v_load(source + at));
        }
        v_store(target + words - LANES, v_load(source + words - LANES));
    }
}

TL_DEFINE_BY_ISA(tl_copy_kernels) = {
    .cast =
        {
            [TL_F32] = ROW(f32, f32_to_f32, narrow_to_f16),
            [TL_F64] = PLAIN_ROW(f64),
            [TL_F16] = ROW(f16, widen_f16, f16_to_f16),
            [TL_BF16] = PLAIN_ROW(bf16),
            [TL_I8] = PLAIN_ROW(i8),
            [TL_I16] = PLAIN_ROW(i16),
            [TL_I32] = PLAIN_ROW(i32),
            [TL_I64] = PLAIN_ROW(i64),
            [TL_U8] = PLAIN_ROW(u8),
            [TL_BOOL] = PLAIN_ROW(truth),
        },
    .strided = strided,
    .short_runs = short_runs,
};
