/* The operations that select by value, against plain loops over the elements. */
#include "support/axes.h"
#include "support/process.h"

#include <math.h>
#include <signal.h>
#include <string.h>

typedef enum {
    MASKED_FILL,
    MASKED_SELECT,
    NONZERO,
    VALUES_OF_UNIQUE,
    INVERSE_OF_UNIQUE,
    COUNTS_OF_UNIQUE,
    SEARCHSORTED,
    ONE_HOT,
    BINCOUNT,
    REPEAT_INTERLEAVE,
} operation;

enum { FLAT = -1 };

typedef struct call {
    operation op;
    const tl_tensor *x, *other, *value;
    int64_t number; /* an axis or FLAT, `right`, the classes or the least length */
    tl_dtype dtype;
} call;

static tl_status run(tl_context *context, const void *user, tl_tensor **y) {
    const call *c = user;
    tl_tensor **values = c->op == VALUES_OF_UNIQUE ? y : NULL;
    tl_tensor **inverse = c->op == INVERSE_OF_UNIQUE ? y : NULL;
    tl_tensor **counts = c->op == COUNTS_OF_UNIQUE ? y : NULL;
    switch (c->op) {
    case MASKED_FILL:
        return tl_masked_fill(context, c->x, c->other, c->value, y);
    case MASKED_SELECT:
        return tl_masked_select(context, c->x, c->other, y);
    case NONZERO:
        return tl_nonzero(context, c->x, y);
    case SEARCHSORTED:
        return tl_searchsorted(context, c->x, c->other, c->number, y);
    case ONE_HOT:
        return tl_one_hot(context, c->x, c->number, c->dtype, y);
    case BINCOUNT:
        return tl_bincount(context, c->x, c->other, c->number, y);
    case REPEAT_INTERLEAVE:
        return tl_repeat_interleave(context, c->x, c->other, (int32_t)c->number, y);
    default:
        return c->number == FLAT
                   ? tl_unique(context, c->x, values, inverse, counts)
                   : tl_unique_along(context, c->x, (int32_t)c->number, values, inverse, counts);
    }
}

/* Everywhere, and then with other strides for the operands and the destination. */
static void check(call c, const tl_tensor *expected) {
    assert_everywhere(run, &c, expected, 0, 0);
    c.x = scrambled(c.x, 1);
    c.other = c.other != NULL ? scrambled(c.other, 2) : NULL;
    tl_tensor *y = scrambled(zeros_like(expected), 3);
    assert_ok(run(ctx, &c, &y));
    assert_same_bits(y, expected);
}

static void copy_element(const tl_tensor *from, int64_t index, tl_tensor *to, int64_t place) {
    memcpy(element_address(to, place), element_address(from, index),
           tl_dtype_size(tl_tensor_dtype(to)));
}

static tl_tensor *first(const tl_tensor *x, int64_t count) {
    return RESULT(tl_tensor_slice, x, 0, 0, count, 1);
}

/* Elements of few values, with both zeros, infinities and NaN. */
static tl_tensor *awkward(tl_dtype dtype, const int64_t *shape, size_t rank, uint64_t seed) {
    static const double few[] = {0, 1, 3, 100, -1, -100, -0.0, 0.5, NAN, INFINITY, -INFINITY};
    const uint64_t choices = dtype <= TL_BF16 ? 11 : dtype == TL_BOOL ? 2 : dtype == TL_U8 ? 4 : 6;
    tl_tensor *x = zeros(dtype, shape, rank);
    for (int64_t i = 0; i < tl_tensor_count(x); i++) {
        set_element(x, i, few[pick(&seed, choices)]);
    }
    return x;
}

/* One in `rarity` is true, as any nonzero byte. */
static tl_tensor *mask_of(const int64_t *shape, size_t rank, uint64_t rarity) {
    tl_tensor *mask = zeros(TL_BOOL, shape, rank);
    uint64_t seed = rarity;
    for (int64_t i = 0; i < tl_tensor_count(mask); i++) {
        *(uint8_t *)element_address(mask, i) = pick(&seed, rarity) == 0 ? 1 << i % 8 : 0;
    }
    return mask;
}

