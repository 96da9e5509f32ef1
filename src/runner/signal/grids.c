/* GridSample and AffineGrid. */
#include "runner/layers/compose.h"
#include "tensor/copy.h"

/* The input may be of any dtype, and the grid of another. Both then go to one that holds them. */
static tl_status grid_sample(tl_context *ctx, tl_step *step) {
    const tl_dtype own = tl_in(step, 0)->dtype, of_grid = tl_in(step, 1)->dtype;
    const bool is_wide = of_grid == TL_F64 || (own != TL_F32 && !tl_is_narrow(own));
    const tl_dtype dtype = own == of_grid ? own : is_wide ? TL_F64 : TL_F32;
    const tl_grid_sample_options options = {
        sizeof options, tl_attr_choice(step, "mode"), tl_attr_choice(step, "padding_mode"),
        tl_attr_int(step, "align_corners", 0) ? TL_GRID_ALIGN_CORNERS : 0};
    tl_tensor x, grid, y;
    TL_TRY(tl_check_dtype(ctx, "grid", of_grid, TL_FLOATS));
    TL_TRY(tl_in_as(ctx, step, 0, dtype, TL_LAYOUT_ANY, &x));
    TL_TRY(tl_in_as(ctx, step, 1, dtype, TL_LAYOUT_ANY, &grid));
    TL_LET(step, y, tl_grid_sample, &x, &grid, &options);
    if (!tl_is_float(own)) {
        TL_TRY(tl_round_into_range(ctx, own, &y));
    }
    return tl_out_as(ctx, step, 0, &y, own);
}

/* Sets `coordinates` to those of the pixels along its `axis`. As in PyTorch, a lone one is at 0. */
static tl_status fill_coordinates(tl_context *ctx, tl_step *step, const tl_tensor *coordinates,
                                  size_t axis) {
    const int64_t count = coordinates->shape[axis];
    const int64_t span = tl_max_int(count - (tl_attr_int(step, "align_corners", 0) != 0), 1);
    tl_tensor line;
    TL_LET(step, line, tl_tensor_arange_int, TL_F64, 1 - count, count, 2);
    TL_TRY(tl_update(ctx, TL_BINARY_DIVIDE, &line, TL_REAL(line, (double)span)));
    const tl_tensor along = tl_transposed(coordinates, axis, coordinates->rank - 1);
    tl_copy_elements(ctx, &line, &along);
    return TL_OK;
}

/* The product of the pixels' homogeneous coordinates and the transposed matrices. */
static tl_status affine_grid(tl_context *ctx, tl_step *step) {
    const tl_tensor *given = tl_in(step, 0);
    tl_ints size;
    TL_TRY(tl_check_floats(ctx, "theta", given, 3, 3));
    TL_TRY(tl_in_ints(ctx, step, 1, &size));
    TL_REQUIRE(ctx, size.count == 4 || size.count == 5, TL_ERR_SHAPE,
               "size has %zu elements, expected 4 or 5", size.count);
    const size_t rank = size.count - 2;
    const int64_t columns = (int64_t)rank + 1;
    TL_TRY(tl_check_shape(ctx, "theta", given, TL_SHAPE(size.items[0], columns - 1, columns)));
    int64_t shape[] = {size.items[0], size.items[2], size.items[3], size.items[rank + 1], 0};
    shape[rank + 1] = columns;
    tl_tensor theta, base, y;
    TL_TRY(tl_in_as(ctx, step, 0, tl_compute_dtype(given->dtype), TL_LAYOUT_ANY, &theta));
    TL_LET(step, base, tl_tensor_full, theta.dtype, shape + 1, rank + 1, 1);
    for (size_t axis = 0; axis < rank && tl_count(&base) != 0; axis++) {
        const tl_tensor coordinates = tl_selected(&base, rank, (int64_t)(rank - 1 - axis));
        TL_TRY(fill_coordinates(ctx, step, &coordinates, axis));
    }
    tl_reshaped(&base, TL_SHAPE(tl_count(&base) / columns, columns), &base);
    theta = tl_transposed(&theta, 1, 2);
    TL_LET(step, y, tl_matmul, &base, &theta);
    shape[rank + 1] = columns - 1;
    TL_LET(step, y, tl_tensor_view, &y, shape, rank + 2);
    return tl_out_as(ctx, step, 0, &y, given->dtype);
}

/* The alternatives are in the order of tl_grid_mode and tl_grid_padding. */
#define GRID_ATTRIBUTES "align_corners:i padding_mode:s=zeros|border|reflection mode:s="

const tl_operator tl_grid_operators[] = {
    TL_OPERATOR("GridSample", grid_sample, 2, 2, .since = 16, .until = 19,
                .attributes = GRID_ATTRIBUTES "bilinear|nearest|bicubic"),
    TL_OPERATOR("GridSample", grid_sample, 2, 2, .since = 20,
                .attributes = GRID_ATTRIBUTES "linear|nearest|cubic"),
    TL_OPERATOR("AffineGrid", affine_grid, 2, 2, .since = 20, .attributes = "align_corners:i"),
    {0},
};
