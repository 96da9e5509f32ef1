/* tl_where and tl_clamp against their definitions. */
#include "support/support.h"

#include <math.h>

typedef struct operands {
    const tl_tensor *a, *b, *c;
} operands;

static double smaller(double a, double b) {
    return isunordered(a, b) ? NAN : fmin(a, b);
}

static tl_status compute_where(tl_context *context, const void *user, tl_tensor **result) {
    const operands *c = user;
    return tl_where(context, c->c, c->a, c->b, result);
}

TEST(where, picks_from_broadcast_operands_of_every_dtype) {
    for (tl_dtype dtype = TL_F32; dtype <= TL_BOOL; dtype++) {
        operands c = {.c = scrambled(random_tensor(TL_BOOL, SHAPE(5, 1, 21), 1), dtype),
                      .a = random_tensor(dtype, SHAPE(7, 21), 2),
                      .b = random_tensor(dtype, SHAPE(5, 1, 1), 3)};
        tl_tensor *expected = zeros(dtype, SHAPE(5, 7, 21));
        for (int64_t i = 0; i < tl_tensor_count(expected); i++) {
            bool first = element(c.c, i / 147 * 21 + i % 21) != 0;
            set_element(expected, i, first ? element(c.a, i % 147) : element(c.b, i / 147));
        }
        assert_everywhere(compute_where, &c, expected, 0, 0);
    }
    tl_tensor *x = zeros(TL_F32, SHAPE(2)), *mask = zeros(TL_BOOL, SHAPE(3));
    assert_status(tl_where(ctx, x, x, x, slot()), TL_ERR_DTYPE, "condition");
    assert_status(tl_where(ctx, mask, x, mask, slot()), TL_ERR_DTYPE, "dtypes differ");
    assert_status(tl_where(ctx, mask, x, x, slot()), TL_ERR_SHAPE, "[3]");
}

static tl_status compute_clamp(tl_context *context, const void *user, tl_tensor **result) {
    const operands *c = user;
    return tl_clamp(context, c->a, c->b, c->c, result);
}

TEST(clamp, takes_either_bound_or_both_and_keeps_nan) {
    for (tl_dtype dtype = TL_F32; dtype < TL_BOOL; dtype++) {
        tl_tensor *x = random_tensor(dtype, SHAPE(9, 21), 1);
        tl_tensor *low = random_tensor(dtype, SHAPE(21), 2);
        tl_tensor *high = random_tensor(dtype, SHAPE(9, 1), 3);
        if (dtype <= TL_BF16) {
            set_element(x, 30, NAN);
            set_element(low, 4, NAN);
            set_element(high, 7, NAN);
        }
        for (int bounds = 1; bounds <= 3; bounds++) {
            operands c = {.a = x, .b = bounds & 1 ? low : NULL, .c = bounds & 2 ? high : NULL};
            tl_tensor *expected = zeros(dtype, SHAPE(9, 21));
            for (int64_t i = 0; i < tl_tensor_count(x); i++) {
                double y = element(x, i);
                y = c.b != NULL ? -smaller(-y, -element(low, i % 21)) : y;
                y = c.c != NULL ? smaller(y, element(high, i / 21)) : y;
                set_element(expected, i, y);
            }
            assert_everywhere(compute_clamp, &c, expected, 0, 0);
        }
        assert_status(tl_clamp(ctx, x, NULL, NULL, slot()), TL_ERR_ARGUMENT, "both NULL");
        assert_status(tl_clamp(ctx, x, NULL, zeros(TL_BOOL, SCALAR), slot()), TL_ERR_DTYPE, "high");
    }
}
