/* No operation makes a widened copy of a whole f16, bf16, i8, u8 or i16 operand or result. Each
 * runs at two sizes in a runtime of its own, whose peak then shows its temporaries. */
#include "support/support.h"

/* Operands have `rows * WIDTH` elements, so a widened copy would grow by 768 KiB. A GEMM cuts its
 * axes into equal blocks, whose size varies a little with the count of rows. */
enum { WIDTH = 256, FEW_ROWS = 768, MANY_ROWS = 2 * FEW_ROWS };
enum { MAX_TEMPORARIES = 1280 << 10, MAX_GROWTH = 128 << 10 };

enum { HALVES = 1, INTEGERS = 2, NARROW = HALVES | INTEGERS };

/* The operands are views of the fixture's memory, which the measured runtime does not count. */
typedef struct operands {
    tl_dtype dtype;
    int64_t rows;
    bool permuted;
    tl_tensor *x, *other;    /* `[rows, WIDTH]` */
    tl_tensor *images;       /* `[1, 8, rows / 4, 128]` */
    tl_tensor *square, *row; /* `[WIDTH, WIDTH]` and `[WIDTH]` */
    tl_tensor *indices;      /* i16, u8 or i8, in the shape of `x` */
} operands;

/* Zeros, which cost nothing until they are written. If permuted, axis 1 is innermost in an image,
 * and outermost in a matrix. */
static tl_tensor *shaped(const operands *in, tl_dtype dtype, const int64_t *shape, size_t rank) {
    if (!in->permuted || rank < 2) {
        return zeros(dtype, shape, rank);
    }
    if (rank == 4) {
        tl_tensor *stored = zeros(dtype, SHAPE(shape[0], shape[2], shape[3], shape[1]));
        return RESULT(tl_tensor_permute, stored, AXES(0, 3, 1, 2));
    }
    int64_t swapped[TL_MAX_RANK] = {shape[1], shape[0], rank > 2 ? shape[2] : 0};
    return RESULT(tl_tensor_transpose, zeros(dtype, swapped, rank), 0, 1);
}

#define OF_SHAPE(...) shaped(in, in->dtype, SHAPE(__VA_ARGS__))
#define TURNED(matrix) RESULT(tl_tensor_transpose, matrix, 0, 1)
#define SHORT_ROWS OF_SHAPE(in->rows *WIDTH / 2, 2)

/* Sums of these overflow f32, so they take the slow paths. f16 has no such values. */
static tl_tensor *huge(tl_tensor *x) {
    assert_ok(tl_fill(ctx, tl_tensor_dtype(x) == TL_BF16 ? 0x1p126 : 1, x));
    set_element(x, 0, 0);
    return x;
}

static tl_tensor *same_in_each_column(const operands *in) {
    tl_tensor *column = RESULT(tl_tensor_slice, in->indices, 1, 0, 1, 1);
    return RESULT(tl_tensor_broadcast, column, SHAPE(in->rows, WIDTH));
}

static tl_status every_op(tl_context *c, const operands *in, uint32_t last,
                          tl_status (*run)(tl_context *, const operands *, uint32_t,
                                           tl_tensor **)) {
    for (uint32_t op = 1; op <= last; op++) {
        tl_tensor *y = NULL;
        tl_status status = run(c, in, op, &y);
        tl_tensor_destroy(y);
        cr_assert(status == TL_OK || status == TL_ERR_DTYPE);
    }
    return TL_OK;
}

static tl_status reduce_rows(tl_context *c, const operands *in, uint32_t op, tl_tensor **y) {
    return tl_reduce(c, op, in->x, AXES(1), false, y);
}

static tl_status reduce_columns(tl_context *c, const operands *in, uint32_t op, tl_tensor **y) {
    return tl_reduce(c, op, in->x, AXES(0), false, y);
}

static tl_status reduce_all(tl_context *c, const operands *in, uint32_t op, tl_tensor **y) {
    return tl_reduce_all(c, op, in->x, y);
}

/* A new layer's result is its packed weights. */
static tl_status create_linear(tl_context *c, const operands *in, tl_tensor **y) {
    tl_linear *layer;
    assert_ok(tl_linear_create(c, in->x, NULL, NULL, &layer));
    tl_status status = tl_linear_packed(c, layer, y);
    tl_linear_destroy(layer);
    return status;
}

