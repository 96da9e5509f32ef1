/* Rotary embedding, against its definition in f64. */
#include "support/support.h"

#include <math.h>

typedef struct turn {
    const tl_tensor *x;
    int64_t count;
    tl_rotary_pairs pairs;
} turn;

static tl_status rotate(tl_context *context, const void *user, tl_tensor **result) {
    const turn *t = user;
    tl_tensor **cosines = slot();
    tl_tensor **sines = slot();
    assert_ok(tl_rotary_tables(context, TL_F32, tl_tensor_shape(t->x)[1], t->count, 10000, cosines,
                               sines));
    return tl_rotary(context, t->x, *cosines, *sines, t->pairs, result);
}

TEST(rotary, turns_each_pair_by_its_angle_and_copies_the_rest) {
    for (int64_t i = 0; i < 40; i++) {
        turn t = {random_tensor(TL_F32, SHAPE(2, 9, 38), (uint64_t)i), i / 2,
                  (tl_rotary_pairs)(i % 2)};
        tl_tensor *expected = tensor_of(TL_F64, SHAPE(2, 9, 38), values_of(t.x), 2 * 9 * 38);
        for (int64_t row = 0; row < 2 * 9; row++) {
            for (int64_t pair = 0; pair < t.count; pair++) {
                double angle = (double)(row % 9) / pow(10000, (double)pair / (double)t.count);
                int64_t first = row * 38 + (t.pairs == TL_ROTARY_HALVES ? pair : 2 * pair);
                int64_t second = first + (t.pairs == TL_ROTARY_HALVES ? t.count : 1);
                set_element(expected, first,
                            element(t.x, first) * cos(angle) - element(t.x, second) * sin(angle));
                set_element(expected, second,
                            element(t.x, second) * cos(angle) + element(t.x, first) * sin(angle));
            }
        }
        assert_everywhere(rotate, &t, expected, 0, 0x1p-22);
        drop_kept();
    }
}

TEST(rotary, can_write_over_its_input) {
    for (tl_rotary_pairs pairs = TL_ROTARY_HALVES; pairs <= TL_ROTARY_INTERLEAVED; pairs++) {
        turn t = {random_tensor(TL_F32, SHAPE(2, 9, 42), pairs), 19, pairs};
        tl_tensor *expected = RESULT(rotate, &t), *x = (tl_tensor *)t.x;
        assert_ok(rotate(ctx, &t, &x));
        assert_same_bits(x, expected);
    }
}

TEST(rotary, its_two_tables_cannot_be_one_tensor) {
    tl_tensor *fresh = NULL, *table = zeros(TL_F32, SHAPE(2, 3)), *again = table;
    assert_status(tl_rotary_tables(ctx, TL_F32, 2, 3, 100, &fresh, &fresh), TL_ERR_ARGUMENT,
                  "cosines and sines are the same tensor");
    assert_status(tl_rotary_tables(ctx, TL_F32, 2, 3, 100, &table, &again), TL_ERR_ARGUMENT,
                  "cosines and sines are the same tensor");
    cr_assert_null(fresh);
}

typedef struct lookup {
    const tl_tensor *x, *cosines, *sines, *positions;
    tl_rotary_pairs pairs;
} lookup;

static tl_status rotate_at(tl_context *context, const void *user, tl_tensor **result) {
    const lookup *l = user;
    return tl_rotary_at(context, l->x, l->cosines, l->sines, l->positions, l->pairs, result);
}

/* The rows of `table` at `positions`, which has three axes. */
static tl_tensor *gathered(const tl_tensor *table, const tl_tensor *positions) {
    const int64_t *shape = tl_tensor_shape(positions), pairs = tl_tensor_shape(table)[1];
    tl_tensor *rows = zeros(tl_tensor_dtype(table), SHAPE(shape[0], shape[1], shape[2], pairs));
    for (int64_t i = 0; i < tl_tensor_count(rows); i++) {
        int64_t position = (int64_t)element(positions, i / pairs);
        set_element(rows, i, element(table, position * pairs + i % pairs));
    }
    return rows;
}

TEST(rotary, at_positions_gives_the_bits_of_gathered_tables) {
    static const double errors[] = {
        [TL_F32] = 0x1p-22, [TL_F64] = 0x1p-51, [TL_F16] = 0x1p-10, [TL_BF16] = 0x1p-7};
    uint64_t seed = 1;
    for (uint64_t i = 0; i < 24; i++) {
        tl_dtype dtype = TL_F32 + (tl_dtype)(i / 2 % 4);
        int64_t count = (int64_t)pick(&seed, 20);
        tl_tensor *positions = zeros(i % 3 ? TL_I64 : TL_U8, SHAPE(2, 1, pick(&seed, 3) ? 5 : 1));
        for (int64_t at = 0; at < tl_tensor_count(positions); at++) {
            set_element(positions, at, (double)pick(&seed, 7));
        }
        lookup l = {random_tensor(dtype, SHAPE(2, 3, 5, 38), i),
                    random_tensor(dtype, SHAPE(7, count), i + 1),
                    random_tensor(dtype, SHAPE(7, count), i + 2), positions,
                    (tl_rotary_pairs)(i % 2)};
        tl_tensor *expected = RESULT(tl_rotary, l.x, gathered(l.cosines, positions),
                                     gathered(l.sines, positions), l.pairs);
        if (i >= 12) {
            l = (lookup){scrambled(l.x, i), scrambled(l.cosines, i + 1), scrambled(l.sines, i + 2),
                         scrambled(positions, i), l.pairs};
        }
        assert_same_bits(RESULT(rotate_at, &l), expected);
        assert_everywhere(rotate_at, &l, expected, 0, errors[dtype]);
        drop_kept();
    }
}

