/* The Fourier transforms against their definitions, and their gradients. */
#include "support/gradient.h"

#include <math.h>

static const double TURN = 6.283185307179586;

typedef struct transform {
    tl_fft_op op;
    size_t count;
    int32_t axes[2];
    int64_t lengths[2];
    tl_fft_norm norm;
    const tl_tensor *x;
} transform;

static tl_status run_fft(tl_context *context, const tl_tensor *const *inputs, const void *user,
                         tl_tensor **result) {
    const transform *t = user;
    return tl_fft(context, t->op, inputs[0], t->axes, t->count, t->lengths, t->norm, result);
}

static tl_status compute_fft(tl_context *context, const void *user, tl_tensor **result) {
    return run_fft(context, &((const transform *)user)->x, user, result);
}

/* Element `j` of a row's whole signal or spectrum. */
static void input_at(const transform *t, int64_t row, int64_t j, double z[2]) {
    const int64_t n = t->lengths[0], given = tl_tensor_shape(t->x)[1];
    const bool mirrored = t->op == TL_FFT_REAL_INVERSE && j > n / 2;
    const int64_t at = mirrored ? n - j : j, parts = t->op == TL_FFT_REAL_FORWARD ? 1 : 2;
    z[0] = at < given ? element(t->x, (row * given + at) * parts) : 0;
    z[1] = at < given && parts == 2 ? element(t->x, (row * given + at) * 2 + 1) : 0;
    z[1] = mirrored ? -z[1] : z[1];
}

/* For the second axis, and TL_FFT_NORM_ORTHO. */
static tl_tensor *dft_of(const transform *t) {
    const int64_t n = t->lengths[0], rows = tl_tensor_shape(t->x)[0];
    const int64_t outputs = t->op == TL_FFT_REAL_FORWARD ? n / 2 + 1 : n;
    const int64_t parts = t->op == TL_FFT_REAL_INVERSE ? 1 : 2;
    const double sign = t->op == TL_FFT_INVERSE || parts == 1 ? 1 : -1;
    tl_tensor *y = zeros(TL_F64, (int64_t[]){rows, outputs, 2}, 1 + (size_t)parts);
    for (int64_t i = 0; i < rows * outputs; i++) {
        double sum[2] = {0}, z[2];
        for (int64_t j = 0; j < n; j++) {
            const double angle = sign * TURN * (double)(j * (i % outputs) % n) / (double)n;
            input_at(t, i / outputs, j, z);
            sum[0] += z[0] * cos(angle) - z[1] * sin(angle);
            sum[1] += z[0] * sin(angle) + z[1] * cos(angle);
        }
        for (int64_t part = 0; part < parts; part++) {
            set_element(y, i * parts + part, sum[part] / sqrt((double)n));
        }
    }
    return RESULT(tl_cast, y, tl_tensor_dtype(t->x));
}

TEST(fft, matches_its_definition_for_each_kind_of_length) {
    static const int64_t lengths[] = {1, 2, 7, 30, 37, 62, 64, 74, 135};
    uint64_t seed = 1;
    for (size_t i = 0; i < 4 * COUNT_OF(lengths); i++) {
        transform t = {
            TL_FFT_FORWARD + i % 4, 1, {-1}, {lengths[i / 4]}, .norm = TL_FFT_NORM_ORTHO};
        const int64_t shape[] = {i % 3 == 0 ? 19 : 1, t.lengths[0] + (int64_t)pick(&seed, 3) - 1,
                                 2};
        const bool is_wide = pick(&seed, 2);
        t.x =
            random_tensor(is_wide ? TL_F64 : TL_F32, shape, t.op == TL_FFT_REAL_FORWARD ? 2 : 3, i);
        t.x = pick(&seed, 2) ? scrambled(t.x, i) : t.x;
        assert_everywhere(compute_fft, &t, dft_of(&t), 0, is_wide ? 1e-14 : 1e-6);
        drop_kept();
    }
}

TEST(fft, gives_a_signal_the_same_bits_in_any_batch) {
    const tl_tensor *x = random_tensor(TL_F32, SHAPE(21, 240), 1);
    const tl_tensor *all = RESULT(tl_fft, TL_FFT_REAL_FORWARD, x, AXES(1), NULL, 0);
    const tl_tensor *row = RESULT(tl_tensor_select, x, 0, 18);
    assert_same_bits(RESULT(tl_fft, TL_FFT_REAL_FORWARD, row, AXES(0), NULL, 0),
                     RESULT(tl_tensor_select, all, 0, 18));
}

