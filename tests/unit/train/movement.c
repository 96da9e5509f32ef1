/* The gradients of views, copies, joining, padding and indexing. */
#include "support/gradient.h"

typedef enum {
    ALIAS,
    READ_ONLY,
    RESHAPE,
    TRANSPOSE,
    PERMUTE,
    SLICE,
    EMPTY_SLICE,
    SELECT,
    SQUEEZE,
    UNSQUEEZE,
    BROADCAST,
    CONTIGUOUS,
    CHANNELS_LAST,
    FLIP,
    LOWER_TRIANGLE,
    UPPER_TRIANGLE,
    MOVES
} move;

/* The input has the shape [3, 1, 4, 3]. */
static tl_status rearrange(tl_context *context, const tl_tensor *const *inputs, const void *user,
                           tl_tensor **y) {
    const tl_tensor *x = inputs[0];
    switch (*(const move *)user) {
    case ALIAS:
        return tl_tensor_alias(context, x, y);
    case READ_ONLY:
        return tl_tensor_read_only(context, x, y);
    case RESHAPE:
        return tl_tensor_reshape(context, x, SHAPE(2, -1), y);
    case TRANSPOSE:
        return tl_tensor_transpose(context, x, 0, -1, y);
    case PERMUTE:
        return tl_tensor_permute(context, x, AXES(-1, 0, 1, 2), y);
    case SLICE:
        return tl_tensor_slice(context, x, -2, -3, 100, 2, y);
    case EMPTY_SLICE:
        return tl_tensor_slice(context, x, 0, 3, 1, 1, y);
    case SELECT:
        return tl_tensor_select(context, x, 2, -1, y);
    case SQUEEZE:
        return tl_tensor_squeeze(context, x, 1, y);
    case UNSQUEEZE:
        return tl_tensor_unsqueeze(context, x, -1, y);
    case BROADCAST:
        return tl_tensor_broadcast(context, x, SHAPE(2, -1, 5, 4, 3), y);
    case CONTIGUOUS:
        return tl_contiguous(context, x, y);
    case CHANNELS_LAST:
        return tl_channels_last(context, x, y);
    case FLIP:
        return tl_flip(context, x, AXES(-1, 0), y);
    case LOWER_TRIANGLE:
        return tl_lower_triangle(context, x, -1, y);
    default:
        return tl_upper_triangle(context, x, 1, y);
    }
}

TEST(movement_gradient, of_every_view_and_copy) {
    for (move each = ALIAS; each < MOVES; each++) {
        assert_gradients(rearrange, &each, random_tensor(TL_F64, SHAPE(3, 1, 4, 3), each));
    }
}

static tl_status square_in_f32(tl_context *context, const tl_tensor *const *x, const void *unused,
                               tl_tensor **result) {
    (void)unused;
    tl_tensor *narrow = NULL, *square = NULL;
    tl_status status = tl_cast(context, x[0], TL_F32, &narrow);
    status =
        status == TL_OK ? tl_binary(context, TL_BINARY_MULTIPLY, narrow, narrow, &square) : status;
    status = status == TL_OK ? tl_tensor_view(context, square, SHAPE(2, 2), result) : status;
    tl_tensor_destroy(narrow);
    tl_tensor_destroy(square);
    return status;
}

TEST(movement_gradient, is_cast_back_to_the_inputs_dtype) {
    const tl_tensor *x = tensor_of(TL_F64, SHAPE(4), VALUES(1, 2, 3, -4));
    tl_tensor *gradient = NULL;
    gradients_of(square_in_f32, NULL, &x, 1, tensor_of(TL_F32, SHAPE(2, 2), VALUES(1, 0.5, 2, 1)),
                 &gradient);
    cr_assert_eq(tl_tensor_dtype(gradient), TL_F64);
    assert_values(gradient, SHAPE(4), VALUES(2, 2, 12, -8));
}

static tl_status concatenate(tl_context *context, const tl_tensor *const *x, const void *axis,
                             tl_tensor **result) {
    return tl_concatenate(context, (const tl_tensor *[]){x[0], x[1], x[2], x[0]}, 4,
                          *(const int32_t *)axis, result);
}

static tl_status stack(tl_context *context, const tl_tensor *const *x, const void *axis,
                       tl_tensor **result) {
    return tl_stack(context, (const tl_tensor *[]){x[0], x[1], x[0]}, 3, *(const int32_t *)axis,
                    result);
}

