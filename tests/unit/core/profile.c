/* The profiler. */
#include "support/support.h"

#include <string.h>

TEST(profile, counts_the_calls_and_arithmetic_that_succeed_in_order_of_time) {
    tl_tensor *a = zeros(TL_F32, SHAPE(2, 30, 40));
    tl_tensor *b = zeros(TL_F32, SHAPE(40, 50));
    tl_profile_entry entry = {.size = sizeof entry};
    RESULT(tl_matmul, a, b);
    cr_assert_not(tl_profile_get(ctx, 0, &entry));
    assert_ok(tl_profile_start(ctx));
    assert_ok(tl_fill(ctx, 1, a));
    RESULT(tl_matmul, a, b);
    RESULT(tl_matmul, a, b);
    assert_status(tl_matmul(ctx, b, b, slot()), TL_ERR_SHAPE, "");

    size_t count = 0;
    for (uint64_t longest = UINT64_MAX; tl_profile_get(ctx, count, &entry); count++) {
        bool is_product = strcmp(entry.operation, "matmul") == 0;
        cr_assert(is_product || strcmp(entry.operation, "fill") == 0);
        cr_assert_eq(entry.calls, is_product ? 2 : 1);
        cr_assert_eq(entry.flops, is_product ? 2 * 2 * (2 * 30 * 40 * 50) : 0);
        cr_assert_leq(entry.nanoseconds, longest);
        longest = entry.nanoseconds;
    }
    cr_assert_eq(count, 2);
    cr_assert_not(tl_profile_get(ctx, 0, &(tl_profile_entry){0}));
    assert_ok(tl_profile_start(ctx));
    cr_assert_not(tl_profile_get(ctx, 0, &entry));
    assert_ok(tl_fill(ctx, 1, a));
    assert_ok(tl_profile_stop(ctx));
    cr_assert_not(tl_profile_get(ctx, 0, &entry));
}
