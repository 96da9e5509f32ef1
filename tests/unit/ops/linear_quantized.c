/* Quantised linear layers, against plain loops that follow the manual's definition. Every table
 * with FMA must give the bits of those loops, so this also shows that the tables agree with each
 * other. */
#include "core/state.h" /* first, as its parameters are named as the fixture is */

#include "kernels/quant/blocks.h"
#include "support/support.h"

#include <math.h>
#include <string.h>

typedef struct format {
    tl_quantization quantization;
    tl_block_format blocks;
    uint32_t flags;
} format;

static const format FORMATS[] = {{.quantization = TL_QUANTIZATION_INT8},
                                 {.quantization = TL_QUANTIZATION_Q8_0},
                                 {.quantization = TL_QUANTIZATION_Q4_0},
                                 {.blocks = TL_BLOCK_Q4_0},
                                 {.blocks = TL_BLOCK_Q4_1},
                                 {.blocks = TL_BLOCK_Q5_0},
                                 {.blocks = TL_BLOCK_Q5_1},
                                 {.blocks = TL_BLOCK_Q8_0},
                                 {.blocks = TL_BLOCK_Q4_K},
                                 {.blocks = TL_BLOCK_Q5_K},
                                 {.blocks = TL_BLOCK_Q6_K},
                                 {TL_QUANTIZATION_INT8, 0, TL_LINEAR_INT16_INPUTS},
                                 {0, TL_BLOCK_Q8_0, TL_LINEAR_INT16_INPUTS},
                                 {0, TL_BLOCK_Q5_1, TL_LINEAR_INT16_INPUTS},
                                 {0, TL_BLOCK_Q6_K, TL_LINEAR_INT16_INPUTS}};

typedef struct problem {
    format format;
    const tl_tensor *weight, *bias, *x, *residual;
    tl_activation activation;
} problem;

static tl_status create(tl_context *context, const problem *given, tl_linear **layer) {
    return tl_linear_create(
        context, given->weight, given->bias,
        OPTIONS(tl_linear_options, .activation = given->activation, .flags = given->format.flags,
                .quantization = given->format.quantization, .blocks = given->format.blocks),
        layer);
}

static tl_status forward(tl_context *context, const void *user, tl_tensor **result) {
    const problem *given = user;
    tl_linear *layer;
    tl_status status = create(context, given, &layer);
    if (status == TL_OK) {
        status = tl_linear_forward(context, layer, given->x, given->residual, result);
        tl_linear_destroy(layer);
    }
    return status;
}

static float through_f16(float x) {
    return (float)element(RESULT(tl_cast, tensor_of(TL_F32, SCALAR, VALUES(x)), TL_F16), 0);
}

static float largest_of(const double *x, int64_t count) {
    double largest = 0;
    for (int64_t i = 0; i < count; i++) {
        largest = fabs(x[i]) > fabs(largest) ? x[i] : largest;
    }
    return (float)largest;
}

/* The weights of one output, from input `start`. Those past the end are zeros. */
static tl_quant_group weights_at(const problem *given, const double *floats, int64_t k,
                                 int64_t output, int64_t start) {
    tl_quant_group group = {.offset = 0};
    if (given->format.blocks != 0) {
        tl_unpack_group(given->format.blocks,
                        element_address(given->weight, output * tl_tensor_shape(given->weight)[1]),
                        (size_t)start / 32, &group);
        return group;
    }
    const double *row = floats + output * k;
    const int64_t count = k - start < 32 ? k - start : 32;
    const tl_quantization kind = given->format.quantization;
    const float scale = kind == TL_QUANTIZATION_INT8   ? fabsf(largest_of(row, k)) / 127
                        : kind == TL_QUANTIZATION_Q8_0 ? fabsf(largest_of(row + start, count)) / 127
                                                       : largest_of(row + start, count) / -8;
    for (int64_t i = 0; scale != 0 && i < count; i++) {
        float weight = (float)row[start + i];
        group.values[i] = (int8_t)(kind == TL_QUANTIZATION_INT8 ? roundf(weight / scale)
                                   : kind == TL_QUANTIZATION_Q8_0
                                       ? roundf(weight * (1 / scale))
                                       : fminf(15, truncf(weight * (1 / scale) + 8.5F)) - 8);
    }
    group.scales[0] = group.scales[1] = kind == TL_QUANTIZATION_INT8 ? scale : through_f16(scale);
    return group;
}

