/* What a group's collectives compute, and what they refuse. */
#include "support/ranks.h"

#include <fenv.h>
#include <math.h>
#include <time.h>

enum { MOST_TENSORS = 4000 };

/* Each rank's arguments. */
static struct {
    uint32_t parameter; /* the reduction or the root */
    size_t count;
    tl_tensor *tensors[MOST_TENSORS], *results[8];
} calls[MOST_RANKS];

static tl_status all_reduce(tl_context *context, tl_group *group, int rank) {
    return tl_group_all_reduce(context, group, calls[rank].parameter, calls[rank].tensors,
                               calls[rank].count, PATIENCE);
}

static tl_status broadcast(tl_context *context, tl_group *group, int rank) {
    return tl_group_broadcast(context, group, calls[rank].parameter, calls[rank].tensors,
                              calls[rank].count, PATIENCE);
}

static tl_status all_gather(tl_context *context, tl_group *group, int rank) {
    return tl_group_all_gather(context, group, (const tl_tensor *const *)calls[rank].tensors,
                               calls[rank].count, PATIENCE, calls[rank].results);
}

static void start_calls(uint32_t parameter) {
    for (int rank = 0; rank < team.size; rank++) {
        calls[rank].parameter = parameter;
        calls[rank].count = 0;
    }
}

static void add(int rank, tl_tensor *x) {
    calls[rank].tensors[calls[rank].count++] = x;
}

typedef enum { ROW_MAJOR, SCRAMBLED_ALIKE, SCRAMBLED_APART } striding;

static void add_random(tl_dtype dtype, const int64_t *shape, size_t axes, striding strides,
                       uint64_t *state) {
    uint64_t shared_seed = pick(state, 1000);
    for (int rank = 0; rank < team.size; rank++) {
        tl_tensor *x = random_tensor(dtype, shape, axes, pick(state, 1000000));
        uint64_t seed = shared_seed + (strides == SCRAMBLED_APART ? rank : 0);
        add(rank, strides == ROW_MAJOR ? x : scrambled(x, seed));
    }
}

/* One element at a time, in rank order, rounding as the dtype's arithmetic does. */
static tl_tensor *reduced(tl_reduce_op op, size_t index) {
    const tl_tensor *first = calls[0].tensors[index];
    tl_dtype dtype = tl_tensor_dtype(first);
    bool is_single = dtype == TL_F32 || dtype == TL_F16 || dtype == TL_BF16;
    tl_tensor *wide = zeros(TL_F64, tl_tensor_shape(first), tl_tensor_rank(first));
    double *totals = tl_tensor_data_mut(wide);
    for (int rank = 0; rank < team.size; rank++) {
        const double *values = values_of(calls[rank].tensors[index]);
        for (int64_t i = 0, count = tl_tensor_count(first); i < count; i++) {
            double total = rank == 0             ? values[i]
                           : op == TL_REDUCE_MIN ? fmin(totals[i], values[i])
                           : op == TL_REDUCE_MAX ? fmax(totals[i], values[i])
                                                 : totals[i] + values[i];
            total = is_single ? (float)total : total;
            totals[i] = op == TL_REDUCE_MEAN && rank == team.size - 1 ? total / team.size : total;
        }
    }
    return RESULT(tl_cast, wide, dtype);
}

static void assert_reduces(tl_reduce_op op) {
    tl_tensor *expected[8] = {NULL};
    for (size_t i = 0; i < calls[0].count; i++) {
        expected[i] = reduced(op, i);
    }
    assert_on_every_rank(all_reduce, TL_OK, "");
    for (size_t i = 0; i < calls[0].count * team.size; i++) {
        assert_same_bits(calls[i % team.size].tensors[i / team.size], expected[i / team.size]);
    }
}

static void assert_broadcasts(uint32_t root) {
    tl_tensor *expected[8] = {NULL};
    for (size_t i = 0; i < calls[0].count; i++) {
        const tl_tensor *x = calls[root].tensors[i];
        expected[i] = RESULT(tl_cast, x, tl_tensor_dtype(x));
    }
    assert_on_every_rank(broadcast, TL_OK, "");
    for (size_t i = 0; i < calls[0].count * team.size; i++) {
        assert_same_bits(calls[i % team.size].tensors[i / team.size], expected[i / team.size]);
    }
}

