/* 3-D convolution and pooling, and grid sampling, against their definitions. */
#include "support/gradient.h"

#include <math.h>

/* The indices of element `i` of a tensor of rank 5, and the reverse, which is -1 outside it. */
static void locate(const tl_tensor *x, int64_t i, int64_t at[5]) {
    for (size_t axis = 5; axis-- > 0; i /= tl_tensor_shape(x)[axis]) {
        at[axis] = i % tl_tensor_shape(x)[axis];
    }
}

static int64_t index_of(const tl_tensor *x, const int64_t at[5]) {
    int64_t index = 0;
    for (size_t axis = 0; axis < 5; axis++) {
        if (at[axis] < 0 || at[axis] >= tl_tensor_shape(x)[axis]) {
            return -1;
        }
        index = index * tl_tensor_shape(x)[axis] + at[axis];
    }
    return index;
}

typedef struct problem {
    forward_fn *run;
    const void *settings;
    const tl_tensor *inputs[3];
} problem;

static tl_status compute(tl_context *context, const void *user, tl_tensor **result) {
    const problem *p = user;
    return p->run(context, p->inputs, p->settings, result);
}

static tl_status convolve(tl_context *context, const tl_tensor *const *inputs, const void *user,
                          tl_tensor **result) {
    return tl_convolve_3d(context, inputs[0], inputs[1], inputs[2], user, result);
}

static tl_tensor *convolved(const tl_tensor *const *inputs, const tl_conv_3d_options *o) {
    const tl_tensor *x = inputs[0], *weight = inputs[1];
    const int64_t *size = tl_tensor_shape(x), *taps = tl_tensor_shape(weight);
    const bool transposed = o->flags & TL_CONV_TRANSPOSED;
    int64_t shape[5] = {size[0], tl_tensor_count(inputs[2])}, at[5], tap[5];
    for (size_t a = 0; a < 3; a++) {
        const int64_t spare =
            o->padding_before[a] + o->padding_after[a] - o->dilation[a] * (taps[2 + a] - 1);
        shape[2 + a] =
            1 + (transposed ? (size[2 + a] - 1) * o->stride[a] - spare + o->output_padding[a]
                            : (size[2 + a] + spare - 1) / o->stride[a]);
    }
    tl_tensor *y = zeros(TL_F64, shape, 5);
    const tl_tensor *narrow = transposed ? x : y, *wide = transposed ? y : x;
    const int64_t filter = tl_tensor_count(weight) / taps[0];
    for (int64_t i = 0; i < tl_tensor_count(y); i++) {
        locate(y, i, at);
        set_element(y, i, element(inputs[2], at[1]));
    }
    for (int64_t i = 0; i < tl_tensor_count(narrow); i++) {
        locate(narrow, i, at);
        for (int64_t w = at[1] * filter; w < (at[1] + 1) * filter; w++) {
            locate(weight, w, tap);
            tap[0] = at[0];
            tap[1] += at[1] / (taps[0] / o->groups) * taps[1];
            for (size_t a = 0; a < 3; a++) {
                tap[2 + a] =
                    at[2 + a] * o->stride[a] + tap[2 + a] * o->dilation[a] - o->padding_before[a];
            }
            const int64_t j = index_of(wide, tap), from = transposed ? i : j,
                          to = transposed ? j : i;
            if (j >= 0) {
                set_element(y, to, element(y, to) + element(x, from) * element(weight, w));
            }
        }
    }
    return RESULT(tl_cast, y, tl_tensor_dtype(x));
}