/* `groups` are those of one output. */
static float dot(format kind, const tl_quant_group *groups, const double *x, int64_t k) {
    const bool per_output = kind.quantization == TL_QUANTIZATION_INT8;
    const bool has_offset = kind.blocks != 0 && tl_block_info_of(kind.blocks)->has_offset;
    const int64_t length = per_output ? 256 : 32, part = kind.blocks == TL_BLOCK_Q6_K ? 16 : length;
    const float limit = kind.flags != 0 ? 32512 : 127;
    float total = 0;
    for (int64_t start = 0; start < k; start += length) {
        const int64_t end = k - start < length ? k : start + length;
        const float largest = fabsf(largest_of(x + start, end - start)), scale = largest / limit;
        const int power = largest != 0 ? -ilogbf(largest) : 0; /* so that nothing overflows */
        int64_t inputs = 0;
        for (int64_t first = start; first < end; first += part) {
            int64_t sum = 0;
            for (int64_t i = first; scale != 0 && i < first + part && i < end; i++) {
                int64_t input =
                    (int64_t)rintf(ldexpf((float)x[i], power) * (limit / ldexpf(largest, power)));
                sum += input * groups[i / 32].values[i % 32];
                inputs += input;
            }
            total = fmaf((float)sum,
                         per_output ? scale : groups[first / 32].scales[first % 32 / 16] * scale,
                         total);
        }
        total = has_offset ? fmaf(groups[start / 32].offset, scale * (float)inputs, total) : total;
    }
    return per_output && k != 0 ? total * groups[0].scales[0] : total;
}

static tl_tensor *reference(const problem *given) {
    const int64_t m = tl_tensor_shape(given->x)[0], k = tl_tensor_shape(given->x)[1];
    const int64_t n = tl_tensor_shape(given->weight)[0];
    const double *x = values_of(given->x), *floats = values_of(given->weight);
    tl_quant_group *groups = guarded_memory((size_t)(k + 31) / 32 * sizeof *groups);
    tl_tensor *y = zeros(TL_F32, SHAPE(m, n));
    for (int64_t output = 0; output < n; output++) {
        for (int64_t start = 0; start < k; start += 32) {
            groups[start / 32] = weights_at(given, floats, k, output, start);
        }
        for (int64_t row = 0; row < m; row++) {
            float sum = dot(given->format, groups, x + row * k, k);
            sum += given->bias != NULL ? (float)element(given->bias, output) : 0;
            sum += given->residual != NULL ? (float)element(given->residual, row * n + output) : 0;
            set_element(y, row * n + output,
                        given->activation == TL_ACTIVATION_RELU ? fmaxf(sum, 0) : sum);
        }
    }
    return y;
}

/* On each table, with the CPU's dot product instruction and without it. The portable table has no
 * FMA, and may differ by `portable_error`. */
static void assert_on_each_kernel(const problem *given, const tl_tensor *expected,
                                  double portable_error) {
    for (tl_isa isa = TL_ISA_PORTABLE; isa != TL_ISA_BEST; isa = next_isa(isa)) {
        tl_runtime *capped;
        tl_context *context;
        assert_ok(tl_runtime_create(OPTIONS(tl_runtime_options, .max_isa = isa,
                                            .allocate = allocate_guarded,
                                            .deallocate = deallocate_guarded),
                                    NULL, &capped));
        assert_ok(tl_context_create(
            capped, OPTIONS(tl_context_options, .threads = 1, .flags = TL_CONTEXT_NO_CACHE), NULL,
            &context));
        for (bool last = false; !last; capped->features = 0) {
            tl_tensor *y = NULL;
            last = capped->features == 0;
            assert_ok(forward(context, given, &y));
            assert_close(y, expected, 0, isa == TL_ISA_PORTABLE ? portable_error : 0);
            tl_tensor_destroy(y);
        }
        tl_context_destroy(context);
        destroy_unleaked(capped);
    }
}

/* Any bytes are a block, but those whose scales are huge or not finite are drawn again. */
static tl_tensor *random_blocks(tl_block_format blocks, int64_t n, int64_t k, uint64_t *state) {
    const tl_block_info *info = tl_block_info_of(blocks);
    tl_tensor *weight = zeros(TL_U8, SHAPE(n, k / (int64_t)info->elements * (int64_t)info->bytes));
    for (int64_t start = 0; start < tl_tensor_count(weight);) {
        uint8_t *block = element_address(weight, start);
        for (size_t i = 0; i < info->bytes; i++) {
            block[i] = (uint8_t)pick(state, 256);
        }
        bool is_tame = true;
        for (size_t index = 0; is_tame && index < info->elements / 32; index++) {
            tl_quant_group group;
            tl_unpack_group(blocks, block, index, &group);
            float scales = fabsf(group.scales[0]) + fabsf(group.scales[1]);
            is_tame = scales * (float)(1 << info->bits) < 4 && fabsf(group.offset) < 1;
        }
        start += is_tame ? (int64_t)info->bytes : 0;
    }
    return weight;
}