/* The odd ranks supply destinations. */
static void assert_gathers(void) {
    tl_tensor *expected[8] = {NULL};
    for (size_t i = 0; i < calls[0].count; i++) {
        const tl_tensor *parts[MOST_RANKS];
        for (int rank = 0; rank < team.size; rank++) {
            parts[rank] = calls[rank].tensors[i];
        }
        expected[i] = RESULT(tl_stack, parts, team.size, 0);
        for (int rank = 0; rank < team.size; rank++) {
            calls[rank].results[i] = rank % 2 ? scrambled(zeros_like(expected[i]), rank) : NULL;
        }
    }
    assert_on_every_rank(all_gather, TL_OK, "");
    for (size_t i = 0; i < calls[0].count * team.size; i++) {
        tl_tensor *result = calls[i % team.size].results[i / team.size];
        assert_same_bits(i % team.size % 2 ? result : keep(result), expected[i / team.size]);
    }
}

static const tl_reduce_op ops[] = {TL_REDUCE_SUM, TL_REDUCE_MEAN, TL_REDUCE_MIN, TL_REDUCE_MAX};

static void try_random_set(uint64_t *state, int64_t longest) {
    uint64_t kind = pick(state, 6);
    uint32_t parameter = kind < 4 ? ops[kind] : (uint32_t)pick(state, team.size);
    uint64_t dtypes = kind == 0 ? TL_U8 : kind == 1 ? TL_BF16 : TL_BOOL;
    striding strides = (striding)pick(state, 3);
    start_calls(parameter);
    for (uint64_t count = pick(state, 5); count > 0; count--) {
        int64_t shape[] = {(int64_t)pick(state, longest), 1 + (int64_t)pick(state, 9), 3};
        add_random(1 + (tl_dtype)pick(state, dtypes), shape, pick(state, 4), strides, state);
    }
    if (kind < 4) {
        assert_reduces(parameter);
    } else if (kind == 4) {
        assert_broadcasts(parameter);
    } else {
        assert_gathers();
    }
    drop_kept();
}

SHM_TEST(group, matches_a_plain_reference_for_any_dtypes_strides_and_threads) {
    uint64_t state = 1;
    for (int size = 1; size <= 5; size++) {
        open_team(size, size == 4);
        for (int trial = 0; trial < 60; trial++) {
            try_random_set(&state, trial % 3 == 0 ? 500 : 12);
        }
        close_team();
    }
}

SHM_TEST(group, passes_tensors_larger_than_its_buffers) {
    uint64_t state = 2;
    for (int size = 2; size <= 3; size++) {
        open_team(size, false);
        start_calls(TL_REDUCE_MEAN);
        add_random(TL_F16, SHAPE(70001), ROW_MAJOR, &state);
        add_random(TL_F64, SHAPE(301, 199), size == 2 ? ROW_MAJOR : SCRAMBLED_APART, &state);
        add_random(TL_F32, SHAPE(45007), ROW_MAJOR, &state);
        assert_gathers();
        assert_reduces(TL_REDUCE_MEAN);
        start_calls(1);
        add_random(TL_I64, SHAPE(299, 301), size == 2 ? SCRAMBLED_ALIKE : ROW_MAJOR, &state);
        assert_broadcasts(1);
        close_team();
    }
}

SHM_TEST(group, has_room_for_many_ranks) {
    uint64_t state = 3;
    open_team(MOST_RANKS, false);
    start_calls(TL_REDUCE_SUM);
    add_random(TL_F64, SHAPE(9001), ROW_MAJOR, &state);
    assert_reduces(TL_REDUCE_SUM);
    close_team();
}

static void add_values(tl_dtype dtype, const double *of_each_rank, size_t size) {
    for (size_t rank = 0; rank < size; rank++) {
        add((int)rank, tensor_of(dtype, SHAPE(1), of_each_rank + rank, 1));
    }
}

SHM_TEST(group, sums_in_rank_order_and_propagates_nan) {
    open_team(3, false);
    start_calls(TL_REDUCE_SUM);
    add_values(TL_F32, VALUES(0x1p24, 1, -0x1p24));
    add_values(TL_F16, VALUES(2048, 1, 1));
    add_values(TL_I8, VALUES(100, 100, 100));
    assert_on_every_rank(all_reduce, TL_OK, "");
    assert_values(calls[2].tensors[0], SHAPE(1), VALUES(0));
    assert_values(calls[2].tensors[1], SHAPE(1), VALUES(2050));
    assert_values(calls[2].tensors[2], SHAPE(1), VALUES(44));
    for (tl_reduce_op op = TL_REDUCE_MIN; op <= TL_REDUCE_MAX; op++) {
        start_calls(op);
        add_values(TL_F32, VALUES(1, NAN, 2));
        assert_on_every_rank(all_reduce, TL_OK, "");
        assert_values(calls[0].tensors[0], SHAPE(1), VALUES(NAN));
    }
    close_team();
}

