/* matmul and gemm, against plain loops in f64. */
#include "support/support.h"

#include <math.h>

typedef struct pair {
    const tl_tensor *a, *b;
} pair;

static tl_status multiply(tl_context *context, const void *user, tl_tensor **result) {
    const pair *operands = user;
    return tl_matmul(context, operands->a, operands->b, result);
}

/* Each operand has `batch` matrices or one. */
static tl_tensor *reference(pair in, int64_t batch, int64_t m, int64_t n, int64_t k) {
    const double *a = values_of(in.a);
    const double *b = values_of(in.b);
    int64_t a_column_stride = tl_tensor_count(in.a) == m * k ? 0 : m * k;
    int64_t b_column_stride = tl_tensor_count(in.b) == k * n ? 0 : k * n;
    tl_tensor *c = zeros(TL_F64, SHAPE(batch, m, n));
    double *sums = tl_tensor_data_mut(c);
    for (int64_t row = 0; row < batch * m; row++) {
        for (int64_t term = 0; term < k; term++) {
            for (int64_t j = 0; j < n; j++) {
                sums[row * n + j] += a[row / m * a_column_stride + row % m * k + term] *
                                     b[row / m * b_column_stride + term * n + j];
            }
        }
    }
    return c;
}

static tl_tensor *stored_transposed(const tl_tensor *x) {
    tl_tensor *copy = RESULT(tl_contiguous, RESULT(tl_tensor_transpose, x, -1, -2));
    return RESULT(tl_tensor_transpose, copy, -1, -2);
}

static void check_product(tl_dtype dtype, int64_t m, int64_t n, int64_t k, uint64_t *seed) {
    int64_t batch = m * n * k < 20000 ? 1 + (int64_t)pick(seed, 3) : 1;
    pair in = {random_tensor(dtype, SHAPE(batch, m, k), pick(seed, 1000)),
               random_tensor(dtype, SHAPE(pick(seed, 2) ? batch : 1, k, n), pick(seed, 1000))};
    tl_tensor *expected = reference(in, batch, m, n, k);
    const tl_tensor **operands[] = {&in.a, &in.b};
    for (size_t i = 0; i < 2; i++) {
        uint64_t form = pick(seed, 4);
        *operands[i] = form == 0   ? stored_transposed(*operands[i])
                       : form == 1 ? scrambled(*operands[i], *seed)
                                   : *operands[i];
    }
    /* The usual probabilistic bound: sqrt(k) roundings of the sum of the terms' sizes. */
    double rounding = dtype == TL_F32 ? 0x1p-24 : dtype == TL_F64 ? 0x1p-53 : 0;
    assert_everywhere(multiply, &in, expected, 0, rounding * sqrt((double)k) * (2 + (double)k / 4));

    /* On a grid of 1/64 no sum is rounded at all. */
    for (size_t i = 0; i < 2; i++) {
        for (int64_t j = 0; j < tl_tensor_count(*operands[i]); j++) {
            set_element((tl_tensor *)*operands[i], j, round(element(*operands[i], j) * 64) / 64);
        }
    }
    assert_everywhere(multiply, &in, reference(in, batch, m, n, k), 0, 0);
    drop_kept();
}

TEST(matmul, matches_plain_loops_around_every_tile_edge) {
    static const int64_t rows[] = {1, 2, 3, 4, 5, 6, 7, 11, 12, 13, 19, 27, 38};
    static const int64_t columns[] = {1,  3,  4,  7,  8,  9,  15, 16, 17,
                                      31, 32, 33, 63, 64, 65, 75, 83, 120};
    static const int64_t terms[] = {0, 1, 2, 7, 8, 9, 16, 33, 255, 256, 257, 515};
    static const tl_dtype dtypes[] = {TL_F32, TL_F32, TL_F64, TL_I32, TL_I64};
    uint64_t seed = 1;
    for (size_t i = 0; i < COUNT_OF(rows) * COUNT_OF(columns) * 3; i++) {
        check_product(dtypes[pick(&seed, COUNT_OF(dtypes))], rows[i % COUNT_OF(rows)],
                      columns[i / COUNT_OF(rows) % COUNT_OF(columns)],
                      terms[pick(&seed, COUNT_OF(terms))], &seed);
    }
}

