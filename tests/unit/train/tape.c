/* The tape itself: what it tracks, saves, refuses and frees. */
#include "support/scratch_shm.h"

static tl_tape *new_tape(void) {
    tl_tape *tape;
    assert_ok(tl_tape_create(ctx, &tape));
    return tape;
}

/* In the runtime's heap, where the helpers' tensors are borrowed. */
static tl_tensor *owned(const double *values, size_t count) {
    return RESULT(tl_contiguous, tensor_of(TL_F32, SHAPE((int64_t)count), values, count));
}

static tl_tensor *times(const tl_tensor *a, const tl_tensor *b) {
    return RESULT(tl_binary, TL_BINARY_MULTIPLY, a, b);
}

static tl_tensor *total(const tl_tensor *x) {
    return RESULT(tl_reduce_all, TL_REDUCE_SUM, x);
}

static tl_tensor *taken(tl_tape *tape, const tl_tensor *x) {
    return RESULT(tl_tape_gradients, tape, &x, 1);
}

static void backward(tl_tape *tape, const tl_tensor *y) {
    assert_ok(tl_tape_backward(ctx, tape, total(y), NULL, NULL));
}

TEST(tape, a_tensor_that_is_watched_twice_has_one_gradient) {
    tl_tape *tape = new_tape();
    tl_tensor *x = owned(VALUES(2, 3));
    tl_tensor *unused = owned(VALUES(1));
    tl_tensor *first = RESULT(tl_tape_watch, tape, x);
    RESULT(tl_tape_watch, tape, unused);
    backward(tape, times(times(first, RESULT(tl_tape_watch, tape, x)),
                         RESULT(tl_tape_watch, tape, first)));
    assert_values(taken(tape, x), SHAPE(2), VALUES(12, 27));
    cr_assert_null(taken(tape, first), "it was taken");
    cr_assert_null(taken(tape, unused));
    cr_assert_null(taken(tape, owned(VALUES(2, 3))), "it was not watched");
    tl_tape_destroy(tape);
}

TEST(tape, each_gradient_is_writable_and_has_its_own_storage_in_its_tensors_order) {
    tl_tape *tape = new_tape();
    tl_tensor *a = RESULT(tl_tensor_transpose, zeros(TL_F32, SHAPE(3, 2)), 0, 1);
    tl_tensor *b = zeros(TL_F32, SHAPE(2, 3));
    backward(tape, RESULT(tl_binary, TL_BINARY_ADD, RESULT(tl_tape_watch, tape, a),
                          RESULT(tl_tape_watch, tape, b)));
    tl_tensor *of_a = taken(tape, a);
    tl_tensor *of_b = taken(tape, b);
    assert_ok(tl_fill(ctx, 5, of_a));
    assert_values(of_b, SHAPE(2, 3), VALUES(1, 1, 1, 1, 1, 1));
    cr_assert(tl_tensor_strides(of_a)[0] == 1 && tl_tensor_is_contiguous(of_b));
    tl_tape_destroy(tape);
}

TEST(tape, no_gradient_flows_through_a_detached_value) {
    tl_tape *tape = new_tape();
    tl_tensor *x = RESULT(tl_tape_watch, tape, owned(VALUES(2, 3)));
    tl_tensor *constant = RESULT(tl_tensor_detach, times(x, x));
    assert_status(tl_tape_backward(ctx, tape, total(constant), NULL, NULL), TL_ERR_ARGUMENT,
                  "not on this tape");
    backward(tape, times(constant, x));
    assert_values(taken(tape, x), SHAPE(2), VALUES(4, 9));
    tl_tape_destroy(tape);
}

