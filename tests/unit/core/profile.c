/* The profiler. */
#include "support/support.h"

#include <string.h>

TEST(profile, counts_the_calls_and_arithmetic_that_succeed_in_order_of_time) {
    tl_tensor *a = zeros(TL_F32, SHAPE(2, 30, 40));
    tl_tensor *b = zeros(TL_F32, SHAPE(40, 50));
    tl_profile_entry entry = {.size = sizeof entry};
    RESULT(tl_matmul, a, b);
    cr_assert_not(tl_profile_get(ctx, 0, &entry));
    assert_ok(tl_profile_start(ctx));
    assert_ok(tl_fill(ctx, 1, a));
    RESULT(tl_matmul, a, b);
    RESULT(tl_matmul, a, b);
    assert_status(tl_matmul(ctx, b, b, slot()), TL_ERR_SHAPE, "");

    size_t count = 0;
    for (uint64_t longest = UINT64_MAX; tl_profile_get(ctx, count, &entry); count++) {
        bool is_product = strcmp(entry.operation, "matmul") == 0;
        cr_assert(is_product || strcmp(entry.operation, "fill") == 0);
        cr_assert_eq(entry.calls, is_product ? 2 : 1);
        cr_assert_eq(entry.flops, is_product ? 2 * 2 * (2 * 30 * 40 * 50) : 0);
        cr_assert_leq(entry.nanoseconds, longest);
        longest = entry.nanoseconds;
    }
    cr_assert_eq(count, 2);
    cr_assert_not(tl_profile_get(ctx, 0, &(tl_profile_entry){0}));
    assert_ok(tl_profile_start(ctx));
    cr_assert_not(tl_profile_get(ctx, 0, &entry));
    assert_ok(tl_fill(ctx, 1, a));
    assert_ok(tl_profile_stop(ctx));
    cr_assert_not(tl_profile_get(ctx, 0, &entry));
}

/* The profile has one operation with a kernel, and this is it. It is then emptied. */
static void assert_ran(const char *operation, const char *kernel) {
    tl_profile_entry entry = {.size = sizeof entry};
    cr_assert(tl_profile_get_by_kernel(ctx, 0, &entry));
    cr_assert_str_eq(entry.operation, operation);
    cr_assert_str_eq(entry.kernel, kernel);
    cr_assert_not(tl_profile_get_by_kernel(ctx, 1, &entry));
    for (size_t i = 0; tl_profile_get(ctx, i, &entry); i++) {
        bool is_named = entry.kernel != NULL && strcmp(entry.kernel, kernel) == 0;
        cr_assert(strcmp(entry.operation, operation) == 0 ? is_named : entry.kernel == NULL);
    }
    assert_ok(tl_profile_start(ctx));
}

static void multiply(tl_dtype dtype, int64_t m, int64_t n, int64_t k) {
    RESULT(tl_matmul, zeros(dtype, SHAPE(m, k)), zeros(dtype, SHAPE(k, n)));
}

TEST(profile, names_the_method_of_a_product) {
    assert_ok(tl_profile_start(ctx));
    multiply(TL_F32, 1, 100, 100);
    assert_ran("matmul", "GEMV");
    multiply(TL_F32, 100, 1, 100);
    assert_ran("matmul", "dot products");
    multiply(TL_I8, 1, 100, 100);
    assert_ran("matmul", "GEMV");
    multiply(TL_I32, 9, 9, 9);
    assert_ran("matmul", "integer GEMM");
    multiply(TL_F64, 9, 9, 9);
    assert_ran("matmul", "GEMM on B in place");
    multiply(TL_F32, 100, 3, 100);
    assert_ran("matmul", "small-n GEMM");
}

TEST(profile, a_large_product_runs_on_blis_exactly_if_the_runtime_says_so) {
    const char *blis = strstr(tl_runtime_kernels(runtime), "BLIS");
    assert_ok(tl_profile_start(ctx));
    multiply(TL_F32, 512, 1024, 256);
    assert_ran("matmul", tl_runtime_uses_blis(runtime) ? blis : "GEMM");
    multiply(TL_F16, 512, 1024, 256);
    assert_ran("matmul", "GEMM");
}