TEST(matmul, matches_plain_loops_on_products_large_enough_for_blis) {
    static const int64_t sizes[][3] = {{288, 256, 129}, {283, 261, 257},  {530, 145, 130},
                                       {149, 131, 257}, {131, 1030, 128}, {2, 700, 300},
                                       {700, 1, 2100},  {259, 131, 257},  {25, 7, 4099}};
    uint64_t seed = 2;
    for (size_t i = 0; i < 2 * COUNT_OF(sizes); i++) {
        check_product(i % 2 ? TL_F64 : TL_F32, sizes[i / 2][0], sizes[i / 2][1], sizes[i / 2][2],
                      &seed);
    }
}

/* The terms are small integers, so the sums are exact. */
static void check_plain_product(tl_dtype dtype, int64_t batch, int64_t m, int64_t n, int64_t k) {
    tl_tensor *operands[] = {zeros(dtype, SHAPE(batch, m, k)), zeros(dtype, SHAPE(batch, k, n))};
    uint64_t seed = 3;
    for (size_t i = 0; i < 2; i++) {
        for (int64_t j = 0, count = tl_tensor_count(operands[i]); j < count; j++) {
            set_element(operands[i], j, (double)pick(&seed, 63) - 31);
        }
    }
    pair in = {operands[0], operands[1]};
    assert_everywhere(multiply, &in, reference(in, batch, m, n, k), 0, 0);

    /* Thirds are rounded, so the order of the sums shows in the bits. */
    for (int64_t j = 0, count = tl_tensor_count(in.a); j < count; j++) {
        set_element(operands[0], j, element(in.a, j) / 3);
    }
    double rounding = dtype == TL_F32 ? 0x1p-24 : 0x1p-53, sizes = (double)k * 31 * 31 / 12;
    assert_everywhere(multiply, &in, reference(in, batch, m, n, k), 0,
                      rounding * sqrt((double)k) * sizes);
    drop_kept();
}

TEST(matmul, few_rows_match_plain_loops_over_every_strip_and_block_of_terms) {
    static const int64_t rows[] = {1, 2, 3, 4, 7, 8}, terms[] = {16, 49, 290, 1031};
    static const int64_t columns[] = {1, 5, 16, 27, 41, 127, 1030};
    for (size_t i = 0; i < COUNT_OF(rows) * COUNT_OF(columns); i++) {
        int64_t m = rows[i % COUNT_OF(rows)], n = columns[i / COUNT_OF(rows)];
        for (size_t t = 0; t < COUNT_OF(terms) - (n > 1000); t++) {
            check_plain_product(TL_F32, terms[t] == 49 ? 2 : 1, m, n, terms[t]);
        }
    }
}

/* Each fused product underflows, to a negative zero. */
TEST(matmul, few_rows_by_a_transposed_right_side_have_the_bits_of_each_row_alone) {
    static const int64_t sizes[][3] = {{2, 2, 16}, {2, 10, 172}, {3, 37, 23}, {4, 8, 2051}};
    for (size_t i = 0; i < 2 * COUNT_OF(sizes); i++) {
        const int64_t m = sizes[i / 2][0], n = sizes[i / 2][1], k = sizes[i / 2][2];
        const tl_dtype dtype = i % 2 ? TL_F64 : TL_F32;
        const pair in = {random_tensor(dtype, SHAPE(m, k), 1),
                         RESULT(tl_tensor_transpose, random_tensor(dtype, SHAPE(n, k), 2), 0, 1)};
        const tl_tensor *rows[4];
        for (int64_t row = 0; row < m; row++) {
            rows[row] = RESULT(tl_matmul, RESULT(tl_tensor_select, in.a, 0, row), in.b);
        }
        const tl_tensor *expected = RESULT(tl_stack, rows, (size_t)m, 0);
        assert_same_bits(RESULT(multiply, &in), expected);
        assert_everywhere(multiply, &in, expected, 0, dtype == TL_F32 ? 1e-4 : 1e-12);
        drop_kept();
    }
}

TEST(matmul, few_rows_give_a_zero_the_same_sign_at_any_thread_count) {
    for (int64_t n = 5; n <= 205; n += 200) {
        tl_tensor *a = zeros(TL_F32, SHAPE(1, 1024)), *b = zeros(TL_F32, SHAPE(1024, n));
        assert_ok(tl_fill(ctx, -1e-30, a));
        assert_ok(tl_fill(ctx, 1e-30, b));
        assert_everywhere(multiply, (&(pair){a, b}), zeros(TL_F32, SHAPE(1, n)), 0, 1e-40);
    }
}