TEST(rotary, refuses_positions_that_are_out_of_range_or_ambiguous) {
    tl_tensor *table = zeros(TL_F32, SHAPE(4, 1));
    lookup l = {zeros(TL_F32, SHAPE(2, 2, 2, 2)), table, table,
                tensor_of(TL_I32, SHAPE(2), VALUES(0, 4)), TL_ROTARY_HALVES};
    assert_status(rotate_at(ctx, &l, slot()), TL_ERR_INDEX, "index 4 is out of range");
    l.positions = tensor_of(TL_I32, SHAPE(2), VALUES(-1, 3));
    assert_status(rotate_at(ctx, &l, slot()), TL_ERR_INDEX, "index -1 is out of range");
    l.positions = zeros(TL_I32, SHAPE(2, 2));
    assert_status(rotate_at(ctx, &l, slot()), TL_ERR_SHAPE, "needs one axis, or all but the last");
    l.positions = zeros(TL_I32, SHAPE(3));
    assert_status(rotate_at(ctx, &l, slot()), TL_ERR_SHAPE, "does not broadcast to [2, 2, 2]");
    l.sines = zeros(TL_F32, SHAPE(3, 1));
    assert_status(rotate_at(ctx, &l, slot()), TL_ERR_SHAPE, "sines");
}

TEST(rotary, no_narrow_operand_or_table_is_widened_whole) {
    enum { LONG = 4096, PAIRS = 32 };
    tl_tensor *cosines = zeros(TL_F16, SHAPE(LONG, PAIRS)), *sines = zeros_like(cosines);
    tl_tensor *x = zeros(TL_F16, SHAPE(LONG, 2 * PAIRS)), *y = zeros_like(x);
    assert_ok(tl_rotary_tables(ctx, TL_F16, LONG, PAIRS, 1e4, &cosines, &sines));
    assert_ok(tl_rotary(ctx, x, cosines, sines, TL_ROTARY_HALVES, &y));
    assert_ok(
        tl_rotary_at(ctx, x, cosines, sines, zeros(TL_I64, SHAPE(LONG)), TL_ROTARY_HALVES, &y));
    cr_assert_lt(live_counts(runtime).peak_bytes, LONG * PAIRS * sizeof(float));
}

/* The values of the scalings are compared with transformers' in pytorch.c. */
TEST(rotary, refuses_a_scaling_that_is_incomplete_or_has_an_unused_option) {
    tl_tensor *ones = tensor_of(TL_F32, SHAPE(2), VALUES(1, 1));
#define REFUSES(status, text, ...)                                                         \
    assert_status(tl_rotary_tables_scaled(ctx, TL_F32, 3, 2, 100,                          \
                                          OPTIONS(tl_rotary_options, __VA_ARGS__), slot(), \
                                          slot()),                                         \
                  status, text)
#define SCALING(type) .rope_type = (type), .factor = 2, .original_max_position_embeddings = 8
    REFUSES(TL_ERR_ARGUMENT, "unknown rope type: 6", .rope_type = 6);
    REFUSES(TL_ERR_ARGUMENT, "default does not use factor", .factor = 2);
    REFUSES(TL_ERR_ARGUMENT, "linear needs factor", .rope_type = TL_ROPE_LINEAR);
    REFUSES(TL_ERR_ARGUMENT, "factor must be positive", .rope_type = TL_ROPE_LINEAR, .factor = NAN);
    REFUSES(TL_ERR_ARGUMENT, "yarn needs original_max", .rope_type = TL_ROPE_YARN, .factor = 2);
    REFUSES(TL_ERR_ARGUMENT, "does not use beta_fast", SCALING(TL_ROPE_LLAMA3), .beta_fast = 16);
    REFUSES(TL_ERR_ARGUMENT, "below low_freq_factor", SCALING(TL_ROPE_LLAMA3),
            .low_freq_factor = 5);
    REFUSES(TL_ERR_ARGUMENT, "below beta_slow", SCALING(TL_ROPE_YARN), .beta_slow = 33);
    REFUSES(TL_ERR_ARGUMENT, "needs mscale_all_dim", SCALING(TL_ROPE_YARN), .mscale = 1);
    REFUSES(TL_ERR_ARGUMENT, "needs long_factor", SCALING(TL_ROPE_LONGROPE), .short_factor = ones);
    REFUSES(TL_ERR_ARGUMENT, "element 0 of long_factor", SCALING(TL_ROPE_LONGROPE),
            .short_factor = ones, .long_factor = zeros_like(ones));
    REFUSES(TL_ERR_SHAPE, "frequency_factors", .frequency_factors = zeros(TL_F32, SHAPE(3)));
}
