/* Narrow operands that are widened a block at a time, at sizes of several blocks. Each must give
 * what the operation gives on widened copies, which the other suites compare with plain loops. */
#include "support/support.h"

typedef struct call {
    tl_status (*run)(tl_context *context, const struct call *in, tl_tensor **y);
    const tl_tensor *x, *indices, *source;
    int32_t choice;
} call;

static tl_status run_call(tl_context *context, const void *user, tl_tensor **y) {
    const call *in = user;
    return in->run(context, in, y);
}

static const tl_tensor *widened(const tl_tensor *x) {
    if (x == NULL) {
        return NULL;
    }
    return RESULT(tl_cast, x, tl_tensor_dtype(x) <= TL_BF16 ? TL_F32 : TL_I64);
}

/* Other tables may round a sum differently, by `tolerance`. */
static void check(call in, double tolerance) {
    const call wide = {in.run, widened(in.x), widened(in.indices), widened(in.source), in.choice};
    tl_tensor *expected = RESULT(tl_cast, RESULT(run_call, &wide), tl_tensor_dtype(in.x));
    assert_same_bits(RESULT(run_call, &in), expected);
    tl_tensor *given = scrambled(zeros_like(expected), 5);
    assert_ok(run_call(ctx, &in, &given));
    assert_same_bits(given, expected);
    assert_everywhere(run_call, &in, expected, tolerance, tolerance);
    drop_kept();
}

static const double one_rounding = 0x1p-7;

static tl_tensor *halves(uint64_t seed, const int64_t *shape, size_t rank) {
    tl_tensor *x =
        RESULT(tl_cast, random_tensor(TL_F32, shape, rank, seed), seed % 2 ? TL_F16 : TL_BF16);
    return seed % 3 == 0 ? x : seed % 3 == 1 ? RESULT(tl_channels_last, x) : scrambled(x, seed);
}

static tl_tensor *times(tl_tensor *x, double factor) {
    assert_ok(tl_binary(ctx, TL_BINARY_MULTIPLY, x, tensor_of(TL_F32, SCALAR, VALUES(factor)), &x));
    return x;
}

enum { MAXIMUM, AVERAGE, ADAPTIVE, BILINEAR, ANTIALIAS, IMAGE_CHOICES };

static tl_status on_image(tl_context *context, const call *in, tl_tensor **y) {
    const int64_t width = tl_tensor_shape(in->x)[3];
    const tl_pooling_options *padded =
        OPTIONS(tl_pooling_options, .stride = {2, 1}, .padding = {1, 1});
    switch (in->choice) {
    case MAXIMUM:
        return tl_max_pool(context, in->x, SHAPE(2, 2), NULL, y);
    case AVERAGE:
        return tl_average_pool(context, in->x, SHAPE(3, 3), padded, y);
    case ADAPTIVE:
        return tl_adaptive_average_pool(context, in->x, SHAPE(1, 2), y);
    case BILINEAR:
        return tl_resize(context, TL_RESIZE_BILINEAR, in->x, 18, width / 2 + 1, NULL, y);
    default:
        return tl_resize(context, TL_RESIZE_BILINEAR, in->x, 1, 3,
                         OPTIONS(tl_resize_options, .flags = TL_RESIZE_ANTIALIAS), y);
    }
}

TEST(narrow, pooling_and_resizing_round_the_f32_result) {
    static const int64_t shapes[][4] = {
        {2, 3, 37, 9}, {1, 521, 3, 4}, {1, 2, 3, 301}, {2, 1, 5, 41}};
    for (uint64_t seed = 0; seed < 6 * COUNT_OF(shapes); seed++) {
        for (int32_t choice = 0; choice < IMAGE_CHOICES; choice++) {
            check((call){on_image, halves(seed, shapes[seed / 6], 4), .choice = choice},
                  one_rounding);
        }
    }
}

static tl_status enlarge(tl_context *context, const void *x, tl_tensor **y) {
    return tl_resize(context, TL_RESIZE_NEAREST, x, 264, 256, NULL, y);
}

TEST(narrow, nearest_resizing_repeats_pixels_in_every_band) {
    tl_tensor *x = random_tensor(TL_U8, SHAPE(1, 1, 66, 4), 1);
    tl_tensor *expected = zeros(TL_U8, SHAPE(1, 1, 264, 256));
    for (int64_t i = 0; i < tl_tensor_count(expected); i++) {
        set_element(expected, i, element(x, i / 256 / 4 * 4 + i % 256 / 64));
    }
    assert_everywhere(enlarge, x, expected, 0, 0);
}

enum { VARIANCE = 0 };

static tl_status reduce(tl_context *context, const call *in, tl_tensor **y) {
    if (in->choice == VARIANCE) {
        return tl_variance(context, in->x, AXES(1), false, 1, y);
    }
    return tl_reduce(context, (tl_reduce_op)in->choice, in->x, AXES(1), true, y);
}

