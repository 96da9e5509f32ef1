/* The gradients of softmax and the norms, and batch norm in training. */
#include "support/gradient.h"

#include <math.h>

typedef enum { SOFTMAX, LOG_SOFTMAX, L2, LAYER, RMS, GROUP, BATCH, BATCH_TRAIN } kind;

typedef struct layer {
    kind kind;
    int32_t extent; /* the axis, or the number of axes or groups */
    double eps;
    bool is_plain;                    /* it has no weight and no bias */
    const tl_tensor *mean, *variance; /* of BATCH, in f64 */
} layer;

static tl_status infer(tl_context *context, const tl_tensor *const *in, const layer *l,
                       tl_tensor **y) {
    tl_tensor *mean = NULL, *variance = NULL;
    tl_status status = tl_cast(context, l->mean, tl_tensor_dtype(in[0]), &mean);
    status =
        status == TL_OK ? tl_cast(context, l->variance, tl_tensor_dtype(in[0]), &variance) : status;
    status = status == TL_OK
                 ? tl_batch_norm(context, in[0], mean, variance, in[1], in[2], l->eps, y)
                 : status;
    tl_tensor_destroy(mean);
    tl_tensor_destroy(variance);
    return status;
}

/* The inputs are x, the weight and the bias. */
static tl_status apply(tl_context *context, const tl_tensor *const *in, const void *user,
                       tl_tensor **y) {
    const layer *l = user;
    const tl_tensor *weight = l->kind > L2 && !l->is_plain ? in[1] : NULL;
    const tl_tensor *bias = l->kind != RMS && weight != NULL ? in[2] : NULL;
    switch (l->kind) {
    case SOFTMAX:
        return tl_softmax(context, in[0], l->extent, y);
    case LOG_SOFTMAX:
        return tl_log_softmax(context, in[0], l->extent, y);
    case L2:
        return tl_l2_normalize(context, in[0], l->extent, l->eps, y);
    case LAYER:
        return tl_layer_norm(context, in[0], weight, bias, (size_t)l->extent, l->eps, y);
    case RMS:
        return tl_rms_norm(context, in[0], weight, (size_t)l->extent, l->eps, y);
    case GROUP:
        return tl_group_norm(context, in[0], weight, bias, l->extent, l->eps, y);
    case BATCH:
        return infer(context, in, l, y);
    default:
        return tl_batch_norm_train(context, in[0], NULL, NULL, weight, bias, 0.1, l->eps, y);
    }
}

#define F64(seed, ...) random_tensor(TL_F64, SHAPE(__VA_ARGS__), seed)

static tl_tensor *mapped(const tl_tensor *x, double scale, double shift) {
    tl_tensor *y = zeros_like(x);
    for (int64_t i = 0; i < tl_tensor_count(x); i++) {
        set_element(y, i, element(x, i) * scale + shift);
    }
    return y;
}

/* The elements of `[N, C, L]` as NHWC. */
static tl_tensor *channels_last(const tl_tensor *x) {
    return RESULT(tl_tensor_transpose, RESULT(tl_contiguous, RESULT(tl_tensor_transpose, x, 1, 2)),
                  1, 2);
}

TEST(norm_gradients, along_an_axis) {
    for (kind k = SOFTMAX; k <= L2; k++) {
        assert_gradients(apply, (&(layer){k, -1, .eps = 1e-12}), F64(1, 5, 7));
        assert_gradients(apply, (&(layer){k, 1, .eps = 1e-12}), F64(2, 2, 37, 3));
        assert_gradients(apply, (&(layer){k, 0, .eps = 1e-12}), F64(3, 1100));
        assert_gradients(apply, (&(layer){k, 0, .eps = 1e-12}), random_tensor(TL_F64, SCALAR, 4));
        assert_gradients(apply, (&(layer){k, 1, .eps = 1e-12}), F64(5, 3, 0));
    }
    /* Some of these rows are shorter than eps, and some longer. */
    assert_gradients(apply, (&(layer){L2, 1, .eps = 1}), F64(6, 12, 3));
}

TEST(norm_gradients, layer_and_rms) {
    for (kind k = LAYER; k <= RMS; k++) {
        assert_gradients(apply, (&(layer){k, 1, .eps = 1e-5}), F64(1, 3, 7, 19), F64(2, 19),
                         F64(3, 19));
        assert_gradients(apply, (&(layer){k, 2, .eps = 0.1}), F64(4, 9, 3, 50), F64(5, 3, 50),
                         F64(6, 3, 50));
        assert_gradients(apply, (&(layer){k, 1, .is_plain = true}), F64(7, 300, 8));
        assert_gradients(apply, (&(layer){k, 1, .eps = 1e-5}), F64(8, 0, 3), F64(9, 3), F64(9, 3));
        assert_gradients(apply, (&(layer){k, 1, .eps = 1e-5}), F64(8, 3, 0), F64(9, 0), F64(9, 0));
    }
}

