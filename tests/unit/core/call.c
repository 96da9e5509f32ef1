/* Frames: operations that call other operations, and calls with many operands and cleanups. */
#include "ops/math/elementwise.h" /* these come first, as their parameters shadow the fixture's */
#include "ops/scatter/scatter.h"
#include "tensor/result.h"

#include "os/allocator.h"
#include "support/support.h"

#include <string.h>

/* The allocator of a counted context, which has no cache. It refuses every request from number
 * `first_refused` on. */
static size_t allocations, largest_allocation, first_refused = SIZE_MAX;

static void *count_and_allocate(void *user, size_t size, size_t alignment) {
    largest_allocation = tl_max_size(largest_allocation, size);
    return allocations++ < first_refused ? tl_os_allocate(user, size, alignment) : NULL;
}

static tl_context *counted_context(void) {
    tl_runtime *owner;
    tl_context *context;
    assert_ok(tl_runtime_create(
        OPTIONS(tl_runtime_options, .allocate = count_and_allocate, .deallocate = tl_os_deallocate),
        NULL, &owner));
    assert_ok(tl_context_create(owner, OPTIONS(tl_context_options, .flags = TL_CONTEXT_NO_CACHE),
                                NULL, &context));
    allocations = largest_allocation = 0;
    return context;
}

static void destroy_counted(tl_context *context) {
    tl_runtime *owner = tl_context_runtime(context);
    tl_context_destroy(context);
    destroy_unleaked(owner);
}

/* (x with `source` added at `indices`) * x. In half precision, index_add works in an f32 buffer
 * and narrows it when its frame closes, so the product is right only if that has happened. */
static tl_status scatter_times(tl_context *context, const tl_tensor *x, const tl_tensor *indices,
                               const tl_tensor *source, tl_tensor **result) {
    TL_TRY(tl_check_input(context, "x", x, TL_FLOATS));
    tl_tensor *sums = NULL, *y;
    TL_TRY(tl_result(context, result, &(tl_result_spec){x->dtype, x->shape, .rank = x->rank}, &y));
    TL_TRY(tl_op_index_add(context, x, 0, indices, source, &sums));
    TL_TRY(tl_destroy_later(context, sums));
    return tl_op_binary(context, TL_BINARY_MULTIPLY, sums, x, &y);
}

static tl_status call_scatter_times(tl_context *context, const tl_tensor *x,
                                    const tl_tensor *indices, const tl_tensor *source,
                                    tl_tensor **result) {
    return TL_CALL(context, "scatter_times", scatter_times(context, x, indices, source, result));
}

TEST(nesting, an_operation_consumes_the_result_of_another) {
    const tl_dtype dtypes[] = {TL_F32, TL_F16};
    for (size_t i = 0; i < COUNT_OF(dtypes); i++) {
        tl_tensor *x = tensor_of(dtypes[i], SHAPE(3), VALUES(1, 2, 3));
        tl_tensor *indices = tensor_of(TL_I32, SHAPE(3), VALUES(2, 0, 2));
        tl_tensor *source = tensor_of(dtypes[i], SHAPE(3), VALUES(10, 20, 30));
        assert_values(RESULT(call_scatter_times, x, indices, source), SHAPE(3), VALUES(21, 4, 129));

        tl_tensor *given = scrambled(zeros_like(x), 1);
        assert_ok(call_scatter_times(ctx, x, indices, source, &given));
        assert_values(given, SHAPE(3), VALUES(21, 4, 129));
    }
}

/* (a + b) * a, with both steps written to the destination. */
static tl_status sum_times(tl_context *context, const tl_tensor *a, const tl_tensor *b,
                           tl_tensor **result) {
    TL_TRY(tl_check_input(context, "a", a, TL_FLOATS));
    TL_TRY(tl_check_matching(context, "b", b, a));
    tl_tensor *y;
    TL_TRY(tl_result(context, result, &(tl_result_spec){a->dtype, a->shape, .rank = a->rank}, &y));
    TL_TRY(tl_op_binary(context, TL_BINARY_ADD, a, b, &y));
    return tl_op_binary(context, TL_BINARY_MULTIPLY, y, a, &y);
}

