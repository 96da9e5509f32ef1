/* Exact GEMM and depthwise convolution on 8-bit integers with zero points. With `za` and `zb` as
 * those of A and B,
 *
 *   sum((a - za) * (b - zb)) = sum(a * b) - za * sum(b - zb) - zb * sum(a),
 *
 * so the microkernel multiplies the values as they are. Its sums are 32-bit and wrap, and no
 * instruction saturates, so a result that fits an i32 is exact. The epilogue has no FMA. Every
 * instruction set therefore gives the same bits.
 *
 * A step is the terms in one 32-bit lane: four bytes for a dot product instruction, and otherwise
 * two 16-bit integers. A panel of B is `[steps, columns, terms]`. It has `nr` columns, except for
 * the last, whose columns are rounded up to whole vectors. */
#ifndef TL_KERNELS_INT8_GEMM_H
#define TL_KERNELS_INT8_GEMM_H

#include "kernels/int8/rounding.h"

/* The rows of a register tile, in GEMM and in depthwise convolution. */
enum { TL_INT8_MR = 6, TL_INT8_DEPTHWISE_MR = 4 };

/* The terms with an element for each column can be read in whole vectors. */
typedef struct tl_int8_epilogue {
    const int32_t *offsets; /* that each column's sums start from */
    /* Each pair may be NULL. The product of a row's and a column's element is subtracted. */
    const int32_t *row_sums, *zero_points;
    const int32_t *row_zero_points, *column_sums;

    /* The rest is unused for an i32 result. The three after `scales` may be NULL. */
    const float *scales, *row_scales, *bias;
    const float *residual; /* with the strides of C, which is f32 */
    tl_rounding rounding;  /* of which an f32 result uses only the bounds */
} tl_int8_epilogue;

/* Row i of A is `run_count` runs of `steps` steps, at `a + rows[i] + runs[r]`. That describes a
 * convolution's windows without im2col. In depthwise convolution a run is one step for each column.
 */
typedef struct tl_int8_args {
    size_t m, n;
    const char *a;
    const size_t *rows; /* the last is repeated TL_INT8_MR times more */
    const size_t *runs;
    size_t run_count, steps;
    const char *b;
    tl_dtype dtype; /* of C: i32, f32, i8 or u8 */
    char *c;
    size_t c_row_stride;
    tl_int8_epilogue epilogue;
} tl_int8_args;

typedef struct tl_int8_gemm {
    size_t terms; /* in a step */
    size_t lanes, nr;
    uint8_t flip; /* that turns a u8 into a term of A. Those of B are signed. */
    /* B has a byte for each term. */
    void (*multiply)(const tl_int8_args *args);
    /* B has four bytes for each step. */
    void (*depthwise)(const tl_int8_args *args);
    /* Makes terms of A from `count` bytes, after flipping them. */
    void (*pack_a)(const char *from, size_t count, uint8_t flip, char *to);
    /* Makes `count` steps, each from a byte of `terms` rows. It writes whole vectors. */
    void (*interleave)(const char *const *rows, size_t count, uint8_t flip, char *to);
} tl_int8_gemm;

typedef struct tl_int8_gemms {
    tl_int8_gemm with_dot; /* zeroed where the instruction set has no dot product */
    tl_int8_gemm without_dot;
} tl_int8_gemms;

TL_FAMILY_BY_ISA(tl_int8_gemms)

#endif
