/* Products, convolution, pooling and recurrent layers give the same bits with AVX2, AVX-512 and
 * NEON, with or without BLIS, at any thread count. Each test has the digest of its results, whose
 * shapes lie on both sides of every threshold of every instruction set. Other suites check that the
 * values are right. After a deliberate change to an order of sums, record the digest that the
 * failure prints, and run `make test-avx512 test-aarch64 ONLY=same_bits/`. */
#include "support/digest.h"

#include <math.h>

enum { A_TRANSPOSED = 1, B_TRANSPOSED = 2 };

static tl_tensor *matrix(tl_dtype dtype, int64_t rows, int64_t columns, bool transposed) {
    const int64_t shape[] = {transposed ? columns : rows, transposed ? rows : columns};
    tl_tensor *x = random_tensor(dtype == TL_F64 ? TL_F64 : TL_F32, shape, 2, digest);
    x = RESULT(tl_cast, x, dtype);
    return transposed ? RESULT(tl_tensor_transpose, x, 0, 1) : x;
}

static void note_product(tl_dtype dtype, int64_t m, int64_t n, int64_t k, uint64_t layout) {
    tl_tensor *a = matrix(dtype, m, k, layout & A_TRANSPOSED);
    digest++;
    tl_tensor *b = matrix(dtype, k, n, layout & B_TRANSPOSED);
    note_bits(RESULT(tl_matmul, a, b));
    drop_kept();
}

static const int64_t ROWS[] = {1, 2, 3, 4, 5, 7, 8, 12, 13, 18, 19, 24, 36, 37};
static const int64_t COLUMNS[] = {1, 3, 4, 5, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 130};
static const int64_t TERMS[] = {3, 7, 9, 15, 17, 31, 33, 47, 50, 66, 97, 259, 290, 385, 530};

static void small_products(void) {
    static const tl_dtype dtypes[] = {TL_F32, TL_F32, TL_F32, TL_F64, TL_F16, TL_BF16};
    static const uint64_t layouts[] = {0, 0, 0, B_TRANSPOSED, B_TRANSPOSED, A_TRANSPOSED, 3};
    uint64_t seed = 1;
    for (size_t i = 0; i < 4 * COUNT_OF(ROWS) * COUNT_OF(COLUMNS); i++) {
        const int64_t m = ROWS[i % COUNT_OF(ROWS)];
        const int64_t n = COLUMNS[i / COUNT_OF(ROWS) % COUNT_OF(COLUMNS)];
        const int64_t k = TERMS[pick(&seed, COUNT_OF(TERMS))];
        const tl_dtype dtype = dtypes[pick(&seed, COUNT_OF(dtypes))];
        note_product(dtype, m, n, k, layouts[pick(&seed, COUNT_OF(layouts))]);
    }
}

TEST(same_bits, in_small_products) {
    assert_digest(small_products, 0xD8D1D8B4C4CB568B);
}

static void large_products(void) {
    static const int64_t cases[][4] = {
        {1, 19, 8300, B_TRANSPOSED}, /* several blocks of dot products */
        {2, 7, 1700, 0},             /* and of each GEMV */
        {1, 1100, 600, 0},
        {25, 6, 2200, 0},  /* and of small-n */
        {12, 256, 200, 0}, /* rows of B that alias */
        {13, 256, 200, 0},
        {145, 70, 270, 0},
        {257, 66, 270, 0},
        {130, 129, 259, A_TRANSPOSED}, /* BLIS */
        {286, 259, 261, 0},
    };
    for (size_t i = 0; i < 2 * COUNT_OF(cases); i++) {
        const int64_t *sizes = cases[i / 2];
        note_product(i % 2 ? TL_F64 : TL_F32, sizes[0], sizes[1], sizes[2], (uint64_t)sizes[3]);
    }
    note_product(TL_F32, 512, 1024, 128, 0); /* BLIS with AVX-512 */
    note_product(TL_F16, 3, 19, 8300, B_TRANSPOSED);
    note_product(TL_BF16, 150, 70, 520, 0);
}

TEST(same_bits, in_large_products) {
    assert_digest(large_products, 0xD05A60C357F97873);
}

static void linear_layers(void) {
    static const tl_dtype dtypes[] = {TL_F32, TL_F32, TL_F64, TL_F16, TL_BF16};
    static const int64_t inputs[] = {7, 9, 30, 66, 259, 385, 1100};
    uint64_t seed = 2;
    for (size_t i = 0; i < COUNT_OF(COLUMNS) * COUNT_OF(inputs); i++) {
        const int64_t n = COLUMNS[i % COUNT_OF(COLUMNS)], k = inputs[i / COUNT_OF(COLUMNS)];
        const int64_t m = ROWS[pick(&seed, COUNT_OF(ROWS))];
        const tl_dtype dtype = dtypes[pick(&seed, COUNT_OF(dtypes))];
        const tl_dtype wide = dtype == TL_F64 ? TL_F64 : TL_F32;
        tl_linear *layer;
        assert_ok(tl_linear_create(ctx, matrix(dtype, n, k, false),
                                   random_tensor(wide, SHAPE(n), i), NULL, &layer));
        note_bits(RESULT(tl_linear_forward, layer, random_tensor(wide, SHAPE(m, k), i + 1),
                         random_tensor(wide, SHAPE(m, n), i + 2)));
        tl_linear_destroy(layer);
        drop_kept();
    }
}

