/* The gradients of pooling and resizing. */
#include "support/convolution.h"
#include "support/gradient.h"

#include <math.h>

typedef struct pooling {
    enum { MAXIMUM, AVERAGE, ADAPTIVE } kind;
    int64_t sizes[2];
    size_t rank;
    tl_pooling_options options;
} pooling;

static tl_status pool(tl_context *context, const tl_tensor *const *inputs, const void *user,
                      tl_tensor **result) {
    const pooling *p = user;
    if (p->kind == ADAPTIVE) {
        return tl_adaptive_average_pool(context, inputs[0], p->sizes, p->rank, result);
    }
    return (p->kind == MAXIMUM ? tl_max_pool : tl_average_pool)(context, inputs[0], p->sizes,
                                                                p->rank, &p->options, result);
}

TEST(image_gradients, of_pooling_match_differences) {
    uint64_t seed = 1;
    for (size_t i = 0; i < 36; i++) {
        pooling p = {i % 3, .rank = i % 4 == 3 ? 1 : 2, .options = {.size = sizeof p.options}};
        p.options.flags = pick(&seed, 4);
        for (size_t axis = 0; axis < p.rank; axis++) {
            p.sizes[axis] = 1 + (int64_t)pick(&seed, p.kind == ADAPTIVE ? 9 : 3);
            p.options.stride[axis] = (int64_t)pick(&seed, 4);
            p.options.padding[axis] = (int64_t)pick(&seed, (uint64_t)p.sizes[axis] / 2 + 1);
            p.options.dilation[axis] = p.kind == MAXIMUM ? 1 + (int64_t)pick(&seed, 2) : 0;
        }
        const int64_t shape[] = {2, i % 5 == 0 ? 41 : 3, 5, 7};
        const bool has_batch = i % 7 != 0;
        const tl_tensor *x = random_tensor(TL_F64, shape + !has_batch, 1 + has_batch + p.rank, i);
        assert_gradients(pool, &p, (tl_tensor *)(has_batch ? in_some_layout(x, &seed) : x));
        drop_kept();
    }
}

static tl_tensor *gradient_of(forward_fn *forward, const void *user, const tl_tensor *x,
                              const tl_tensor *seed) {
    tl_tensor *gradient;
    gradients_of(forward, user, &x, 1, seed, &gradient);
    return gradient;
}

TEST(image_gradients, of_max_pooling_go_to_the_first_maximum_or_the_last_nan) {
    const pooling p = {MAXIMUM, {2, 2}, 2, {.size = sizeof p.options}};
    const double low = -INFINITY;
    for (tl_dtype dtype = TL_F32; dtype <= TL_F64; dtype++) {
        const tl_tensor *x =
            tensor_of(dtype, SHAPE(1, 2, 8),
                      VALUES(1, 5, NAN, 9, low, low, -0.0, 0, 5, 5, NAN, 9, low, low, 0, -1));
        const tl_tensor *seed = tensor_of(dtype, SHAPE(1, 1, 4), VALUES(1, 2, INFINITY, 4));
        assert_values(gradient_of(pool, &p, x, seed), SHAPE(1, 2, 8),
                      VALUES(0, 1, 0, 0, INFINITY, 0, 4, 0, 0, 0, 2, 0, 0, 0, 0, 0));
    }
}

TEST(image_gradients, of_an_empty_result_are_zeros) {
    const pooling p = {ADAPTIVE, {0}, .rank = 1};
    assert_values(
        gradient_of(pool, &p, random_tensor(TL_F32, SHAPE(1, 2), 1), zeros(TL_F32, SHAPE(1, 0))),
        SHAPE(1, 2), VALUES(0, 0));
}

typedef struct resizing {
    tl_resize_mode mode;
    int64_t height, width;
    tl_resize_options options;
} resizing;

static tl_status resize(tl_context *context, const tl_tensor *const *inputs, const void *user,
                        tl_tensor **result) {
    const resizing *r = user;
    return tl_resize(context, r->mode, inputs[0], r->height, r->width, &r->options, result);
}

TEST(image_gradients, of_resizing_match_differences) {
    uint64_t seed = 2;
    for (size_t i = 0; i < 30; i++) {
        resizing r = {(tl_resize_mode)(i % 6 < 2 ? TL_RESIZE_NEAREST + i % 6 : TL_RESIZE_BILINEAR),
                      1 + (int64_t)pick(&seed, 12),
                      1 + (int64_t)pick(&seed, i % 5 == 0 ? 60 : 12),
                      {.size = sizeof r.options, .flags = i % 6 < 2 ? 0 : i % 6 - 2}};
        r.options.height_scale = i % 5 == 1 ? ((double)r.height + 0.4) / 6 : 0;
        const tl_tensor *x = random_tensor(TL_F64, SHAPE(2, 3, 6, i % 5 == 2 ? 21 : 4), i);
        assert_gradients(resize, &r, (tl_tensor *)in_some_layout(x, &seed));
        drop_kept();
    }
}
