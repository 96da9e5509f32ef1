/* Operations with complex planning give PyTorch's shape for an empty batch, on every kernel
 * table. */
#include "support/support.h"

#define F32(...) zeros(TL_F32, SHAPE(__VA_ARGS__))

static tl_status multiply(tl_context *context, const void *x, tl_tensor **result) {
    return tl_matmul(context, x, F32(3, 5), result);
}

static tl_status attend(tl_context *context, const void *x, tl_tensor **result) {
    return tl_attention(context, x, F32(1, 2, 7, 3), F32(1, 2, 7, 5), NULL, NULL, result);
}

static tl_status pool(tl_context *context, const void *x, tl_tensor **result) {
    return tl_max_pool(context, x, SHAPE(2, 2), NULL, result);
}

static tl_status apply_layer(tl_context *context, const void *x, tl_tensor **result) {
    tl_linear *layer;
    assert_ok(tl_linear_create(context, F32(5, 3), NULL, NULL, &layer));
    tl_status status = tl_linear_forward(context, layer, x, NULL, result);
    tl_linear_destroy(layer);
    return status;
}

TEST(empty, inputs_give_empty_results) {
    assert_everywhere(multiply, F32(0, 3), F32(0, 5), 0, 0);
    assert_everywhere(attend, F32(1, 2, 0, 3), F32(1, 2, 0, 5), 0, 0);
    assert_everywhere(pool, F32(0, 3, 4, 6), F32(0, 3, 2, 3), 0, 0);
    assert_everywhere(apply_layer, F32(0, 3), F32(0, 5), 0, 0);
}

TEST(empty, an_accumulation_changes_nothing) {
    tl_tensor *x = tensor_of(TL_F32, SHAPE(2), VALUES(1, 2));
    assert_ok(tl_atomic_accumulate(ctx, tensor_of(TL_F32, SHAPE(1), VALUES(5)),
                                   RESULT(tl_tensor_slice, x, 0, 1, 1, 1)));
    assert_values(x, SHAPE(2), VALUES(1, 2));
}
