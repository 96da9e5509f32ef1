/* Scatter, scatter-reduce, index-copy, index-add, index-put and softmax within segments, against
 * loops over coordinates. */
#include "ops/scatter/run.h"
#include "support/axes.h"
#include "support/process.h"

#include <signal.h>

enum { OVERWRITE = 0 };
typedef enum { ELEMENTS, SLICES, PUT } scatter_form;

typedef struct scattering {
    scatter_form form;
    tl_reduce_op op;
    bool include_self, in_place;
    int32_t axis;
    const tl_tensor *x, *indices[2], *source;
} scattering;

static tl_status run(tl_context *context, const void *user, tl_tensor **result) {
    const scattering *s = user;
    const tl_tensor *x = s->x;
    if (s->in_place) {
        TL_TRY(tl_cast(context, x, tl_tensor_dtype(x), result));
        x = *result;
    }
    if (s->form == PUT) {
        return tl_index_put(context, x, s->indices, 2, s->source, s->op != OVERWRITE, result);
    }
    if (s->form == SLICES) {
        return (s->op == OVERWRITE ? tl_index_copy : tl_index_add)(
            context, x, s->axis, s->indices[0], s->source, result);
    }
    return s->op == OVERWRITE ? tl_scatter(context, x, s->axis, s->indices[0], s->source, result)
                              : tl_scatter_reduce(context, s->op, x, s->axis, s->indices[0],
                                                  s->source, s->include_self, result);
}

static tl_tensor *indices_below(int64_t size, tl_dtype dtype, const int64_t *shape, size_t rank,
                                uint64_t seed) {
    tl_tensor *indices = zeros(dtype, shape, rank);
    for (int64_t i = 0; i < tl_tensor_count(indices); i++) {
        set_element(indices, i, (double)pick(&seed, (uint64_t)size));
    }
    return indices;
}

static double combined(tl_reduce_op op, tl_dtype wide, double a, double b) {
    if (op == TL_REDUCE_PRODUCT && wide >= TL_I8) {
        return (double)(int64_t)((uint64_t)(int64_t)a * (uint64_t)(int64_t)b);
    }
    return op == OVERWRITE           ? b
           : op == TL_REDUCE_PRODUCT ? a * b
           : op == TL_REDUCE_MIN     ? fmin(a, b)
           : op == TL_REDUCE_MAX     ? fmax(a, b)
                                     : a + b;
}

/* The result, if element `i` of `source` goes to element `targets[i]` of `x`. */
static tl_tensor *reference(const scattering *s, const tl_tensor *source, const int64_t *targets) {
    const tl_dtype dtype = tl_tensor_dtype(s->x);
    const tl_dtype wide = dtype == TL_F64 ? TL_F64 : dtype <= TL_BF16 ? TL_F32 : TL_I64;
    const size_t count = (size_t)tl_tensor_count(s->x);
    tl_tensor *y = tensor_of(wide, SHAPE_OF(s->x), values_of(s->x), count);
    int64_t *terms = guarded_memory(count * sizeof *terms);
    for (int64_t i = 0; i < tl_tensor_count(source); i++) {
        const int64_t to = targets[i];
        const bool is_first = terms[to]++ == 0 && !s->include_self;
        set_element(
            y, to,
            combined(is_first ? OVERWRITE : s->op, wide, element(y, to), element(source, i)));
    }
    for (int64_t i = 0; s->op == TL_REDUCE_MEAN && i < (int64_t)count; i++) {
        const double mean = element(y, i) / fmax((double)(terms[i] + s->include_self), 1);
        set_element(y, i, wide == TL_I64 ? floor(mean) : mean);
    }
    return RESULT(tl_cast, y, dtype);
}

/* For tensors of rank 3, where `indices` has the shape of `source`. */
static tl_tensor *reference_along(const scattering *s, const tl_tensor *indices,
                                  const tl_tensor *source) {
    const int64_t *shape = tl_tensor_shape(indices), *sizes = tl_tensor_shape(s->x);
    int64_t *targets = guarded_memory((size_t)tl_tensor_count(indices) * sizeof *targets);
    for (int64_t i = 0; i < tl_tensor_count(indices); i++) {
        int64_t at[] = {i / shape[2] / shape[1], i / shape[2] % shape[1], i % shape[2]};
        at[s->axis] = (int64_t)element(indices, i);
        targets[i] = (at[0] * sizes[1] + at[1]) * sizes[2] + at[2];
    }
    return reference(s, source, targets);
}