/* `k` is rounded up to whole blocks. */
static problem random_problem(format kind, int64_t m, int64_t n, int64_t k, uint64_t *state) {
    problem made = {.format = kind};
    if (kind.blocks != 0) {
        int64_t elements = (int64_t)tl_block_info_of(kind.blocks)->elements;
        k = (k + elements - 1) / elements * elements;
        made.weight = random_blocks(kind.blocks, n, k, state);
    } else {
        static const tl_dtype dtypes[] = {TL_F32, TL_F16, TL_BF16};
        made.weight = random_tensor(dtypes[pick(state, 3)], SHAPE(n, k), *state);
        made.weight = pick(state, 2) ? made.weight : scrambled(made.weight, *state);
    }
    made.x = random_tensor(TL_F32, SHAPE(m, k), pick(state, 1000));
    return made;
}

TEST(linear_quantized, every_format_and_kernel_gives_the_bits_of_the_definition) {
    /* Rows that are streamed, in tiles, and in tiles on an expanded B. */
    static const int64_t shapes[][3] = {{1, 163, 45}, {3, 150, 290}, {11, 33, 300},
                                        {50, 9, 64},  {21, 43, 530}, {9, 3, 0}};
    uint64_t state = 1;
    for (size_t i = 0; i < COUNT_OF(FORMATS) * COUNT_OF(shapes); i++) {
        const int64_t *shape = shapes[i % COUNT_OF(shapes)];
        problem given =
            random_problem(FORMATS[i / COUNT_OF(shapes)], shape[0], shape[1], shape[2], &state);
        given.bias = pick(&state, 2) ? random_tensor(TL_F32, SHAPE(shape[1]), i) : NULL;
        given.residual =
            pick(&state, 2) ? random_tensor(TL_F32, SHAPE(shape[0], shape[1]), i) : NULL;
        given.activation = pick(&state, 3) ? TL_ACTIVATION_NONE : TL_ACTIVATION_RELU;
        assert_on_each_kernel(&given, reference(&given), 2e-5);
        drop_kept();
    }
}

TEST(linear_quantized, the_bits_do_not_depend_on_threads_or_strides) {
    uint64_t state = 2;
    for (size_t i = 0; i < 3; i++) {
        problem given = random_problem(FORMATS[i], i == 0 ? 301 : 3, 70, 40, &state);
        given.x = scrambled(given.x, i);
        assert_everywhere(forward, &given, reference(&given), 0, 2e-5);
    }
    problem given = random_problem((format){.blocks = TL_BLOCK_Q4_1}, 5, 40, 64, &state);
    const tl_tensor *expected = reference(&given);
    given.weight = scrambled(given.weight, 1);
    assert_everywhere(forward, &given, expected, 0, 2e-5);
}

/* Every scale is 1, so the result is the integer sum itself. Multiplying unsigned by signed bytes
 * in pairs, as x86 can, would saturate on these. */
TEST(linear_quantized, sums_of_the_largest_values_are_exact_on_every_table) {
    enum { M = 25, FEW = 11, N = 4, K = 1024 };
    static const double signs[][2] = {{1, 1}, {-1, -1}, {1, -1}, {-1, 1}};
    for (size_t i = 0; i < 4; i++) {
        const double largest = i == 2 ? 8 : i == 3 ? 128 : 127;
        tl_tensor *x = zeros(TL_F32, SHAPE(M, K)), *floats = zeros(TL_F32, SHAPE(N, K));
        tl_tensor *blocks = zeros(TL_U8, SHAPE(N, K / 32 * 34));
        for (int64_t at = 0; at < M * K; at++) {
            set_element(x, at, 127 * signs[at / K % 4][at % 2]);
        }
        for (int64_t at = 0; at < N * K; at++) {
            /* Four bits and eight reach one further below zero than above. */
            double weight = largest * signs[at / K][at % 2];
            weight = i >= 2 && weight > 0 ? weight - 1 : weight;
            set_element(floats, at, i == 2 && at % 32 == 31 ? -8 : weight);
            set_element(blocks, at / 32 * 34 + 1, 0x3C); /* an f16 of 1 */
            set_element(blocks, at / 32 * 34 + 2 + at % 32, (uint8_t)(int)weight);
        }
        tl_tensor *expected = zeros(TL_F32, SHAPE(M, N));
        for (int64_t at = 0; at < M * N; at++) {
            double sum = 0;
            for (int64_t term = 0; term < K; term++) {
                sum += element(x, at / N * K + term) * element(floats, at % N * K + term);
            }
            set_element(expected, at, sum);
        }
        problem given = {i < 3 ? FORMATS[i] : (format){.blocks = TL_BLOCK_Q8_0},
                         i < 3 ? floats : blocks, .x = x};
        assert_on_each_kernel(&given, expected, 0);
        given.x = RESULT(tl_tensor_slice, x, 0, 0, FEW, 1);
        assert_on_each_kernel(&given, RESULT(tl_tensor_slice, expected, 0, 0, FEW, 1), 0);
    }
}