static tl_tensor *below(tl_dtype dtype, const int64_t *shape, size_t rank, uint64_t bound) {
    tl_tensor *x = zeros(dtype, shape, rank);
    uint64_t seed = bound;
    for (int64_t i = 0; i < tl_tensor_count(x); i++) {
        set_element(x, i, (double)pick(&seed, bound));
    }
    return x;
}

static void check_masking(const tl_tensor *x, const tl_tensor *mask) {
    const tl_dtype dtype = tl_tensor_dtype(x);
    const tl_tensor *all = RESULT(tl_tensor_broadcast, mask, tl_tensor_shape(x), tl_tensor_rank(x));
    tl_tensor *value = tensor_of(dtype, SCALAR, VALUES(1)), *filled = zeros_like(x);
    tl_tensor *selected = zeros(dtype, SHAPE(tl_tensor_count(x)));
    int64_t count = 0;
    for (int64_t i = 0; i < tl_tensor_count(x); i++) {
        const bool chosen = element(all, i) != 0;
        copy_element(chosen ? value : x, chosen ? 0 : i, filled, i);
        copy_element(x, i, selected, count);
        count += chosen;
    }
    check((call){MASKED_SELECT, x, .other = mask}, first(selected, count));
    check((call){MASKED_FILL, x, mask, .value = value}, filled);
    tl_tensor *in_place[] = {RESULT(tl_contiguous, x), scrambled(x, 4)};
    for (size_t i = 0; i < COUNT_OF(in_place); i++) {
        assert_ok(tl_masked_fill(ctx, in_place[i], mask, value, &in_place[i]));
        assert_same_bits(in_place[i], filled);
    }
}

TEST(masks, fill_and_select_at_every_edge_of_a_word_and_a_piece) {
    static const int64_t lengths[] = {1, 7, 63, 64, 65, 511, 512, 513, 1024, 1700};
    static const uint64_t rarities[] = {2, 1, 600};
    for (tl_dtype dtype = TL_F32; dtype <= TL_BOOL; dtype++) {
        const int64_t length = lengths[dtype - TL_F32];
        const tl_tensor *x = awkward(dtype, SHAPE(3, length), dtype);
        check_masking(x, mask_of(SHAPE(3, length), rarities[dtype % 3]));
        check_masking(x, mask_of(SHAPE(length), 2));
        check_masking(x, tensor_of(TL_BOOL, SHAPE(3, 1), VALUES(1, 0, 1)));
        check_masking(awkward(dtype, SHAPE(2, 200, 3), dtype), mask_of(SHAPE(200, 1), 2));
        drop_kept();
    }
}

TEST(masks, fill_in_place_reads_overlapping_operands_first) {
    tl_tensor *x = tensor_of(TL_BOOL, SHAPE(2, 2), VALUES(0, 1, 1, 1));
    assert_ok(
        tl_masked_fill(ctx, x, RESULT(tl_tensor_transpose, x, 0, 1), zeros(TL_BOOL, SCALAR), &x));
    assert_values(x, SHAPE(2, 2), VALUES(0, 0, 0, 0));
    x = tensor_of(TL_F32, SHAPE(2, 2), VALUES(1, 2, 3, 4));
    assert_ok(tl_masked_fill(ctx, x, mask_of(SCALAR, 1), RESULT(tl_tensor_transpose, x, 0, 1), &x));
    assert_values(x, SHAPE(2, 2), VALUES(1, 3, 2, 4));
}

TEST(masks, fill_in_place_touches_only_the_masked_elements) {
    enum { LENGTH = 100, BEYOND = 28 };
    for (tl_dtype dtype = TL_F32; dtype <= TL_BOOL; dtype++) {
        void *memory = memory_guarded_on(GUARD_AFTER, LENGTH * tl_dtype_size(dtype));
        tl_tensor *x = RESULT(tl_tensor_borrow, dtype, SHAPE(LENGTH + BEYOND), memory, NULL);
        tl_tensor *mask = zeros(TL_BOOL, SHAPE(LENGTH + BEYOND));
        set_element(mask, LENGTH - 1, 1);
        assert_ok(tl_masked_fill(ctx, x, mask, tensor_of(dtype, SCALAR, VALUES(1)), &x));
        cr_assert(element(x, LENGTH - 1) == 1 && element(x, LENGTH - 2) == 0);
    }
}