static tl_tensor *spread(const tl_tensor *list, int32_t axis, const int64_t *shape) {
    int64_t laid[] = {1, 1, 1};
    laid[axis] = -1;
    return RESULT(tl_tensor_broadcast, RESULT(tl_tensor_reshape, list, laid, 3), shape, 3);
}

static tl_tensor *values(tl_dtype dtype, const int64_t *shape, size_t rank, uint64_t *state) {
    tl_tensor *x = random_tensor(dtype, shape, rank, pick(state, 1000));
    return pick(state, 3) == 0 ? scrambled(x, *state) : x;
}

TEST(scatter, each_reduction_takes_its_terms_in_order) {
    for (uint64_t seed = 0, state = 1; seed < 120; seed++) {
        const tl_dtype dtype = TL_F32 + seed % 10;
        scattering s = {ELEMENTS,
                        seed / 10 % 6,
                        seed < 60 || seed / 10 % 6 == OVERWRITE,
                        pick(&state, 2),
                        (int32_t)pick(&state, 3),
                        .x = values(dtype, SHAPE(4, 5, 19), &state)};
        int64_t shape[] = {3, 5, 18};
        /* Few integer factors, so that a double holds their product. */
        shape[s.axis] = s.op == TL_REDUCE_PRODUCT || pick(&state, 2) ? 4 : 23;
        const int64_t size = tl_tensor_shape(s.x)[s.axis];
        const tl_dtype index_dtype = TL_I8 + pick(&state, 5);
        s.indices[0] =
            pick(&state, 2)
                ? indices_below(size, index_dtype, shape, 3, seed)
                : spread(indices_below(size, index_dtype, &shape[s.axis], 1, seed), s.axis, shape);
        s.source = values(dtype, shape, 3, &state);
        if (dtype == TL_BOOL && s.op == TL_REDUCE_MEAN) {
            assert_status(run(ctx, &s, slot()), TL_ERR_DTYPE, "bool");
        } else {
            assert_everywhere(run, &s, reference_along(&s, s.indices[0], s.source), 0, 0);
        }
        drop_kept();
    }
}

TEST(scatter, slices_of_any_length_keep_their_order) {
    /* The shape of x, the axis and the count of indices. */
    static const int64_t cases[][5] = {{5000, 1, 3, 0, 600}, {130, 1, 100, 0, 50},
                                       {3, 1, 8300, 0, 4},   {9, 6, 5, 1, 11},
                                       {2, 30, 16, 1, 9},    {3, 17, 6, 2, 9}};
    for (uint64_t seed = 0, state = 1; seed < 6 * COUNT_OF(cases); seed++) {
        static const tl_dtype dtypes[] = {TL_F32, TL_F32, TL_F64, TL_I64, TL_BF16, TL_U8};
        const int64_t *sizes = cases[seed / 6];
        const tl_dtype dtype = dtypes[seed % 6];
        scattering s = {
            SLICES,          (seed + seed / 6) % 2, true,
            pick(&state, 2), (int32_t)sizes[3],     .x = random_tensor(dtype, sizes, 3, seed)};
        int64_t shape[] = {sizes[0], sizes[1], sizes[2]};
        shape[s.axis] = sizes[4];
        s.indices[0] = indices_below(sizes[s.axis], TL_I16 + seed % 3, &sizes[4], 1, seed);
        s.source = pick(&state, 3) != 0
                       ? random_tensor(dtype, shape, 3, seed + 1)
                       : RESULT(tl_tensor_broadcast,
                                random_tensor(dtype, SHAPE(shape[0], shape[1], 1), seed), shape, 3);
        const tl_tensor *indices = spread(s.indices[0], s.axis, shape);
        assert_everywhere(run, &s, reference_along(&s, indices, s.source), 0, 0);
        drop_kept();
    }
}