static tl_status all_reduce_rounding_apart(tl_context *context, tl_group *group, int rank) {
    CHECK(fesetround(rank == 0 ? FE_UPWARD : FE_DOWNWARD) == 0);
    return all_reduce(context, group, rank);
}

SHM_TEST(group, ranks_that_round_differently_get_the_same_bits) {
    open_team(2, false);
    start_calls(TL_REDUCE_SUM);
    add_values(TL_F32, VALUES(1, 0x1p-30));
    assert_on_every_rank(all_reduce_rounding_apart, TL_OK, "");
    assert_same_bits(calls[0].tensors[0], calls[1].tensors[0]);
    close_team();
}

SHM_TEST(group, reduces_memory_once_however_often_it_is_listed) {
    uint64_t state = 4;
    open_team(2, false);
    start_calls(TL_REDUCE_SUM);
    add_random(TL_F64, SHAPE(70000), ROW_MAJOR, &state);
    for (int rank = 0; rank < team.size; rank++) {
        add(rank, calls[rank].tensors[0]);
    }
    assert_reduces(TL_REDUCE_SUM);
    close_team();
}

SHM_TEST(group, gathers_into_the_tensor_that_its_input_is_a_row_of) {
    open_team(2, false);
    start_calls(0);
    for (int rank = 0; rank < team.size; rank++) {
        calls[rank].results[0] = tensor_of(TL_I32, SHAPE(2, 1), VALUES(10 + rank, 20 + rank));
        add(rank, RESULT(tl_tensor_select, calls[rank].results[0], 0, 1 - rank));
    }
    assert_on_every_rank(all_gather, TL_OK, "");
    assert_values(calls[0].results[0], SHAPE(2, 1), VALUES(20, 11));
    assert_values(calls[1].results[0], SHAPE(2, 1), VALUES(20, 11));
    close_team();
}

SHM_TEST(group, gathers_into_many_destinations_as_quickly_as_into_new_tensors) {
    enum { COUNT = 10000 };
    static const tl_tensor *inputs[COUNT];
    static tl_tensor *results[COUNT];
    const tl_tensor *x = tensor_of(TL_I32, SHAPE(1), VALUES(7));
    for (size_t i = 0; i < COUNT; i++) {
        inputs[i] = x;
    }
    open_team(1, false);
    clock_t spent[2];
    for (int pass = 0; pass < 2; pass++) {
        clock_t start = clock();
        assert_ok(tl_group_all_gather(ctx, team.groups[0], inputs, COUNT, 0, results));
        spent[pass] = clock() - start;
    }
    cr_assert_lt(spent[1], 5 * spent[0] + CLOCKS_PER_SEC / 20);
    for (size_t i = 0; i < COUNT; i++) {
        tl_tensor_destroy(results[i]);
    }
    close_team();
}

/* Three ranks with two tensors each, which hold the rank. */
static void start_alike(uint32_t parameter) {
    start_calls(parameter);
    add_values(TL_F32, VALUES(0, 1, 2));
    add_values(TL_F32, VALUES(0, 1, 2));
}

static void assert_unwritten_and_usable(void) {
    for (int rank = 0; rank < team.size; rank++) {
        assert_values(calls[rank].tensors[0], SHAPE(1), VALUES(rank));
    }
    start_alike(TL_REDUCE_SUM);
    assert_reduces(TL_REDUCE_SUM);
}

static tl_status last_meets_at_barrier(tl_context *context, tl_group *group, int rank) {
    return rank == 2 ? tl_group_barrier(context, group, PATIENCE)
                     : all_reduce(context, group, rank);
}

