/* Saving and restoring the position of a generator. */
#include "support/philox.h"
#include "support/process.h"
#include "support/support.h"

#include <math.h>

static tl_generator_state state_of(tl_context *context) {
    tl_generator_state state;
    assert_ok(tl_context_generator(context, &state));
    return state;
}

TEST(generator, its_state_is_the_seed_the_stream_and_the_blocks_used) {
    assert_ok(tl_context_seed(ctx, 7, 9));
    assert_ok(tl_random_uniform(ctx, 0, 1, zeros(TL_F32, SHAPE(10))));
    for (int look = 0; look < 2; look++) {
        tl_generator_state state = state_of(ctx);
        cr_assert(state.seed == 7 && state.stream == 9 && state.counter == 3);
    }
    assert_status(tl_context_generator(ctx, NULL), TL_ERR_ARGUMENT, "state is NULL");
    assert_status(tl_context_set_generator(ctx, NULL), TL_ERR_ARGUMENT, "state is NULL");
}

static tl_status draw_from(tl_context *context, const void *state, tl_tensor **result) {
    if (*result == NULL) {
        assert_ok(tl_tensor_zeros(context, TL_F32, SHAPE(300), result));
    }
    assert_ok(tl_context_set_generator(context, state));
    return tl_random_uniform(context, 0, 1, *result);
}

TEST(generator, goes_on_from_any_counter) {
    const uint64_t counters[] = {5, UINT32_MAX - 20, UINT64_MAX - 20};
    for (size_t index = 0; index < COUNT_OF(counters); index++) {
        tl_tensor *expected = zeros(TL_F32, SHAPE(300));
        for (int64_t i = 0; i < 300; i++) {
            uint64_t draw = reference_draw((generator){1, 2, counters[index]}, (uint64_t)i, 32);
            set_element(expected, i, ldexp((double)(draw >> 8), -24));
        }
        const tl_generator_state state = {1, 2, counters[index]};
        assert_everywhere(draw_from, &state, expected, 0, 0);
    }
}

TEST(generator, one_with_no_seed_repeats_its_dropout_in_another_context) {
    tl_context *unseeded;
    assert_ok(tl_context_create(runtime, NULL, NULL, &unseeded));
    const tl_generator_state state = state_of(unseeded);
    tl_tensor *x = random_tensor(TL_F32, SHAPE(200), 1), **dropped = slot();
    assert_ok(tl_dropout(unseeded, x, 0.5, dropped));
    assert_ok(tl_context_set_generator(ctx, &state));
    assert_same_bits(RESULT(tl_dropout, x, 0.5), *dropped);
    tl_context_destroy(unseeded);
}

static void use_inherited(void *state) {
    CHECK(tl_context_generator(ctx, state) == TL_ERR_FORKED);
    CHECK(tl_context_set_generator(ctx, state) == TL_OK);
    CHECK(tl_context_generator(ctx, state) == TL_OK);
}

TEST(generator, a_restored_one_counts_as_seeded_after_a_fork) {
    tl_generator_state state = {1, 2, 3};
    assert_ok(tl_context_set_generator(ctx, &state));
    cr_assert_eq(run_child(use_inherited, &state), 0);
}