TEST(profile, divides_an_operation_among_its_kernels) {
    assert_ok(tl_profile_start(ctx));
    multiply(TL_F32, 1, 100, 100);
    multiply(TL_F32, 9, 9, 9);
    multiply(TL_F32, 2, 100, 100);
    tl_profile_entry whole = {.size = sizeof whole}, first = whole, second = whole;
    for (size_t i = 0; whole.kernel == NULL; i++) {
        cr_assert(tl_profile_get(ctx, i, &whole));
    }
    cr_assert(tl_profile_get_by_kernel(ctx, 0, &first) &&
              tl_profile_get_by_kernel(ctx, 1, &second));
    const tl_profile_entry *gemv = strcmp(first.kernel, "GEMV") == 0 ? &first : &second;
    cr_assert(gemv->calls == 2 && gemv->flops == 2 * 3 * 100 * 100 && whole.calls == 3);
    cr_assert_eq(first.nanoseconds + second.nanoseconds, whole.nanoseconds);
    cr_assert_geq(first.nanoseconds, second.nanoseconds);
    cr_assert_str_eq(whole.kernel, first.kernel);
    cr_assert_not(tl_profile_get_by_kernel(ctx, 2, &first) ||
                  tl_profile_get_by_kernel(NULL, 0, &first));
}

static void convolve(int64_t channels, int64_t groups, int64_t side) {
    tl_conv *layer;
    assert_ok(tl_conv_create(ctx, zeros(TL_F32, SHAPE(channels, channels / groups, side, side)),
                             NULL, OPTIONS(tl_conv_options, .groups = groups), &layer));
    RESULT(tl_conv_forward, layer, zeros(TL_F32, SHAPE(channels, 8, 8)), NULL);
    tl_conv_destroy(layer);
}

TEST(profile, names_the_method_of_a_convolution) {
    assert_ok(tl_profile_start(ctx));
    convolve(32, 1, 3);
    assert_ran("conv_forward", "Winograd F(4x4, 3x3)");
    convolve(32, 1, 2);
    assert_ran("conv_forward", "indirect GEMM");
    convolve(32, 1, 1);
    assert_ran("conv_forward", "GEMM");
    convolve(32, 8, 3);
    assert_ran("conv_forward", "grouped");
    convolve(32, 32, 3);
    assert_ran("conv_forward", "sliding depthwise");
}

TEST(profile, names_the_kernel_of_a_layer_by_its_weights) {
    tl_runtime *portable;
    tl_context *usual = ctx;
    assert_ok(tl_runtime_create(OPTIONS(tl_runtime_options, .max_isa = TL_ISA_PORTABLE), NULL,
                                &portable));
    assert_ok(tl_context_create(portable, NULL, NULL, &ctx));
    assert_ok(tl_profile_start(ctx));
    static const char *const names[] = {[TL_QUANTIZATION_NONE] = "GEMM on f16 weights",
                                        [TL_QUANTIZATION_INT8] = "int8 GEMM",
                                        [TL_QUANTIZATION_Q8_0] = "q8 GEMM",
                                        [TL_QUANTIZATION_Q4_0] = "q4 GEMM",
                                        [TL_QUANTIZATION_INT8_ROTATED] = "rotated int8 GEMM"};
    tl_tensor *weight = zeros(TL_F16, SHAPE(4 * 32, 32)), *x = zeros(TL_F32, SHAPE(2, 32));
    for (tl_quantization i = 0; i < COUNT_OF(names); i++) {
        tl_linear *linear;
        tl_rnn *lstm;
        assert_ok(tl_linear_create(ctx, weight, NULL, OPTIONS(tl_linear_options, .quantization = i),
                                   &linear));
        RESULT(tl_linear_forward, linear, x, NULL);
        assert_ran("linear_forward", names[i]);
        assert_ok(tl_rnn_create(ctx, TL_CELL_LSTM,
                                (const tl_tensor *[]){weight, weight, NULL, NULL}, 4,
                                OPTIONS(tl_rnn_options, .quantization = i), &lstm));
        assert_ok(tl_rnn_forward(ctx, lstm, x, NULL, NULL, NULL, slot(), NULL, NULL));
        assert_ran("rnn_forward", names[i]);
        tl_linear_destroy(linear);
        tl_rnn_destroy(lstm);
    }
    drop_kept();
    tl_context_destroy(ctx);
    ctx = usual;
    destroy_unleaked(portable);
}