static tl_status create_rnn(tl_context *c, const operands *in, tl_tensor **y) {
    const tl_tensor *weights[] = {in->x, OF_SHAPE(in->rows, in->rows / 4), NULL, NULL};
    tl_rnn *layer;
    assert_ok(tl_rnn_create(c, TL_CELL_LSTM, weights, COUNT_OF(weights), NULL, &layer));
    tl_status status = tl_rnn_packed(c, layer, y);
    tl_rnn_destroy(layer);
    return status;
}

/* With `indices`, this looks them up in the layer instead. */
static tl_status run_linear(tl_context *c, const operands *in, const tl_tensor *indices,
                            tl_tensor **y) {
    tl_linear *layer;
    assert_ok(
        tl_linear_create(ctx, indices != NULL ? OF_SHAPE(32, 2) : in->square, NULL, NULL, &layer));
    tl_status status = indices != NULL ? tl_linear_embedding(c, layer, indices, in->dtype, y)
                                       : tl_linear_forward(c, layer, in->x, in->other, y);
    tl_linear_destroy(layer);
    return status;
}

/* Two heads of this many tokens. LONG has as many elements as `x`. */
#define HEADS(tokens) OF_SHAPE(1, 2, tokens, 64)
#define LONG HEADS(2 * in->rows)
#define ROPE_TABLE OF_SHAPE(2 * in->rows, 32)

static tl_status attend_in_batch(tl_context *c, const operands *in, tl_tensor **y) {
    tl_tensor *positions = tensor_of(TL_I16, SHAPE(1), VALUES((double)in->rows * 2 - 1));
    return tl_attention_cached_batch(c, HEADS(1), HEADS(1), HEADS(1), LONG, LONG, positions, NULL,
                                     NULL, NULL, y);
}

static tl_status rope_tables(tl_context *c, const operands *in, tl_tensor **y) {
    return tl_rotary_tables(c, in->dtype, in->rows, WIDTH, 1e4, y, &(tl_tensor *){in->x});
}

/* For a function that takes no destination. */
#define ONLY_NEW(call) (*y == NULL ? (call) : TL_OK)
#define POOLING OPTIONS(tl_pooling_options, .stride = {1, 1}, .padding = {1, 1})
#define PAIR (const tl_tensor *[]){in->x, in->other}, 2