static void check_nonzero(const tl_tensor *x) {
    const int64_t rank = (int64_t)tl_tensor_rank(x);
    tl_tensor *expected = zeros(TL_I64, SHAPE(tl_tensor_count(x), rank));
    int64_t count = 0;
    for (int64_t i = 0; i < tl_tensor_count(x); i++) {
        for (int64_t axis = rank - 1, rest = i; axis >= 0; rest /= tl_tensor_shape(x)[axis--]) {
            set_element(expected, count * rank + axis, (double)(rest % tl_tensor_shape(x)[axis]));
        }
        count += element(x, i) != 0;
    }
    check((call){NONZERO, .x = x}, first(expected, count));
}

TEST(nonzero, lists_coordinates_in_row_major_order) {
    for (tl_dtype dtype = TL_F32; dtype <= TL_BOOL; dtype++) {
        check_nonzero(awkward(dtype, SHAPE(5, 1, 7, dtype * dtype), dtype));
        drop_kept();
    }
    check_nonzero(mask_of(SHAPE(3000), 300));
    check_nonzero(mask_of(SHAPE(2, 3, 2, 3, 2, 3, 4, 3), 40));
    check_nonzero(RESULT(tl_tensor_broadcast, mask_of(SHAPE(40, 1), 2), SHAPE(3, 40, 9)));
}

static bool is_below(double a, double b) {
    return a < b || (isnan(b) && !isnan(a));
}

/* -1, 0 or 1, as slice `a` sorts before, with or after `b`. Equal slices that have a NaN go by
 * position. */
static int compare_slices(const double *slices, int64_t width, int64_t a, int64_t b) {
    bool has_nan = false;
    for (int64_t i = 0; i < width; i++) {
        const double left = slices[a * width + i], right = slices[b * width + i];
        if (is_below(left, right) || is_below(right, left)) {
            return is_below(left, right) ? -1 : 1;
        }
        has_nan |= isnan(left);
    }
    return has_nan ? (a > b) - (a < b) : 0;
}

static void check_unique(const tl_tensor *given, int32_t given_axis) {
    const tl_tensor *x = given_axis == FLAT ? RESULT(tl_tensor_reshape, given, SHAPE(-1)) : given;
    const int32_t axis = given_axis == FLAT ? 0 : given_axis;
    const int64_t count = tl_tensor_shape(x)[axis], width = tl_tensor_count(x) / count;
    double *slices = guarded_memory((size_t)tl_tensor_count(x) * sizeof *slices);
    for (int64_t i = 0; i < tl_tensor_count(x); i++) {
        slices[i] = element(x, row_index(x, 1U << axis, i % width, i / width));
    }
    tl_tensor *firsts = zeros(TL_I64, SHAPE(count)), *counts = zeros_like(firsts);
    tl_tensor *inverse = given_axis == FLAT
                             ? zeros(TL_I64, tl_tensor_shape(given), tl_tensor_rank(given))
                             : zeros_like(firsts);
    int64_t *leaders = guarded_memory((size_t)count * sizeof *leaders), groups = 0;
    for (int64_t i = 0; i < count; i++) {
        int64_t earliest = 0;
        while (compare_slices(slices, width, earliest, i) != 0) {
            earliest++;
        }
        leaders[groups] = i;
        groups += earliest == i;
    }
    for (int64_t i = count - 1; i >= 0; i--) {
        int64_t group = 0;
        for (int64_t j = 0; j < groups; j++) {
            group += compare_slices(slices, width, leaders[j], i) < 0;
        }
        set_element(inverse, i, (double)group);
        set_element(counts, group, element(counts, group) + 1);
        set_element(firsts, group, (double)i);
    }
    check((call){VALUES_OF_UNIQUE, given, .number = given_axis},
          RESULT(tl_index_select, x, axis, first(firsts, groups)));
    check((call){INVERSE_OF_UNIQUE, given, .number = given_axis}, inverse);
    check((call){COUNTS_OF_UNIQUE, given, .number = given_axis}, first(counts, groups));
}

