/* Run-time dispatch. A kernel family is a table of function pointers. Its header declares the
 * struct, and one source file beside it fills that in. The build compiles the file several times:
 *
 *   x.isa.c    once for each instruction set;
 *   x.width.c  once for each instruction set and each of 32-bit and 64-bit lanes.
 *
 * The header says     typedef struct tl_norm_kernels { ... } tl_norm_kernels;
 *                     TL_FAMILY_BY_WIDTH(tl_norm_kernels)
 * the source says     TL_DEFINE_BY_WIDTH(tl_norm_kernels) = { ... };
 * and an operation    tl_norm_kernels_for(ctx->isa, x->dtype)->layer_norm(...);
 *
 * There is no registry of families, so a static link takes only those that the program uses. */
#ifndef TL_KERNELS_FAMILY_H
#define TL_KERNELS_FAMILY_H

#include "kernels/arithmetic.h"
#include "kernels/ieee754.h"
#include "kernels/isa.h"

/* On x86-64, TL_EACH_ISA(x) is `x_portable, x_avx2, x_avx512`, and TL_FOR_ISA(isa, x) is the
 * address of the one for `isa`. */
#define TL_AND_TABLE(code, suffix, stem) , stem##_##suffix
#define TL_EACH_ISA(stem) stem##_portable TL_EACH_SIMD_ISA(TL_AND_TABLE, stem)

/* `isa` comes from tl_cpu_capped, so it is one that has a table. */
/* NOLINTNEXTLINE(bugprone-macro-parentheses): it is the first half of a conditional */
#define TL_TABLE_IF(code, suffix, isa, stem) (isa) == (code) ? &stem##_##suffix:
#define TL_FOR_ISA(isa, stem) (TL_EACH_SIMD_ISA(TL_TABLE_IF, isa, stem)(&stem##_portable))

#define TL_FAMILY_BY_ISA(family)                           \
    extern const family TL_EACH_ISA(family);               \
    static inline const family *family##_for(tl_isa isa) { \
        return TL_FOR_ISA(isa, family);                    \
    }

/* f64 and i64 get the 64-bit kernels, and every other dtype the 32-bit ones. */
#define TL_FAMILY_BY_WIDTH(family)                                                \
    extern const family TL_EACH_ISA(family##_32), TL_EACH_ISA(family##_64);       \
    static inline const family *family##_for(tl_isa isa, tl_dtype dtype) {        \
        return dtype == TL_F64 || dtype == TL_I64 ? TL_FOR_ISA(isa, family##_64)  \
                                                  : TL_FOR_ISA(isa, family##_32); \
    }

/* The build sets TL_TARGET to the instruction set's name and TL_WIDTH to 32 or 64. */
#define TL_JOIN_NOW(a, b) a##_##b
#define TL_JOIN(a, b) TL_JOIN_NOW(a, b)
#define TL_DEFINE_BY_ISA(family) const family TL_JOIN(family, TL_TARGET)
#define TL_DEFINE_BY_WIDTH(family) const family TL_JOIN(TL_JOIN(family, TL_WIDTH), TL_TARGET)

enum { TL_DTYPE_END = TL_BOOL + 1, TL_MAX_OPERANDS = 5 };

/* An elementwise kernel. Each operand is `count` contiguous elements, and an output may be
 * the same memory as an input. `position` is the index of the first element in the whole iteration.
 */
typedef void tl_map_kernel(size_t count, void *const *operands, const void *parameters,
                           int64_t position);

static inline size_t tl_element_size(tl_dtype dtype) {
    static const uint8_t sizes[TL_DTYPE_END] = {
        [TL_F32] = 4, [TL_F64] = 8, [TL_F16] = 2, [TL_BF16] = 2, [TL_I8] = 1,
        [TL_I16] = 2, [TL_I32] = 4, [TL_I64] = 8, [TL_U8] = 1,   [TL_BOOL] = 1};
    return sizes[dtype];
}

#endif
