/* The frame of each public operation lists the tensors that it reads, writes and returns. */
#include "tensor/dlpack.h"
#include "tensor/tensor.h" /* before the fixture, which its parameters would shadow */

#include "support/files.h"

#include <string.h>

enum { MOST_OPERANDS = 64 };

static tl_operand noted[MOST_OPERANDS];
static size_t noted_count;

/* A cleanup that is deferred before a call runs as that call's frame closes. */
static void copy_operands(tl_context *context, tl_status status, void *first, void *second) {
    (void)status, (void)first, (void)second;
    noted_count = context->frame->operand_count;
    cr_assert_leq(noted_count, MOST_OPERANDS);
    memcpy(noted, tl_operands(context->frame), noted_count * sizeof *noted);
}

static bool contains(const tl_operand *list, size_t count, tl_operand operand) {
    for (size_t i = 0; i < count; i++) {
        if (list[i].tensor == operand.tensor && list[i].role == operand.role) {
            return true;
        }
    }
    return false;
}

static void check_operands(const char *call, const tl_operand *expected, size_t count) {
    for (size_t i = 0; i < count; i++) {
        cr_assert(contains(noted, noted_count, expected[i]), "%s lacks operand %zu", call, i);
    }
    for (size_t i = 0; i < noted_count; i++) {
        cr_assert(contains(expected, count, noted[i]), "%s has a stray operand %zu", call, i);
    }
}

/* For a call's new tensors. */
static tl_tensor *made[3];

static void start_watching(void) {
    for (size_t i = 0; i < COUNT_OF(made); i++) {
        made[i] = NULL;
    }
    assert_ok(tl_defer(ctx, copy_operands, NULL, NULL));
}

static void keep_made(void) {
    for (size_t i = 0; i < COUNT_OF(made); i++) {
        keep(made[i]);
    }
}

/* `call` succeeds, and its frame has these operands and no others. */
#define assert_operands(call, ...)                            \
    (start_watching(), assert_ok(call), keep_made(),          \
     check_operands(#call, (const tl_operand[]){__VA_ARGS__}, \
                    sizeof((const tl_operand[]){__VA_ARGS__}) / sizeof(tl_operand)))

#define READS(x) ((tl_operand){x, TL_ROLE_INPUT})
#define WRITES(x) ((tl_operand){x, TL_ROLE_DESTINATION})
#define NEW(i) ((tl_operand){made[i], TL_ROLE_RESULT})
#define VIEW(i) ((tl_operand){made[i], TL_ROLE_VIEW})

static tl_tensor *floats(const int64_t *shape, size_t rank) {
    return zeros(TL_F32, shape, rank);
}

TEST(operands, of_views) {
    tl_tensor *x = floats(SHAPE(1, 2, 3));
    assert_operands(tl_tensor_alias(ctx, x, made), READS(x), VIEW(0));
    assert_operands(tl_tensor_read_only(ctx, x, made), READS(x), VIEW(0));
    assert_operands(tl_tensor_view(ctx, x, SHAPE(6), made), READS(x), VIEW(0));
    assert_operands(tl_tensor_reshape(ctx, x, SHAPE(6), made), READS(x), VIEW(0));
    assert_operands(tl_tensor_permute(ctx, x, AXES(2, 0, 1), made), READS(x), VIEW(0));
    assert_operands(tl_tensor_slice(ctx, x, 2, 1, 3, 1, made), READS(x), VIEW(0));
    assert_operands(tl_tensor_select(ctx, x, 1, 1, made), READS(x), VIEW(0));
    assert_operands(tl_tensor_squeeze(ctx, x, 0, made), READS(x), VIEW(0));
    assert_operands(tl_tensor_unsqueeze(ctx, x, 0, made), READS(x), VIEW(0));
    assert_operands(tl_tensor_broadcast(ctx, x, SHAPE(4, 2, 3), made), READS(x), VIEW(0));
    assert_operands(tl_split(ctx, x, NULL, 3, 2, made), READS(x), VIEW(0), VIEW(1), VIEW(2));
    assert_operands(tl_tensor_transpose(ctx, x, 1, 2, made), READS(x), VIEW(0));
    tl_tensor *transposed = made[0];
    assert_operands(tl_tensor_reshape(ctx, transposed, SHAPE(6), made), READS(transposed), NEW(0));
}