TEST(unique, groups_elements_by_counting_and_by_sorting) {
    for (tl_dtype dtype = TL_F32; dtype <= TL_BOOL; dtype++) {
        check_unique(awkward(dtype, SHAPE(3, 5), dtype), FLAT);
        check_unique(awkward(dtype, SHAPE(30, 21), dtype), FLAT);
        drop_kept();
    }
    check_unique(below(TL_I64, SHAPE(600), 700), FLAT);
    check_unique(below(TL_I64, SHAPE(600), UINT64_C(1) << 30), FLAT);
}

/* Clusters within clusters take every level of the radix sort. */
TEST(unique, agrees_with_sort_on_many_keys_of_every_magnitude) {
    enum { COUNT = 9000 };
    tl_tensor *x = zeros(TL_I64, SHAPE(COUNT)), **sorted = slot();
    uint64_t seed = 1;
    for (int64_t i = 0; i < COUNT; i++) {
        set_element(x, i, ldexp((double)pick(&seed, 400) - 200, (int)pick(&seed, 55)));
    }
    const tl_tensor *order = RESULT(tl_sort, x, 0, false, sorted);
    tl_tensor *inverse = zeros_like(x);
    for (int64_t i = 1, group = 0; i < COUNT; i++) {
        group += element(*sorted, i) != element(*sorted, i - 1);
        set_element(inverse, (int64_t)element(order, i), (double)group);
    }
    check((call){INVERSE_OF_UNIQUE, x, .number = FLAT}, inverse);
}

TEST(unique, groups_slices_in_lexicographic_order) {
    for (tl_dtype dtype = TL_F32; dtype <= TL_BOOL; dtype++) {
        check_unique(awkward(dtype, SHAPE(150 + dtype, 2), dtype), 0);
        drop_kept();
    }
    check_unique(below(TL_F32, SHAPE(2, 37, 2), 2), 1);
    check_unique(below(TL_I16, SHAPE(2, 2, 37), 2), 2);
}

TEST(select, the_ends_of_i64_are_ordinary_numbers) {
    const int64_t ends[] = {INT64_MIN, INT64_MAX - 1, INT64_MAX, INT64_MAX};
    tl_tensor *x = RESULT(tl_tensor_from_data, TL_I64, SHAPE(4), ends, sizeof ends);
    assert_values(RESULT(tl_unique, x, NULL, NULL), SHAPE(3), VALUES(1, 1, 2));
    assert_values(RESULT(tl_unique, RESULT(tl_tensor_slice, x, 0, 1, 4, 1), NULL, NULL), SHAPE(2),
                  VALUES(1, 2));
    assert_values(RESULT(tl_searchsorted, x, x, false), SHAPE(4), VALUES(0, 1, 2, 2));
    assert_values(RESULT(tl_searchsorted, x, x, true), SHAPE(4), VALUES(1, 2, 4, 4));
}

static void check_search(const tl_tensor *unsorted, const tl_tensor *values, bool right) {
    tl_tensor **sorted = slot();
    assert_ok(tl_sort(ctx, unsorted, -1, false, sorted, NULL));
    const size_t last = tl_tensor_rank(*sorted) - 1;
    const int64_t length = tl_tensor_shape(*sorted)[last];
    tl_tensor *expected = zeros(TL_I64, tl_tensor_shape(values), tl_tensor_rank(values));
    for (int64_t i = 0; i < tl_tensor_count(values); i++) {
        const int64_t row = last == 0 ? 0 : i / tl_tensor_shape(values)[last];
        const double value = element(values, i);
        double position = 0;
        for (int64_t j = 0; j < length; j++) {
            const double other = element(*sorted, row * length + j);
            position += isnan(value) || other < value || (right && other == value);
        }
        set_element(expected, i, position);
    }
    check((call){SEARCHSORTED, *sorted, values, .number = right}, expected);
}

TEST(searchsorted, counts_the_elements_before_each_value) {
    static const int64_t lengths[] = {1, 2, 3, 4, 7, 8, 9, 31, 64, 100};
    for (tl_dtype dtype = TL_F32; dtype <= TL_BOOL; dtype++) {
        const int64_t i = dtype - TL_F32;
        check_search(awkward(dtype, SHAPE(lengths[9 - i]), 1), awkward(dtype, SHAPE(5, 33), 2),
                     i % 2);
        check_search(awkward(dtype, SHAPE(3, 7, lengths[i]), 3),
                     awkward(dtype, SHAPE(3, 7, 1 + i % 3 * 9), 4), i % 2 == 0);
        drop_kept();
    }
}

