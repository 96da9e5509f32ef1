/* The SIMD layer, for x.isa.c and x.width.c sources. Vectors are the compiler's own vector types,
 * so + - * / & | ^ << >> and comparisons work on them, also with a scalar on one side. A comparison
 * gives a `vint` mask, and a cast between vector types keeps the bits.
 *
 * The build turns FP contraction off, so only v_fma fuses. Process a loop's tail with v_load_part,
 * v_store_part and the same arithmetic as its body: an element's result then does not depend on
 * where a thread's range starts or ends. */
#ifndef TL_KERNELS_SIMD_VECTOR_H
#define TL_KERNELS_SIMD_VECTOR_H

#include "kernels/family.h"

#include <string.h>

#define TL_INLINE static inline __attribute__((always_inline))
#define TL_UNROLL _Pragma("GCC unroll 32")

/* The build names the target in TL_TARGET. The compiler's feature macros cannot: NEON is always on,
 * and a user's flags may enable more than the target has. */
#define TL_ISA_OF_portable TL_ISA_PORTABLE
#define TL_ISA_OF_avx2 TL_ISA_AVX2
#define TL_ISA_OF_avx512 TL_ISA_AVX512
#define TL_ISA_OF_neon TL_ISA_NEON
#define TL_TARGET_ISA TL_JOIN(TL_ISA_OF, TL_TARGET)

#if TL_TARGET_ISA == TL_ISA_AVX512
#define TL_VECTOR_BYTES 64
#elif TL_TARGET_ISA == TL_ISA_AVX2
#define TL_VECTOR_BYTES 32
#else
#define TL_VECTOR_BYTES 16
#endif

/* Whether masked loads and stores are as cheap as full ones. */
enum { TL_FAST_MASKED_ACCESS = TL_TARGET_ISA == TL_ISA_AVX512 };

#if TL_WIDTH == 64
typedef double real;
typedef int64_t integer;
typedef uint64_t uinteger;
#else
typedef float real;
typedef int32_t integer;
typedef uint32_t uinteger;
#endif

typedef real vreal __attribute__((vector_size(TL_VECTOR_BYTES)));
typedef integer vint __attribute__((vector_size(TL_VECTOR_BYTES)));
typedef uinteger vuint __attribute__((vector_size(TL_VECTOR_BYTES)));

#define LANES ((size_t)TL_VECTOR_BYTES / sizeof(real))

/* Loads and stores need no alignment and may alias anything. */
TL_INLINE vreal v_load(const void *from) {
    vreal v;
    memcpy(&v, from, sizeof v);
    return v;
}

TL_INLINE void v_store(void *to, vreal v) {
    memcpy(to, &v, sizeof v);
}

/* The lane indices: 0, 1, 2 and so on. */
TL_INLINE vint v_lane_numbers(void) {
    vint numbers = {0};
    TL_UNROLL
    for (size_t lane = 0; lane < LANES; lane++) {
        numbers[lane] = (integer)lane;
    }
    return numbers;
}

/* A mask of the first `count` lanes. */
TL_INLINE vint v_first(size_t count) {
    return v_lane_numbers() < (integer)count;
}

/* Each instruction set supplies:
 *   v_splat(x)                   x broadcast to every lane
 *   v_fma(a, b, c)               a * b + c, rounded once on all but the portable set
 *   v_select(mask, a, b)         a where the mask is set, otherwise b
 *   v_min(a, b), v_max(a, b)     a < b ? a : b and a > b ? a : b, so b if either is NaN
 *   v_sqrt, v_round, v_floor, v_ceil   v_round takes ties to even
 *   v_any(mask)                  whether any lane is set
 *   v_load_part(from, count)     the first `count` <= LANES lanes, and zero in the rest
 *   v_store_part(to, v, count)   neither touches memory past those lanes
 *   v_repeat_quad(from, count)   `count` <= 4 floats and then zeros, in every four lanes
 *   v_gather_quads(from, offsets)   four floats from each of these offsets in bytes
 *   v_transpose(rows)            transposes LANES vectors in place */
