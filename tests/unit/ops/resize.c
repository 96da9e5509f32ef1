/* Resizing, against the filters' definitions and a few of PyTorch's results. */
#include "support/axes.h"

#include <math.h>

typedef struct resizing {
    tl_resize_mode mode;
    const tl_tensor *x;
    int64_t height, width;
    tl_resize_options options;
} resizing;

static tl_status run(tl_context *context, const void *user, tl_tensor **result) {
    const resizing *r = user;
    return tl_resize(context, r->mode, r->x, r->height, r->width, &r->options, result);
}

/* The share of each of `from` inputs in output `i` of `to`. */
static void shares(const resizing *r, int64_t from, int64_t to, int64_t i, double *weights) {
    double ratio = (double)from / (double)to, centre = ((double)i + 0.5) * ratio - 0.5, total = 0;
    if (r->options.flags & TL_RESIZE_ALIGN_CORNERS) {
        centre = to > 1 ? (double)(i * (from - 1)) / (double)(to - 1) : 0;
    }
    double radius = r->options.flags & TL_RESIZE_ANTIALIAS ? fmax(ratio, 1) : 1;
    int64_t nearest = (2 * i + (r->mode == TL_RESIZE_NEAREST_EXACT)) * from / (2 * to);
    for (int64_t j = 0; j < from; j++) {
        weights[j] = r->mode == TL_RESIZE_BILINEAR ? fmax(0, radius - fabs((double)j - centre))
                                                   : j == nearest;
        total += weights[j];
    }
    for (int64_t j = 0; j < from; j++) {
        weights[j] /= total;
    }
}

static tl_tensor *expected_of(const resizing *r) {
    const int64_t *shape = tl_tensor_shape(r->x), area = shape[2] * shape[3];
    tl_tensor *expected = zeros(TL_F64, SHAPE(shape[0], shape[1], r->height, r->width));
    double *x = values_of(r->x), down[32] = {0}, along[32] = {0};
    for (int64_t i = 0; i < tl_tensor_count(expected); i++) {
        shares(r, shape[2], r->height, i / r->width % r->height, down);
        shares(r, shape[3], r->width, i % r->width, along);
        double sum = 0;
        for (int64_t j = 0; j < area; j++) {
            sum +=
                x[i / r->width / r->height * area + j] * down[j / shape[3]] * along[j % shape[3]];
        }
        set_element(expected, i, sum);
    }
    return expected;
}

TEST(resize, matches_the_definitions_in_every_layout) {
    /* Channels, the two heights and the two widths. */
    static const int64_t sizes[][5] = {{1, 1, 3, 1, 9},  {3, 5, 16, 7, 8},  {9, 17, 4, 9, 2},
                                       {2, 8, 33, 8, 8}, {8, 3, 1, 25, 16}, {17, 2, 4, 16, 17},
                                       {2, 4, 9, 25, 1}};
    static const resizing ways[] = {
        {.mode = TL_RESIZE_NEAREST},
        {.mode = TL_RESIZE_NEAREST_EXACT},
        {.mode = TL_RESIZE_BILINEAR},
        {TL_RESIZE_BILINEAR, .options.flags = TL_RESIZE_ALIGN_CORNERS},
        {TL_RESIZE_BILINEAR, .options.flags = TL_RESIZE_ANTIALIAS},
    };
    for (size_t i = 0; i < 2 * COUNT_OF(sizes) * COUNT_OF(ways); i++) {
        const int64_t *size = sizes[i / 2 % COUNT_OF(sizes)];
        resizing r = ways[i / 2 / COUNT_OF(sizes)];
        bool blends = r.mode == TL_RESIZE_BILINEAR;
        tl_dtype dtype = TL_F32 + (blends ? (i + i / 12) % 4 : i % 10);
        tl_tensor *x = random_tensor(dtype, SHAPE(2, size[0], size[1], size[3]), i);
        r = (resizing){r.mode, x, size[2], size[4], {sizeof r.options, .flags = r.options.flags}};
        /* A position of up to 25 is rounded, and neighbours differ by up to 2. */
        double atol = blends ? 50 * (dtype == TL_F64 ? 0x1p-52 : 0x1p-23) : 0;
        tl_tensor *expected = expected_of(&r), **plain = slot(), **last = slot();
        assert_everywhere(run, &r, expected, blends * tolerance_of(dtype), atol);
        assert_ok(run(ctx, &r, plain));
        r.x = RESULT(tl_channels_last, x);
        assert_everywhere(run, &r, expected, blends * tolerance_of(dtype), atol);
        assert_ok(run(ctx, &r, last));
        assert_same_bits(*last, *plain);
        cr_assert(size[0] == 1 || tl_tensor_strides(*last)[1] == 1);
        r.x = scrambled(x, i);
        tl_tensor *given = scrambled(zeros(dtype, SHAPE_OF(expected)), i + 1);
        assert_ok(run(ctx, &r, &given));
        assert_same_bits(given, *plain);
        drop_kept();
    }
}