/* A name, the dtypes, and a call on the context `c` with the operands `in` and the result `y`. */
#define EACH_CASE(CASE)                                                                            \
    CASE(matmul, NARROW, tl_matmul(c, in->x, RESULT(tl_tensor_slice, in->square, 1, 0, 32, 1), y)) \
    CASE(matmul_outer, NARROW, tl_matmul(c, OF_SHAPE(in->rows, 8), OF_SHAPE(8, WIDTH), y))         \
    CASE(matmul_long_sums, NARROW, tl_matmul(c, OF_SHAPE(8, in->rows), in->x, y))                  \
    CASE(matmul_row, NARROW, tl_matmul(c, in->row, TURNED(in->x), y))                              \
    CASE(matmul_column, NARROW, tl_matmul(c, in->x, in->row, y))                                   \
    CASE(matmul_batch, NARROW,                                                                     \
         tl_matmul(c, OF_SHAPE(in->rows, 16, 16), OF_SHAPE(in->rows, 16, 16), y))                  \
    CASE(gemm, HALVES, tl_gemm(c, 2, OF_SHAPE(in->rows, 8), OF_SHAPE(8, WIDTH), 3, in->x, y))      \
    CASE(unary, NARROW, tl_unary(c, TL_UNARY_ABS, in->x, y))                                       \
    CASE(binary, NARROW, tl_binary(c, TL_BINARY_MULTIPLY, in->x, in->other, y))                    \
    CASE(comparison, NARROW, tl_binary(c, TL_BINARY_LESS, in->x, in->row, y))                      \
    CASE(power, NARROW, tl_binary(c, TL_BINARY_POWER, in->x, in->other, y))                        \
    CASE(where, NARROW,                                                                            \
         tl_where(c, shaped(in, TL_BOOL, SHAPE(in->rows, WIDTH)), in->x, in->other, y))            \
    CASE(clamp, NARROW, tl_clamp(c, in->x, in->other, in->row, y))                                 \
    CASE(leaky_relu, HALVES, tl_leaky_relu(c, in->x, 0.5, y))                                      \
    CASE(allclose, NARROW,                                                                         \
         tl_allclose(c, in->x, in->other, 0, 0, false,                                             \
                     &(tl_closeness){.size = sizeof(tl_closeness)}))                               \
    CASE(reduce_rows, NARROW, every_op(c, in, TL_REDUCE_LOG_SUM_EXP, reduce_rows))                 \
    CASE(reduce_columns, NARROW, every_op(c, in, TL_REDUCE_LOG_SUM_EXP, reduce_columns))           \
    CASE(reduce_all, NARROW, every_op(c, in, TL_REDUCE_LOG_SUM_EXP, reduce_all))                   \
    CASE(mean_overflowing, HALVES, tl_reduce(c, TL_REDUCE_MEAN, huge(in->x), AXES(0), false, y))   \
    CASE(variance, HALVES, tl_variance(c, in->x, AXES(0), false, 1, y))                            \
    CASE(cumulative_sum, NARROW, tl_cumulative_sum(c, in->x, 1, y))                                \
    CASE(sort, NARROW, tl_sort(c, in->x, 1, false, y, NULL))                                       \
    CASE(top_k, NARROW, tl_top_k(c, in->x, 2, 1, true, NULL, y))                                   \
    CASE(softmax, HALVES, tl_softmax(c, in->x, 1, y))                                              \
    CASE(log_softmax, HALVES, tl_log_softmax(c, in->x, 1, y))                                      \
    CASE(l2_normalize, HALVES, tl_l2_normalize(c, in->x, 1, 1, y))                                 \
    CASE(layer_norm, HALVES, tl_layer_norm(c, in->x, in->row, in->row, 1, 1, y))                   \
    CASE(rms_norm, HALVES, tl_rms_norm(c, in->x, in->row, 1, 1, y))                                \
    CASE(batch_norm, HALVES, tl_batch_norm(c, in->x, in->row, in->row, in->row, in->row, 1, y))    \
    CASE(group_norm, HALVES, tl_group_norm(c, in->images, NULL, NULL, 2, 1, y))                    \
    CASE(group_norm_overflowing, HALVES,                                                           \
         tl_group_norm(c, huge(OF_SHAPE(in->rows / 64, 64, 16, 16)), NULL, NULL, 2, 1, y))         \
    CASE(max_pool, HALVES, tl_max_pool(c, in->images, SHAPE(3, 3), POOLING, y))                    \
    CASE(average_pool, HALVES, tl_average_pool(c, in->images, SHAPE(2, 2), NULL, y))               \
    CASE(adaptive_average_pool, HALVES, tl_adaptive_average_pool(c, in->images, SHAPE(1, 1), y))   \
    CASE(nearest, NARROW,                                                                          \
         tl_resize(c, TL_RESIZE_NEAREST, OF_SHAPE(1, 2, 8, 8), in->rows, 128, NULL, y))            \
    CASE(bilinear, HALVES,                                                                         \
         tl_resize(c, TL_RESIZE_BILINEAR, in->images, in->rows / 8, 256, NULL, y))                 \
    CASE(antialias, HALVES,                                                                        \
         tl_resize(c, TL_RESIZE_BILINEAR, in->images, 1, 1,                                        \
                   OPTIONS(tl_resize_options, .flags = TL_RESIZE_ANTIALIAS), y))                   \
    CASE(index_select, NARROW,                                                                     \
         tl_index_select(c, in->row, 0,                                                            \
                         shaped(in, tl_tensor_dtype(in->indices), SHAPE(in->rows *WIDTH)), y))     \
    CASE(embedding, NARROW, tl_embedding(c, OF_SHAPE(4, 2), in->indices, y))                       \
    CASE(gather, NARROW, tl_gather(c, in->x, 1, in->indices, y))                                   \
    CASE(scatter_add, NARROW, tl_scatter_add(c, in->x, 1, in->indices, in->other, y))              \
    CASE(scatter_add_rows, NARROW,                                                                 \
         tl_scatter_add(c, in->square, 0, same_in_each_column(in), in->other, y))                  \
    CASE(scatter_add_in_place, NARROW,                                                             \
         tl_scatter_add(c, in->x, 1, in->indices, in->other, &(tl_tensor *){in->x}))               \
    CASE(scatter_add_f32, INTEGERS,                                                                \
         tl_scatter_add(c, shaped(in, TL_F32, SHAPE(1, WIDTH)), 0, in->indices,                    \
                        shaped(in, TL_F32, SHAPE(in->rows, WIDTH)), y))                            \
    CASE(masked_fill, NARROW,                                                                      \
         tl_masked_fill(c, in->x, shaped(in, TL_BOOL, SHAPE(in->rows, WIDTH)), in->row, y))        \
    CASE(masked_select, NARROW,                                                                    \
         tl_masked_select(c, in->x, huge(shaped(in, TL_BOOL, SHAPE(in->rows, WIDTH))), y))         \
    CASE(nonzero, NARROW, tl_nonzero(c, in->x, y))                                                 \
    CASE(searchsorted, NARROW, tl_searchsorted(c, in->x, in->other, false, y))                     \
    CASE(one_hot, NARROW, ONLY_NEW(tl_one_hot(c, in->indices, 2, in->dtype, y)))                   \
    CASE(bincount, INTEGERS,                                                                       \
         tl_bincount(c, OF_SHAPE(in->rows *WIDTH), OF_SHAPE(in->rows *WIDTH), 0, y))               \
    CASE(repeat_interleave, NARROW,                                                                \
         tl_repeat_interleave(c, in->x, tensor_of(TL_I8, SCALAR, VALUES(2)), 0, y))                \
    CASE(scatter, NARROW, tl_scatter(c, in->x, 1, in->indices, in->other, y))                      \
    CASE(scatter_mean, NARROW,                                                                     \
         tl_scatter_reduce(c, TL_REDUCE_MEAN, in->x, 1, in->indices, in->other, false, y))         \
    CASE(index_copy, NARROW,                                                                       \
         tl_index_copy(c, in->x, 0, zeros(TL_I16, SHAPE(in->rows)), in->other, y))                 \
    CASE(index_add, NARROW,                                                                        \
         tl_index_add(c, in->square, 0, zeros(TL_I16, SHAPE(in->rows)), in->other, y))             \
    CASE(index_put, NARROW,                                                                        \
         tl_index_put(c, in->square, (const tl_tensor *[]){zeros(TL_I16, SHAPE(in->rows))}, 1,     \
                      in->other, true, y))                                                         \
    CASE(fill, NARROW, tl_fill(c, 1, in->x))                                                       \
    CASE(copy, NARROW, tl_copy(c, in->indices, in->x))                                             \
    CASE(cast, NARROW, tl_cast(c, in->x, TL_BF16, y))                                              \
    CASE(contiguous, NARROW, ONLY_NEW(tl_contiguous(c, in->x, y)))                                 \
    CASE(channels_last, NARROW, ONLY_NEW(tl_channels_last(c, in->images, y)))                      \
    CASE(full, NARROW, ONLY_NEW(tl_tensor_full(c, in->dtype, SHAPE(in->rows, WIDTH), 1, y)))       \
    CASE(arange, HALVES,                                                                           \
         ONLY_NEW(tl_tensor_arange(c, in->dtype, 0, (double)in->rows, 1.0 / WIDTH, y)))            \
    CASE(identity, NARROW, ONLY_NEW(tl_tensor_identity(c, in->dtype, in->rows, WIDTH, y)))         \
    CASE(linear_create, HALVES, ONLY_NEW(create_linear(c, in, y)))                                 \
    CASE(linear_apply, HALVES, tl_linear_apply(c, in->x, in->square, NULL, NULL, y))               \
    CASE(linear_forward, HALVES, run_linear(c, in, NULL, y))                                       \
    CASE(linear_embedding, HALVES, run_linear(c, in, in->indices, y))                              \
    CASE(rnn_create, HALVES, ONLY_NEW(create_rnn(c, in, y)))                                       \
    CASE(attention_queries, HALVES, tl_attention(c, LONG, HEADS(8), HEADS(8), NULL, NULL, y))      \
    CASE(attention_keys, HALVES,                                                                   \
         tl_attention(c, HEADS(16), LONG, LONG, OF_SHAPE(16, 2 * in->rows), NULL, y))              \
    CASE(attention_cached, HALVES,                                                                 \
         tl_attention_cached(c, HEADS(1), HEADS(1), HEADS(1), LONG, LONG, 2 * in->rows - 1, NULL,  \
                             NULL, y))                                                             \
    CASE(attention_cached_batch, HALVES, attend_in_batch(c, in, y))                                \
    CASE(rotary, HALVES, tl_rotary(c, LONG, ROPE_TABLE, ROPE_TABLE, TL_ROTARY_HALVES, y))          \
    CASE(rotary_at, HALVES,                                                                        \
         tl_rotary_at(c, LONG, ROPE_TABLE, ROPE_TABLE, zeros(TL_I16, SHAPE(2 * in->rows)),         \
                      TL_ROTARY_INTERLEAVED, y))                                                   \
    CASE(rotary_tables, HALVES, rope_tables(c, in, y))                                             \
    CASE(fft, HALVES, tl_fft(c, TL_FFT_REAL_FORWARD, in->x, AXES(1), NULL, 0, y))                  \
    CASE(concatenate, NARROW, tl_concatenate(c, PAIR, 1, y))                                       \
    CASE(stack, NARROW, tl_stack(c, PAIR, 0, y))                                                   \
    CASE(flip, NARROW, tl_flip(c, in->x, AXES(0), y))                                              \
    CASE(pad, NARROW, tl_pad(c, TL_PAD_REFLECT, in->x, SHAPE(1, 2, 3, 4), 0, y))                   \
    CASE(lower_triangle, NARROW, tl_lower_triangle(c, in->x, 0, y))                                \
    CASE(upper_triangle, NARROW, tl_upper_triangle(c, in->x, 0, y))                                \
    CASE(uniform, HALVES, tl_random_uniform(c, 0, 1, in->x))                                       \
    CASE(normal, HALVES, tl_random_normal(c, 0, 1, in->x))                                         \
    CASE(integer, NARROW, tl_random_integer(c, 0, 9, in->x))                                       \
    CASE(bernoulli, NARROW, tl_random_bernoulli(c, 0.5, in->x))                                    \
    CASE(bernoulli_each, HALVES, tl_random_bernoulli_each(c, in->other, in->x))                    \
    CASE(categorical, HALVES, tl_random_categorical(c, in->x, 0, NULL, y))                         \
    CASE(sgd, HALVES,                                                                              \
         tl_sgd_step(c, in->x, in->other, OF_SHAPE(in->rows, WIDTH), 1,                            \
                     OPTIONS(tl_sgd_options, .momentum = 0.5)))                                    \
    CASE(cross_entropy, HALVES, tl_cross_entropy(c, in->x, in->other, in->row, 0, NULL, y))        \
    CASE(mse_loss, HALVES, tl_mse_loss(c, in->x, in->other, TL_REDUCTION_MEAN, y))                 \
    CASE(binary_cross_entropy, HALVES,                                                             \
         tl_binary_cross_entropy_with_logits(c, in->x, in->other, in->row, in->row,                \
                                             TL_REDUCTION_NONE, y))                                \
    CASE(dropout, HALVES, tl_dropout(c, in->x, 0.5, y))                                            \
    CASE(adam, HALVES,                                                                             \
         tl_adam_step(c, in->x, in->other, OF_SHAPE(in->rows, WIDTH), OF_SHAPE(in->rows, WIDTH),   \
                      zeros(TL_I64, SCALAR), 1, NULL))                                             \
    CASE(clip, HALVES, tl_clip_gradient_norm(c, (tl_tensor *[]){huge(in->x)}, 1, 1, &(double){0}))

