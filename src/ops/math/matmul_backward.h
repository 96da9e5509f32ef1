/* The gradient of a factor of a matrix product, which linear layers share with matmul. */
#ifndef TL_OPS_MATH_MATMUL_BACKWARD_H
#define TL_OPS_MATH_MATMUL_BACKWARD_H

#include "tape/rule.h"

/* Gives an input the gradient `alpha * left^T * right`, summed over the batch axes along which the
 * input is broadcast. `left` and `right` have rank 2 or more, and both have those axes. */
tl_status tl_pass_product(tl_context *ctx, tl_node *node, size_t input, double alpha,
                          const tl_tensor *left, const tl_tensor *right);

#endif