TEST(resize, places_samples_by_a_given_scale) {
    tl_tensor *x = tensor_of(TL_F32, SHAPE(1, 1, 1, 5), VALUES(0, 10, 20, 30, 40));
    tl_resize_options half = {sizeof half, .width_scale = 0.5};
    assert_values(RESULT(tl_resize, TL_RESIZE_BILINEAR, x, 1, 2, &half), SHAPE(1, 1, 1, 2),
                  VALUES(5, 25));
    assert_values(RESULT(tl_resize, TL_RESIZE_BILINEAR, x, 1, 2, NULL), SHAPE(1, 1, 1, 2),
                  VALUES(7.5, 32.5));
    tl_resize_options more = {sizeof more, .width_scale = 2.1};
    assert_values(RESULT(tl_resize, TL_RESIZE_NEAREST, x, 1, 10, &more), SHAPE(1, 1, 1, 10),
                  VALUES(0, 0, 0, 10, 10, 20, 20, 30, 30, 40));
    static const double extremes[] = {1e-320, 1e-30, 1e300};
    for (size_t i = 0; i < 3 * COUNT_OF(extremes); i++) {
        tl_resize_options options = {sizeof options, i % 3 == 2 ? TL_RESIZE_ANTIALIAS : 0,
                                     extremes[i / 3], extremes[i / 3]};
        tl_tensor *y =
            RESULT(tl_resize, i % 3 ? TL_RESIZE_BILINEAR : TL_RESIZE_NEAREST, x, 3, 3, &options);
        cr_assert(element(y, 8) >= 0 && element(y, 8) <= 40);
    }
}

TEST(resize, accepts_an_empty_batch_and_names_what_is_wrong) {
    tl_tensor *x = zeros(TL_U8, SHAPE(0, 1, 2, 2)), *y = NULL;
    assert_same_bits(RESULT(tl_resize, TL_RESIZE_NEAREST, x, 3, 4, NULL),
                     zeros(TL_U8, SHAPE(0, 1, 3, 4)));
    tl_resize_options corners = {sizeof corners, .flags = TL_RESIZE_ALIGN_CORNERS};
    tl_resize_options negative = {sizeof negative, .height_scale = -1};
    assert_status(tl_resize(ctx, 0, x, 1, 1, NULL, &y), TL_ERR_ARGUMENT, "no mode 0");
    assert_status(tl_resize(ctx, TL_RESIZE_BILINEAR, x, 1, 1, NULL, &y), TL_ERR_DTYPE, "u8");
    assert_status(tl_resize(ctx, TL_RESIZE_NEAREST, x, 0, 1, NULL, &y), TL_ERR_SHAPE, "positive");
    assert_status(tl_resize(ctx, TL_RESIZE_NEAREST, x, 1, 1, &corners, &y), TL_ERR_ARGUMENT,
                  "bilinear");
    assert_status(tl_resize(ctx, TL_RESIZE_NEAREST, x, 1, 1, &negative, &y), TL_ERR_ARGUMENT,
                  "scale");
    assert_status(tl_resize(ctx, TL_RESIZE_NEAREST, zeros(TL_U8, SHAPE(2, 2)), 1, 1, NULL, &y),
                  TL_ERR_SHAPE, "x");
    cr_assert_null(y);
}