TEST(same_bits, in_linear_layers) {
    assert_digest(linear_layers, 0xF8BDA34B92BD3E3F);
}

static void gated_layers(void) {
    static const tl_activation activations[] = {TL_ACTIVATION_SILU, TL_ACTIVATION_GELU};
    for (tl_quantization kind = 0; kind <= TL_QUANTIZATION_INT8_ROTATED; kind++) {
        for (size_t i = 0; i < COUNT_OF(activations); i++) {
            tl_linear *layer;
            assert_ok(tl_linear_create_gated(
                ctx, random_tensor(TL_F32, SHAPE(45, 290), 1), NULL,
                random_tensor(TL_F32, SHAPE(45, 290), 2), NULL,
                OPTIONS(tl_linear_options, .activation = activations[i], .quantization = kind),
                &layer));
            note_bits(
                RESULT(tl_linear_forward, layer, random_tensor(TL_F32, SHAPE(25, 290), 3), NULL));
            tl_linear_destroy(layer);
            drop_kept();
        }
    }
}

TEST(same_bits, in_gated_layers_of_each_quantization) {
    assert_digest(gated_layers, 0x2B0114CDED13C28B);
}

typedef struct convolution {
    int64_t inputs, outputs, groups, height, width, stride;
    uint32_t flags;
} convolution;

static void note_convolution(convolution c, const tl_tensor *x) {
    const bool transposed = c.flags & TL_CONV_TRANSPOSED;
    const int64_t shape[] = {transposed ? c.inputs : c.outputs,
                             (transposed ? c.outputs : c.inputs) / c.groups, c.height, c.width};
    tl_conv *layer;
    assert_ok(tl_conv_create(
        ctx, random_tensor(TL_F32, shape, 4, digest), random_tensor(TL_F32, SHAPE(c.outputs), 1),
        OPTIONS(tl_conv_options, .flags = c.flags, .groups = c.groups,
                .stride = {c.stride, c.stride}, .padding_before = {c.height / 2, c.width / 2},
                .padding_after = {c.height / 2, c.width / 2}),
        &layer));
    tl_tensor *y = RESULT(tl_conv_forward, layer, x, NULL);
    note_bits(y);
    note_bits(RESULT(tl_conv_forward, layer, x, y));
    tl_conv_destroy(layer);
    drop_kept();
}

static void convolutions(void) {
    enum { T = TL_CONV_TRANSPOSED, DIRECT = TL_CONV_NO_WINOGRAD };
    static const convolution cases[] = {
        {3, 3, 1, 3, 3, 1, 0},       {3, 8, 1, 5, 5, 2, 0},    {20, 6, 1, 3, 3, 1, 0},
        {130, 7, 1, 3, 3, 1, 0},     {20, 12, 1, 3, 3, 2, 0},  {100, 33, 1, 3, 3, 1, DIRECT},
        {300, 17, 1, 1, 1, 1, 0},    {400, 9, 1, 1, 3, 2, 0},  {19, 9, 1, 3, 3, 1, 0},
        {270, 140, 1, 3, 3, 1, 0},   {24, 12, 3, 3, 3, 1, 0},  {20, 40, 5, 3, 3, 2, 0},
        {30, 18, 3, 3, 3, 1, 0},     {5, 5, 5, 3, 3, 1, 0},    {128, 128, 128, 3, 3, 1, 0},
        {128, 128, 128, 5, 3, 1, 0}, {64, 64, 64, 3, 3, 2, 0}, {21, 21, 21, 5, 5, 1, 0},
        {21, 21, 21, 7, 7, 2, 0},    {21, 21, 21, 2, 4, 1, 0}, {18, 3, 1, 4, 4, 2, T},
        {67, 8, 1, 2, 2, 2, T},      {9, 7, 1, 3, 3, 2, T},    {80, 14, 1, 5, 5, 2, T},
        {12, 12, 12, 3, 3, 2, T},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        note_convolution(cases[i], random_tensor(TL_F32, SHAPE(1, cases[i].inputs, 6, 7), i));
    }
}

TEST(same_bits, in_convolutions) {
    assert_digest(convolutions, 0x1F63EE05ABF6E0F7);
}

/* Each image has one pixel a little larger than the last image's, up to where its tile is done
 * without Winograd. */