TEST(nesting, the_outer_operation_protects_its_inputs_from_its_destination) {
    tl_tensor *a = tensor_of(TL_F32, SHAPE(2), VALUES(2, 3));
    tl_tensor *b = tensor_of(TL_F32, SHAPE(2), VALUES(10, 20));
    assert_ok(TL_CALL(ctx, "sum_times", sum_times(ctx, a, b, &a)));
    assert_values(a, SHAPE(2), VALUES(24, 69));
}

static tl_status overwrite_input(tl_context *context, tl_tensor *x, const tl_tensor *a) {
    TL_TRY(tl_check_input(context, "x", x, TL_FLOATS));
    return tl_op_binary(context, TL_BINARY_ADD, a, a, &x);
}

TEST(nesting, an_inner_destination_is_checked_against_the_inner_inputs_only) {
    tl_context *counted = counted_context();
    tl_tensor *x = tensor_of(TL_F32, SHAPE(2, 2), VALUES(0, 0, 0, 0));
    tl_tensor *a = tensor_of(TL_F32, SHAPE(2, 2), VALUES(1, 2, 3, 4));
    tl_tensor *transposed = RESULT(tl_tensor_transpose, x, 0, 1);
    cr_assert(tl_enter(counted, "outer"));
    assert_ok(tl_check_input(counted, "transposed", transposed, TL_FLOATS));
    assert_ok(overwrite_input(counted, x, a));
    cr_assert_eq(allocations, 0);
    assert_values(x, SHAPE(2, 2), VALUES(2, 4, 6, 8));

    assert_ok(overwrite_input(counted, x, transposed));
    cr_assert_eq(allocations, 1);
    assert_values(x, SHAPE(2, 2), VALUES(4, 12, 8, 16));
    tl_leave(counted, TL_OK);
    destroy_counted(counted);
}

TEST(nesting, an_inner_failure_names_both_operations_and_leaves_no_result) {
    tl_tensor *x = tensor_of(TL_F16, SHAPE(3), VALUES(1, 2, 3));
    tl_tensor *indices = tensor_of(TL_I64, SHAPE(3), VALUES(0, 1, 3));
    tl_tensor *y = NULL, *given = tensor_of(TL_F16, SHAPE(3), VALUES(7, 8, 9));
    cr_assert_eq(call_scatter_times(ctx, x, indices, x, &y), TL_ERR_INDEX);
    cr_assert_str_eq(tl_context_error(ctx),
                     "scatter_times: index_add: index 3 is out of range for an axis of size 3");
    cr_assert_null(y);
    cr_assert_eq(call_scatter_times(ctx, x, indices, x, &given), TL_ERR_INDEX);
    assert_values(given, SHAPE(3), VALUES(7, 8, 9));
}

TEST(nesting, the_outer_operation_can_go_on_after_an_inner_failure) {
    tl_tensor *a = tensor_of(TL_I32, SHAPE(2), VALUES(6, 0));
    tl_tensor **y = slot();
    uint64_t tensors = live_counts(runtime).tensors;
    cr_assert(tl_enter(ctx, "outer"));
    /* This fails after it has allocated its result. */
    assert_status(tl_op_binary(ctx, TL_BINARY_DIVIDE, a, a, y), TL_ERR_ARGUMENT,
                  "outer: divide: integer division by zero");
    cr_assert(*y == NULL && live_counts(runtime).tensors == tensors);
    cr_assert_eq(tl_fill(ctx, 0, a), TL_ERR_BUSY);
    assert_status(tl_fail(ctx, TL_ERR_IO, "cause"), TL_ERR_IO, "outer: cause");
    assert_ok(tl_leave(ctx, tl_op_binary(ctx, TL_BINARY_ADD, a, a, y)));
    cr_assert_str_empty(tl_context_error(ctx));
    assert_values(*y, SHAPE(2), VALUES(12, 0));
}