TEST(tape, a_write_to_a_saved_tensor_is_refused_and_names_the_operation) {
    tl_tape *tape = new_tape();
    tl_tensor *x = owned(VALUES(2, 3));
    tl_tensor *factor = owned(VALUES(5, 7));
    tl_tensor *part = RESULT(tl_tensor_select, factor, 0, 1);
    tl_tensor *y = times(RESULT(tl_tape_watch, tape, x), factor);
    const char *text = "saved it for the gradient of multiply";
    DLManagedTensorVersioned *exported;
    assert_status(tl_fill(ctx, 0, part), TL_ERR_READ_ONLY, text);
    assert_status(tl_unary(ctx, TL_UNARY_EXP, factor, &factor), TL_ERR_READ_ONLY, text);
    assert_status(tl_atomic_store(ctx, factor, 0, 1), TL_ERR_READ_ONLY, text);
    assert_status(tl_sgd_step(ctx, factor, x, NULL, 1, NULL), TL_ERR_READ_ONLY, text);
    assert_status(tl_dlpack_export(ctx, factor, &exported), TL_ERR_READ_ONLY, text);
    cr_assert_null(tl_tensor_data_mut(factor));
    cr_assert_str_eq(tl_tensor_saved_for(part), "multiply");
    assert_ok(tl_fill(ctx, 0, x)); /* its own gradient does not need it */

    backward(tape, y);
    assert_values(taken(tape, x), SHAPE(2), VALUES(5, 7));
    cr_assert_null(tl_tensor_saved_for(part));
    assert_ok(tl_fill(ctx, 0, factor));
    tl_tape_destroy(tape);
}

TEST(tape, destroying_it_lets_go_of_what_it_saved) {
    tl_tape *tape = new_tape();
    tl_tensor *x = owned(VALUES(2, 3));
    tl_tensor *watched = RESULT(tl_tape_watch, tape, x);
    tl_tensor *y = times(watched, watched);
    cr_assert(tl_tensor_is_tracked(y) && tl_tensor_saved_for(x) != NULL);
    tl_tape_destroy(tape);
    assert_ok(tl_fill(ctx, 1, x));
    cr_assert(!tl_tensor_is_tracked(times(y, y)));
    assert_values(y, SHAPE(2), VALUES(4, 9));
}

SHM_TEST(tape, borrowed_and_shared_constants_are_copied) {
    tl_tensor *borrowed = tensor_of(TL_F32, SHAPE(2), VALUES(5, 7));
    tl_tensor *factors[] = {borrowed, RESULT(tl_shared_create_from, "factor", borrowed, NULL)};
    for (size_t i = 0; i < COUNT_OF(factors); i++) {
        tl_tape *tape = new_tape();
        tl_tensor *x = owned(VALUES(2, 3));
        tl_tensor *y = times(RESULT(tl_tape_watch, tape, x),
                             RESULT(tl_tensor_broadcast, factors[i], SHAPE(3, 2)));
        assert_ok(tl_fill(ctx, 0, factors[i]));
        backward(tape, y);
        assert_values(taken(tape, x), SHAPE(2), VALUES(15, 21));
        tl_tape_destroy(tape);
    }
}

SHM_TEST(tape, a_shared_parameter_is_read_in_place_and_may_be_written) {
    tl_tape *tape = new_tape();
    tl_tensor *weight = RESULT(tl_shared_create_from, "weight", owned(VALUES(5, 7)), NULL);
    tl_tensor *x = owned(VALUES(2, 3));
    tl_tensor *y = times(RESULT(tl_tape_watch, tape, x),
                         RESULT(tl_tensor_unsqueeze, RESULT(tl_tape_watch, tape, weight), 0));
    assert_ok(tl_fill(ctx, 4, weight));
    backward(tape, y);
    assert_values(taken(tape, x), SHAPE(2), VALUES(4, 4));
    assert_values(taken(tape, weight), SHAPE(2), VALUES(2, 3));
    tl_tape_destroy(tape);
}