TEST(matmul, a_right_side_that_is_packed_on_the_way_matches_plain_loops) {
    static const int64_t sizes[][3] = {{13, 256, 130}, {19, 64, 523}, {20, 301, 259},
                                       {25, 135, 131}, {44, 97, 200}, {144, 70, 257}};
    for (size_t i = 0; i < 2 * COUNT_OF(sizes); i++) {
        check_plain_product(i % 2 ? TL_F64 : TL_F32, 1, sizes[i / 2][0], sizes[i / 2][1],
                            sizes[i / 2][2]);
    }
}

TEST(matmul, long_sums_for_few_columns_match_plain_loops) {
    check_plain_product(TL_F32, 1, 25, 2, 4099);
    check_plain_product(TL_F32, 1, 25, 7, 4099);
}

/* A left side like these is copied or packed first. Each of its rows picks one of `b`. */
TEST(matmul, rows_that_collide_in_the_cache_or_are_transposed_match_plain_loops) {
    enum { M = 515, K = 129, N = 513 };
    tl_tensor *a = RESULT(tl_tensor_slice, zeros(TL_F32, SHAPE(M, 2048)), 1, 0, K, 1);
    tl_tensor *b = zeros(TL_F32, SHAPE(K, N));
    tl_tensor *expected = zeros(TL_F32, SHAPE(M, N));
    for (int64_t i = 0; i < (int64_t)K * N; i++) {
        set_element(b, i, (double)(i % 1021));
    }
    for (int64_t row = 0; row < M; row++) {
        set_element(a, row * K + row % K, (double)row);
        for (int64_t j = 0; j < N; j++) {
            set_element(expected, row * N + j, (double)row * element(b, row % K * N + j));
        }
    }
    assert_everywhere(multiply, (&(pair){a, b}), expected, 0, 0);
    assert_everywhere(multiply, (&(pair){stored_transposed(a), b}), expected, 0, 0);
}

/* Few rows by a transposed B run as the transposed product, and a column-major A that collides in
 * the cache is copied. Operands of other strides take neither way. */
TEST(matmul, transposing_an_operand_to_suit_the_cache_changes_no_bit) {
    static const int64_t sizes[][3] = {
        {16, 150, 300}, {45, 530, 130}, {128, 130, 100}, {128, 150, 270}};
    for (size_t i = 0; i < 2 * COUNT_OF(sizes); i++) {
        const int64_t m = sizes[i / 2][0], n = sizes[i / 2][1], k = sizes[i / 2][2];
        const tl_dtype dtype = i % 2 ? TL_F64 : TL_F32;
        pair in = {random_tensor(dtype, SHAPE(2, m, k), 1),
                   random_tensor(dtype, SHAPE(2, k, n), 2)};
        const tl_tensor **turned = m == 128 ? &in.a : &in.b;
        const tl_tensor *twice = RESULT(tl_stack, (const tl_tensor *[]){*turned, *turned}, 2, -1);
        *turned = RESULT(tl_tensor_select, twice, -1, 0);
        const tl_tensor *expected = RESULT(multiply, &in);
        *turned = stored_transposed(*turned);
        assert_same_bits(RESULT(multiply, &in), expected);
        assert_everywhere(multiply, &in, expected, 0, dtype == TL_F32 ? 2e-5 : 1e-13);
        drop_kept();
    }
}

/* With AVX-512, B is packed 64 columns at a time where A stays in L2. All of it has 350 KB. */
TEST(matmul, a_small_left_side_needs_little_scratch) {
    const pair in = {RESULT(tl_tensor_transpose, random_tensor(TL_F32, SHAPE(130, 512), 1), 0, 1),
                     random_tensor(TL_F32, SHAPE(130, 700), 2)};
    const tl_tensor *product = RESULT(multiply, &in);
    const tl_live_counts counts = live_counts(runtime);
    if (tl_runtime_isa(runtime) == TL_ISA_AVX512) {
        cr_assert_lt(counts.peak_bytes - counts.bytes, tl_context_threads(ctx) * (40 << 10));
    }
    assert_same_bits(product, RESULT(tl_matmul, RESULT(tl_contiguous, in.a), in.b));
    assert_everywhere(multiply, &in, product, 0, 2e-5);
}

