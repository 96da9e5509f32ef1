/* Running a search kernel over tensors. */
#ifndef TL_OPS_BASIC_VALIDATE_H
#define TL_OPS_BASIC_VALIDATE_H

#include "kernels/pointwise/validate.h"
#include "tensor/map.h"

/* Runs `kernel` over `x`, seen as `dtype`. */
static inline void tl_validate_tensor(tl_context *ctx, tl_map_kernel *kernel,
                                      const tl_validation *validation, const tl_tensor *x,
                                      tl_dtype dtype) {
    tl_map(ctx, &(tl_map_job){.kernel = kernel,
                              .parameters = validation,
                              .element_cycles = 0.5,
                              .operand_count = 1,
                              .operands = {{x, dtype, TL_READ}}});
}

/* The number of elements of `x`, seen as `dtype`, that `kernel` objects to. */
static inline int64_t tl_count_offenders(tl_context *ctx, tl_map_kernel *kernel, const tl_tensor *x,
                                         tl_dtype dtype) {
    tl_findings findings = {0};
    tl_validate_tensor(ctx, kernel, &(tl_validation){.findings = &findings}, x, dtype);
    return findings.count;
}

#endif