TEST(tape, an_operation_with_no_gradient_says_so) {
    tl_tape *tape = new_tape();
    tl_tensor *plain = owned(VALUES(2, 3));
    tl_tensor *x = RESULT(tl_tape_watch, tape, owned(VALUES(2, 3)));
    tl_linear *layer;
    assert_status(tl_linear_create(ctx, RESULT(tl_tensor_unsqueeze, x, 0), NULL, NULL, &layer),
                  TL_ERR_UNSUPPORTED, "has no gradient");
    assert_status(tl_copy(ctx, x, plain), TL_ERR_UNSUPPORTED, "destination has no gradient");
    assert_status(tl_unary(ctx, TL_UNARY_EXP, x, &plain), TL_ERR_UNSUPPORTED, "destination");
    assert_status(tl_sgd_step(ctx, plain, x, NULL, 1, NULL), TL_ERR_UNSUPPORTED, "destination");
    assert_status(tl_fill(ctx, 0, x), TL_ERR_READ_ONLY, "came from a tape");
    assert_status(tl_cast(ctx, x, TL_F16, slot()), TL_ERR_DTYPE, "must be f32 or f64");
    assert_status(tl_tape_watch(ctx, tape, zeros(TL_BF16, SHAPE(2)), slot()), TL_ERR_DTYPE, "bf16");
    assert_values(plain, SHAPE(2), VALUES(2, 3));
    cr_assert(!tl_tensor_is_tracked(RESULT(tl_reduce_all, TL_REDUCE_ARGMAX, x)));
    cr_assert(!tl_tensor_is_tracked(RESULT(tl_binary, TL_BINARY_LESS, x, plain)));
    tl_tape_destroy(tape);
}

TEST(tape, tapes_and_contexts_do_not_mix) {
    tl_tape *one = new_tape();
    tl_tape *other = new_tape();
    tl_tensor *plain = owned(VALUES(2));
    tl_tensor *x = RESULT(tl_tape_watch, one, plain);
    tl_tensor *y = RESULT(tl_tape_watch, other, plain);
    assert_status(tl_binary(ctx, TL_BINARY_ADD, x, y, slot()), TL_ERR_ARGUMENT, "another tape");
    assert_status(tl_tape_watch(ctx, other, x, slot()), TL_ERR_ARGUMENT, "already tracked");
    assert_status(tl_tape_backward(ctx, other, x, NULL, NULL), TL_ERR_ARGUMENT, "not on this tape");

    tl_context *second;
    assert_ok(tl_context_create(runtime, NULL, NULL, &second));
    cr_assert_eq(tl_unary(second, TL_UNARY_EXP, x, slot()), TL_ERR_ARGUMENT);
    cr_assert_eq(tl_tape_backward(second, one, x, NULL, NULL), TL_ERR_ARGUMENT);
    cr_assert_eq(tl_tensor_detach(second, x, slot()), TL_OK);
    tl_context_destroy(second);

    /* A finished tape's value is a constant on the next, as a recurrent state is. */
    tl_tensor *state = times(x, x);
    backward(one, state);
    assert_status(tl_tape_backward(ctx, one, state, NULL, NULL), TL_ERR_ARGUMENT, "has finished");
    backward(other, times(state, y));
    assert_values(taken(other, plain), SHAPE(1), VALUES(4));
    tl_tape_destroy(one);
    tl_tape_destroy(other);
}

TEST(tape, a_retained_tape_runs_again_and_adds_up) {
    tl_tape *tape = new_tape();
    tl_tensor *x = RESULT(tl_tape_watch, tape, owned(VALUES(2, 3)));
    tl_tensor *square = times(x, x);
    const tl_backward_options *retain = OPTIONS(tl_backward_options, .flags = TL_BACKWARD_RETAIN);
    assert_status(tl_tape_backward(ctx, tape, square, NULL, retain), TL_ERR_SHAPE, "give a seed");
    assert_ok(tl_tape_backward(ctx, tape, square, owned(VALUES(1, 0)), retain));
    assert_values(taken(tape, x), SHAPE(2), VALUES(4, 0));
    assert_ok(tl_tape_backward(ctx, tape, square, owned(VALUES(0, 1)), retain));
    backward(tape, times(square, x));
    assert_values(taken(tape, x), SHAPE(2), VALUES(12, 6 + 27));
    tl_tape_destroy(tape);
}