/* Each level defers more cleanups than the context holds inline, half before the next level. */
enum { LEVELS = 4, PER_LEVEL = 2 * TL_INLINE_CLEANUPS + 2 };

typedef struct cleanup_log {
    char pending[LEVELS * PER_LEVEL]; /* a cleanup is known by an address in this */
    size_t count;
    tl_status last_status;
} cleanup_log;

static void check_newest_runs(tl_context *context, tl_status status, void *user, void *which) {
    (void)context;
    cleanup_log *log = user;
    log->count--;
    log->last_status = status;
    cr_assert_eq(which, &log->pending[log->count]);
}

static tl_status defer_half(tl_context *context, cleanup_log *log) {
    for (size_t i = 0; i < PER_LEVEL / 2; i++) {
        TL_TRY(tl_defer(context, check_newest_runs, log, &log->pending[log->count++]));
    }
    return TL_OK;
}

static tl_status descend(tl_context *context, cleanup_log *log, size_t level, bool fails) {
    static const char names[LEVELS][8] = {"", "second", "third", "fourth"};
    TL_TRY(defer_half(context, log));
    if (level + 1 == LEVELS) {
        TL_REQUIRE(context, !fails, TL_ERR_IO, "cause");
    } else {
        size_t before = log->count;
        tl_status status =
            TL_NESTED(context, names[level + 1], descend(context, log, level + 1, fails));
        cr_assert_eq(log->count, before);
        cr_assert(log->last_status == status || status == TL_ERR_MEMORY);
        TL_TRY(status);
    }
    return defer_half(context, log);
}

TEST(nesting, each_of_several_levels_runs_its_own_cleanups_newest_first) {
    cleanup_log log = {0};
    assert_ok(TL_CALL(ctx, "first", descend(ctx, &log, 0, false)));
    cr_assert_eq(log.count, 0);
    cr_assert_eq(TL_CALL(ctx, "first", descend(ctx, &log, 0, true)), TL_ERR_IO);
    cr_assert_str_eq(tl_context_error(ctx), "first: second: third: fourth: cause");
    cr_assert_eq(log.count, 0);
}

/* Runs `compute` with the first allocation refused, then the second, and so on until it succeeds.
 * Returns the number of failures. */
static size_t refuse_each_allocation(compute_fn *compute, const void *user) {
    for (size_t allowed = 0;; allowed++) {
        tl_context *counted = counted_context();
        tl_tensor *y = NULL;
        first_refused = allowed;
        tl_status status = compute(counted, user, &y);
        first_refused = SIZE_MAX;
        cr_assert(status == TL_OK || (status == TL_ERR_MEMORY && y == NULL));
        tl_tensor_destroy(y);
        destroy_counted(counted);
        if (status == TL_OK) {
            return allowed;
        }
    }
}

static tl_status run_scatter_times(tl_context *context, const void *user, tl_tensor **result) {
    const tl_tensor *const *inputs = user;
    return call_scatter_times(context, inputs[0], inputs[1], inputs[0], result);
}

static tl_status run_descent(tl_context *context, const void *user, tl_tensor **result) {
    (void)user, (void)result;
    cleanup_log log = {0};
    tl_status status = TL_CALL(context, "first", descend(context, &log, 0, false));
    cr_assert_eq(log.count, 0);
    return status;
}

TEST(nesting, a_refused_allocation_at_any_depth_leaks_nothing) {
    const tl_tensor *inputs[] = {zeros(TL_F16, SHAPE(3)), zeros(TL_I32, SHAPE(3))};
    cr_assert_geq(refuse_each_allocation(run_scatter_times, inputs), 3);
    cr_assert_eq(refuse_each_allocation(run_descent, NULL),
                 LEVELS * PER_LEVEL - TL_INLINE_CLEANUPS);
}