TEST(linear_quantized, a_row_is_untouched_by_outliers_and_nan_in_the_rest_of_its_batch) {
    enum { M = 21, N = 20, K = 288, LARGE = 1, TINY = 2, NOT_A_NUMBER = 4, INFINITE = 6 };
    uint64_t state = 3;
    for (size_t i = 0; i < 3; i++) {
        problem given = random_problem(FORMATS[i], M, N, K, &state);
        tl_tensor *x = random_tensor(TL_F32, SHAPE(M, K), i);
        set_element(x, LARGE * K + 7, 1e30);
        for (int64_t at = 0; at < K; at++) {
            set_element(x, TINY * K + at, (double)(at % 190) * 0x1p-149);
        }
        given.x = x;
        tl_tensor *expected = reference(&given);
        set_element(x, NOT_A_NUMBER * K + K - 1, NAN);
        set_element(x, INFINITE * K, -INFINITY);
        for (int64_t at = 0; at < N; at++) {
            set_element(expected, NOT_A_NUMBER * N + at, NAN);
            set_element(expected, INFINITE * N + at, NAN);
        }
        assert_on_each_kernel(&given, expected, 1e24);
        given.x = RESULT(tl_tensor_slice, x, 0, LARGE + 1, M, 1);
        assert_on_each_kernel(&given, RESULT(tl_tensor_slice, expected, 0, LARGE + 1, M, 1), 2e-5);
        given.x = x;

        const tl_tensor *together = RESULT(forward, &given);
        for (int64_t row = 0; row < M; row++) {
            given.x = RESULT(tl_tensor_slice, x, 0, row, row + 1, 1);
            assert_same_bits(RESULT(forward, &given),
                             RESULT(tl_tensor_slice, together, 0, row, row + 1, 1));
        }
    }
}

/* The sums reach 32,512 * 127 * 256, and those of Winograd's inner product wrap. */
TEST(linear_quantized, int16_inputs_at_their_limit_give_the_bits_of_the_definition) {
    enum { M = 21, N = 4, K = 512 };
    tl_tensor *x = zeros(TL_F32, SHAPE(M, K)), *weight = zeros(TL_F32, SHAPE(N, K));
    for (int64_t at = 0; at < M * K; at++) {
        set_element(x, at, at / K >> at % 4 & 1 ? -1 : 1);
    }
    for (int64_t at = 0; at < N * K; at++) {
        set_element(weight, at, at / K >> at % 2 & 1 ? -1 : 1);
    }
    for (tl_quantization kind = TL_QUANTIZATION_INT8; kind <= TL_QUANTIZATION_Q8_0; kind++) {
        problem given = {{kind, 0, TL_LINEAR_INT16_INPUTS}, weight, .x = x};
        assert_on_each_kernel(&given, reference(&given), 1e-3);
    }
}

TEST(linear_quantized, int16_inputs_keep_the_neighbours_of_an_outlier) {
    tl_tensor *x = tensor_of(TL_F32, SHAPE(1, 2), VALUES(1000, 1));
    problem given = {FORMATS[0], tensor_of(TL_F32, SHAPE(1, 2), VALUES(0, 1)), .x = x};
    cr_assert_eq(element(RESULT(forward, &given), 0), 0);
    given.format.flags = TL_LINEAR_INT16_INPUTS;
    cr_assert_float_eq(element(RESULT(forward, &given), 0), 1, 1000 / 32512. / 2);
    for (size_t i = 0; i < 2; i++) {
        tl_linear *layer;
        given.format.quantization = i == 0 ? TL_QUANTIZATION_NONE : TL_QUANTIZATION_Q4_0;
        assert_status(create(ctx, &given, &layer), TL_ERR_ARGUMENT, "of more than 4 bits");
    }
}

