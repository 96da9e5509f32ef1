/* The operators that copy elements to other places, by a fixed pattern. */
#include "runner/tensors/operands.h"
#include "tenlane/move.h"
#include "tenlane/view.h"
#include "tensor/copy.h"

static tl_status concat(tl_context *ctx, tl_step *step) {
    size_t axis = 0;
    TL_TRY(tl_attr_axis(ctx, step, 0, &axis));
    if (tl_in_count(step) == 1) {
        return tl_out_forward(ctx, step, 0, 0);
    }
    const tl_tensor *const *tensors = NULL;
    TL_TRY(tl_in_all(ctx, step, &tensors));
    return tl_concatenate(ctx, tensors, tl_in_count(step), (int32_t)axis, tl_out(step, 0));
}

/* Each axis in turn, from the innermost, is a broadcast that is then reshaped. */
static tl_status tile(tl_context *ctx, tl_step *step) {
    const tl_tensor *x = tl_in(step, 0);
    tl_ints given;
    TL_TRY(tl_in_ints(ctx, step, 1, &given));
    TL_TRY(tl_check_length(ctx, "repeats", given, x->rank));
    int64_t repeats[TL_MAX_RANK] = {0};
    tl_tensor shaped = *x, *empty = NULL;
    for (size_t axis = 0; axis < x->rank; axis++) {
        repeats[axis] = given.items[axis];
        TL_REQUIRE(ctx, repeats[axis] >= 0, TL_ERR_SHAPE, "a repeat is negative");
        TL_REQUIRE(ctx, !__builtin_mul_overflow(x->shape[axis], repeats[axis], &shaped.shape[axis]),
                   TL_ERR_LIMIT, "the tiled size of axis %zu passes 2^63", axis);
    }
    TL_TRY(tl_describe(ctx, x->dtype, shaped.shape, shaped.rank, &shaped));
    if (tl_count(&shaped) == 0) {
        return tl_out_new(ctx, step, 0, x->dtype, shaped.shape, shaped.rank, &empty);
    }
    int64_t outer = tl_count(x), inner = 1;
    for (size_t axis = shaped.rank; axis-- > 0; inner *= shaped.shape[axis]) {
        const int64_t size = tl_in(step, 0)->shape[axis];
        outer /= size;
        if (repeats[axis] != 1) {
            TL_TRY(tl_temp_reshape(ctx, step, &x, (int64_t[]){outer, 1, size * inner}, 3));
            tl_tensor **spread = tl_temp(step);
            TL_TRY(tl_tensor_broadcast(ctx, x, (int64_t[]){outer, repeats[axis], -1}, 3, spread));
            x = *spread;
        }
    }
    return tl_tensor_reshape(ctx, x, shaped.shape, shaped.rank, tl_out(step, 0));
}

static tl_status triangle(tl_context *ctx, tl_step *step) {
    int64_t diagonal = 0;
    TL_TRY(tl_in_int(ctx, step, 1, &diagonal));
    const bool upper = tl_attr_int(step, "upper", 1) != 0;
    return (upper ? tl_upper_triangle : tl_lower_triangle)(ctx, tl_in(step, 0), diagonal,
                                                           tl_out(step, 0));
}

/* A limit under which the square of a block's side cannot overflow. */
enum { MAX_BLOCK = 1 << TL_COUNT_BITS / 2 };

static tl_status check_block(tl_context *ctx, tl_step *step) {
    const int64_t block = tl_attr_int(step, "blocksize", 0);
    TL_REQUIRE(ctx, block >= 1 && block <= MAX_BLOCK, TL_ERR_FORMAT,
               "blocksize is %" PRId64 ", expected 1 to %d", block, MAX_BLOCK);
    return TL_OK;
}

enum { TO_DEPTH, TO_SPACE };

