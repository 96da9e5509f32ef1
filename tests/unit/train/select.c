/* The gradients of the operations that select by value. */
#include "support/gradient.h"

static tl_status fill(tl_context *context, const tl_tensor *const *inputs, const void *mask,
                      tl_tensor **result) {
    return tl_masked_fill(context, inputs[0], mask, inputs[1], result);
}

static tl_status take(tl_context *context, const tl_tensor *const *inputs, const void *mask,
                      tl_tensor **result) {
    return tl_masked_select(context, inputs[0], mask, result);
}

static tl_status weigh(tl_context *context, const tl_tensor *const *inputs, const void *x,
                       tl_tensor **result) {
    return tl_bincount(context, x, inputs[0], 5, result);
}

static tl_status repeat(tl_context *context, const tl_tensor *const *inputs, const void *repeats,
                        tl_tensor **result) {
    return tl_repeat_interleave(context, inputs[0], repeats,
                                tl_tensor_rank(inputs[0]) > 2 ? -2 : -1, result);
}

#define F64(...) random_tensor(TL_F64, SHAPE(__VA_ARGS__), __LINE__)
#define MASK(...) random_tensor(TL_BOOL, SHAPE(__VA_ARGS__), __LINE__)

TEST(select_gradient, of_masks_with_broadcasting) {
    assert_gradients(fill, MASK(3, 7), F64(3, 7), random_tensor(TL_F64, SCALAR, 1));
    assert_gradients(fill, MASK(2, 1, 7), F64(3, 7), F64(3, 1));
    assert_gradients(take, MASK(3, 400), F64(3, 400));
    assert_gradients(take, MASK(2, 1, 7), F64(3, 7));
    assert_gradients(take, zeros(TL_BOOL, SHAPE(7)), F64(3, 7));
}

TEST(select_gradient, of_bins_and_repeats) {
    const tl_tensor *counts = tensor_of(TL_I16, SHAPE(4), VALUES(2, 0, 6, 2));
    assert_gradients(weigh, counts, F64(4));
    assert_gradients(repeat, counts, F64(2, 4, 3));
    assert_gradients(repeat, tensor_of(TL_I64, SCALAR, VALUES(17)), F64(3, 4));
    assert_gradients(repeat, tensor_of(TL_I64, SCALAR, VALUES(3)),
                     random_tensor(TL_F64, SCALAR, 1));
    assert_gradients(repeat, zeros(TL_I64, SCALAR), F64(3, 4));
}

TEST(select_gradient, follows_the_mask_and_counts_that_the_call_saw) {
    tl_tape *tape;
    assert_ok(tl_tape_create(ctx, &tape));
    const tl_tensor *x = F64(3), *tracked = RESULT(tl_tape_watch, tape, x);
    tl_tensor *mask = tensor_of(TL_BOOL, SHAPE(3), VALUES(1, 0, 1));
    tl_tensor *counts = tensor_of(TL_I64, SHAPE(2), VALUES(3, 2));
    tl_tensor *y = RESULT(tl_repeat_interleave, RESULT(tl_masked_select, tracked, mask), counts, 0);
    assert_status(tl_unique(ctx, tracked, slot(), NULL, NULL), TL_ERR_UNSUPPORTED, "no gradient");
    assert_ok(tl_fill(ctx, 1, mask));
    assert_ok(tl_fill(ctx, 9, counts));
    assert_ok(tl_tape_backward(ctx, tape, RESULT(tl_reduce_all, TL_REDUCE_SUM, y), NULL, NULL));
    assert_values(RESULT(tl_tape_gradients, tape, &x, 1), SHAPE(3), VALUES(3, 0, 2));
    tl_tape_destroy(tape);
}