static void winograd_outliers(void) {
    enum { IMAGES = 48, CHANNELS = 37, PIXELS = 16 };
    tl_tensor *x = random_tensor(TL_F32, SHAPE(IMAGES, CHANNELS, 4, 4), 1);
    for (int64_t i = 0; i < IMAGES * CHANNELS; i++) {
        const int64_t image = i / CHANNELS;
        set_element(x, i * PIXELS, element(x, i * PIXELS) * (double)(8 + image));
    }
    note_convolution((convolution){CHANNELS, 8, 1, 3, 3, 1, 0}, x);
}

TEST(same_bits, in_winograd_outliers) {
    assert_digest(winograd_outliers, 0x0F5293BE2CA17586);
}

static void pools(void) {
    static const tl_dtype dtypes[] = {TL_F32, TL_F64, TL_F16};
    for (size_t i = 0; i < 2 * COUNT_OF(dtypes); i++) {
        const tl_tensor *wide = random_tensor(TL_F64, SHAPE(1, i % 2 ? 3 : 69, 19, 35), i);
        const tl_tensor *x = RESULT(tl_cast, wide, dtypes[i / 2]);
        note_bits(RESULT(tl_average_pool, x, SHAPE(3, 2), NULL));
        note_bits(RESULT(tl_adaptive_average_pool, x, SHAPE(1, 1)));
        note_bits(RESULT(tl_adaptive_average_pool, x, SHAPE(4, 3)));
    }
}

TEST(same_bits, in_pools) {
    assert_digest(pools, 0x1C0B4FD158DDB4C4);
}

static void recurrent_layers(void) {
    static const int64_t cases[][3] = {{1, 300, 5}, {3, 9, 270}, {7, 400, 33}, {40, 20, 17}};
    for (size_t i = 0; i < 2 * COUNT_OF(cases); i++) {
        const int64_t batch = cases[i / 2][0], inputs = cases[i / 2][1], hidden = cases[i / 2][2];
        const int64_t rows = (i % 2 ? 3 : 4) * hidden;
        const tl_dtype dtype = i % 3 ? TL_F32 : TL_BF16;
        const tl_tensor *weights[] = {
            matrix(dtype, rows, inputs, false), matrix(dtype, rows, hidden, false),
            random_tensor(TL_F32, SHAPE(rows), 1), random_tensor(TL_F32, SHAPE(rows), 2)};
        tl_rnn *layer;
        tl_tensor **y = slot();
        assert_ok(tl_rnn_create(ctx, i % 2 ? TL_CELL_GRU : TL_CELL_LSTM, weights, 4, NULL, &layer));
        assert_ok(tl_rnn_forward(ctx, layer, random_tensor(TL_F32, SHAPE(3, batch, inputs), i),
                                 NULL, NULL, NULL, y, NULL, NULL));
        note_bits(*y);
        tl_rnn_destroy(layer);
    }
}

TEST(same_bits, in_recurrent_layers) {
    assert_digest(recurrent_layers, 0x71E90446D9FF0443);
}

/* The order that docs/internals/gemm.md gives for GEMM, in plain C: one chain of FMAs for each of
 * the fewest equal blocks, which are then added in turn. */
static tl_tensor *in_blocks(const tl_tensor *a, const tl_tensor *b, int64_t limit) {
    const int64_t m = tl_tensor_shape(a)[0], k = tl_tensor_shape(a)[1], n = tl_tensor_shape(b)[1];
    const int64_t blocks = (k + limit - 1) / limit, length = (k + blocks - 1) / blocks;
    const double *left = values_of(a), *right = values_of(b);
    tl_tensor *c = zeros(TL_F32, SHAPE(m, n));
    for (int64_t i = 0; i < m * n; i++) {
        float total = 0;
        for (int64_t start = 0; start < k; start += length) {
            float chain = 0;
            for (int64_t term = start; term < start + length && term < k; term++) {
                chain = fmaf((float)left[i / n * k + term], (float)right[term * n + i % n], chain);
            }
            total += chain;
        }
        set_element(c, i, total);
    }
    return c;
}

TEST(same_bits, gemm_adds_in_the_documented_order) {
    if (tl_runtime_isa(runtime) == TL_ISA_PORTABLE) {
        cr_skip_test("the portable kernels have no FMA");
    }
    tl_tensor *few = random_tensor(TL_F32, SHAPE(7, 801), 1);
    tl_tensor *many = random_tensor(TL_F32, SHAPE(41, 801), 2);
    tl_tensor *b = random_tensor(TL_F32, SHAPE(801, 67), 3);
    tl_linear *layer;
    assert_ok(tl_linear_create(ctx, RESULT(tl_tensor_transpose, b, 0, 1), NULL, NULL, &layer));
    assert_same_bits(RESULT(tl_matmul, few, b), in_blocks(few, b, 96));
    assert_same_bits(RESULT(tl_matmul, many, b), in_blocks(many, b, 256));
    assert_same_bits(RESULT(tl_linear_forward, layer, many, NULL), in_blocks(many, b, 384));
    tl_linear_destroy(layer);
}