/* Joins the last part and the first, and drops the others. */
static tl_status split(tl_context *context, const tl_tensor *const *x, const void *axis,
                       tl_tensor **result) {
    tl_tensor *parts[4];
    tl_status status = tl_split(context, x[0], SHAPE(2, 0, 1, 3), *(const int32_t *)axis, parts);
    if (status == TL_OK) {
        status = tl_concatenate(context, (const tl_tensor *[]){parts[3], parts[0]}, 2,
                                *(const int32_t *)axis, result);
    }
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        tl_tensor_destroy(parts[i]);
    }
    return status;
}

TEST(movement_gradient, of_concatenate_stack_and_split) {
    tl_tensor *x = random_tensor(TL_F64, SHAPE(6, 6), 1);
    assert_gradients(concatenate, &(int32_t){-1}, x, zeros(TL_F64, SHAPE(6, 0)),
                     random_tensor(TL_F64, SHAPE(6, 2), 2));
    assert_gradients(stack, &(int32_t){-2}, x, random_tensor(TL_F64, SHAPE(6, 6), 3));
    assert_gradients(stack, &(int32_t){0}, random_tensor(TL_F64, SCALAR, 4),
                     random_tensor(TL_F64, SCALAR, 5));
    assert_gradients(split, &(int32_t){0}, x);
    assert_gradients(split, &(int32_t){-1}, x);
}

typedef struct padding {
    tl_pad_mode mode;
    const int64_t *amounts;
} padding;

static tl_status pad(tl_context *context, const tl_tensor *const *x, const void *user,
                     tl_tensor **result) {
    const padding *given = user;
    return tl_pad(context, given->mode, x[0], given->amounts, 4,
                  given->mode == TL_PAD_CONSTANT ? 7 : 0, result);
}

TEST(movement_gradient, of_every_padding_and_of_cropping) {
    static const int64_t amounts[][4] = {{3, 4, 2, 1}, {-2, 3, 1, -1}, {-5, 2, 0, 0}, {0, 0, 0, 0}};
    for (tl_pad_mode mode = TL_PAD_CONSTANT; mode <= TL_PAD_REPLICATE; mode++) {
        for (size_t i = 0; i < COUNT_OF(amounts); i++) {
            assert_gradients(pad, (&(padding){mode, amounts[i]}),
                             random_tensor(TL_F64, SHAPE(2, 3, 5), i));
        }
    }
}

typedef struct lookup {
    int32_t axis;
    const tl_tensor *indices;
} lookup;

static const lookup *at_random(int32_t axis, int64_t choices, tl_dtype dtype, const int64_t *shape,
                               size_t rank) {
    lookup *made = guarded_memory(sizeof *made);
    tl_tensor *indices = zeros(dtype, shape, rank);
    uint64_t state = (uint64_t)choices;
    for (int64_t i = 0; i < tl_tensor_count(indices); i++) {
        set_element(indices, i, (double)pick(&state, (uint64_t)choices));
    }
    *made = (lookup){axis, indices};
    return made;
}

static tl_status index_select(tl_context *context, const tl_tensor *const *x, const void *user,
                              tl_tensor **result) {
    const lookup *at = user;
    return tl_index_select(context, x[0], at->axis, at->indices, result);
}

static tl_status embedding(tl_context *context, const tl_tensor *const *x, const void *user,
                           tl_tensor **result) {
    return tl_embedding(context, x[0], ((const lookup *)user)->indices, result);
}

static tl_status gather(tl_context *context, const tl_tensor *const *x, const void *user,
                        tl_tensor **result) {
    const lookup *at = user;
    return tl_gather(context, x[0], at->axis, at->indices, result);
}

static tl_status scatter_add(tl_context *context, const tl_tensor *const *x, const void *user,
                             tl_tensor **result) {
    const lookup *at = user;
    return tl_scatter_add(context, x[0], at->axis, at->indices, x[1], result);
}

TEST(index_gradient, adds_up_repeated_indices) {
    tl_tensor *x = random_tensor(TL_F64, SHAPE(3, 4, 3), 1);
    tl_tensor *table = random_tensor(TL_F64, SHAPE(5, 19), 2);
    assert_gradients(index_select, at_random(-2, 4, TL_I64, SHAPE(9)), x);
    assert_gradients(index_select, at_random(2, 3, TL_U8, SCALAR), x);
    assert_gradients(embedding, at_random(0, 5, TL_I32, SHAPE(2, 7)), table);
    assert_gradients(embedding, at_random(0, 5, TL_I64, SCALAR), table);
    assert_gradients(gather, at_random(1, 4, TL_I64, SHAPE(2, 7, 3)), x);
    assert_gradients(gather, at_random(-1, 3, TL_I16, SHAPE(3, 4, 5)), x);
    tl_tensor *source = random_tensor(TL_F64, SHAPE(3, 5, 3), 3);
    assert_gradients(scatter_add, at_random(1, 4, TL_I64, SHAPE(3, 5, 3)), x, source);
    assert_gradients(scatter_add, at_random(0, 3, TL_I32, SHAPE(2, 4, 2)), x, source);
}