TEST(scatter, long_slices_are_finished_once_for_each_destination) {
    for (uint64_t seed = 0; seed < 20; seed++) {
        static const tl_dtype dtypes[] = {TL_F32, TL_F16, TL_F64, TL_I16, TL_I64};
        const tl_dtype dtype = dtypes[seed % 5];
        const int64_t shape[] = {2, seed % 3 ? 40 : 5, seed % 3 ? 49 : 520};
        scattering s = {ELEMENTS, seed < 15 ? TL_REDUCE_MEAN : TL_REDUCE_MIN,
                        seed % 2, seed % 4 < 2,
                        1,        .x = random_tensor(dtype, SHAPE(2, 3, shape[2]), seed)};
        s.indices[0] = spread(indices_below(2, TL_I32, &shape[1], 1, seed), 1, shape);
        s.source = random_tensor(dtype, SHAPE(2, shape[1], seed % 7 ? shape[2] : 1), seed + 1);
        s.source = RESULT(tl_tensor_broadcast, s.source, shape, 3);
        assert_everywhere(run, &s, reference_along(&s, s.indices[0], s.source), 0, 0);
        drop_kept();
    }
}

TEST(scatter, many_narrow_indices_are_widened_as_they_are_read) {
    for (uint64_t seed = 0; seed < 4; seed++) {
        const int64_t shape[] = {1, 16500, 1 + (int64_t)seed % 2};
        scattering s = {ELEMENTS, seed < 2 ? OVERWRITE : TL_REDUCE_MAX, seed < 2, .axis = 1,
                        .x = random_tensor(seed == 0 ? TL_F16 : TL_F32, SHAPE(1, 300, 2), seed)};
        s.indices[0] = spread(indices_below(290, TL_I16, &shape[1], 1, seed), 1, shape);
        s.source = random_tensor(tl_tensor_dtype(s.x), shape, 3, 9);
        assert_everywhere(run, &s, reference_along(&s, s.indices[0], s.source), 0, 0);
    }
}

TEST(scatter, writes_a_scalar_at_every_index) {
    for (tl_dtype dtype = TL_F32; dtype <= TL_BOOL; dtype++) {
        tl_tensor *x = zeros(dtype, SHAPE(2, 3)), *one = tensor_of(dtype, SCALAR, VALUES(1));
        tl_tensor *indices = tensor_of(TL_I32, SHAPE(2, 2), VALUES(0, 2, 1, 1));
        assert_values(RESULT(tl_scatter, x, 1, indices, one), SHAPE(2, 3),
                      VALUES(1, 0, 1, 0, 1, 0));
        const tl_tensor *row = tensor_of(TL_I8, SCALAR, VALUES(-1));
        assert_values(RESULT(tl_index_put, x, &row, 1, one, false), SHAPE(2, 3),
                      VALUES(0, 0, 0, 1, 1, 1));
    }
}

TEST(scatter, nan_propagates_unless_it_is_left_out) {
    tl_tensor *x = tensor_of(TL_F32, SHAPE(3, 1), VALUES(NAN, 1, 1));
    tl_tensor *indices = tensor_of(TL_I64, SHAPE(4, 1), VALUES(0, 1, 1, 2));
    tl_tensor *source = tensor_of(TL_F32, SHAPE(4, 1), VALUES(2, NAN, 3, 1));
    for (int64_t columns = 1; columns <= 2; columns++) {
        const tl_tensor *wide =
            RESULT(tl_contiguous, RESULT(tl_tensor_broadcast, x, SHAPE(3, columns)));
        for (tl_reduce_op op = TL_REDUCE_MIN; op <= TL_REDUCE_MAX; op++) {
            for (int self = 0; self < 2; self++) {
                tl_tensor *y = RESULT(tl_scatter_reduce, op, wide, 0,
                                      RESULT(tl_tensor_broadcast, indices, SHAPE(4, columns)),
                                      RESULT(tl_tensor_broadcast, source, SHAPE(4, columns)), self);
                assert_values(RESULT(tl_tensor_select, y, 1, 0), SHAPE(3),
                              VALUES(self ? NAN : 2, NAN, 1));
            }
        }
    }
}

