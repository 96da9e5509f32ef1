/* Backward functions of the user's own. */
#include "support/gradient.h"

typedef struct product {
    int releases, failures_left;
} product;

static tl_status product_backward(void *user, tl_context *context, const tl_tensor *const *saved,
                                  const tl_tensor *const *result_gradients, const bool *wanted,
                                  tl_tensor **gradients) {
    product *self = user;
    tl_status status = TL_OK;
    for (size_t i = 0; status == TL_OK && i < 2; i++) {
        if (wanted[i]) {
            status = tl_binary(context, TL_BINARY_MULTIPLY, result_gradients[0], saved[1 - i],
                               &gradients[i]);
        }
    }
    return self != NULL && self->failures_left-- > 0 ? TL_ERR_IO : status;
}

static void count_release(void *user) {
    if (user != NULL) {
        ((product *)user)->releases++;
    }
}

static tl_status multiply(tl_context *context, const tl_tensor *const *inputs, const void *user,
                          tl_tensor **result) {
    tl_tensor *a = NULL;
    tl_tensor *b = NULL;
    tl_tensor *y = NULL;
    tl_status status = tl_tensor_detach(context, inputs[0], &a);
    status = status == TL_OK ? tl_tensor_detach(context, inputs[1], &b) : status;
    status = status == TL_OK ? tl_binary(context, TL_BINARY_MULTIPLY, a, b, &y) : status;
    if (status == TL_OK) {
        status = tl_tape_custom(context, inputs, 2, (const tl_tensor *[]){y}, 1, product_backward,
                                OPTIONS(tl_custom_options, .saved = inputs, .saved_count = 2,
                                        .release = count_release, .user = (void *)user),
                                result);
    }
    tl_tensor_destroy(a);
    tl_tensor_destroy(b);
    tl_tensor_destroy(y);
    return status;
}

TEST(custom, gradients_are_summed_over_broadcast_axes) {
    assert_gradients(multiply, NULL, random_tensor(TL_F64, SHAPE(2, 1, 3), 1),
                     random_tensor(TL_F64, SHAPE(4, 1), 2));
}

TEST(custom, is_released_once_whether_or_not_it_runs) {
    tl_tensor *x = tensor_of(TL_F32, SCALAR, VALUES(3));
    product self = {0};
    cr_assert(!tl_tensor_is_tracked(RESULT(multiply, ((const tl_tensor *[]){x, x}), &self)));
    cr_assert_eq(self.releases, 1);
    for (int runs = 0; runs < 2; runs++) {
        tl_tape *tape;
        assert_ok(tl_tape_create(ctx, &tape));
        const tl_tensor *watched = RESULT(tl_tape_watch, tape, x);
        tl_tensor *y = RESULT(multiply, ((const tl_tensor *[]){watched, x}), &self);
        assert_ok(runs ? tl_tape_backward(ctx, tape, y, NULL, NULL) : TL_OK);
        cr_assert_eq(self.releases, 1 + 2 * runs);
        tl_tape_destroy(tape);
        cr_assert_eq(self.releases, 2 + runs);
    }
}

TEST(custom, a_pass_that_failed_goes_on_where_it_stopped) {
    tl_tape *tape;
    assert_ok(tl_tape_create(ctx, &tape));
    product first = {.failures_left = 1};
    const tl_tensor *x = RESULT(tl_tape_watch, tape, tensor_of(TL_F64, SCALAR, VALUES(3)));
    const tl_tensor *square = RESULT(multiply, ((const tl_tensor *[]){x, x}), &first);
    tl_tensor *cube = RESULT(multiply, ((const tl_tensor *[]){square, x}), NULL);
    assert_status(tl_tape_backward(ctx, tape, cube, NULL, NULL), TL_ERR_IO,
                  "backward: the gradient of custom: the user's function: it returned");
    tl_tensor **gradient = slot();
    assert_status(tl_tape_gradients(ctx, tape, &x, 1, gradient), TL_ERR_ARGUMENT, "called again");
    assert_status(tl_tape_backward(ctx, tape, square, NULL, NULL), TL_ERR_ARGUMENT, "same loss");
    assert_ok(tl_tape_backward(ctx, tape, cube, NULL, NULL));
    assert_ok(tl_tape_gradients(ctx, tape, &x, 1, gradient));
    assert_values(*gradient, SCALAR, VALUES(27));
    tl_tape_destroy(tape);
}
