/* Row kernels for running products and determinants. Operand 0 is read, and operand 1 written. */
#ifndef TL_KERNELS_RUNNER_PRODUCTS_H
#define TL_KERNELS_RUNNER_PRODUCTS_H

#include "kernels/rows.h"

/* For f64, and for i64, which wraps. */
tl_row_kernel tl_running_product, tl_running_integer_product;

/* Each row is an f64 matrix, whose side is the size_t at `parameters`. It needs as much scratch. */
tl_row_kernel tl_determinant_rows;

#endif