/* The definition would take 10^10 steps. A shifted impulse has a known spectrum. */
TEST(fft, is_quick_and_accurate_for_a_long_prime_length) {
    const int64_t n = 100003;
    tl_tensor *x = zeros(TL_F64, SHAPE(n));
    set_element(x, 12345, 1);
    const tl_tensor *y = RESULT(tl_fft, TL_FFT_REAL_FORWARD, x, AXES(0), NULL, 0);
    for (int64_t k = 0; k <= n / 2; k += 97) {
        const double angle = -TURN * (double)(k * 12345 % n) / (double)n;
        cr_assert_lt(hypot(element(y, 2 * k) - cos(angle), element(y, 2 * k + 1) - sin(angle)),
                     1e-14);
    }
}

TEST(fft, takes_several_axes_and_halves_the_last_listed) {
    const tl_tensor *x = tensor_of(TL_F16, SHAPE(4, 2), VALUES(1, 2, 0, 4, 0, 0, 0, 0));
    const tl_tensor *y = RESULT(tl_fft, TL_FFT_REAL_FORWARD, x, AXES(1, 0), NULL, 0);
    assert_values(y, SHAPE(3, 2, 2), VALUES(7, 0, -5, 0, 3, -4, -1, 4, -1, 0, 3, 0));
    assert_close(RESULT(tl_fft, TL_FFT_REAL_INVERSE, y, AXES(1, 0), NULL, 0), x, 0, 0);
    assert_values(
        RESULT(tl_fft, TL_FFT_REAL_FORWARD, x, AXES(0, 1), (int64_t[]){2, 1}, TL_FFT_NORM_FORWARD),
        SHAPE(2, 1, 2), VALUES(0.5, 0, 0.5, 0));
}

TEST(fft, has_gradients_that_match_differences) {
    for (size_t i = 0; i < 8; i++) {
        const transform t = {TL_FFT_FORWARD + i % 4, 2, {1, 0}, {3, i < 4 ? 8 : 3}, .norm = i % 3};
        const size_t rank = t.op == TL_FFT_REAL_FORWARD ? 2 : 3;
        assert_gradients(run_fft, &t, random_tensor(TL_F64, (int64_t[]){6, 2, 2}, rank, i));
        drop_kept();
    }
}

static void limit_the_memory(uint32_t threads) {
    fixture_close();
    assert_ok(
        tl_runtime_create(OPTIONS(tl_runtime_options, .memory_limit = 8 << 20), NULL, &runtime));
    assert_ok(
        tl_context_create(runtime, OPTIONS(tl_context_options, .threads = threads), NULL, &ctx));
}

/* A signal's buffers take 512 KB. */
TEST(fft, takes_no_memory_for_idle_threads) {
    limit_the_memory(32);
    const tl_tensor *x = random_tensor(TL_F32, SHAPE(3, 1 << 16), 1);
    const tl_tensor *y = RESULT(tl_fft, TL_FFT_REAL_FORWARD, x, AXES(1), NULL, 0);
    assert_close(RESULT(tl_fft, TL_FFT_REAL_INVERSE, y, AXES(1), NULL, 0), x, 0, 1e-5);
}

/* Padding the rows that are then cropped away would take 32 MB. */
TEST(fft, crops_every_axis_before_it_pads_any) {
    limit_the_memory(1);
    tl_tensor *x = zeros(TL_F32, SHAPE(1000, 2, 2));
    set_element(x, 0, 3);
    set_element(x, 4, 5);
    const tl_tensor *y = RESULT(tl_fft, TL_FFT_FORWARD, x, AXES(0, 1), (int64_t[]){1, 4096}, 0);
    const tl_tensor *flat = tensor_of(TL_F32, SHAPE(2), VALUES(3, 0));
    assert_close(y, RESULT(tl_tensor_broadcast, flat, SHAPE(1, 4096, 2)), 0, 0);
}

TEST(fft, names_what_is_wrong) {
    const tl_tensor *x = zeros(TL_F32, SHAPE(1, 2));
    assert_status(tl_fft(ctx, 0, x, AXES(0), NULL, 0, slot()), TL_ERR_ARGUMENT, "no transform 0");
    assert_status(tl_fft(ctx, TL_FFT_FORWARD, x, AXES(1), NULL, 0, slot()), TL_ERR_SHAPE, "axis");
    assert_status(tl_fft(ctx, TL_FFT_FORWARD, x, NULL, 0, NULL, 0, slot()), TL_ERR_ARGUMENT,
                  "no axes");
    assert_status(tl_fft(ctx, TL_FFT_REAL_INVERSE, x, AXES(0), NULL, 0, slot()), TL_ERR_SHAPE,
                  "no samples");
    assert_status(tl_fft(ctx, TL_FFT_INVERSE, zeros(TL_F32, SHAPE(2, 3)), AXES(0), NULL, 0, slot()),
                  TL_ERR_SHAPE, "last axis has size 2");
    assert_status(tl_fft(ctx, TL_FFT_FORWARD, x, AXES(0), (int64_t[]){INT64_MAX}, 0, slot()),
                  TL_ERR_LIMIT, "elements");
}