TEST(one_hot, sets_one_element_of_each_row) {
    for (tl_dtype dtype = TL_F32; dtype <= TL_BOOL; dtype++) {
        const tl_tensor *indices = below(TL_I8 + dtype % 5, SHAPE(2, 300), 3);
        const int64_t classes = dtype % 2 ? 3 : 5;
        tl_tensor *expected = zeros(dtype, SHAPE(2, 300, classes));
        for (int64_t i = 0; i < tl_tensor_count(indices); i++) {
            set_element(expected, i * classes + (int64_t)element(indices, i), 1);
        }
        check((call){ONE_HOT, indices, .number = dtype % 2 ? -1 : classes, dtype}, expected);
        drop_kept();
    }
}

TEST(bincount, adds_counts_or_weights_in_order) {
    enum { COUNT = 1300, BINS = 7 };
    for (tl_dtype dtype = 0; dtype <= TL_BOOL; dtype++) {
        const tl_tensor *x = below(TL_I8 + dtype % 5, SHAPE(COUNT), BINS);
        const tl_tensor *weights = dtype != 0 ? random_tensor(dtype, SHAPE(COUNT), 1) : NULL;
        const int64_t min_length = 3 * (dtype % 4);
        tl_tensor *sums = zeros(dtype == 0        ? TL_I64
                                : dtype == TL_F32 ? TL_F32
                                                  : TL_F64,
                                SHAPE(min_length > BINS ? min_length : BINS));
        for (int64_t i = 0; i < COUNT; i++) {
            const int64_t bin = (int64_t)element(x, i);
            set_element(sums, bin, element(sums, bin) + (dtype != 0 ? element(weights, i) : 1));
        }
        check((call){BINCOUNT, x, weights, .number = min_length}, sums);
        drop_kept();
    }
}

static void check_repeats(const tl_tensor *x, const tl_tensor *repeats, int32_t axis) {
    int64_t shape[TL_MAX_RANK], sources[2000], total = 0;
    memcpy(shape, tl_tensor_shape(x), tl_tensor_rank(x) * sizeof *shape);
    for (int64_t i = 0; i < shape[axis]; i++) {
        for (int64_t left = (int64_t)element(repeats, i % tl_tensor_count(repeats)); left > 0;
             left--) {
            sources[total++] = i;
        }
    }
    shape[axis] = total;
    tl_tensor *expected = zeros(tl_tensor_dtype(x), shape, tl_tensor_rank(x));
    for (int64_t i = 0; total > 0 && i < tl_tensor_count(expected); i++) {
        copy_element(x, row_index(x, 1U << axis, i / total, sources[i % total]), expected,
                     row_index(expected, 1U << axis, i / total, i % total));
    }
    check((call){REPEAT_INTERLEAVE, x, repeats, .number = axis}, expected);
}

TEST(repeat_interleave, takes_one_count_or_one_for_each_position) {
    for (tl_dtype dtype = TL_F32; dtype <= TL_BOOL; dtype++) {
        const tl_tensor *x = awkward(dtype, SHAPE(4, 5, 9), dtype);
        const int32_t axis = (int32_t)dtype % 3;
        check_repeats(x, below(TL_I8 + dtype % 5, SHAPE(tl_tensor_shape(x)[axis]), 11), axis);
        check_repeats(x, tensor_of(TL_I64, SCALAR, VALUES(3 * (dtype - TL_F32))), axis);
        drop_kept();
    }
    for (tl_dtype dtype = TL_I8; dtype <= TL_I64; dtype++) {
        const tl_tensor *x = scrambled(awkward(dtype, SHAPE(70, 9), 1), 1);
        check_repeats(x, tensor_of(TL_U8, SHAPE(1), VALUES(dtype - TL_I8 + 1)), 1);
        check_repeats(first(x, 2), tensor_of(TL_U8, SHAPE(1), VALUES(128 + dtype % 2)), 1);
    }
}

#define assert_empty(x, dtype, ...) assert_same_bits(x, zeros(dtype, SHAPE(__VA_ARGS__)))

