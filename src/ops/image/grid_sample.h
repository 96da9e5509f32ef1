/* What grid sampling shares with its gradients. */
#ifndef TL_OPS_IMAGE_GRID_SAMPLE_H
#define TL_OPS_IMAGE_GRID_SAMPLE_H

#include "kernels/conv/grid_sample.h"
#include "tensor/result.h"

/* Samples `x` into `y`, which is not empty. `slope` is as in tl_grid_points. The tensors have any
 * strides and floating dtypes. It fails only before it writes. */
tl_status tl_sample_grid(tl_context *ctx, const tl_grid_sample_options *options, size_t slope,
                         const tl_tensor *x, const tl_tensor *grid, const tl_tensor *y);

/* Runs a kernel on dense tensors of one dtype, in items of up to `item_points` of an image. */
void tl_run_grid_kernel(tl_context *ctx, tl_grid_kernel *kernel, tl_grid_points settings,
                        const tl_tensor *x, const tl_tensor *grid, const tl_tensor *y,
                        size_t item_points);

#endif