TEST(operands, of_a_split_into_more_views_than_fit_inline) {
    enum { PARTS = 40 };
    tl_tensor *x = floats(SHAPE(PARTS)), *parts[PARTS];
    tl_operand expected[PARTS + 1] = {[PARTS] = {x, TL_ROLE_INPUT}};
    start_watching();
    assert_ok(tl_split(ctx, x, NULL, PARTS, 0, parts));
    for (size_t i = 0; i < PARTS; i++) {
        expected[i] = (tl_operand){keep(parts[i]), TL_ROLE_VIEW};
    }
    check_operands("split", expected, COUNT_OF(expected));
}

TEST(operands, of_elementwise_operations_on_the_fast_path_and_the_general_one) {
    const int64_t lengths[] = {4, 5000};
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        tl_tensor *a = floats(&lengths[i], 1), *b = zeros_like(a), *c = zeros_like(a);
        tl_tensor *mask = zeros(TL_BOOL, &lengths[i], 1);
        assert_operands(tl_unary(ctx, TL_UNARY_EXP, a, made), READS(a), NEW(0));
        assert_operands(tl_binary(ctx, TL_BINARY_ADD, a, b, made), READS(a), READS(b), NEW(0));
        assert_operands(tl_binary(ctx, TL_BINARY_ADD, a, b, &a), READS(a), READS(b), WRITES(a));
        assert_operands(tl_clamp(ctx, a, b, c, made), READS(a), READS(b), READS(c), NEW(0));
        assert_operands(tl_where(ctx, mask, a, b, made), READS(mask), READS(a), READS(b), NEW(0));
        assert_operands(tl_leaky_relu(ctx, a, 0.1, made), READS(a), NEW(0));
    }
}

TEST(operands, of_constructors_and_copies) {
    tl_tensor *x = floats(SHAPE(2, 2)), *y = zeros_like(x);
    float data[4] = {0};
    assert_operands(tl_tensor_zeros(ctx, TL_F32, SHAPE(2), made), NEW(0));
    assert_operands(tl_tensor_full(ctx, TL_F32, SHAPE(2), 1, made), NEW(0));
    assert_operands(tl_tensor_arange(ctx, TL_F32, 0, 2, 1, made), NEW(0));
    assert_operands(tl_tensor_identity(ctx, TL_F32, 2, 2, made), NEW(0));
    assert_operands(tl_tensor_from_data(ctx, TL_F32, SHAPE(4), data, sizeof data, made), NEW(0));
    assert_operands(tl_tensor_to_data(ctx, x, data, sizeof data), READS(x));
    assert_operands(tl_contiguous(ctx, x, made), READS(x), NEW(0));
    assert_operands(tl_channels_last(ctx, x, made), READS(x), NEW(0));
    assert_operands(tl_cast(ctx, x, TL_F16, made), READS(x), NEW(0));
    tl_tensor *blocks = zeros(TL_U8, SHAPE(18));
    assert_operands(tl_dequantize(ctx, blocks, TL_BLOCK_Q4_0, TL_F16, made), READS(blocks), NEW(0));
    assert_operands(tl_copy(ctx, x, y), READS(x), WRITES(y));
    assert_operands(tl_fill(ctx, 1, y), WRITES(y));
    assert_operands(tl_fill_int(ctx, 1, y), WRITES(y));
}

TEST(operands, of_moves_and_indexing) {
    tl_tensor *x = floats(SHAPE(2, 2)), *y = zeros_like(x);
    tl_tensor *rows = zeros(TL_I32, SHAPE(2)), *places = zeros(TL_I64, SHAPE(2, 2));
    const tl_tensor *both[] = {x, y};
    assert_operands(tl_concatenate(ctx, both, 2, 0, made), READS(x), READS(y), NEW(0));
    assert_operands(tl_stack(ctx, both, 2, 0, made), READS(x), READS(y), NEW(0));
    assert_operands(tl_flip(ctx, x, AXES(0), made), READS(x), NEW(0));
    assert_operands(tl_pad(ctx, TL_PAD_CONSTANT, x, SHAPE(1, 1), 0, made), READS(x), NEW(0));
    assert_operands(tl_lower_triangle(ctx, x, 0, made), READS(x), NEW(0));
    assert_operands(tl_index_select(ctx, x, 0, rows, made), READS(x), READS(rows), NEW(0));
    assert_operands(tl_embedding(ctx, x, rows, made), READS(x), READS(rows), NEW(0));
    assert_operands(tl_gather(ctx, x, 0, places, made), READS(x), READS(places), NEW(0));
    assert_operands(tl_scatter_add(ctx, x, 0, places, y, &x), READS(x), READS(places), READS(y),
                    WRITES(x));
}