TEST(select, accepts_scalars_and_empty_tensors) {
    tl_tensor *two = tensor_of(TL_I64, SCALAR, VALUES(2)), *yes = mask_of(SCALAR, 1);
    tl_tensor *none = zeros(TL_I64, SHAPE(0)), *flat = zeros(TL_I64, SHAPE(2, 0));
    assert_values(RESULT(tl_masked_select, two, yes), SHAPE(1), VALUES(2));
    assert_empty(RESULT(tl_masked_select, flat, yes), TL_I64, 0);
    assert_empty(RESULT(tl_masked_select, zeros(TL_F32, SHAPE(3)), zeros(TL_BOOL, SCALAR)), TL_F32,
                 0);
    assert_empty(RESULT(tl_masked_fill, flat, yes, two), TL_I64, 2, 0);
    assert_ok(tl_masked_fill(ctx, flat, yes, two, &flat));
    assert_empty(RESULT(tl_nonzero, two), TL_I64, 1, 0);
    assert_empty(RESULT(tl_nonzero, flat), TL_I64, 0, 2);
    assert_values(RESULT(tl_unique, two, NULL, NULL), SHAPE(1), VALUES(1));
    assert_empty(RESULT(tl_unique, flat, slot(), slot()), TL_I64, 0);
    assert_empty(RESULT(tl_unique_along, flat, 1, slot(), slot()), TL_I64, 0);
    assert_values(RESULT(tl_unique_along, flat, 0, slot(), slot()), SHAPE(1), VALUES(2));
    assert_values(RESULT(tl_searchsorted, none, two, true), SCALAR, VALUES(0));
    assert_empty(RESULT(tl_searchsorted, zeros(TL_I64, SHAPE(3)), flat, true), TL_I64, 2, 0);
    assert_values(RESULT(tl_one_hot, two, -1, TL_F32), SHAPE(3), VALUES(0, 0, 1));
    assert_empty(RESULT(tl_one_hot, none, 3, TL_U8), TL_U8, 0, 3);
    assert_values(RESULT(tl_bincount, none, NULL, 2), SHAPE(2), VALUES(0, 0));
    assert_empty(RESULT(tl_bincount, none, none, 0), TL_F64, 0);
    assert_values(RESULT(tl_repeat_interleave, two, two, -1), SHAPE(2), VALUES(2, 2));
    assert_empty(RESULT(tl_repeat_interleave, flat, two, 0), TL_I64, 4, 0);
    assert_empty(RESULT(tl_repeat_interleave, flat, none, 1), TL_I64, 2, 0);
}

TEST(select, names_what_is_wrong) {
    tl_tensor *x = zeros(TL_F32, SHAPE(2, 3)), *mask = zeros(TL_BOOL, SHAPE(2, 1, 3)), *y = NULL;
    tl_tensor *bad = tensor_of(TL_I32, SHAPE(2), VALUES(4, -3)), *four = first(bad, 1);
    assert_status(tl_masked_fill(ctx, x, x, x, &y), TL_ERR_DTYPE, "mask is f32");
    assert_status(tl_masked_fill(ctx, x, mask, four, &y), TL_ERR_DTYPE, "value is i32");
    assert_status(tl_masked_fill(ctx, x, mask, x, &x), TL_ERR_SHAPE, "expected [2, 2, 3]");
    assert_status(tl_masked_select(ctx, bad, mask, &y), TL_ERR_SHAPE, "do not broadcast");
    assert_status(tl_masked_select(ctx, x, mask, &x), TL_ERR_SHAPE, "expected [0]");
    assert_status(tl_unique(ctx, x, NULL, NULL, NULL), TL_ERR_ARGUMENT, "all NULL");
    assert_status(tl_unique(ctx, x, &y, NULL, &y), TL_ERR_ARGUMENT, "values and counts are the");
    assert_status(tl_unique_along(ctx, zeros(TL_F32, SCALAR), 0, &y, NULL, NULL), TL_ERR_SHAPE,
                  "rank");
    assert_status(tl_searchsorted(ctx, x, first(x, 1), false, &y), TL_ERR_SHAPE,
                  "sorted is [2, 3] and values is [1, 3]");
    assert_status(tl_searchsorted(ctx, bad, x, false, &y), TL_ERR_DTYPE, "values is f32");
    assert_status(tl_one_hot(ctx, bad, -1, TL_F32, &y), TL_ERR_INDEX, "index -3 is negative");
    assert_status(tl_one_hot(ctx, four, 4, TL_F32, &y), TL_ERR_INDEX, "out of range for 4 classes");
    assert_status(tl_one_hot(ctx, four, 0, TL_F32, &y), TL_ERR_ARGUMENT, "classes is 0");
    assert_status(tl_one_hot(ctx, first(bad, 0), -1, TL_F32, &y), TL_ERR_ARGUMENT, "is empty");
    assert_status(tl_bincount(ctx, bad, NULL, 0, &y), TL_ERR_INDEX, "negative element: -3");
    assert_status(tl_bincount(ctx, four, bad, 0, &y), TL_ERR_SHAPE, "weights");
    assert_status(tl_bincount(ctx, four, NULL, -1, &y), TL_ERR_ARGUMENT, "min_length");
    assert_status(tl_repeat_interleave(ctx, x, bad, 0, &y), TL_ERR_ARGUMENT, "negative count: -3");
    assert_status(tl_repeat_interleave(ctx, x, bad, 1, &y), TL_ERR_SHAPE, "each of 3 positions");
    cr_assert_null(y);
}

