/* GEMM on quantised weights. `pack_a` quantises each row of A to int8, in groups of terms that each
 * have a scale. A group's products are summed exactly, as integers, and then scaled and added to
 * one f32 accumulator for each output, in the order of the groups. A result therefore depends on
 * its own row of A alone, and not on the tile, the vector width or the dot product instruction. */
#ifndef TL_KERNELS_QGEMM_QGEMM_H
#define TL_KERNELS_QGEMM_QGEMM_H

#include "kernels/gemm/config.h"

enum { TL_QUANTIZED_FORMATS = TL_WEIGHTS_END - TL_WEIGHTS_INT8 };

/* The kernels read a packed A of up to `mc` rows from `a`, whatever `indirection` is, and do not
 * accumulate. They need `scratch` for `mr` rows or more. */
typedef struct tl_qgemms {
    /* In the order of the formats. `with_dot` is zeroed where the instruction set has no dot
     * product. */
    tl_gemm_config with_dot[TL_QUANTIZED_FORMATS], without_dot[TL_QUANTIZED_FORMATS];
    /* The kernels of `without_dot` on inputs of 16 bits. Those of 4-bit weights cannot be used. */
    tl_gemm_config int16_inputs[TL_QUANTIZED_FORMATS];
} tl_qgemms;

TL_FAMILY_BY_ISA(tl_qgemms)

#endif