/* Replaces `*y` by `op` of it. */
static void apply(tl_unary_op op, tl_tensor **y) {
    tl_tensor *next = NULL;
    assert_ok(tl_unary(ctx, op, *y, &next));
    tl_tensor_destroy(*y);
    *y = next;
}

static tl_status note_bytes(void *user, tl_context *context, const tl_tensor *const *saved,
                            const tl_tensor *const *result_gradients, const bool *wanted,
                            tl_tensor **gradients) {
    (void)saved, (void)wanted;
    *(uint64_t *)user = live_counts(runtime).bytes;
    return tl_tensor_alias(context, result_gradients[0], gradients);
}

TEST(tape, backward_frees_each_saved_tensor_after_its_last_use) {
    enum { DEPTH = 20, COUNT = 1 << 16, BYTES = COUNT * sizeof(float) };
    tl_tape *tape = new_tape();
    const tl_tensor *x = RESULT(tl_tape_watch, tape, zeros(TL_F32, SHAPE(COUNT)));
    uint64_t at_the_first_node = UINT64_MAX;
    tl_tensor *y;
    assert_ok(tl_tape_custom(ctx, &x, 1, &x, 1, note_bytes,
                             OPTIONS(tl_custom_options, .user = &at_the_first_node), &y));
    for (int i = 0; i < DEPTH; i++) {
        apply(TL_UNARY_TANH, &y);
    }
    cr_assert(live_counts(runtime).bytes >= DEPTH * BYTES);
    backward(tape, keep(y));
    cr_assert(at_the_first_node < 3 * BYTES, "only the result and the gradient are left");
    tl_tape_destroy(tape);
}

TEST(tape, a_long_tape_with_many_watched_tensors_needs_no_deep_stack) {
    enum { COUNT = 20001 };
    tl_tape *tape = new_tape();
    tl_tensor *all = RESULT(tl_tensor_zeros, TL_F64, SHAPE(COUNT));
    tl_tensor *sum = NULL;
    assert_ok(tl_tensor_zeros(ctx, TL_F64, SCALAR, &sum));
    for (int64_t i = 0; i < COUNT; i++) {
        tl_tensor *one, *watched, *next = NULL;
        assert_ok(tl_tensor_select(ctx, all, 0, i, &one));
        assert_ok(tl_tape_watch(ctx, tape, one, &watched));
        assert_ok(tl_binary(ctx, TL_BINARY_SUBTRACT, watched, sum, &next));
        tl_tensor_destroy(one);
        tl_tensor_destroy(watched);
        tl_tensor_destroy(sum);
        sum = next;
    }
    backward(tape, keep(sum));
    assert_values(taken(tape, RESULT(tl_tensor_select, all, 0, 0)), SCALAR, VALUES(1));
    assert_values(taken(tape, RESULT(tl_tensor_select, all, 0, 777)), SCALAR, VALUES(-1));
    tl_tape_destroy(tape);
}

/* Gives the bytes that stay cached after a tensor past the default limit is freed. */
static uint64_t cached_after_a_huge_tensor(uint64_t cache_limit, bool trains) {
    tl_context *context;
    tl_tape *tape = NULL;
    tl_tensor *huge;
    assert_ok(tl_context_create(runtime, OPTIONS(tl_context_options, .cache_limit = cache_limit),
                                NULL, &context));
    assert_ok(trains ? tl_tape_create(context, &tape) : TL_OK);
    assert_ok(tl_tensor_zeros(context, TL_U8, SHAPE(144 << 20), &huge));
    tl_tensor_destroy(huge);
    uint64_t cached = live_counts(runtime).cached_bytes;
    tl_tape_destroy(tape);
    tl_context_destroy(context);
    return cached;
}

TEST(tape, lifts_only_the_default_limit_of_the_cache) {
    uint64_t cached = cached_after_a_huge_tensor(0, true);
    cr_assert(cached >= 144 << 20 && cached < (144 << 20) + 4096, "a round size wastes nothing");
    cr_assert(cached_after_a_huge_tensor(0, false) < 4096);
    cr_assert(cached_after_a_huge_tensor(128 << 20, true) < 4096);
}
