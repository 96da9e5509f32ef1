/* Sums of products in Einstein notation. */
#ifndef TENLANE_EINSUM_H
#define TENLANE_EINSUM_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/** The most operands that `tl_einsum` takes. */
#define TL_MAX_EINSUM_OPERANDS 32

/**
 * `torch.einsum`, on `count` operands of one dtype other than bool. Integers wrap.
 *
 * `equation`, such as `bij,bjk->bik`, has a letter for each axis, or `...` for any number of axes.
 * A letter that an operand repeats takes its diagonal, one that the result lacks is summed over,
 * and a size of 1 broadcasts. Without `->`, the result has the axes of `...` and then the letters
 * that occur once, in ASCII order. Spaces are ignored.
 *
 * Operands are contracted in pairs by GEMM, the cheapest pair first. The result is never a view.
 */
tl_status tl_einsum(tl_context *ctx, const char *equation, const tl_tensor *const *operands,
                    size_t count, tl_tensor **result);

#ifdef __cplusplus
}
#endif

#endif