#if TL_TARGET_ISA == TL_ISA_AVX512
#include "kernels/simd/avx512.h"
#elif TL_TARGET_ISA == TL_ISA_AVX2
#include "kernels/simd/avx2.h"
#elif TL_TARGET_ISA == TL_ISA_NEON
#include "kernels/simd/neon.h"
#else
#include "kernels/simd/portable.h"
#endif

/* x < y ? a : b. AVX-512 has its own version, which keeps the comparison in a mask register. */
#if TL_TARGET_ISA != TL_ISA_AVX512
TL_INLINE vreal v_select_less(vreal x, vreal y, vreal a, vreal b) {
    return v_select(x < y, a, b);
}
#endif

TL_INLINE vreal v_zero(void) {
    return (vreal){0};
}

TL_INLINE vreal v_abs(vreal x) {
    return (vreal)((vint)x & ~(vint)v_splat((real)-0.0));
}

TL_INLINE vreal v_copy_sign(vreal magnitude, vreal sign) {
    return (vreal)((vint)v_abs(magnitude) | ((vint)sign & (vint)v_splat((real)-0.0)));
}

TL_INLINE vint v_is_nan(vreal x) {
    return x != x; /* NOLINT(misc-redundant-expression): true for NaN alone */
}

/* The minimum and maximum that give NaN if either is NaN. */
TL_INLINE vreal v_min_nan(vreal a, vreal b) {
    return v_select(v_is_nan(a), a, v_min(a, b));
}

TL_INLINE vreal v_max_nan(vreal a, vreal b) {
    return v_select(v_is_nan(a), a, v_max(a, b));
}

/* As v_load_part, with `fill` in the other lanes. */
TL_INLINE vreal v_load_or(const void *from, size_t count, real fill) {
    return v_select(v_first(count), v_load_part(from, count), v_splat(fill));
}

/* A whole vector if `count` >= LANES, and otherwise that many lanes. */
TL_INLINE vreal v_load_up_to(const void *from, size_t count) {
    return count >= LANES ? v_load(from) : v_load_part(from, count);
}

TL_INLINE void v_store_up_to(void *to, vreal v, size_t count) {
    if (count >= LANES) {
        v_store(to, v);
    } else {
        v_store_part(to, v, count);
    }
}

/* A two-source shuffle: lane i is lane `sources[i]` of `a` and `b` concatenated. */
TL_INLINE vreal v_pick(vreal a, vreal b, vint sources) {
#if defined(__clang__)
    vreal picked = a;
    TL_UNROLL
    for (size_t lane = 0; lane < LANES; lane++) {
        size_t source = (size_t)sources[lane];
        picked[lane] = (source < LANES ? a : b)[source % LANES];
    }
    return picked;
#else
    return __builtin_shuffle(a, b, sources);
#endif
}

/* A butterfly shuffle: swaps each lane with the one `distance` away, a power of two. */
TL_INLINE vreal v_exchange(vreal v, size_t distance) {
    return v_pick(v, v, v_lane_numbers() ^ (integer)distance);
}

/* The horizontal sum of the lanes, as a pairwise tree. */
TL_INLINE real v_sum(vreal v) {
    TL_UNROLL
    for (size_t half = LANES / 2; half > 0; half /= 2) {
        v += v_exchange(v, half);
    }
    return v[0];
}

/* Lane i is the horizontal sum of `sums[i]`. Overwrites `sums`. */
TL_INLINE vreal v_sum_each(vreal sums[LANES]) {
    v_transpose(sums);
    TL_UNROLL
    for (size_t half = LANES / 2; half > 0; half /= 2) {
        TL_UNROLL
        for (size_t j = 0; j < half; j++) {
            sums[j] += sums[j + half];
        }
    }
    return sums[0];
}

/* The largest lane. No lane may be NaN. */
TL_INLINE real v_reduce_max(vreal v) {
    TL_UNROLL
    for (size_t half = LANES / 2; half > 0; half /= 2) {
        v = v_max(v, v_exchange(v, half));
    }
    return v[0];
}

#endif