TEST(norm_gradients, by_channel) {
    static const int64_t shapes[][3] = {{5, 6, 1},    {3, 4, 5},   {2, 18, 37},
                                        {1, 2, 1030}, {2, 260, 2}, {0, 4, 3}};
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        const int64_t channels = shapes[i][1];
        tl_tensor *x = random_tensor(TL_F64, shapes[i], i == 0 ? 2 : 3, i);
        x = i == 2 ? channels_last(x) : x;
        tl_tensor *weight = F64(11, channels), *bias = F64(12, channels);
        assert_gradients(apply, (&(layer){GROUP, 2, .eps = 1e-3}), x, weight, bias);
        assert_gradients(apply, (&(layer){BATCH_TRAIN, .eps = 1e-3}), x, weight, bias);
        const layer fixed = {BATCH, .eps = 1e-3, .mean = F64(13, channels),
                             .variance = mapped(F64(14, channels), 1, 1.5)};
        assert_gradients(apply, &fixed, x, weight, bias);
        drop_kept();
    }
    assert_gradients(apply, (&(layer){GROUP, 3, 1e-5, .is_plain = true}), F64(1, 2, 3, 2, 4));
    assert_gradients(apply, (&(layer){BATCH_TRAIN, 0, 1e-5, .is_plain = true}), F64(2, 40, 1));
}

TEST(norm_gradients, by_channel_have_the_same_bits_in_either_layout) {
    for (kind k = GROUP; k <= BATCH_TRAIN; k++) {
        for (int64_t length = 3; length < 2000; length *= 20) {
            const layer l = {k, 2, 1e-5, false, F64(4, 6), mapped(F64(5, 6), 1, 1.5)};
            const tl_tensor *in[] = {F64(1, 2, 6, length), F64(2, 6), F64(3, 6)};
            const tl_tensor *seed = F64(6, 2, 6, length);
            tl_tensor *planar[COUNT_OF(in)], *interleaved[COUNT_OF(in)];
            gradients_of(apply, &l, in, COUNT_OF(in), seed, planar);
            in[0] = channels_last(in[0]);
            gradients_of(apply, &l, in, COUNT_OF(in), seed, interleaved);
            for (size_t i = 0; i < COUNT_OF(in); i++) {
                assert_same_bits(planar[i], interleaved[i]);
            }
        }
    }
}

static tl_tensor *gradient_of_x(kind k, const tl_tensor *x, const tl_tensor *seed) {
    tl_tensor *gradient;
    gradients_of(apply, &(layer){k, 1, .is_plain = true}, &x, 1, seed, &gradient);
    return gradient;
}

/* With no eps, scaling x divides its gradient by as much, and shifting a centred x does nothing. */
TEST(norm_gradients, are_right_for_any_magnitude_and_mean) {
    tl_tensor *x = zeros(TL_F32, SHAPE(3, 2, 40));
    uint64_t state = 1;
    for (int64_t i = 0; i < tl_tensor_count(x); i++) {
        set_element(x, i, 1 + (double)pick(&state, 64));
    }
    const tl_tensor *seed = random_tensor(TL_F32, SHAPE(3, 2, 40), 2);
    const kind kinds[] = {L2, RMS, LAYER, GROUP, BATCH_TRAIN};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        const tl_tensor *expected = gradient_of_x(kinds[i], x, seed);
        for (int power = -90; power <= 90; power += 180) {
            const double scale = ldexp(1, power);
            assert_close(mapped(gradient_of_x(kinds[i], mapped(x, scale, 0), seed), scale, 0),
                         expected, 1e-5, 1e-7);
        }
        if (kinds[i] != L2 && kinds[i] != RMS) {
            assert_close(gradient_of_x(kinds[i], mapped(x, 1, 1e7), seed), expected, 1e-5, 1e-7);
        }
    }
}

TEST(norm_gradients, softmax_passes_nothing_to_minus_infinity) {
    const tl_tensor *x = tensor_of(TL_F32, SHAPE(1, 3), VALUES(7, -INFINITY, 7));
    const tl_tensor *seed = tensor_of(TL_F32, SHAPE(1, 3), VALUES(1, 2, 5));
    assert_values(gradient_of_x(SOFTMAX, x, seed), SHAPE(1, 3), VALUES(-1, 0, 1));
    assert_close(gradient_of_x(LOG_SOFTMAX, x, seed),
                 tensor_of(TL_F32, SHAPE(1, 3), VALUES(-3, 2, 1)), 1e-6, 0);
}

static tl_status train(tl_context *context, const void *user, tl_tensor **y) {
    return apply(context, user, &(layer){BATCH_TRAIN, .eps = 1e-3}, y);
}