TEST(matmul, drops_the_axes_of_vectors_and_broadcasts_batches) {
    tl_tensor *vector = tensor_of(TL_F32, SHAPE(2), VALUES(1, 2));
    tl_tensor *matrices = tensor_of(TL_F32, SHAPE(2, 1, 2, 2), VALUES(1, 2, 3, 4, 5, 6, 7, 8));
    tl_tensor *columns = tensor_of(TL_F32, SHAPE(3, 2, 1), VALUES(1, 0, 0, 1, 1, 1));
    assert_values(RESULT(tl_matmul, vector, vector), SCALAR, VALUES(5));
    assert_values(RESULT(tl_matmul, matrices, vector), SHAPE(2, 1, 2), VALUES(5, 11, 17, 23));
    assert_values(RESULT(tl_matmul, vector, matrices), SHAPE(2, 1, 2), VALUES(7, 10, 19, 22));
    assert_values(RESULT(tl_matmul, matrices, columns), SHAPE(2, 3, 2, 1),
                  VALUES(1, 3, 2, 4, 3, 7, 5, 7, 6, 8, 11, 15));
}

TEST(matmul, integers_wrap_and_halves_sum_in_f32) {
    tl_tensor *bytes = tensor_of(TL_I8, SHAPE(2), VALUES(100, 3));
    assert_values(RESULT(tl_matmul, bytes, bytes), SCALAR, VALUES(10009 % 256));
    tl_tensor *ones =
        RESULT(tl_tensor_broadcast, tensor_of(TL_BF16, SCALAR, VALUES(1)), SHAPE(4096));
    assert_values(RESULT(tl_matmul, ones, ones), SCALAR, VALUES(4096));
}

static tl_tensor *in_form(const tl_tensor *x, uint64_t form, uint64_t seed) {
    return form == 0   ? RESULT(tl_contiguous, x)
           : form == 1 ? stored_transposed(x)
                       : scrambled(x, seed);
}

/* The terms are small integers, so only the last rounding, or the wrapping, changes a sum. */
static void check_narrow_product(tl_dtype dtype, const int64_t mnk[3], uint64_t b_form,
                                 uint64_t *seed) {
    const int64_t m = mnk[0], n = mnk[1], k = mnk[2], batch = m * n * k < 20000 ? 2 : 1;
    tl_tensor *operands[] = {zeros(dtype, SHAPE(batch, m, k)),
                             zeros(dtype, SHAPE(pick(seed, 2) ? batch : 1, k, n))};
    for (size_t i = 0; i < 2; i++) {
        for (int64_t j = 0, count = tl_tensor_count(operands[i]); j < count; j++) {
            set_element(operands[i], j, (double)pick(seed, 31) + (dtype == TL_U8 ? 120 : -15));
        }
    }
    tl_tensor *sums = reference((pair){operands[0], operands[1]}, batch, m, n, k);
    uint64_t a_form = pick(seed, 2) ? 0 : pick(seed, 3);
    pair in = {in_form(operands[0], a_form, *seed), in_form(operands[1], b_form, *seed)};
    tl_tensor *expected = RESULT(tl_cast, RESULT(tl_cast, sums, TL_I64), dtype);
    assert_everywhere(multiply, &in, expected, 0, 0);
    tl_tensor *strided = scrambled(zeros_like(expected), *seed);
    assert_ok(tl_matmul(ctx, in.a, in.b, &strided));
    assert_same_bits(strided, expected);
    drop_kept();
}

/* As `m`, `n` and `k`: each method, with several blocks along each axis. */
static const int64_t narrow_sizes[][3] = {
    {1, 1, 1},     {3, 5, 0},     {2, 7, 9},    {1, 67, 300},  {3, 2070, 19},
    {2, 9, 4200},  {4, 41, 70},   {7, 75, 290}, {13, 270, 99}, {20, 70, 259},
    {30, 3, 1100}, {295, 19, 33}, {70, 1, 45},  {2, 21, 530},  {150, 35, 270}};

TEST(matmul, narrow_dtypes_round_or_wrap_once_in_any_layout) {
    static const tl_dtype dtypes[] = {TL_F16, TL_BF16, TL_I8, TL_U8, TL_I16};
    uint64_t seed = 4;
    for (size_t i = 0; i < COUNT_OF(narrow_sizes) * COUNT_OF(dtypes); i++) {
        const int64_t *mnk = narrow_sizes[i / COUNT_OF(dtypes)];
        for (uint64_t form = 0; form < 3; form++) {
            if (mnk[0] <= 4 || form == i % 3) {
                check_narrow_product(dtypes[i % COUNT_OF(dtypes)], mnk, form, &seed);
            }
        }
    }
}

