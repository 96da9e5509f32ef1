/* Weights of 2, 4 or 8 bits, with a scale and a zero point for each block of a row, on f32 inputs.
 */
#ifndef TL_KERNELS_INT8_NBITS_H
#define TL_KERNELS_INT8_NBITS_H

#include "kernels/family.h"

enum { TL_NBITS_ROWS = 4 };

/* Rows that a kernel takes together. They may repeat. */
typedef struct tl_nbits_rows {
    size_t bits, blocks;
    size_t block_size;                    /* a multiple of 16 */
    const uint8_t *values[TL_NBITS_ROWS]; /* from the low end of each byte */
    const float *scales[TL_NBITS_ROWS], *zero_points[TL_NBITS_ROWS];
} tl_nbits_rows;

typedef struct tl_nbits_kernels {
    void (*dequantize)(const tl_nbits_rows *rows, float *const to[TL_NBITS_ROWS]);
    /* The dot product of `x` and each row. A sum has 16 chains on every instruction set. */
    void (*dot)(const tl_nbits_rows *rows, const float *x, float sums[TL_NBITS_ROWS]);
} tl_nbits_kernels;

TL_FAMILY_BY_ISA(tl_nbits_kernels)

#endif