/* Any pass over these operands would take days. */
TEST(select, refuses_a_huge_result_at_once) {
    const int64_t huge = INT64_C(1) << 50, largest[] = {INT64_MAX, INT64_MAX, 2};
    tl_tensor *ones = RESULT(tl_tensor_broadcast, mask_of(SCALAR, 1), SHAPE(huge)), *y = NULL;
    tl_tensor *far = tensor_of(TL_I64, SHAPE(1), VALUES((double)huge));
    tl_tensor *ends = RESULT(tl_tensor_from_data, TL_I64, SHAPE(3), largest, sizeof largest);
    tl_tensor *indices = RESULT(tl_tensor_broadcast, zeros(TL_I8, SCALAR), SHAPE(huge));
    assert_status(tl_nonzero(ctx, ones, &y), TL_ERR_MEMORY, "");
    assert_status(tl_masked_select(ctx, far, ones, &y), TL_ERR_MEMORY, "");
    assert_status(tl_masked_select(ctx, zeros(TL_F32, SHAPE(1000, 1)), ones, &y), TL_ERR_LIMIT, "");
    assert_status(tl_unique(ctx, ones, NULL, &y, NULL), TL_ERR_MEMORY, "");
    assert_status(tl_unique_along(ctx, ones, 0, &y, NULL, NULL), TL_ERR_MEMORY, "");
    assert_status(tl_one_hot(ctx, far, -1, TL_U8, &y), TL_ERR_MEMORY, "");
    assert_status(tl_one_hot(ctx, indices, -1, TL_U8, &y), TL_ERR_MEMORY, "");
    assert_status(tl_one_hot(ctx, ends, -1, TL_U8, &y), TL_ERR_LIMIT, "limit");
    assert_status(tl_bincount(ctx, far, NULL, 0, &y), TL_ERR_MEMORY, "");
    assert_status(tl_bincount(ctx, ends, NULL, 0, &y), TL_ERR_LIMIT, "limit");
    assert_status(tl_repeat_interleave(ctx, ends, far, 0, &y), TL_ERR_MEMORY, "");
    assert_status(tl_repeat_interleave(ctx, ones, far, 0, &y), TL_ERR_LIMIT, "sum of repeats");
    assert_status(tl_repeat_interleave(ctx, ends, ends, 0, &y), TL_ERR_LIMIT, "sum of repeats");
    cr_assert_null(y);
    assert_empty(RESULT(tl_nonzero, indices), TL_I64, 0, 1);
    assert_empty(RESULT(tl_repeat_interleave, ones, indices, 0), TL_BOOL, 0);
}