TEST(index_gradient, works_on_scalars_and_with_no_indices) {
    tl_tensor *scalar = random_tensor(TL_F64, SCALAR, 1);
    tl_tensor *table = random_tensor(TL_F64, SHAPE(3, 2), 2);
    assert_gradients(index_select, at_random(0, 1, TL_I64, SHAPE(1)), scalar);
    assert_gradients(gather, at_random(-1, 1, TL_I64, SHAPE(3)), scalar);
    assert_gradients(scatter_add, at_random(0, 1, TL_I64, SHAPE(1)), scalar,
                     random_tensor(TL_F64, SCALAR, 3));
    assert_gradients(index_select, at_random(1, 2, TL_I64, SHAPE(0)), table);
    assert_gradients(embedding, at_random(0, 3, TL_I64, SHAPE(2, 0)), table);
}

TEST(index_gradient, many_lookups_share_one_accumulator) {
    enum { ROWS = 2048, FEATURES = 64, LOOKUPS = 8 };
    tl_tape *tape;
    assert_ok(tl_tape_create(ctx, &tape));
    const tl_tensor *table = zeros(TL_F32, SHAPE(ROWS, FEATURES));
    const tl_tensor *watched = RESULT(tl_tape_watch, tape, table), *rows[LOOKUPS];
    for (int64_t i = 0; i < LOOKUPS; i += 2) {
        rows[i] = RESULT(tl_tensor_select, watched, 0, 5);
        rows[i + 1] = RESULT(tl_embedding, watched, tensor_of(TL_I64, SCALAR, VALUES(5)));
    }
    tl_tensor *loss = RESULT(tl_reduce_all, TL_REDUCE_SUM, RESULT(tl_stack, rows, LOOKUPS, 0));
    assert_ok(tl_tape_backward(ctx, tape, loss, NULL, NULL));
    const tl_tensor *gradient = RESULT(tl_tape_gradients, tape, &table, 1);
    cr_assert_lt(live_counts(runtime).peak_bytes, sizeof(float) * ROWS * FEATURES * 3 / 2);
    cr_assert_eq(element(gradient, 5L * FEATURES), LOOKUPS);
    assert_values(RESULT(tl_reduce_all, TL_REDUCE_SUM, gradient), SCALAR,
                  VALUES(LOOKUPS * FEATURES));
    tl_tape_destroy(tape);
}

typedef struct rotation {
    tl_rotary_pairs pairs;
    const tl_tensor *positions;
} rotation;

static tl_status rotary(tl_context *context, const tl_tensor *const *x, const void *user,
                        tl_tensor **result) {
    const rotation *given = user;
    return given->positions == NULL
               ? tl_rotary(context, x[0], x[1], x[2], given->pairs, result)
               : tl_rotary_at(context, x[0], x[1], x[2], given->positions, given->pairs, result);
}

TEST(rotary_gradient, reaches_the_input_and_the_tables) {
    tl_tensor *x = random_tensor(TL_F64, SHAPE(2, 2, 3, 11), 1);
    tl_tensor *cosines = random_tensor(TL_F64, SHAPE(3, 4), 2);
    tl_tensor *sines = random_tensor(TL_F64, SHAPE(3, 4), 3);
    const tl_tensor *positions[] = {NULL, at_random(0, 3, TL_I32, SHAPE(3))->indices,
                                    at_random(0, 3, TL_I64, SHAPE(2, 1, 3))->indices};
    for (tl_rotary_pairs pairs = TL_ROTARY_HALVES; pairs <= TL_ROTARY_INTERLEAVED; pairs++) {
        for (size_t i = 0; i < COUNT_OF(positions); i++) {
            assert_gradients(rotary, (&(rotation){pairs, positions[i]}), x, cosines, sines);
        }
    }
    assert_gradients(rotary, &(rotation){.pairs = TL_ROTARY_HALVES}, x, cosines,
                     random_tensor(TL_F64, SHAPE(2, 1, 1, 1), 4));
}