static tl_status report_flops(tl_context *context, double flops, tl_status status) {
    context->flops = flops;
    return status;
}

TEST(nesting, the_profile_counts_inner_work_as_part_of_the_public_call) {
    assert_ok(tl_profile_start(ctx));
    cr_assert(tl_enter(ctx, "outer"));
    ctx->flops = 1;
    assert_ok(TL_NESTED(ctx, "inner", report_flops(ctx, 20, TL_OK)));
    cr_assert_eq(TL_NESTED(ctx, "inner", report_flops(ctx, 300, TL_ERR_IO)), TL_ERR_IO);
    assert_ok(TL_NESTED(ctx, "inner", report_flops(ctx, 4000, TL_OK)));
    assert_ok(TL_NESTED(ctx, "inner", TL_OK));
    tl_leave(ctx, TL_OK);

    tl_profile_entry entry = {.size = sizeof entry};
    cr_assert(tl_profile_get(ctx, 0, &entry));
    cr_assert(strcmp(entry.operation, "outer") == 0 && entry.calls == 1 && entry.flops == 4021);
    cr_assert_not(tl_profile_get(ctx, 1, &entry));
}

enum { MOST_PARTS = 4000, PART_LENGTH = 64 };

/* `count` rows, of which row `i` starts with `i`. */
static const tl_tensor **numbered_parts(size_t count) {
    static const tl_tensor *parts[MOST_PARTS];
    for (size_t i = 0; i < count; i++) {
        tl_tensor *part = RESULT(tl_tensor_zeros, TL_F32, SHAPE(1, PART_LENGTH));
        set_element(part, 0, (double)i);
        parts[i] = part;
    }
    return parts;
}

TEST(many_inputs, are_joined_straight_into_a_given_destination) {
    const size_t counts[] = {TL_INLINE_OPERANDS + 1, 100, MOST_PARTS};
    const size_t doublings[] = {1, 3, 8};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        tl_context *counted = counted_context();
        tl_tensor *y = zeros(TL_F32, SHAPE((int64_t)counts[i], PART_LENGTH));
        assert_ok(tl_concatenate(counted, numbered_parts(counts[i]), counts[i], 0, &y));
        cr_assert_lt(largest_allocation, tl_bytes(y) / 4, "the result went through a buffer");
        cr_assert_eq(allocations, doublings[i]);
        for (int64_t row = 0; row < (int64_t)counts[i]; row++) {
            cr_assert_eq(element(y, row * PART_LENGTH), (double)row);
        }
        destroy_counted(counted);
    }
}

TEST(many_inputs, are_each_checked_for_overlap_with_the_destination) {
    enum { COUNT = 70 };
    for (size_t overlapping = 1; overlapping < COUNT; overlapping++) {
        const tl_tensor **parts = numbered_parts(COUNT);
        tl_tensor *y = zeros(TL_F32, SHAPE(COUNT, PART_LENGTH));
        set_element(y, 0, -1);
        /* Row 0 is overwritten first, so a direct copy would lose this input. */
        parts[overlapping] = RESULT(tl_tensor_slice, y, 0, 0, 1, 1);
        assert_ok(tl_concatenate(ctx, parts, COUNT, 0, &y));
        cr_assert_eq(element(y, (int64_t)overlapping * PART_LENGTH), -1, "%zu", overlapping);
        drop_kept();
    }
}

static tl_status run_concatenate(tl_context *context, const void *parts, tl_tensor **result) {
    return tl_concatenate(context, parts, 100, 0, result);
}

TEST(many_inputs, leak_nothing_when_their_list_cannot_grow) {
    /* The list grows to 32, 64 and 128, and then the result is allocated. */
    cr_assert_eq(refuse_each_allocation(run_concatenate, numbered_parts(100)), 4);
}
