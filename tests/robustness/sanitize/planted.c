/* Tests with a fault each, which run.sh expects the sanitizers to find. Where it can be, the bad
 * access is the library's own, to show that the library is instrumented. */
#include "support/sharing.h"
#include "support/support.h"

#include <limits.h>

enum { COUNT = 64 };

static void negate(tl_context *context, const tl_tensor *x, tl_tensor *y) {
    CHECK_OK(context, tl_unary(context, TL_UNARY_NEGATE, x, &y));
}

static void leak_a_runtime(void *unused, int number) {
    (void)unused, (void)number;
    tl_runtime *lost;
    CHECK(tl_runtime_create(NULL, NULL, &lost) == TL_OK);
}

/* On another thread, whose stack is not searched for pointers once it has ended. */
Test(planted, leak) {
    run_threads(1, leak_a_runtime, NULL);
}

static void read_past_the_end(void *unused) {
    (void)unused;
    float *half = calloc(COUNT / 2, sizeof *half);
    negate(ctx, RESULT(tl_tensor_borrow, TL_F32, SHAPE(COUNT), half, NULL),
           zeros(TL_F32, SHAPE(COUNT)));
    free(half);
}

TEST(planted, overflow) {
    read_past_the_end(NULL);
}

TEST(planted, overflow_in_a_child_that_no_one_checks) {
    run_child(read_past_the_end, NULL);
}

TEST(planted, use_of_a_cached_block) {
    tl_tensor *gone;
    assert_ok(tl_tensor_zeros(ctx, TL_F32, SHAPE(COUNT), &gone));
    tl_tensor *x = RESULT(tl_tensor_borrow, TL_F32, SHAPE(COUNT), tl_tensor_data_mut(gone), NULL);
    tl_tensor_destroy(gone);
    negate(ctx, x, x);
}

static void overflow_an_integer(void *unused) {
    (void)unused;
    volatile int largest = INT_MAX;
    largest = largest + 1;
}

Test(planted, undefined_behaviour) {
    run_child(overflow_an_integer, NULL);
}

/* A product large enough for BLIS, into memory that is one element too short on that side. */
static void multiply_at_a_guard(guard_side side) {
    float *memory = memory_guarded_on(side, (384 * 144 - 1) * sizeof *memory);
    tl_tensor *y = RESULT(tl_tensor_borrow, TL_F32, SHAPE(384, 144),
                          side == GUARD_BEFORE ? memory - 1 : memory, NULL);
    assert_ok(tl_matmul(ctx, zeros(TL_F32, SHAPE(384, 144)), zeros(TL_F32, SHAPE(144, 144)), &y));
}

TEST(planted, write_at_a_guard_after) {
    multiply_at_a_guard(GUARD_AFTER);
}

TEST(planted, write_at_a_guard_before) {
    multiply_at_a_guard(GUARD_BEFORE);
}

typedef struct racers {
    tl_context *contexts[2];
    tl_tensor *x;
} racers;

static void negate_in_place(void *argument, int number) {
    const racers *both = argument;
    negate(both->contexts[number], both->x, both->x);
}

TEST(planted, race) {
    racers both = {.x = zeros(TL_F32, SHAPE(COUNT))};
    tl_runtime *portable;
    tl_runtime_options options = {.size = sizeof options, .max_isa = TL_ISA_PORTABLE};
    assert_ok(tl_runtime_create(&options, NULL, &portable));
    assert_ok(tl_context_create(portable, NULL, NULL, &both.contexts[0]));
    assert_ok(tl_context_create(portable, NULL, NULL, &both.contexts[1]));
    run_threads(2, negate_in_place, &both);
    tl_context_destroy(both.contexts[0]);
    tl_context_destroy(both.contexts[1]);
    destroy_unleaked(portable);
}