/* These keep wide values for each of very many rows, so they work in blocks. A given destination is
 * then written through a buffer of its own dtype. */
#define EACH_BLOCKED_CASE(CASE)                                                                   \
    CASE(mean_of_short_rows, HALVES, tl_reduce(c, TL_REDUCE_MEAN, SHORT_ROWS, AXES(1), false, y)) \
    CASE(log_sum_exp_of_short_rows, HALVES,                                                       \
         tl_reduce(c, TL_REDUCE_LOG_SUM_EXP, SHORT_ROWS, AXES(1), false, y))                      \
    CASE(deviation_of_short_rows, HALVES,                                                         \
         tl_standard_deviation(c, SHORT_ROWS, AXES(1), false, 1, y))                              \
    CASE(group_norm_of_small_planes, HALVES,                                                      \
         tl_group_norm(c, OF_SHAPE(in->rows, 64, 2, 2), NULL, NULL, 2, 1, y))

typedef tl_status operation_fn(tl_context *c, const operands *in, tl_tensor **y);

typedef struct usage {
    int64_t temporaries, result; /* in bytes; the result counts only if it is new */
} usage;

/* If `*y` is NULL and the call gives a result, sets it to a destination for the next call. */
static usage measure(operation_fn *run, const operands *in, tl_tensor **y) {
    tl_runtime *measured;
    tl_context *c;
    cr_assert_eq(tl_runtime_create(NULL, NULL, &measured), TL_OK);
    const tl_context_options *options =
        OPTIONS(tl_context_options, .threads = 1, .flags = TL_CONTEXT_NO_CACHE);
    cr_assert_eq(tl_context_create(measured, options, NULL, &c), TL_OK);
    const uint64_t before = live_counts(measured).bytes;
    tl_tensor *result = *y;
    cr_assert_eq(run(c, in, &result), TL_OK, "%s", tl_context_error(c));
    const tl_live_counts after = live_counts(measured);
    if (result != *y) {
        *y = shaped(in, tl_tensor_dtype(result), tl_tensor_shape(result), tl_tensor_rank(result));
        tl_tensor_destroy(result);
    }
    tl_context_destroy(c);
    destroy_unleaked(measured);
    return (usage){(int64_t)(after.peak_bytes - after.bytes), (int64_t)(after.bytes - before)};
}