TEST(convolve_3d, matches_its_definition_and_differences_for_any_geometry) {
    /* Groups, and the inputs and outputs of one. */
    static const int64_t layers[][3] = {{1, 2, 3}, {3, 1, 1}, {2, 2, 1}};
    uint64_t seed = 1;
    for (size_t i = 0; i < 12; i++) {
        const int64_t *layer = layers[i / 4], transposed = i % 2;
        tl_conv_3d_options o = {sizeof o, .groups = layer[0], .flags = (uint64_t)transposed};
        int64_t taps[5] = {layer[0] * layer[2 - transposed], layer[1 + transposed]};
        for (size_t a = 0; a < 3; a++) {
            taps[2 + a] = 2 + (int64_t)pick(&seed, 2) - (a != 0);
            o.stride[a] = 1 + (int64_t)pick(&seed, 3);
            o.dilation[a] = 1 + (int64_t)pick(&seed, 2);
            o.padding_before[a] = (int64_t)pick(&seed, 3);
            o.padding_after[a] = (int64_t)pick(&seed, 2);
            o.output_padding[a] = transposed * (int64_t)pick(&seed, (uint64_t)o.stride[a]);
        }
        const tl_tensor *x = random_tensor(TL_F64, SHAPE(2, layer[0] * layer[1], 5, 4, 4), i);
        const problem p = {convolve,
                           &o,
                           {i % 3 ? x : RESULT(tl_channels_last, x),
                            random_tensor(TL_F64, taps, 5, 1),
                            random_tensor(TL_F64, SHAPE(layer[0] * layer[2]), 2)}};
        assert_close(RESULT(compute, &p), convolved(p.inputs, &o), 0, 1e-13);
        check_gradients(convolve, &o, p.inputs, 3, i % 4 < 2, __FILE__, __LINE__);
        drop_kept();
    }
}

TEST(convolve_3d, joins_the_slabs_of_a_large_volume) {
    for (uint64_t flags = 0; flags <= TL_CONV_TRANSPOSED; flags++) {
        const tl_conv_3d_options o = {sizeof o, {1, 1, 1},   {1, 1, 1},
                                      {1},      .groups = 1, .flags = flags};
        const problem p = {convolve,
                           &o,
                           {random_tensor(TL_F64, SHAPE(1, 1, 7, 150, 150), 1),
                            random_tensor(TL_F64, SHAPE(1, 1, 3, 1, 1), 2),
                            random_tensor(TL_F64, SHAPE(1), 3)}};
        assert_close(RESULT(compute, &p), convolved(p.inputs, &o), 0, 1e-14);
    }
}

TEST(convolve_3d, names_what_is_wrong) {
    const tl_tensor *x = zeros(TL_F32, SHAPE(2, 2, 5, 5)),
                    *weight = zeros(TL_F32, SHAPE(3, 2, 3, 1, 1));
    assert_status(tl_convolve_3d(ctx, x, weight, NULL, NULL, slot()), TL_ERR_SHAPE,
                  "[2, 2, 5, 5], too small for the window [3, 1, 1]");
    assert_status(
        tl_convolve_3d(ctx, x, weight, NULL, OPTIONS(tl_conv_3d_options, .groups = 2), slot()),
        TL_ERR_SHAPE, "2 equal groups");
    assert_status(
        tl_convolve_3d(ctx, x, weight, NULL, OPTIONS(tl_conv_3d_options, .groups = 3), slot()),
        TL_ERR_SHAPE, "takes 6 channels");
}

static const int64_t WINDOW[] = {3, 2, 2};

/* The maximum is asked for by a dilation. */
static tl_status pool(tl_context *context, const tl_tensor *const *inputs, const void *user,
                      tl_tensor **result) {
    const tl_pooling_3d_options *options = user;
    return (options->dilation[0] != 0 ? tl_max_pool_3d : tl_average_pool_3d)(
        context, inputs[0], WINDOW, options, result);
}