/* Both images are seen as [N, C, H, block, W, block], which needs only their strides. */
static tl_status move_blocks(tl_context *ctx, tl_step *step) {
    const tl_tensor *x = tl_in(step, 0);
    TL_TRY(tl_check_any_input(ctx, "input", x));
    TL_TRY(tl_check_rank(ctx, "input", x, 4, 4));
    const bool to_space = tl_code(step) == TO_SPACE;
    const int64_t block = tl_attr_int(step, "blocksize", 0), area = block * block, *in = x->shape;
    TL_REQUIRE(ctx, to_space ? in[1] % area == 0 : in[2] % block == 0 && in[3] % block == 0,
               TL_ERR_SHAPE, "%s does not divide into blocks of %" PRId64, tl_shape_of(x).text,
               block);
    int64_t shape[4] = {in[0], in[1] / area, in[2] / block, in[3] / block};
    TL_REQUIRE(ctx,
               to_space ? !__builtin_mul_overflow(in[2], block, &shape[2]) &&
                              !__builtin_mul_overflow(in[3], block, &shape[3])
                        : !__builtin_mul_overflow(in[1], area, &shape[1]),
               TL_ERR_LIMIT, "a size of the result passes 2^63");
    tl_tensor *y = NULL;
    TL_TRY(tl_result(ctx, tl_out(step, 0),
                     &(tl_result_spec){x->dtype, shape, 4, .new_layout = tl_image_layout(x)}, &y));
    if (tl_count(y) == 0) {
        return TL_OK;
    }
    const tl_tensor *deep = to_space ? x : y, *wide = to_space ? y : x;
    const int64_t channels = wide->shape[1], *strides = deep->strides;
    tl_tensor in_space, in_depth = *deep;
    tl_reshaped(wide, (int64_t[]){in[0], channels, deep->shape[2], block, deep->shape[3], block}, 6,
                &in_space);
    const bool channel_first = tl_attr_choice(step, "mode") != 0;
    const int64_t column = channel_first ? strides[1] : strides[1] * channels;
    const int64_t split[TL_MAX_RANK] = {strides[0], channel_first ? strides[1] * area : strides[1],
                                        strides[2], column * block,
                                        strides[3], column};
    in_depth.rank = in_space.rank;
    memcpy(in_depth.shape, in_space.shape, sizeof in_depth.shape);
    memcpy(in_depth.strides, split, sizeof split);
    tl_copy_elements(ctx, to_space ? &in_depth : &in_space, to_space ? &in_space : &in_depth);
    return TL_OK;
}

static tl_status check_sequence_axes(tl_context *ctx, tl_step *step) {
    const int64_t batch = tl_attr_int(step, "batch_axis", 1),
                  time = tl_attr_int(step, "time_axis", 0);
    TL_REQUIRE(ctx, (batch == 0 && time == 1) || (batch == 1 && time == 0), TL_ERR_FORMAT,
               "one of batch_axis and time_axis must be 0, and the other 1");
    return TL_OK;
}

static tl_status reverse_sequence(tl_context *ctx, tl_step *step) {
    const tl_tensor *x = tl_in(step, 0);
    const size_t batch = (size_t)tl_attr_int(step, "batch_axis", 1);
    tl_ints lengths;
    tl_tensor *y = NULL;
    TL_TRY(tl_check_any_input(ctx, "input", x));
    TL_TRY(tl_check_rank(ctx, "input", x, 2, TL_MAX_RANK));
    TL_TRY(tl_in_ints(ctx, step, 1, &lengths));
    TL_TRY(tl_check_length(ctx, "sequence_lens", lengths, (size_t)x->shape[batch]));
    TL_TRY(tl_result(ctx, tl_out(step, 0),
                     &(tl_result_spec){x->dtype, x->shape, x->rank, .like = x}, &y));
    tl_copy_elements(ctx, x, y);
    for (size_t i = 0; i < lengths.count; i++) {
        const int64_t length = lengths.items[i];
        tl_tensor from = tl_selected(x, batch, (int64_t)i), to = tl_selected(y, batch, (int64_t)i);
        TL_REQUIRE(ctx, length >= 0 && length <= from.shape[0], TL_ERR_INDEX,
                   "length %" PRId64 " is out of range for %" PRId64 " time steps", length,
                   from.shape[0]);
        from = tl_sliced(&from, 0, length - 1, length, -1);
        to.shape[0] = length;
        tl_copy_elements(ctx, &from, &to);
    }
    return TL_OK;
}

const tl_operator tl_movement_operators[] = {
    TL_OPERATOR("Concat", concat, 1, TL_MANY, .attributes = "axis:i!"),
    TL_OPERATOR("Tile", tile, 2, 2),
    TL_OPERATOR("Trilu", triangle, 1, 2, .attributes = "upper:i"),
    TL_OPERATOR("DepthToSpace", move_blocks, 1, 1, .flags = TL_ONE_CALL, .code = TO_SPACE,
                .attributes = "blocksize:i! mode:s=DCR|CRD", .check = check_block),
    TL_OPERATOR("SpaceToDepth", move_blocks, 1, 1, .flags = TL_ONE_CALL, .code = TO_DEPTH,
                .attributes = "blocksize:i!", .check = check_block),
    TL_OPERATOR("ReverseSequence", reverse_sequence, 2, 2, .flags = TL_ONE_CALL,
                .attributes = "batch_axis:i time_axis:i", .check = check_sequence_axes),
    {0},
};