TEST(index_put, broadcasts_its_indices_and_values) {
    for (uint64_t seed = 0, state = 1; seed < 20; seed++) {
        const tl_dtype dtype = TL_F32 + seed / 2;
        const int64_t width = pick(&state, 2) ? 1 : 9;
        scattering s = {PUT, seed % 2, true, pick(&state, 2),
                        .x = values(dtype, SHAPE(4, 5, width), &state)};
        tl_tensor *rows = indices_below(8, TL_I32, SHAPE(6, 1), seed);
        assert_ok(
            tl_binary(ctx, TL_BINARY_SUBTRACT, rows, tensor_of(TL_I32, SCALAR, VALUES(4)), &rows));
        s.indices[0] = rows;
        s.indices[1] = indices_below(5, TL_U8, SHAPE(7), seed);
        s.source = values(dtype, SHAPE(pick(&state, 2) ? 6 : 1, 7, width), &state);
        int64_t targets[6 * 7 * 9];
        for (int64_t i = 0; i < width * 6 * 7; i++) {
            const int64_t row = ((int64_t)element(rows, i / width / 7) + 4) % 4;
            targets[i] =
                (row * 5 + (int64_t)element(s.indices[1], i / width % 7)) * width + i % width;
        }
        const tl_tensor *source = RESULT(tl_tensor_broadcast, s.source, SHAPE(6, 7, width));
        const tl_tensor *expected = reference(&s, source, targets);
        assert_everywhere(run, &s, expected, 0, 0);
        tl_tensor *strided = scrambled(s.x, seed);
        assert_ok(tl_index_put(ctx, strided, s.indices, 2, s.source, s.op, &strided));
        assert_same_bits(strided, expected);
        drop_kept();
    }
}

TEST(index_put, takes_a_mask_for_as_many_axes_as_its_rank) {
    const tl_tensor *mask = tensor_of(TL_BOOL, SHAPE(2, 2), VALUES(0, 1, 1, 0));
    const tl_tensor *pair = tensor_of(TL_F32, SHAPE(2), VALUES(5, 6));
    const tl_tensor *x = zeros(TL_F32, SHAPE(2, 2, 2));
    assert_values(RESULT(tl_index_put, x, &mask, 1, pair, false), SHAPE(2, 2, 2),
                  VALUES(0, 0, 5, 6, 5, 6, 0, 0));
    const tl_tensor *both[] = {tensor_of(TL_I64, SHAPE(2), VALUES(1, 0)), mask};
    assert_values(RESULT(tl_index_put, x, both, 2, pair, false), SHAPE(2, 2, 2),
                  VALUES(0, 0, 6, 0, 0, 5, 0, 0));
    const tl_tensor *none = zeros(TL_BOOL, SHAPE(2));
    assert_same_bits(RESULT(tl_index_put, x, &none, 1, pair, true), x);
}

TEST(scatter, a_bad_last_index_leaves_the_destination_untouched) {
    static const double bad[] = {-4, 3, 0x1p32, -0x1p63};
    tl_tensor *x = zeros(TL_F32, SHAPE(3, 2)),
              *ones = RESULT(tl_tensor_full, TL_F32, SHAPE(3, 2), 1);
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        const tl_tensor *list = tensor_of(TL_I64, SHAPE(3), VALUES(0, 1, bad[i]));
        const tl_tensor *column = RESULT(tl_tensor_unsqueeze, list, 1);
        assert_status(tl_index_copy(ctx, x, 0, list, ones, &x), TL_ERR_INDEX, "axis of size 3");
        assert_status(tl_index_add(ctx, x, 0, list, ones, &x), TL_ERR_INDEX, "axis of size 3");
        assert_status(tl_index_put(ctx, x, &list, 1, ones, false, &x), TL_ERR_INDEX, "of size 3");
        assert_status(tl_scatter(ctx, x, 0, column, ones, &x), TL_ERR_INDEX, "axis of size 3");
        assert_status(tl_scatter_reduce(ctx, TL_REDUCE_MAX, x, 0, column, ones, false, &x),
                      TL_ERR_INDEX, "axis of size 3");
        assert_values(x, SHAPE(3, 2), VALUES(0, 0, 0, 0, 0, 0));
    }
}