/* Rows of floats, padded and rotated by the textbook butterflies. */
static tl_tensor *rotated(const tl_tensor *x) {
    const int64_t rows = tl_tensor_shape(x)[0], k = tl_tensor_shape(x)[1];
    const int64_t padded = (k + 31) / 32 * 32;
    tl_tensor *result = zeros(TL_F32, SHAPE(rows, padded));
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t start = 0, size = 256; start < padded; start += size) {
            while (size > padded - start) {
                size /= 2;
            }
            float *block = element_address(result, row * padded + start);
            for (int64_t i = 0; i < size && start + i < k; i++) {
                block[i] = (float)element(x, row * k + start + i) * (float)(1 / sqrt((double)size));
            }
            for (int64_t half = 1; half < size; half *= 2) {
                for (int64_t i = 0; i < size; i += (i + 1) & half ? half + 1 : 1) {
                    const float first = block[i], second = block[i + half];
                    block[i] = first + second;
                    block[i + half] = first - second;
                }
            }
        }
    }
    return result;
}

static const format ROTATED = {.quantization = TL_QUANTIZATION_INT8_ROTATED};

TEST(linear_quantized, rotated_int8_gives_the_bits_of_int8_on_rotated_operands) {
    static const int64_t shapes[][3] = {{1, 35, 5}, {3, 20, 470}, {9, 17, 256}, {21, 18, 672}};
    uint64_t state = 5;
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        problem given = random_problem(ROTATED, shapes[i][0], shapes[i][1], shapes[i][2], &state);
        given.format.flags = i == 2 ? TL_LINEAR_INT16_INPUTS : 0;
        const problem plain = {{TL_QUANTIZATION_INT8, 0, given.format.flags},
                               rotated(given.weight),
                               .x = rotated(given.x)};
        assert_on_each_kernel(&given, reference(&plain), 2e-5);
    }
}

TEST(linear_quantized, rotating_keeps_the_product_and_spreads_an_outlier) {
    enum { N = 16, K = 470 };
    tl_tensor *x = random_tensor(TL_F32, SHAPE(1, K), 1),
              *weight = random_tensor(TL_F32, SHAPE(N, K), 2);
    problem exact = {.weight = weight, .x = x}, given = {ROTATED, weight, .x = x};
    assert_close(RESULT(forward, &given), RESULT(forward, &exact), 0, 0.25);

    /* Beside an outlier of 1000, plain int8 rounds the other inputs to zero. Rotated, they are
     * rounded to steps of a half, and the weights' error of about 0.004 meets the outlier. */
    set_element(x, 0, 1000);
    for (int64_t at = 1; at < 256; at++) {
        set_element(x, at, element(weight, at) < 0 ? -3 : 3);
    }
    const double expected = element(RESULT(forward, &exact), 0);
    cr_assert_float_eq(element(RESULT(forward, &given), 0), expected, 20);
    given.format = FORMATS[0];
    cr_assert_gt(fabs(element(RESULT(forward, &given), 0) - expected), 200);
}

TEST(linear_quantized, an_embedding_in_a_rotated_layer_is_rotated_back) {
    const problem given = {ROTATED, .weight = random_tensor(TL_F32, SHAPE(3, 470), 1)};
    tl_linear *layer;
    assert_ok(create(ctx, &given, &layer));
    assert_close(
        RESULT(tl_linear_embedding, layer, tensor_of(TL_I64, SHAPE(3), VALUES(0, 1, 2)), TL_F32),
        given.weight, 0, 0.025);
    tl_linear_destroy(layer);
}

TEST(linear_quantized, an_outlier_costs_precision_only_in_its_own_group) {
    enum { N = 16, K = 512 };
    for (size_t i = 0; i < 2; i++) {
        tl_tensor *x = random_tensor(TL_F32, SHAPE(1, K), 1),
                  *weight = random_tensor(TL_F32, SHAPE(N, K), 2);
        set_element(x, 0, 1e6);
        assert_ok(tl_fill(ctx, 0, RESULT(tl_tensor_slice, weight, 1, 0, K / 2, 1)));
        problem exact = {.weight = weight, .x = x}, quantized = {FORMATS[i], weight, .x = x};
        assert_close(RESULT(forward, &quantized), RESULT(forward, &exact), 0, 0.15);
    }
}

