/* Choosing the GEMM config that a layer's weights are packed for. No other choice of code depends
 * on the CPU's features. */
#ifndef TL_KERNELS_GEMM_SELECT_H
#define TL_KERNELS_GEMM_SELECT_H

#include "kernels/gemm/config.h"

/* The first of `configs` that stores this format, needs no feature that `cpu` lacks, and suits the
 * shape, or NULL. */
static inline const tl_gemm_config *tl_gemm_first_match(const tl_gemm_config *const *configs,
                                                        size_t count, tl_cpu cpu,
                                                        tl_weight_format weights,
                                                        tl_gemm_shape shape) {
    for (size_t i = 0; i < count; i++) {
        const tl_gemm_config *config = configs[i];
        if (config->weights == weights && config->isa == cpu.isa &&
            (config->features & ~cpu.features) == 0 && tl_gemm_suits(config, shape)) {
            return config;
        }
    }
    return NULL;
}

/* The format that holds weights of a float dtype as they are. */
static inline tl_weight_format tl_weight_format_of(tl_dtype dtype) {
    return dtype == TL_F64    ? TL_WEIGHTS_F64
           : dtype == TL_F16  ? TL_WEIGHTS_F16
           : dtype == TL_BF16 ? TL_WEIGHTS_BF16
                              : TL_WEIGHTS_F32;
}

/* For a float format. Never NULL: each has a config that needs no feature and takes every shape.
 * For f16 or bf16 weights of at most eight columns, it may be an f32 config. */
const tl_gemm_config *tl_gemm_select(tl_cpu cpu, tl_weight_format weights, tl_gemm_shape shape);

#endif