TEST(pool_3d, matches_its_definition_and_differences) {
    for (size_t i = 0; i < 4; i++) {
        const bool is_max = i % 2;
        const tl_pooling_3d_options o = {sizeof o,
                                         {2, 1, 2},
                                         {1, 0, 1},
                                         {2 * is_max},
                                         TL_POOLING_CEIL | TL_POOLING_EXCLUDE_PADDING};
        const tl_tensor *x = random_tensor(TL_F64, SHAPE(2, 3, 6, 3, 3), i);
        const problem p = {pool, &o, {i < 2 ? x : RESULT(tl_channels_last, x)}};
        tl_tensor *y = zeros(TL_F64, SHAPE(2, 3, is_max ? 3 : 4, 2, 2));
        for (int64_t j = 0, at[5]; j < tl_tensor_count(y); j++) {
            double sum = 0, count = 0, most = -INFINITY;
            locate(y, j, at);
            for (int64_t t = 0; t < 12; t++) {
                const int64_t from =
                    index_of(x, (int64_t[]){at[0], at[1], 2 * at[2] - 1 + t / 4 * (1 + is_max),
                                            at[3] + t / 2 % 2, 2 * at[4] - 1 + t % 2});
                count += from >= 0;
                sum += from >= 0 ? element(x, from) : 0;
                most = from >= 0 ? fmax(most, element(x, from)) : most;
            }
            set_element(y, j, is_max ? most : sum / count);
        }
        assert_everywhere(compute, &p, y, 0, 1e-15);
        check_gradients(pool, &o, p.inputs, 1, true, __FILE__, __LINE__);
        drop_kept();
    }
}

/* The view counts as row-major, and the tape's copy of it as channels-last. */
TEST(pool_3d, has_the_gradient_of_a_broadcast_channels_last_view) {
    const tl_tensor *stored = random_tensor(TL_F64, SHAPE(1, 3, 1, 4, 2), 1);
    const tl_tensor *x =
        RESULT(tl_tensor_broadcast, RESULT(tl_tensor_permute, stored, AXES(0, 4, 1, 2, 3)),
               SHAPE(1, 2, 3, 2, 4));
    const tl_tensor *dense = RESULT(tl_contiguous, x);
    const tl_tensor *seed = random_tensor(TL_F64, SHAPE(1, 2, 1, 1, 2), 2);
    const tl_pooling_3d_options *options = OPTIONS(tl_pooling_3d_options, .dilation = {1});
    tl_tensor *gradient, *expected;
    gradients_of(pool, options, &x, 1, seed, &gradient);
    gradients_of(pool, options, &dense, 1, seed, &expected);
    assert_same_bits(gradient, expected);
}

TEST(pool_3d, rounds_an_average_once_and_names_what_is_wrong) {
    const tl_tensor *x = tensor_of(TL_BF16, SHAPE(1, 2, 1, 2), VALUES(256, 1, -256, 0));
    assert_values(RESULT(tl_average_pool_3d, x, (int64_t[]){2, 1, 2}, NULL), SHAPE(1, 1, 1, 1),
                  VALUES(0.25));
    assert_status(tl_max_pool_3d(ctx, x, WINDOW, NULL, slot()), TL_ERR_SHAPE, "window [3, 2, 2]");
}

static tl_status sample(tl_context *context, const tl_tensor *const *inputs, const void *user,
                        tl_tensor **result) {
    return tl_grid_sample(context, inputs[0], inputs[1], user, result);
}

/* The weight that a coordinate gives to a pixel: the filter's, over each position that stands for
 * that pixel in the padded axis. */
static double weight_of(const tl_grid_sample_options *o, double coordinate, int64_t pixel,
                        int64_t size) {
    const int64_t aligned = (int64_t)o->flags, period = 2 * (size - aligned);
    const double x = aligned ? (coordinate + 1) / 2 * (double)(size - 1)
                             : ((coordinate + 1) * (double)size - 1) / 2;
    double weight = 0;
    for (int64_t j = (int64_t)floor(x) - 1; j <= (int64_t)floor(x) + 2; j++) {
        const double d = fabs(x - (double)j);
        int64_t source = o->padding_mode == TL_GRID_PADDING_BORDER
                             ? (int64_t)fmin(fmax((double)j, 0), (double)size - 1)
                             : j;
        if (o->padding_mode == TL_GRID_PADDING_REFLECTION) {
            source = (j % period + period) % period;
            source = source < size ? source : period - 1 + aligned - source;
        }
        const double filters[] = {fmax(1 - d, 0), d < 0.5,
                                  d < 1 ? (1.25 * d - 2.25) * d * d + 1
                                        : -0.75 * (d - 1) * (d - 2) * (d - 2)};
        weight += source == pixel ? filters[o->mode] : 0;
    }
    return weight;
}