/* `c` cancels the leading bits of the product, so the order of the sums shows in the result. */
TEST(gemm, halves_give_the_rounded_result_of_f32) {
    for (size_t i = 0; i < COUNT_OF(narrow_sizes) * 8; i++) {
        const int64_t *mnk = narrow_sizes[i / 8];
        const tl_dtype dtype = i % 2 ? TL_F16 : TL_BF16;
        tl_tensor *a = random_tensor(TL_F32, SHAPE(mnk[0], mnk[2]), i);
        tl_tensor *b = random_tensor(TL_F32, SHAPE(mnk[2], mnk[1]), i + 1);
        a = RESULT(tl_cast, in_form(a, i / 2 % 2, 0), dtype);
        b = RESULT(tl_cast, in_form(b, i / 4 % 2, 0), dtype);
        tl_tensor *wide_a = RESULT(tl_cast, a, TL_F32), *wide_b = RESULT(tl_cast, b, TL_F32);
        tl_tensor *c = RESULT(tl_matmul, a, b);
        assert_same_bits(c, RESULT(tl_cast, RESULT(tl_matmul, wide_a, wide_b), dtype));
        tl_tensor *rest = RESULT(tl_gemm, 64, wide_a, wide_b, -64, RESULT(tl_cast, c, TL_F32));
        assert_same_bits(RESULT(tl_gemm, 64, a, b, -64, c), RESULT(tl_cast, rest, dtype));
        drop_kept();
    }
}

TEST(matmul, a_long_sum_does_not_stall) {
    tl_tensor *ones =
        RESULT(tl_tensor_broadcast, tensor_of(TL_F32, SCALAR, VALUES(1)), SHAPE(1 << 25));
    assert_values(RESULT(tl_matmul, ones, ones), SCALAR, VALUES(1 << 25));
}

TEST(matmul, writes_into_an_operand_or_a_strided_view) {
    tl_tensor *a = random_tensor(TL_F32, SHAPE(20, 20), 1);
    tl_tensor *expected = RESULT(tl_matmul, a, a);
    tl_tensor *strided = scrambled(a, 3);
    assert_ok(tl_matmul(ctx, a, a, &strided));
    assert_same_bits(strided, expected);
    assert_ok(tl_matmul(ctx, a, a, &a));
    assert_same_bits(a, expected);
}

TEST(matmul, names_what_is_wrong) {
    tl_tensor *a = zeros(TL_F32, SHAPE(2, 3));
    assert_status(tl_matmul(ctx, a, zeros(TL_F32, SHAPE(4, 2)), slot()), TL_ERR_SHAPE,
                  "matmul: inner sizes differ: [2, 3] x [4, 2]");
    assert_status(
        tl_matmul(ctx, zeros(TL_F32, SHAPE(2, 1, 1)), zeros(TL_F32, SHAPE(3, 1, 1)), slot()),
        TL_ERR_SHAPE, "do not broadcast");
    assert_status(tl_matmul(ctx, a, zeros(TL_F64, SHAPE(3)), slot()), TL_ERR_DTYPE,
                  "b is f64, expected f32");
    assert_status(tl_matmul(ctx, zeros(TL_BOOL, SHAPE(3)), a, slot()), TL_ERR_DTYPE, "a is bool");
    assert_status(tl_matmul(ctx, a, zeros(TL_F32, SCALAR), slot()), TL_ERR_SHAPE,
                  "rank at least 1");
    assert_status(tl_matmul(ctx, a, NULL, slot()), TL_ERR_ARGUMENT, "b is NULL");
}

TEST(gemm, scales_and_adds_in_place) {
    tl_tensor *a = tensor_of(TL_F32, SHAPE(2, 2), VALUES(1, 2, 3, 4));
    tl_tensor *row = tensor_of(TL_F32, SHAPE(2), VALUES(10, 20));
    assert_values(RESULT(tl_gemm, 2, a, a, -1, row), SHAPE(2, 2), VALUES(4, 0, 20, 24));
    tl_tensor *c = tensor_of(TL_F32, SHAPE(2, 2), VALUES(2, 4, 6, 8));
    assert_ok(tl_gemm(ctx, 1, a, a, 0.5, c, &c));
    assert_values(c, SHAPE(2, 2), VALUES(8, 12, 18, 26));
}

TEST(gemm, ignores_c_when_beta_is_zero) {
    tl_tensor *a = tensor_of(TL_F64, SHAPE(1, 1), VALUES(3));
    assert_values(RESULT(tl_gemm, 2, a, a, 0, tensor_of(TL_F64, SCALAR, VALUES(NAN))), SHAPE(1, 1),
                  VALUES(18));
    assert_values(RESULT(tl_gemm, 2, a, a, 0, NULL), SHAPE(1, 1), VALUES(18));
    assert_status(tl_gemm(ctx, 1, a, a, 1, NULL, slot()), TL_ERR_ARGUMENT, "c is NULL");
}