TEST(operands, are_the_callers_tensors_and_not_the_f32_buffers_of_half_precision) {
    tl_tensor *a = zeros(TL_F16, SHAPE(2, 2)), *b = zeros_like(a), *c = zeros_like(a);
    assert_operands(tl_matmul(ctx, a, b, made), READS(a), READS(b), NEW(0));
    assert_operands(tl_matmul(ctx, a, b, &c), READS(a), READS(b), WRITES(c));
    assert_operands(tl_gemm(ctx, 1, a, b, 1, c, made), READS(a), READS(b), READS(c), NEW(0));
}

TEST(operands, of_reductions_and_normalisations) {
    tl_tensor *x = floats(SHAPE(2, 2)), *w = floats(SHAPE(2)), *b = zeros_like(w);
    tl_tensor *mean = zeros_like(w), *variance = zeros_like(w);
    tl_closeness report = {.size = sizeof report};
    assert_operands(tl_reduce(ctx, TL_REDUCE_SUM, x, AXES(0), false, made), READS(x), NEW(0));
    assert_operands(tl_variance(ctx, x, AXES(0), false, 1, made), READS(x), NEW(0));
    assert_operands(tl_cumulative_sum(ctx, x, 0, made), READS(x), NEW(0));
    assert_operands(tl_sort(ctx, x, 0, false, &made[0], &made[1]), READS(x), NEW(0), NEW(1));
    assert_operands(tl_allclose(ctx, x, w, 0, 0, false, &report), READS(x), READS(w));
    assert_operands(tl_softmax(ctx, x, 1, made), READS(x), NEW(0));
    assert_operands(tl_l2_normalize(ctx, x, 1, 0, made), READS(x), NEW(0));
    assert_operands(tl_layer_norm(ctx, x, w, b, 1, 0, made), READS(x), READS(w), READS(b), NEW(0));
    assert_operands(tl_group_norm(ctx, x, w, b, 1, 0, made), READS(x), READS(w), READS(b), NEW(0));
    assert_operands(tl_batch_norm(ctx, x, mean, variance, w, b, 0, made), READS(x), READS(mean),
                    READS(variance), READS(w), READS(b), NEW(0));
}

TEST(operands, of_image_operations_and_layers) {
    tl_tensor *x = floats(SHAPE(1, 2, 2, 2)), *residual = zeros_like(x), *bias = floats(SHAPE(2));
    assert_operands(tl_max_pool(ctx, x, SHAPE(2, 2), NULL, made), READS(x), NEW(0));
    assert_operands(tl_adaptive_average_pool(ctx, x, SHAPE(1, 1), made), READS(x), NEW(0));
    assert_operands(tl_resize(ctx, TL_RESIZE_NEAREST, x, 3, 3, NULL, made), READS(x), NEW(0));

    tl_tensor *weight = floats(SHAPE(2, 2));
    tl_linear *linear;
    assert_operands(tl_linear_create(ctx, weight, bias, NULL, &linear), READS(weight), READS(bias));
    assert_operands(tl_linear_forward(ctx, linear, x, residual, made), READS(x), READS(residual),
                    NEW(0));
    tl_tensor *indices = zeros(TL_I32, SHAPE(2));
    assert_operands(tl_linear_embedding(ctx, linear, indices, TL_F32, made), READS(indices),
                    NEW(0));
    tl_linear_destroy(linear);
    tl_tensor *up = zeros_like(weight);
    assert_operands(tl_linear_create_gated(ctx, weight, NULL, up, bias, NULL, &linear),
                    READS(weight), READS(up), READS(bias));
    tl_linear_destroy(linear);

    weight = floats(SHAPE(2, 2, 1, 1));
    tl_conv *conv;
    assert_operands(tl_conv_create(ctx, weight, bias, NULL, &conv), READS(weight), READS(bias));
    assert_operands(tl_conv_forward(ctx, conv, x, residual, made), READS(x), READS(residual),
                    NEW(0));
    tl_conv_destroy(conv);

    const tl_tensor *weights[] = {floats(SHAPE(4, 2)), floats(SHAPE(4, 1)), floats(SHAPE(4)),
                                  floats(SHAPE(4))};
    tl_tensor *steps = floats(SHAPE(3, 2)), *hidden = floats(SHAPE(1, 1));
    tl_tensor *cell = zeros_like(hidden);
    tl_rnn *lstm;
    assert_operands(tl_rnn_create(ctx, TL_CELL_LSTM, weights, 4, NULL, &lstm), READS(weights[0]),
                    READS(weights[1]), READS(weights[2]), READS(weights[3]));
    assert_operands(tl_rnn_forward(ctx, lstm, steps, NULL, hidden, cell, made, made + 1, made + 2),
                    READS(steps), READS(hidden), READS(cell), NEW(0), NEW(1), NEW(2));
    tl_rnn_destroy(lstm);
}

