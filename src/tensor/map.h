/* Running an elementwise kernel over tensors of any strides and dtypes, on the context's threads.
 * The kernel sees contiguous elements of the dtypes that it asks for. Any other operand is copied
 * through a small buffer on the stack. Nothing here can fail. */
#ifndef TL_TENSOR_MAP_H
#define TL_TENSOR_MAP_H

#include "tensor/iterator.h"

typedef enum { TL_READ = 1, TL_WRITE = 2, TL_READ_WRITE = 3 } tl_access;

typedef struct tl_map_operand {
    const tl_tensor *tensor;
    tl_dtype dtype; /* as the kernel sees it */
    tl_access access;
} tl_map_operand;

typedef struct tl_map_job {
    tl_map_kernel *kernel;
    const void *parameters;
    double element_cycles; /* a rough cost, to decide on threads; an addition is 0.3 */
    tl_order order;
    size_t operand_count;
    /* The first sets the shape, and the others broadcast to it. */
    tl_map_operand operands[TL_MAX_OPERANDS];
} tl_map_job;

void tl_map(tl_context *ctx, const tl_map_job *job);

#endif