TEST(select, counts_a_broadcast_integer_once) {
    const int64_t huge = INT64_C(1) << 50;
    const double copies = (double)huge;
    const tl_tensor *twos =
        RESULT(tl_tensor_broadcast, tensor_of(TL_U8, SCALAR, VALUES(2)), SHAPE(huge));
    assert_values(RESULT(tl_bincount, twos, NULL, 0), SHAPE(3), VALUES(0, 0, copies));
    static const double counted_and_sorted[] = {5, 0x1p45};
    for (size_t i = 0; i < COUNT_OF(counted_and_sorted); i++) {
        const double most = counted_and_sorted[i];
        const tl_tensor *row = tensor_of(TL_I64, SHAPE(3), VALUES(most, 1, most));
        const tl_tensor *x = RESULT(tl_tensor_broadcast, row, SHAPE(huge, 3));
        tl_tensor **values = slot();
        assert_values(RESULT(tl_unique, x, values, NULL), SHAPE(2), VALUES(copies, 2 * copies));
        assert_values(*values, SHAPE(2), VALUES(1, most));
        check_unique(RESULT(tl_tensor_broadcast, row, SHAPE(2, 3)), FLAT);
    }
    check_unique(RESULT(tl_tensor_broadcast, tensor_of(TL_F32, SCALAR, VALUES(NAN)), SHAPE(3)),
                 FLAT);
}

enum { RACED = 2000, ROUNDS = 150 };

/* Its elements are mostly from 0 to 3. */
static void keep_changing(void *memory) {
    volatile int64_t *values = memory;
    for (uint64_t state = 1;;) {
        volatile int64_t *value = &values[pick(&state, RACED)];
        *value = pick(&state, 2) ? INT64_MAX / 16 : -1;
        *value = (int64_t)pick(&state, 4);
    }
}

static void assert_all_within(const tl_tensor *x, double least, double most) {
    for (int64_t i = 0; i < tl_tensor_count(x); i++) {
        if (!(element(x, i) >= least && element(x, i) <= most)) {
            cr_assert_fail("element %ld is %g", (long)i, element(x, i));
        }
    }
}

static double sum_of(const tl_tensor *x) {
    return element(RESULT(tl_reduce_all, TL_REDUCE_SUM, x), 0);
}

static void check_raced(const tl_tensor *raced, const tl_tensor *mask, const tl_tensor *fives) {
    assert_all_within(RESULT(tl_masked_select, fives, mask), 5, 5);
    assert_all_within(RESULT(tl_nonzero, raced), 0, RACED - 1);
    assert_all_within(RESULT(tl_searchsorted, raced, raced, true), 0, RACED);
    for (int along = 0; along < 2; along++) {
        tl_tensor **inverse = slot();
        tl_tensor *counts = along ? RESULT(tl_unique_along, raced, 0, slot(), inverse)
                                  : RESULT(tl_unique, raced, slot(), inverse);
        cr_assert_eq(sum_of(counts), RACED);
        assert_all_within(*inverse, 0, (double)tl_tensor_count(counts) - 1);
    }
    tl_tensor **y[] = {slot(), slot(), slot(), slot()};
    cr_assert(tl_one_hot(ctx, raced, -1, TL_F32, y[0]) != TL_OK || sum_of(*y[0]) == RACED);
    cr_assert(tl_bincount(ctx, raced, NULL, 0, y[1]) != TL_OK || sum_of(*y[1]) == RACED);
    cr_assert(tl_bincount(ctx, raced, fives, 0, y[2]) != TL_OK || sum_of(*y[2]) == 5 * RACED);
    if (tl_repeat_interleave(ctx, fives, raced, 0, y[3]) == TL_OK) {
        assert_all_within(*y[3], 5, 5);
    }
}

TEST(select, stays_in_bounds_while_another_process_writes_the_input) {
    void *memory = memory_shared_with_children(RACED * sizeof(int64_t));
    const pid_t writer = fork_child(keep_changing, memory);
    for (int round = 0; round < ROUNDS; round++) {
        check_raced(RESULT(tl_tensor_borrow, TL_I64, SHAPE(RACED), memory, NULL),
                    RESULT(tl_tensor_borrow, TL_BOOL, SHAPE(RACED), memory, NULL),
                    RESULT(tl_tensor_full, TL_F32, SHAPE(RACED), 5));
        drop_kept();
    }
    cr_assert_eq(kill_child(writer), CHILD_SIGNALLED + SIGKILL);
}