TEST(operands, of_attention_include_the_kv_cache) {
    tl_tensor *q = floats(SHAPE(1, 2)), *k = zeros_like(q), *v = zeros_like(q);
    tl_tensor *keys = floats(SHAPE(4, 2)), *values = zeros_like(keys), *mask = floats(SHAPE(1, 1));
    assert_operands(tl_attention(ctx, q, k, v, mask, NULL, made), READS(q), READS(k), READS(v),
                    READS(mask), NEW(0));
    assert_operands(tl_attention_cached(ctx, q, k, v, keys, values, 0, NULL, NULL, made), READS(q),
                    READS(k), READS(v), READS(keys), WRITES(keys), READS(values), WRITES(values),
                    NEW(0));
    assert_operands(tl_rotary_tables(ctx, TL_F32, 1, 1, 100, &made[0], &made[1]), NEW(0), NEW(1));
    tl_tensor *cosines = made[0], *sines = made[1];
    assert_operands(tl_rotary(ctx, q, cosines, sines, TL_ROTARY_HALVES, made), READS(q),
                    READS(cosines), READS(sines), NEW(0));
}

TEST(operands, of_updates_in_place) {
    tl_tensor *p = floats(SHAPE(2)), *g = zeros_like(p), *m = zeros_like(p), *v = zeros_like(p);
    tl_tensor *step = zeros(TL_I64, SHAPE(1));
    assert_operands(tl_sgd_step(ctx, p, g, m, 0.1, OPTIONS(tl_sgd_options, .momentum = 0.9)),
                    READS(p), WRITES(p), READS(g), READS(m), WRITES(m));
    assert_operands(tl_adam_step(ctx, p, g, m, v, step, 0.1, NULL), READS(p), WRITES(p), READS(g),
                    READS(m), WRITES(m), READS(v), WRITES(v), WRITES(step));
    assert_operands(tl_clip_gradient_norm(ctx, (tl_tensor *[]){g, m}, 2, 1, NULL), WRITES(g),
                    WRITES(m));

    double value;
    assert_operands(tl_atomic_load(ctx, p, 0, &value), READS(p));
    assert_operands(tl_atomic_fetch_add(ctx, p, 0, 1, NULL), READS(p), WRITES(p));
    assert_operands(tl_atomic_accumulate(ctx, g, p), READS(g), WRITES(p));

    assert_operands(tl_random_uniform(ctx, 0, 1, p), WRITES(p));
    assert_operands(tl_random_normal(ctx, 0, 1, p), WRITES(p));
    assert_operands(tl_random_integer(ctx, 0, 2, p), WRITES(p));
    assert_operands(tl_random_bernoulli(ctx, 0.5, p), WRITES(p));
    assert_operands(tl_random_bernoulli_each(ctx, g, p), READS(g), WRITES(p));
    assert_operands(tl_random_permutation(ctx, step), WRITES(step));
    assert_operands(tl_random_categorical(ctx, g, 1, NULL, made), READS(g), NEW(0));
}

FILE_TEST(operands, of_calls_that_export_a_tensor) {
    tl_tensor *x = floats(SHAPE(2));
    tl_bundle *bundle = new_bundle();
    DLManagedTensorVersioned *managed;
    DLManagedTensor *legacy;
    assert_operands(tl_bundle_add(ctx, bundle, "x", x), READS(x));
    assert_operands(tl_npy_save(ctx, x, "x.npy", NULL), READS(x));
    assert_operands(tl_dlpack_export(ctx, x, &managed), READS(x));
    assert_operands(tl_dlpack_export_legacy(ctx, x, &legacy), READS(x));
    managed->deleter(managed);
    legacy->deleter(legacy);
}
