/* Running a validation kernel, which counts the elements that break a rule, over a tensor. */
#ifndef TL_OPS_BASIC_VALIDATE_H
#define TL_OPS_BASIC_VALIDATE_H

#include "kernels/pointwise/validate.h"
#include "tensor/map.h"

/* Runs `kernel` over `x`, cast to `dtype`. */
static inline void tl_validate_tensor(tl_context *ctx, tl_map_kernel *kernel,
                                      const tl_validation *validation, const tl_tensor *x,
                                      tl_dtype dtype) {
    tl_map(ctx, &(tl_map_job){.kernel = kernel,
                              .parameters = validation,
                              .element_cycles = 0.5,
                              .operand_count = 1,
                              .operands = {{x, dtype, TL_READ}}});
}

/* The number of elements of `x`, cast to `dtype`, that `kernel` finds invalid. */
static inline int64_t tl_count_offenders(tl_context *ctx, tl_map_kernel *kernel, const tl_tensor *x,
                                         tl_dtype dtype) {
    tl_findings findings = {0};
    tl_validate_tensor(ctx, kernel, &(tl_validation){.findings = &findings}, x, dtype);
    return findings.count;
}

#endif