enum { NEW, GIVEN };

static void measure_both(operation_fn *run, operands *in, bool buffers, int64_t bytes[2]) {
    const bool is_half = in->dtype == TL_F16 || in->dtype == TL_BF16;
    in->x = OF_SHAPE(in->rows, WIDTH);
    in->other = OF_SHAPE(in->rows, WIDTH);
    in->images = OF_SHAPE(1, 8, in->rows / 4, 128);
    in->square = OF_SHAPE(WIDTH, WIDTH);
    in->row = OF_SHAPE(WIDTH);
    in->indices = shaped(in, is_half ? TL_I16 : in->dtype, SHAPE(in->rows, WIDTH));
    tl_tensor *y = NULL;
    const usage first = measure(run, in, &y);
    bytes[NEW] = first.temporaries;
    bytes[GIVEN] = y != NULL ? measure(run, in, &y).temporaries - (buffers ? first.result : 0) : 0;
    drop_kept();
}

static void check(operation_fn *run, unsigned kinds, bool buffers) {
    static const tl_dtype dtypes[] = {TL_F16, TL_BF16, TL_I8, TL_U8, TL_I16};
    for (size_t i = 0; i < 2 * COUNT_OF(dtypes); i++) {
        if (!(kinds & (i / 2 < 2 ? HALVES : INTEGERS))) {
            continue;
        }
        int64_t few[2], many[2];
        operands in = {dtypes[i / 2], FEW_ROWS, .permuted = i % 2};
        measure_both(run, &in, buffers, few);
        in.rows = MANY_ROWS;
        measure_both(run, &in, buffers, many);
        for (int y = NEW; y <= GIVEN; y++) {
            cr_assert(many[y] <= MAX_TEMPORARIES && many[y] - few[y] <= MAX_GROWTH,
                      "%s, %s, %s result: %lld bytes, then %lld", tl_dtype_name(in.dtype),
                      in.permuted ? "permuted" : "contiguous", y == NEW ? "new" : "given",
                      (long long)few[y], (long long)many[y]);
        }
    }
}

#define DEFINE_TEST(name, kinds, buffers, call)                                      \
    static tl_status name##_call(tl_context *c, const operands *in, tl_tensor **y) { \
        (void)y;                                                                     \
        return call;                                                                 \
    }                                                                                \
    TEST(temporaries, name) {                                                        \
        check(name##_call, kinds, buffers);                                          \
    }
#define PLAIN_TEST(name, kinds, call) DEFINE_TEST(name, kinds, false, call)
#define BLOCKED_TEST(name, kinds, call) DEFINE_TEST(name, kinds, true, call)

EACH_CASE(PLAIN_TEST)
EACH_BLOCKED_CASE(BLOCKED_TEST)
