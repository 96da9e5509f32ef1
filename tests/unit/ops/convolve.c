/* tl_convolve, against the definition in f64. */
#include "support/activation.h"
#include "support/convolution.h"

#include <float.h>

/* `slack` is the error allowed, in roundings of a number the size of a typical sum. */
static void assert_as_defined(const convolution *p, double slack) {
    int64_t shape[4];
    if (convolved_shape(p, shape)) {
        double epsilon = tl_tensor_dtype(p->x) == TL_F64 ? DBL_EPSILON : FLT_EPSILON;
        double typical = 1 + sqrt((double)tl_tensor_count(p->weight) / (double)shape[1]) / 3;
        tl_tensor *expected = RESULT(tl_cast, convolved(p, shape), tl_tensor_dtype(p->x));
        assert_everywhere(convolve_plain, p, expected, 16 * epsilon, slack * typical * epsilon);
    } else {
        assert_status(convolve_plain(ctx, p, slot()), TL_ERR_SHAPE, "too small");
    }
    drop_kept();
}

TEST(convolve, matches_its_definition_for_any_geometry) {
    /* Groups, and the inputs and outputs of one. */
    static const int64_t layers[][3] = {{1, 3, 20}, {1, 35, 18}, {1, 9, 3}, {19, 1, 1},
                                        {3, 4, 4},  {2, 5, 17},  {4, 1, 2}};
    uint64_t seed = 1;
    for (size_t i = 0; i < 8 * COUNT_OF(layers); i++) {
        const int64_t *layer = layers[i / 8];
        int64_t taps[2];
        tl_conv_options o = random_geometry(i % 2 ? TL_CONV_TRANSPOSED : 0, taps, &seed);
        o.groups = layer[0];
        o.activation = (tl_activation)pick(&seed, ACTIVATION_COUNT);
        const int64_t x[] = {2, layer[0] * layer[1], 5, 8};
        convolution p =
            random_convolution(i % 4 < 2 ? TL_F32 : TL_F64, o, x, layer[0] * layer[2], taps, &seed);
        if (i % 8 >= 5) {
            set_element((tl_tensor *)p.weight, tl_tensor_count(p.weight) - 1, INFINITY);
            p.options.activation = TL_ACTIVATION_NONE;
        }
        assert_as_defined(&p, 16);
    }
}

static convolution three_by_three(uint32_t flags, const int64_t x[4], int64_t outputs,
                                  uint64_t seed) {
    return random_convolution(TL_F32, padded_by(1, flags), x, outputs, (int64_t[]){3, 3}, &seed);
}

static bool differs_from_direct(convolution p) {
    const tl_tensor *y = RESULT(convolve_plain, &p);
    p.options.flags |= TL_CONV_NO_WINOGRAD;
    const tl_tensor *direct = RESULT(convolve_plain, &p);
    bool differs = false;
    for (int64_t i = 0; i < tl_tensor_count(y); i++) {
        differs = differs || element(y, i) != element(direct, i);
    }
    return differs;
}

TEST(convolve, winograd_matches_the_definition_with_few_and_with_many_channels) {
    static const int64_t cases[][5] = {
        {2, 17, 7, 11, 33}, {1, 24, 23, 21, 16}, {1, 270, 4, 7, 141}};
    for (size_t i = 0; i < 2 * COUNT_OF(cases); i++) {
        convolution p =
            three_by_three(i % 2 ? TL_CONV_TRANSPOSED : 0, cases[i / 2], cases[i / 2][4], i);
        cr_assert(differs_from_direct(p), "case %zu was done directly", i);
        assert_as_defined(&p, 64);
    }
}

TEST(convolve, an_outlier_reaches_only_the_sums_that_use_it) {
    static const double outliers[] = {NAN, -INFINITY, 1e20, 1e6};
    for (size_t i = 0; i < 4 * COUNT_OF(outliers); i++) {
        convolution p =
            three_by_three(i % 2 ? TL_CONV_TRANSPOSED : 0, (int64_t[]){1, 16, 8, 7}, 19, i);
        set_element((tl_tensor *)(i % 4 < 2 ? p.x : p.weight), 150 + 2 * (int64_t)i,
                    outliers[i / 4]);
        int64_t shape[4];
        convolved_shape(&p, shape);
        assert_everywhere(convolve_plain, &p, convolved(&p, shape), 1e-5, 1e-4);
        drop_kept();
    }
}

TEST(convolve, a_long_row_of_outliers_with_many_channels_is_done_directly) {
    convolution p = three_by_three(0, (int64_t[]){1, 2320, 3, 160}, 16, 1);
    p.x = RESULT(tl_channels_last, p.x);
    for (int64_t column = 0; column < 160; column++) {
        set_element((tl_tensor *)p.x, 160 + column, 1e30);
    }
    cr_assert_not(differs_from_direct(p));
}

TEST(convolve, takes_one_dimension_no_batch_and_an_empty_batch) {
    const tl_tensor *weight = tensor_of(TL_F64, SHAPE(1, 1, 2), VALUES(1, 10));
    const tl_tensor *x = tensor_of(TL_F64, SHAPE(1, 3), VALUES(1, 2, 3));
    assert_values(RESULT(tl_convolve, x, weight, NULL, NULL), SHAPE(1, 2), VALUES(21, 32));
    assert_values(RESULT(tl_convolve, x, weight, tensor_of(TL_F64, SHAPE(1), VALUES(100)),
                         OPTIONS(tl_conv_options, .stride = {2}, .flags = TL_CONV_TRANSPOSED)),
                  SHAPE(1, 6), VALUES(101, 110, 102, 120, 103, 130));
    assert_values(RESULT(tl_convolve, zeros(TL_F64, SHAPE(0, 1, 3)), weight, NULL, NULL),
                  SHAPE(0, 1, 2), NULL, 0);
}

TEST(convolve, names_what_is_wrong) {
    convolution p = {zeros(TL_F32, SHAPE(4, 2, 3, 3)), NULL, zeros(TL_F32, SHAPE(1, 3, 5, 5)), NULL,
                     padded_by(0, 0)};
    assert_status(convolve_plain(ctx, &p, slot()), TL_ERR_SHAPE, "the weight takes 2 channels");
    p.bias = zeros(TL_F32, SHAPE(3));
    assert_status(convolve_plain(ctx, &p, slot()), TL_ERR_SHAPE, "bias");
    p.x = zeros(TL_F64, SHAPE(1, 2, 5, 5));
    assert_status(convolve_plain(ctx, &p, slot()), TL_ERR_DTYPE, "weight is f32, expected f64");
    p.x = zeros(TL_F16, SHAPE(1, 2, 5, 5));
    assert_status(convolve_plain(ctx, &p, slot()), TL_ERR_DTYPE, "x is f16");
    p.options.norm_mean = p.bias;
    assert_status(convolve_plain(ctx, &p, slot()), TL_ERR_ARGUMENT, "only a layer can fold");
}