TEST(batch_norm_train, matches_its_definition) {
    static const int64_t shapes[][3] = {{70, 5, 1}, {3, 19, 7}, {2, 17, 45}, {2, 2, 1100}};
    for (size_t trial = 0; trial < 2 * COUNT_OF(shapes); trial++) {
        const int64_t *shape = shapes[trial / 2], channels = shape[1];
        const int64_t count = shape[0] * shape[2];
        const tl_dtype dtype = trial % 3 == 0 ? TL_F64 : TL_F32;
        const tl_tensor *x = mapped(random_tensor(dtype, shape, 3, trial), 1, 1000);
        const tl_tensor *in[] = {trial % 2 ? channels_last(x) : x,
                                 random_tensor(dtype, SHAPE(channels), 1),
                                 random_tensor(dtype, SHAPE(channels), 2)};
        tl_tensor *mean = scrambled(random_tensor(dtype, SHAPE(channels), 3), 1);
        tl_tensor *variance = random_tensor(dtype, SHAPE(channels), 4);
        tl_tensor *y = zeros_like(x), *new_mean = zeros_like(mean),
                  *new_variance = zeros_like(mean);
        for (int64_t c = 0; c < channels; c++) {
            double centre = 0, squares = 0;
            for (int pass = 0; pass < 3; pass++) {
                for (int64_t i = 0; i < count; i++) {
                    const int64_t at = (i / shape[2] * channels + c) * shape[2] + i % shape[2];
                    const double value = element(x, at) - 1000;
                    centre += pass == 0 ? value / (double)count : 0;
                    squares += pass == 1 ? (value - centre) * (value - centre) : 0;
                    const double unit = (value - centre) / sqrt(squares / (double)count + 1e-3);
                    set_element(y, at, unit * element(in[1], c) + element(in[2], c));
                }
            }
            set_element(new_mean, c, 0.75 * element(mean, c) + 0.25 * (1000 + centre));
            set_element(new_variance, c,
                        0.75 * element(variance, c) + 0.25 * squares / (double)(count - 1));
        }
        const double error = dtype == TL_F64 ? 1e-12 : 1e-6;
        assert_everywhere(train, in, y, error, error);
        assert_close(RESULT(tl_batch_norm_train, in[0], mean, variance, in[1], in[2], 0.25, 1e-3),
                     y, error, error);
        assert_close(mean, new_mean, error, 0);
        assert_close(variance, new_variance, error, error);
        drop_kept();
    }
}

TEST(batch_norm_train, updates_beside_a_tracked_input_and_only_on_success) {
    tl_tape *tape;
    assert_ok(tl_tape_create(ctx, &tape));
    tl_tensor *plain = tensor_of(TL_F32, SHAPE(2, 1), VALUES(1, 3));
    const tl_tensor *x = RESULT(tl_tape_watch, tape, plain);
    tl_tensor *mean = zeros(TL_F32, SHAPE(1)), *variance = tensor_of(TL_F32, SHAPE(1), VALUES(1));
    tl_tensor *y = NULL, *wrong = zeros(TL_F32, SHAPE(3));
#define REFUSED(input, a, b, momentum, result, status, text)                                      \
    assert_status(tl_batch_norm_train(ctx, input, a, b, NULL, NULL, momentum, 0, result), status, \
                  text)
    REFUSED(x, mean, NULL, 0.5, &y, TL_ERR_ARGUMENT, "running_variance is NULL");
    REFUSED(x, mean, mean, 0.5, &y, TL_ERR_ARGUMENT, "the same tensor");
    REFUSED(x, RESULT(tl_tensor_select, plain, 0, 1), variance, 0.5, &y, TL_ERR_ARGUMENT,
            "running_mean overlaps x");
    assert_status(tl_batch_norm_train(ctx, x, mean, variance, variance, NULL, 0.5, 0, &y),
                  TL_ERR_ARGUMENT, "running_variance overlaps weight");
    REFUSED(x, mean, wrong, 0.5, &y, TL_ERR_SHAPE, "running_variance");
    REFUSED(x, zeros(TL_F64, SHAPE(1)), variance, 0.5, &y, TL_ERR_DTYPE, "running_mean is f64");
    REFUSED(x, RESULT(tl_tape_watch, tape, mean), variance, 0.5, &y, TL_ERR_READ_ONLY, "tape");
    REFUSED(x, mean, variance, 1.5, &y, TL_ERR_ARGUMENT, "momentum");
    REFUSED(plain, mean, variance, 0.5, &wrong, TL_ERR_SHAPE, "result");
    REFUSED(zeros(TL_F32, SHAPE(1, 1)), mean, variance, 0.5, &y, TL_ERR_SHAPE, "more than one");
    REFUSED(zeros(TL_F16, SHAPE(2, 1)), NULL, NULL, 0.5, &y, TL_ERR_DTYPE, "f16");
    RESULT(tl_batch_norm_train, zeros(TL_F32, SHAPE(0, 1)), mean, variance, NULL, NULL, 0.5, 0);
    assert_values(mean, SHAPE(1), VALUES(0));
    assert_values(variance, SHAPE(1), VALUES(1));

    /* The tape does not hold the running statistics, so a layer can run twice before backward. */
    for (int run = 0; run < 2; run++) {
        y = RESULT(tl_batch_norm_train, x, mean, variance, NULL, NULL, 0.5, 0);
    }
    cr_assert(tl_tensor_is_tracked(y));
    assert_values(y, SHAPE(2, 1), VALUES(-1, 1));
    assert_values(mean, SHAPE(1), VALUES(1.5));
    assert_values(variance, SHAPE(1), VALUES(1.75));
    tl_tape_destroy(tape);
}