TEST(scatter, names_what_is_wrong) {
    tl_tensor *x = zeros(TL_F32, SHAPE(2, 3)), *y = NULL;
    const tl_tensor *list = zeros(TL_I64, SHAPE(3)), *mask = zeros(TL_BOOL, SHAPE(2, 2));
    const tl_tensor *three[] = {list, list, list}, *uneven[] = {list, zeros(TL_I64, SHAPE(2))};
    assert_status(tl_index_copy(ctx, x, 0, list, x, &y), TL_ERR_SHAPE, "expected [3, 3]");
    assert_status(tl_index_add(ctx, x, 0, zeros(TL_I64, SHAPE(2, 1)), x, &y), TL_ERR_SHAPE,
                  "indices");
    assert_status(tl_scatter_reduce(ctx, TL_REDUCE_ANY, x, 0, list, x, true, &y), TL_ERR_ARGUMENT,
                  "op is 8");
    assert_status(tl_index_put(ctx, x, three, 0, x, false, &y), TL_ERR_ARGUMENT, "no indices");
    assert_status(tl_index_put(ctx, x, three, 3, x, false, &y), TL_ERR_SHAPE, "too many indices");
    assert_status(tl_index_put(ctx, x, uneven, 2, x, false, &y), TL_ERR_SHAPE, "broadcast");
    assert_status(tl_index_put(ctx, x, three, 1, x, false, &y), TL_ERR_SHAPE, "values");
    assert_status(tl_index_put(ctx, x, &mask, 1, x, false, &y), TL_ERR_SHAPE, "a mask");
    assert_status(tl_segment_softmax(ctx, x, 0, list, &y), TL_ERR_SHAPE, "segments");
    assert_status(tl_segment_softmax(ctx, x, 0, tensor_of(TL_I8, SHAPE(2), VALUES(0, -2)), &y),
                  TL_ERR_INDEX, "index -2 is negative");
    cr_assert_null(y);
}

TEST(scatter, reads_its_source_as_it_was_before_the_call) {
    tl_tensor *x = tensor_of(TL_I64, SHAPE(3, 2), VALUES(1, 10, 2, 20, 0, 30));
    const tl_tensor *own = RESULT(tl_tensor_select, x, 1, 0);
    assert_ok(tl_index_copy(ctx, x, 0, own, x, &x));
    assert_values(x, SHAPE(3, 2), VALUES(0, 30, 1, 10, 2, 20));
    assert_ok(tl_index_put(ctx, x, &own, 1, RESULT(tl_tensor_select, x, 0, 1), true, &x));
    assert_values(x, SHAPE(3, 2), VALUES(1, 40, 2, 20, 3, 30));
}

static tl_status run_unchecked(tl_context *context, tl_scatter_job job) {
    return TL_CALL(context, "unchecked", tl_run_scatter(context, &job));
}

TEST(scatter, an_index_that_goes_bad_after_the_check_is_skipped) {
    const tl_tensor *list = tensor_of(TL_I64, SHAPE(4), VALUES(2, 3, -1, 0x1p40));
    for (int way = 0; way < 8; way++) {
        const tl_dtype dtype = way % 2 ? TL_F16 : TL_F32;
        const int64_t columns = way / 2 % 2 ? 50 : 1;
        tl_tensor *y = zeros(dtype, SHAPE(3, columns));
        const tl_tensor *source = RESULT(tl_tensor_full, dtype, SHAPE(4, columns), 6);
        const tl_scatter_job job = {TL_COMBINE_ADD,    .averages = way >= 4,
                                    .to = *y,          .indices = tl_spread_along(list, 0, source),
                                    .source = *source, .y = y};
        assert_ok(run_unchecked(ctx, job));
        assert_values(RESULT(tl_tensor_select, y, 1, -1), SHAPE(3), VALUES(0, 0, way >= 4 ? 3 : 6));
    }
}

enum { RACED = 1000 };

static void flip_indices(void *memory) {
    volatile int64_t *indices = memory;
    for (uint64_t state = 1;;) {
        const uint64_t at = pick(&state, RACED);
        indices[at] = at % 2 ? INT64_MAX / 16 : INT64_MIN;
        indices[at] = 1 + (int64_t)pick(&state, 2);
    }
}

