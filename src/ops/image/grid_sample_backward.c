/* The gradients of grid sampling. */
#include "ops/image/grid_sample.h"
#include "ops/image/window.h"
#include "ops/math/elementwise.h"
#include "ops/math/reduce.h"
#include "tape/rule.h"
#include "tensor/copy.h"
#include "tensor/view.h"

enum { X, GRID };

/* Points share taps, so a thread takes whole images, and adds their points in order. */
static tl_status input_gradient(tl_context *ctx, tl_node *node) {
    const tl_tensor *x = tl_input(node, X), *grid = tl_input(node, GRID);
    const tl_tensor *gradient = tl_gradient(node, 0);
    const tl_grid_sample_options *options = tl_attributes(node);
    const tl_result_spec spec = {x->dtype, x->shape, x->rank, .like = x,
                                 .work_layout = TL_LAYOUT_CHANNELS_LAST};
    tl_tensor *sums;
    TL_TRY(tl_check_any_input(ctx, "gradient", gradient));
    TL_TRY(tl_convert_if_needed(ctx, &gradient, x->dtype, TL_LAYOUT_CHANNELS_LAST));
    TL_TRY(tl_convert_if_needed(ctx, &grid, x->dtype, TL_LAYOUT_ROW_MAJOR));
    TL_TRY(tl_result(ctx, tl_input_gradient(node, X), &spec, &sums));
    tl_fill_elements(ctx, 0, sums);
    if (tl_count(gradient) != 0) {
        tl_run_grid_kernel(ctx, tl_grid_kernels_for(ctx->isa, x->dtype)->spread_pixels,
                           (tl_grid_points){.options = *options}, sums, grid, gradient, SIZE_MAX);
    }
    return TL_OK;
}

/* For each coordinate: samples the derivative, and sums its products with the gradient. */
static tl_status grid_gradient(tl_context *ctx, tl_node *node) {
    const tl_tensor *x = tl_input(node, X), *grid = tl_input(node, GRID);
    const tl_tensor *gradient = tl_gradient(node, 0);
    tl_tensor *y, *slopes;
    TL_TRY(tl_check_any_input(ctx, "gradient", gradient));
    TL_TRY(tl_result(ctx, tl_input_gradient(node, GRID),
                     &(tl_result_spec){x->dtype, grid->shape, grid->rank, .like = grid}, &y));
    if (tl_count(gradient) == 0) {
        tl_fill_elements(ctx, 0, y);
        return TL_OK;
    }
    TL_TRY(tl_temporary(ctx, x->dtype, gradient->shape, gradient->rank, &slopes));
    tl_set_layout(slopes, tl_image_layout(x));
    for (size_t axis = 0; axis < x->rank - 2; axis++) {
        tl_tensor sums = tl_selected(y, y->rank - 1, (int64_t)axis);
        TL_TRY(tl_sample_grid(ctx, tl_attributes(node), axis + 1, x, grid, slopes));
        TL_TRY(tl_op_binary(ctx, TL_BINARY_MULTIPLY, slopes, gradient, &slopes));
        TL_TRY(tl_op_sum(ctx, slopes, (int32_t[]){TL_C}, 1, &(tl_tensor *){&sums}));
    }
    return TL_OK;
}

static tl_status grid_sample_backward(tl_context *ctx, tl_node *node) {
    if (tl_wants(node, X)) {
        TL_TRY(TL_CALL(ctx, "grid_sample_input_backward", input_gradient(ctx, node)));
    }
    return tl_wants(node, GRID)
               ? TL_CALL(ctx, "grid_sample_grid_backward", grid_gradient(ctx, node))
               : TL_OK;
}

static tl_node_set grid_sample_saves(const tl_node *node) {
    return tl_wants(node, GRID) ? TL_INPUT(X) : 0;
}

const tl_rule tl_grid_sample_rule = {
    .backward = grid_sample_backward, .saves = TL_INPUT(GRID), .also_saves = grid_sample_saves};