TEST(narrow, reductions_of_many_rows_round_the_f32_result) {
    static const int32_t choices[] = {VARIANCE, TL_REDUCE_SUM, TL_REDUCE_LOG_SUM_EXP};
    for (uint64_t seed = 0; seed < 3; seed++) {
        check((call){reduce, halves(seed, SHAPE(2, 2, 8300)), .choice = choices[seed]},
              one_rounding);
    }
    check((call){reduce, halves(3, SHAPE(2, 2, 16400)), .choice = TL_REDUCE_MEAN}, one_rounding);
}

TEST(narrow, bf16_sums_that_overflow_are_rescaled_in_any_layout) {
    for (uint64_t seed = 0; seed < 6; seed += 2) {
        tl_tensor *x = halves(seed, SHAPE(2, 2100, 3));
        times(RESULT(tl_tensor_slice, x, 2, 1, 2, 1), 0x1p100);
        check((call){reduce, x, .choice = TL_REDUCE_L2_NORM}, one_rounding);
    }
}

static tl_status group_norm(tl_context *context, const call *in, tl_tensor **y) {
    return tl_group_norm(context, in->x, in->source, in->source, 2, 1e-5, y);
}

TEST(narrow, group_norm_of_many_planes_or_huge_groups_rounds_the_f32_result) {
    tl_tensor *x = halves(3, SHAPE(130, 128, 2));
    check((call){group_norm, x,
                 .source = RESULT(tl_cast, random_tensor(TL_F32, SHAPE(128), 1), TL_F16)},
          one_rounding);
    for (uint64_t seed = 0; seed < 6; seed += 2) {
        x = halves(seed, SHAPE(2, 6, 5, 3));
        times(RESULT(tl_tensor_slice, x, 1, 3, 6, 1), 0x1p100);
        check((call){group_norm, x,
                     .source = RESULT(tl_cast, random_tensor(TL_F32, SHAPE(6), 1), TL_BF16)},
              one_rounding);
    }
}

static tl_tensor *indices_below(int64_t size, tl_dtype dtype, const int64_t *shape, size_t rank) {
    tl_tensor *indices = zeros(dtype, shape, rank);
    assert_ok(tl_random_integer(ctx, 0, size, indices));
    return indices;
}

static tl_status gather(tl_context *context, const call *in, tl_tensor **y) {
    return tl_gather(context, in->x, in->choice, in->indices, y);
}

static tl_status embedding(tl_context *context, const call *in, tl_tensor **y) {
    return tl_embedding(context, in->x, in->indices, y);
}

static tl_status linear_embedding(tl_context *context, const call *in, tl_tensor **y) {
    tl_linear *layer;
    assert_ok(tl_linear_create(context, in->x, NULL, NULL, &layer));
    tl_status status = tl_linear_embedding(context, layer, in->indices, tl_tensor_dtype(in->x), y);
    tl_linear_destroy(layer);
    return status;
}

static tl_status scatter_add(tl_context *context, const call *in, tl_tensor **y) {
    return tl_scatter_add(context, in->x, in->choice, in->indices, in->source, y);
}

TEST(narrow, many_narrow_indices_act_as_i64) {
    enum { COUNT = 16400 };
    check((call){gather, halves(0, SHAPE(1, 200)), indices_below(200, TL_U8, SHAPE(1, COUNT)),
                 .choice = 1},
          0);
    check((call){gather, halves(2, SHAPE(99, 2)),
                 scrambled(indices_below(99, TL_I8, SHAPE(COUNT / 2, 2)), 1), .choice = 0},
          0);
    check((call){embedding, halves(0, SHAPE(300, 2)),
                 .indices = indices_below(300, TL_I16, SHAPE(COUNT))},
          0);
    check((call){linear_embedding, halves(0, SHAPE(40, 2)),
                 .indices = indices_below(40, TL_U8, SHAPE(COUNT))},
          0);
    for (int32_t axis = 0; axis < 2; axis++) {
        check((call){scatter_add, random_tensor(TL_F32, SHAPE(60, 280), 1),
                     indices_below(60, TL_I8, SHAPE(60, 275)),
                     random_tensor(TL_F32, SHAPE(60, 275), 2), axis},
              0);
    }
    tl_tensor *indices = indices_below(9, TL_I16, SHAPE(COUNT));
    set_element(indices, COUNT - 1, -2);
    assert_status(tl_index_select(ctx, zeros(TL_F16, SHAPE(9)), 0, indices, slot()), TL_ERR_INDEX,
                  "index -2 is out of range");
}

/* With more indices than places, and with so few that they are hashed. */
TEST(narrow, scatter_add_rounds_once_over_several_chunks_and_groups) {
    static const int64_t sizes[][3] = {{7, 1100, 2}, {9000, 1100, 2}, {300, 40, 270}};
    for (uint64_t seed = 0; seed < 2 * COUNT_OF(sizes); seed++) {
        const int64_t places = sizes[seed / 2][0], length = sizes[seed / 2][1],
                      width = sizes[seed / 2][2];
        tl_tensor *indices = indices_below(places, TL_I32, SHAPE(length, seed % 2 ? width : 1));
        indices = RESULT(tl_tensor_broadcast, indices, SHAPE(length, width));
        check((call){scatter_add, halves(seed, SHAPE(places, width)), indices,
                     halves(seed + 2, SHAPE(length, width)), 0},
              0);
    }
}