TEST(grid_sample, matches_its_definition_and_differences_in_every_mode) {
    for (size_t i = 0; i < 18; i++) {
        const tl_grid_sample_options o = {sizeof o, i % 3, i / 3 % 3, i / 9};
        const int64_t rank = 1 + (int64_t)(i + i / 3) % 3, channels = i % 2 ? 9 : 2, points = 17;
        const int64_t shape[] = {2, channels, 4, rank > 1 ? 3 : 1, rank > 2 ? 2 : 1};
        int64_t grid_shape[] = {2, points, 1, 1, 1}, at[5];
        grid_shape[rank + 1] = rank;
        tl_tensor *x = random_tensor(TL_F64, shape, 5, i);
        tl_tensor *grid = random_tensor(TL_F64, grid_shape, 2 + (size_t)rank, i + 1);
        tl_tensor *y = zeros(TL_F64, (int64_t[]){2, channels, points, 1, 1}, 2 + (size_t)rank);
        for (int64_t j = 0; j < tl_tensor_count(grid); j += 2) {
            set_element(grid, j, element(grid, j) * 3.7);
        }
        for (int64_t j = 0; j < tl_tensor_count(x) * points; j++) {
            locate(x, j / points, at);
            const int64_t point = at[0] * points + j % points,
                          to = (at[0] * channels + at[1]) * points + j % points;
            double term = element(x, j / points);
            for (int64_t a = 0; a < rank; a++) {
                term *= weight_of(&o, element(grid, (point + 1) * rank - 1 - a), at[2 + a],
                                  shape[2 + a]);
            }
            set_element(y, to, element(y, to) + term);
        }
        const problem p = {sample, &o, {RESULT(tl_tensor_view, x, shape, 2 + (size_t)rank), grid}};
        assert_everywhere(compute, &p, y, 0, 1e-13);
        check_gradients(sample, &o, p.inputs, 2, i < 3, __FILE__, __LINE__);
        drop_kept();
    }
}

TEST(grid_sample, stays_in_bounds_for_any_coordinate) {
    const tl_tensor *x = tensor_of(TL_F32, SHAPE(1, 1, 3), VALUES(1, 2, 3));
    const tl_tensor *grid =
        tensor_of(TL_F32, SHAPE(1, 4, 1), VALUES(NAN, INFINITY, -INFINITY, 0x1p127));
    for (tl_grid_mode mode = TL_GRID_BILINEAR; mode <= TL_GRID_BICUBIC; mode++) {
        tl_grid_sample_options o = {sizeof o, mode, .flags = TL_GRID_ALIGN_CORNERS};
        assert_values(RESULT(tl_grid_sample, x, grid, &o), SHAPE(1, 1, 4), VALUES(1, 0, 0, 0));
        o.padding_mode = TL_GRID_PADDING_BORDER;
        assert_values(RESULT(tl_grid_sample, x, grid, &o), SHAPE(1, 1, 4), VALUES(1, 3, 1, 3));
        o.padding_mode = TL_GRID_PADDING_REFLECTION;
        assert_values(RESULT(tl_grid_sample, x, grid, &o), SHAPE(1, 1, 4), VALUES(1, 1, 1, 1));
    }
}

TEST(grid_sample, takes_a_side_up_to_its_limit) {
    const tl_tensor *one = tensor_of(TL_F32, SHAPE(1, 1, 1), VALUES(1));
    assert_values(
        RESULT(tl_grid_sample, RESULT(tl_tensor_broadcast, one, SHAPE(1, 1, 1 << 22)), one, NULL),
        SHAPE(1, 1, 1), VALUES(0.5));
    const tl_tensor *longer = RESULT(tl_tensor_broadcast, one, SHAPE(1, 1, (1 << 22) + 1));
    assert_status(tl_grid_sample(ctx, longer, one, NULL, slot()), TL_ERR_LIMIT, "pixels a side");
    assert_status(tl_grid_sample(ctx, one, zeros(TL_F32, SHAPE(1, 1, 2)), NULL, slot()),
                  TL_ERR_SHAPE, "1 coordinates");
}
