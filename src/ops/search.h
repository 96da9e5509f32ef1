/* Running a search kernel over tensors. */
#ifndef TL_OPS_SEARCH_H
#define TL_OPS_SEARCH_H

#include "kernels/search.h"
#include "tensor/map.h"

/* The number of elements of `x`, seen as `dtype`, that `kernel` objects to. */
static inline int64_t tl_count_offenders(tl_context *ctx, tl_map_kernel *kernel, const tl_tensor *x,
                                         tl_dtype dtype) {
    tl_findings findings = {0};
    tl_map(ctx, &(tl_map_job){.kernel = kernel,
                              .parameters = &(tl_search){.findings = &findings},
                              .element_cycles = 0.5,
                              .operand_count = 1,
                              .operands = {{x, dtype, TL_READ}}});
    return findings.count;
}

#endif