SHM_TEST(group, ranks_that_disagree_all_fail_and_go_on) {
    open_team(3, false);
    start_alike(TL_REDUCE_SUM);
    assert_on_every_rank(last_meets_at_barrier, TL_ERR_ARGUMENT,
                         "\"g\" disagree: rank 0 is in all_reduce, and rank 2 in barrier");
    calls[1].parameter = TL_REDUCE_MAX;
    assert_on_every_rank(all_reduce, TL_ERR_ARGUMENT, "op is sum on rank 0, and max on rank 1");
    assert_unwritten_and_usable();

    start_alike(0);
    calls[2].parameter = 2;
    assert_on_every_rank(broadcast, TL_ERR_ARGUMENT, "root is 0 on rank 0, and 2 on rank 2");
    assert_unwritten_and_usable();

    start_alike(TL_REDUCE_SUM);
    calls[1].tensors[1] = zeros(TL_I32, SHAPE(1));
    assert_on_every_rank(all_reduce, TL_ERR_DTYPE,
                         "tensors[1] is f32 on rank 0, and i32 on rank 1");
    calls[2].count = 1;
    assert_on_every_rank(all_reduce, TL_ERR_SHAPE, "tensors is 2 on rank 0, and 1 on rank 2");
    calls[2].count = 2;
    calls[1].tensors[1] = zeros(TL_F32, SHAPE(1, 1));
    assert_on_every_rank(all_gather, TL_ERR_SHAPE, "shape [1] on rank 0, and [1, 1] on rank 1");
    cr_assert(calls[0].results[0] == NULL && calls[1].results[1] == NULL);
    calls[1].tensors[1] = zeros(TL_F32, SHAPE(100000));
    assert_on_every_rank(all_reduce, TL_ERR_SHAPE, "and [100000] on rank 1");
    assert_unwritten_and_usable();
    close_team();
}

SHM_TEST(group, names_the_tensor_that_differs_among_thousands) {
    open_team(2, false);
    start_calls(TL_REDUCE_SUM);
    tl_tensor *empty = zeros(TL_F32, SHAPE(0));
    for (int index = 0; index < 2 * MOST_TENSORS; index++) {
        add(index % 2, empty);
    }
    calls[1].tensors[MOST_TENSORS - 1] = zeros(TL_F32, SHAPE(0, 2));
    assert_on_every_rank(all_reduce, TL_ERR_SHAPE, "tensors[3999] has shape [0] on rank 0");
    close_team();
}

static void assert_rank_1_refuses(rank_fn *body, tl_status status, const char *text) {
    run_ranks(body);
    assert_rank(1, status, text);
    assert_rank(0, TL_ERR_WORKER_FAILED, "rank 1 of \"g\" failed: ");
    assert_rank(2, TL_ERR_WORKER_FAILED, text);
    assert_unwritten_and_usable();
}

SHM_TEST(group, one_ranks_bad_argument_fails_every_rank) {
    open_team(3, false);
    start_alike(TL_REDUCE_SUM);
    calls[1].parameter = TL_REDUCE_PRODUCT;
    assert_rank_1_refuses(all_reduce, TL_ERR_ARGUMENT, "must be a sum, mean, min or max");
    start_alike(0);
    calls[1].parameter = 3;
    assert_rank_1_refuses(broadcast, TL_ERR_ARGUMENT, "root is 3, and must be below");
    start_alike(TL_REDUCE_MEAN);
    calls[1].tensors[1] = zeros(TL_I64, SHAPE(1));
    assert_rank_1_refuses(all_reduce, TL_ERR_DTYPE, "tensors[1]: ");
    start_alike(TL_REDUCE_SUM);
    calls[1].tensors[1] = NULL;
    assert_rank_1_refuses(all_reduce, TL_ERR_ARGUMENT, "tensors[1]: it is NULL");
    start_alike(0);
    calls[1].tensors[1] = zeros(TL_F32, SHAPE(1, 1, 1, 1, 1, 1, 1, 1));
    assert_rank_1_refuses(all_gather, TL_ERR_LIMIT, "leaves none for the ranks");
    start_alike(0);
    calls[1].results[0] = zeros(TL_F32, SHAPE(2, 1));
    assert_rank_1_refuses(all_gather, TL_ERR_SHAPE, "tensors[0]: result has shape [2, 1]");
    start_alike(0);
    calls[1].results[0] = zeros(TL_I32, SHAPE(3, 1));
    assert_rank_1_refuses(all_gather, TL_ERR_DTYPE, "tensors[0]: result is i32");
    close_team();
}

SHM_TEST(group, only_the_root_may_broadcast_a_read_only_tensor) {
    open_team(3, false);
    tl_tensor *shared = keep(new_counters(ctx, "x", 1));
    tl_tensor *read_only =
        RESULT(tl_shared_open, "x", SHARED_OPTIONS(.flags = TL_SHARED_READ_ONLY));
    stamp_tensor(shared, 7);
    start_alike(0);
    calls[1].tensors[1] = read_only;
    assert_rank_1_refuses(broadcast, TL_ERR_READ_ONLY, "is read-only");
    start_calls(1);
    add_values(TL_I64, VALUES(0, 0, 0));
    calls[1].tensors[0] = read_only;
    assert_broadcasts(1);
    close_team();
}