TEST(scatter, writes_only_named_rows_while_another_process_changes_the_indices) {
    int64_t *memory = memory_shared_with_children(RACED * sizeof(int64_t));
    const tl_tensor *raced = RESULT(tl_tensor_borrow, TL_I64, SHAPE(RACED), memory, NULL);
    const tl_tensor *mask = RESULT(tl_tensor_borrow, TL_BOOL, SHAPE(RACED * 8), memory, NULL);
    const tl_tensor *column = RESULT(tl_tensor_unsqueeze, raced, 1);
    const tl_tensor *ones = RESULT(tl_tensor_full, TL_F32, SHAPE(RACED, 4), 1);
    const tl_tensor *one = tensor_of(TL_F32, SCALAR, VALUES(1));
    tl_tensor *x = zeros(TL_F32, SHAPE(3, 4)), *flags = zeros(TL_F32, SHAPE(RACED * 8)),
              **y = slot();
    for (size_t i = 0; i < RACED; i++) {
        memory[i] = 1;
    }
    const pid_t writer = fork_child(flip_indices, memory);
    for (int round = 0; round < 300; round++) {
        const tl_status statuses[] = {
            tl_index_copy(ctx, x, 0, raced, ones, &x),
            tl_index_add(ctx, x, 0, raced, ones, &x),
            tl_index_put(ctx, x, &raced, 1, one, true, &x),
            tl_index_put(ctx, flags, &mask, 1, one, true, &flags),
            tl_scatter(ctx, x, 0, column, ones, &x),
            tl_scatter_reduce(ctx, TL_REDUCE_MEAN, x, 0, column, ones, false, &x),
            tl_segment_softmax(ctx, ones, 0, raced, y)};
        for (size_t i = 0; i < COUNT_OF(statuses); i++) {
            cr_assert(statuses[i] == TL_OK || statuses[i] == TL_ERR_INDEX);
        }
    }
    cr_assert_eq(kill_child(writer), CHILD_SIGNALLED + SIGKILL);
    assert_values(RESULT(tl_tensor_select, x, 0, 0), SHAPE(4), VALUES(0, 0, 0, 0));
}

static tl_status run_softmax(tl_context *context, const void *user, tl_tensor **result) {
    const scattering *s = user;
    return tl_segment_softmax(context, s->x, s->axis, s->indices[0], result);
}

TEST(segment_softmax, normalises_each_segment_whatever_its_number) {
    static const double tolerances[] = {
        [TL_F32] = 2e-6, [TL_F64] = 1e-14, [TL_F16] = 1e-3, [TL_BF16] = 8e-3};
    for (uint64_t seed = 0, state = 1; seed < 12; seed++) {
        scattering s = {.axis = (int32_t)(seed / 4),
                        .x = values(TL_F32 + seed % 4, SHAPE(21, 9, 5), &state)};
        const int64_t length = tl_tensor_shape(s.x)[s.axis], step = row_length(s.x, ~1U << s.axis);
        tl_tensor *segments = indices_below(4, TL_I64, &length, 1, seed);
        for (int64_t i = 0; seed % 3 == 0 && i < length; i++) {
            set_element(segments, i, element(segments, i) * 0x1.01p60);
        }
        s.indices[0] = segments;
        tl_tensor *expected = zeros(TL_F64, SHAPE_OF(s.x));
        for (int64_t i = 0; i < tl_tensor_count(expected); i++) {
            const int64_t own = i / step % length;
            double sum = 0;
            for (int64_t j = 0; j < length; j++) {
                const bool is_member = element(segments, j) == element(segments, own);
                sum += is_member ? exp(element(s.x, i + (j - own) * step)) : 0;
            }
            set_element(expected, i, exp(element(s.x, i)) / sum);
        }
        assert_everywhere(run_softmax, &s, expected, tolerances[tl_tensor_dtype(s.x)], 0);
        drop_kept();
    }
}

TEST(segment_softmax, shifts_each_segment_by_its_own_maximum_in_place) {
    tl_tensor *x = tensor_of(TL_F32, SHAPE(7), VALUES(1e4, -1e4, 1e4, -1e4, -INFINITY, NAN, 1));
    assert_ok(
        tl_segment_softmax(ctx, x, 0, tensor_of(TL_U8, SHAPE(7), VALUES(5, 0, 5, 0, 0, 2, 2)), &x));
    assert_values(x, SHAPE(7), VALUES(0.5, 0.5, 0.5, 0.5, 0, NAN, NAN));
    x = zeros(TL_F32, SHAPE(0, 3));
    assert_same_bits(RESULT(tl_segment_softmax, x, 0, zeros(TL_I64, SHAPE(0))), x);
}