TEST(fft, windows_are_sums_of_cosines) {
    assert_values(RESULT(tl_tensor_window, TL_F32, TL_WINDOW_HANN, 4, true), SHAPE(4),
                  VALUES(0, 0.5, 1, 0.5));
    assert_values(RESULT(tl_tensor_window, TL_F16, TL_WINDOW_HANN, 1, true), SHAPE(1), VALUES(1));
    const tl_tensor *window = RESULT(tl_tensor_window, TL_F64, TL_WINDOW_BLACKMAN, 101, false);
    for (int64_t j = 0; j <= 100; j++) {
        const double angle = TURN * (double)j / 100;
        cr_assert_float_eq(element(window, j), 0.42 - 0.5 * cos(angle) + 0.08 * cos(2 * angle),
                           1e-15);
    }
}

typedef struct framing {
    bool inverse;
    int64_t length;
    tl_stft_options options;
} framing;

static tl_status run_stft(tl_context *context, const tl_tensor *const *inputs, const void *user,
                          tl_tensor **result) {
    const framing *f = user;
    tl_tensor *window = NULL;
    tl_status status =
        tl_tensor_window(context, tl_tensor_dtype(inputs[0]), TL_WINDOW_HAMMING, 5, true, &window);
    if (status == TL_OK) {
        status = f->inverse
                     ? tl_istft(context, inputs[0], window, 6, f->length, &f->options, result)
                     : tl_stft(context, inputs[0], window, 6, &f->options, result);
    }
    tl_tensor_destroy(window);
    return status;
}

TEST(stft, transforms_padded_frames) {
    const tl_tensor *x = tensor_of(TL_F32, SHAPE(3), VALUES(1, 2, 4));
    const tl_tensor *window = tensor_of(TL_F32, SHAPE(2), VALUES(1, 10));
    tl_stft_options *options = OPTIONS(tl_stft_options, .hop_length = 3);
    assert_values(RESULT(tl_stft, x, window, 2, options), SHAPE(2, 2, 2),
                  VALUES(12, 0, 24, 0, -8, 0, -16, 0));
    options->pad_mode = TL_PAD_CONSTANT;
    assert_values(RESULT(tl_stft, x, window, 2, options), SHAPE(2, 2, 2),
                  VALUES(10, 0, 4, 0, -10, 0, 4, 0));
    options->flags = TL_STFT_NO_CENTER;
    assert_values(RESULT(tl_stft, x, NULL, 2, options), SHAPE(2, 1, 2), VALUES(3, 0, -1, 0));
    assert_status(tl_stft(ctx, x, NULL, 4, options, slot()), TL_ERR_SHAPE, "too short for a frame");
    assert_status(tl_stft(ctx, x, NULL, 6, NULL, slot()), TL_ERR_SHAPE, "too short to reflect");
}

TEST(stft, is_undone_by_its_inverse_and_both_have_gradients) {
    static const uint32_t flags[] = {0, TL_STFT_TWO_SIDED | TL_STFT_NORMALIZED, TL_STFT_COMPLEX};
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        framing f = {false, 11, {sizeof f.options, 2 + i % 2, TL_PAD_CONSTANT + i, flags[i]}};
        const tl_tensor *x = random_tensor(TL_F64, (int64_t[]){2, 11, 2}, i == 2 ? 3 : 2, i);
        const tl_tensor *spectrum = RESULT(run_stft, &x, &f);
        assert_gradients(run_stft, &f, (tl_tensor *)x);
        f.inverse = true;
        assert_close(RESULT(run_stft, &spectrum, &f), x, 0, 1e-14);
        f.length = 3 * (int64_t)i;
        assert_gradients(run_stft, &f, (tl_tensor *)spectrum);
        drop_kept();
    }
}

TEST(stft, inverse_pads_with_zeros_and_refuses_gaps_between_windows) {
    const tl_tensor *x = tensor_of(TL_F32, SHAPE(2, 1, 2), VALUES(3, 0, -1, 0));
    const tl_stft_options *options =
        OPTIONS(tl_stft_options, .hop_length = 1, .flags = TL_STFT_NO_CENTER);
    assert_values(RESULT(tl_istft, x, NULL, 2, 3, options), SHAPE(3), VALUES(1, 2, 0));
    assert_status(
        tl_istft(ctx, x, tensor_of(TL_F32, SHAPE(2), VALUES(1, 0)), 2, 0, options, slot()),
        TL_ERR_ARGUMENT, "sample 1 no weight");
    assert_status(tl_istft(ctx, x, NULL, 4, 0, options, slot()), TL_ERR_SHAPE,
                  "[..., 3, frames, 2]");
}