TEST(linear_quantized, a_reopened_layer_holds_the_blocks_without_loss) {
    enum { N = 37, K = 256 };
    uint64_t state = 4;
    for (size_t i = 0; i < COUNT_OF(FORMATS); i++) {
        const problem given = random_problem(FORMATS[i], 2, N, K, &state);
        tl_linear *layer, *reopened;
        assert_ok(create(ctx, &given, &layer));
        assert_ok(tl_linear_from_packed(ctx, RESULT(tl_linear_packed, layer), &reopened));
        tl_linear_destroy(layer);
        assert_same_bits(RESULT(tl_linear_forward, reopened, given.x, NULL),
                         RESULT(forward, &given));

        const double *floats = values_of(given.weight);
        tl_tensor *indices = tensor_of(TL_I64, SHAPE(3), VALUES(0, 20, N - 1)),
                  *expected = zeros(TL_F32, SHAPE(3, K));
        for (int64_t at = 0; at < 3 * K; at += 32) {
            tl_quant_group group =
                weights_at(&given, floats, K, (int64_t)element(indices, at / K), at % K);
            for (int64_t j = 0; j < 32; j++) {
                set_element(expected, at + j,
                            group.scales[j / 16] * (float)group.values[j] + group.offset);
            }
        }
        assert_close(RESULT(tl_linear_embedding, reopened, indices, TL_F32), expected, 0, 0);
        tl_linear_destroy(reopened);
        drop_kept();
    }
}

TEST(linear_quantized, the_weights_take_the_bits_that_the_manual_gives) {
    enum { N = 64, K = 1024 };
    static const double bits[] = {8, 8.5, 4.5, 4.5, 6, 8.5, 10, 8.5, 6, 10, 10, 8, 8.5, 10, 10};
    for (size_t i = 0; i < COUNT_OF(FORMATS); i++) {
        const tl_block_info *info = tl_block_info_of(FORMATS[i].blocks);
        const problem given = {
            FORMATS[i],
            .weight = info != NULL
                          ? zeros(TL_U8, SHAPE(N, (int64_t)(K / info->elements * info->bytes)))
                          : zeros(TL_BF16, SHAPE(N, K))};
        tl_linear *layer;
        assert_ok(create(ctx, &given, &layer));
        double excess =
            (double)tl_tensor_count(RESULT(tl_linear_packed, layer)) - bits[i] / 8 * N * K;
        tl_linear_destroy(layer);
        cr_assert(excess >= 0 && excess <= 256 + 8 * N, "format %zu has %g bytes more", i, excess);
    }
}

static void assert_refused(format kind, const tl_tensor *weight, tl_status status,
                           const char *text) {
    tl_linear *layer;
    assert_status(create(ctx, &(problem){kind, .weight = weight}, &layer), status, text);
    cr_assert_null(layer);
}

TEST(linear_quantized, refuses_what_it_cannot_hold) {
    tl_tensor *floats = zeros(TL_F32, SHAPE(3, 2000)), *bytes = zeros(TL_U8, SHAPE(3, 34));
    assert_refused((format){.quantization = 5}, floats, TL_ERR_ARGUMENT, "unknown quantization: 5");
    assert_refused((format){.blocks = 5}, bytes, TL_ERR_ARGUMENT, "unknown block format: 5");
    assert_refused((format){TL_QUANTIZATION_Q4_0, TL_BLOCK_Q8_0, 0}, bytes, TL_ERR_ARGUMENT,
                   "already in Q8_0");
    assert_refused((format){.blocks = TL_BLOCK_Q4_0}, bytes, TL_ERR_SHAPE, "multiple of 18 bytes");
    assert_refused((format){.blocks = TL_BLOCK_Q8_0}, floats, TL_ERR_DTYPE, "weight");
    assert_refused((format){0}, bytes, TL_ERR_DTYPE, "weight");
    assert_refused(FORMATS[0], zeros(TL_F64, SHAPE(3, 32)), TL_ERR_DTYPE, "weight");
    const double unfit[] = {NAN, 1e7, -6e5};
    for (size_t i = 0; i < 3; i++) {
        set_element(floats, 2 * 2000 + 1999, unfit[i]);
        assert_refused(FORMATS[i], floats, TL_ERR_ARGUMENT, "row 2 of weight cannot be quantised");
    }
    set_element(floats, 2 * 2000 + 1999, 0x1p123);
    assert_refused(ROTATED, floats, TL_ERR_ARGUMENT, "row 2 of weight cannot be quantised");
}
