/* Linear layers on f16 and bf16: they give the bits of f32 ones, and widen nothing whole. */
#include "support/support.h"

static const tl_dtype halves[] = {TL_F16, TL_BF16};

typedef struct problem {
    const tl_tensor *weight, *bias, *x, *residual;
    tl_activation activation;
} problem;

static tl_status forward(tl_context *context, const problem *p, tl_tensor **result) {
    tl_linear *layer;
    assert_ok(tl_linear_create(context, p->weight, p->bias,
                               OPTIONS(tl_linear_options, .activation = p->activation), &layer));
    tl_status status = tl_linear_forward(context, layer, p->x, p->residual, result);
    tl_linear_destroy(layer);
    return status;
}

/* A row-major copy in f32. */
static tl_tensor *widened(const tl_tensor *x) {
    return x != NULL ? RESULT(tl_contiguous, RESULT(tl_cast, x, TL_F32)) : NULL;
}

/* `user` is a problem, and then the same one in f32, which is run on the same kernel table. */
static tl_status forward_as_f32_does(tl_context *context, const void *user, tl_tensor **result) {
    const problem *pair = user;
    tl_tensor **wide = slot();
    assert_ok(forward(context, &pair[0], result));
    assert_ok(forward(context, &pair[1], wide));
    assert_same_bits(*result, RESULT(tl_cast, *wide, tl_tensor_dtype(pair[0].x)));
    return TL_OK;
}

static void assert_as_f32(problem p) {
    const problem pair[] = {
        p, {widened(p.weight), p.bias, widened(p.x), widened(p.residual), p.activation}};
    double rounding = tl_tensor_dtype(p.x) == TL_F32 ? 0 : 0x1p-8;
    assert_everywhere(forward_as_f32_does, pair, RESULT(forward, &pair[1]), rounding, 1e-4);
    drop_kept();
}

/* With all the significant bits of `dtype` in use. */
static tl_tensor *rounded_random(tl_dtype dtype, const int64_t *shape, size_t rank, uint64_t seed) {
    return RESULT(tl_cast, random_tensor(TL_F32, shape, rank, seed), dtype);
}

TEST(linear_half, weights_give_the_bits_of_f32_around_every_tile_and_block_edge) {
    static const int64_t rows[] = {1, 2, 3, 4, 5, 6, 11, 24, 25, 50};
    static const int64_t outputs[] = {3, 8, 16, 17, 57, 139};
    static const int64_t inputs[] = {0, 1, 9, 70, 257, 385, 770};
    static const tl_activation activations[] = {TL_ACTIVATION_NONE, TL_ACTIVATION_RELU,
                                                TL_ACTIVATION_SILU};
    uint64_t seed = 1;
    for (size_t i = 0; i < COUNT_OF(rows) * COUNT_OF(outputs); i++) {
        int64_t m = rows[i % COUNT_OF(rows)], n = outputs[i / COUNT_OF(rows)];
        int64_t k = inputs[i % COUNT_OF(inputs)];
        tl_tensor *weight = rounded_random(halves[pick(&seed, 2)], SHAPE(n, k), i);
        assert_as_f32((problem){pick(&seed, 3) ? weight : scrambled(weight, i),
                                random_tensor(TL_F32, SHAPE(n), i + 1),
                                random_tensor(TL_F32, SHAPE(m, k), i + 2),
                                pick(&seed, 2) ? random_tensor(TL_F32, SHAPE(m, n), i + 3) : NULL,
                                activations[pick(&seed, COUNT_OF(activations))]});
    }
    /* An input that is too large for L2 changes the order of the loops. */
    assert_as_f32((problem){rounded_random(TL_F16, SHAPE(41, 801), 1),
                            .x = random_tensor(TL_F32, SHAPE(43, 801), 2)});
}

static tl_status forward_alone(tl_context *context, const void *user, tl_tensor **result) {
    return forward(context, user, result);
}

TEST(linear_half, every_value_of_a_weight_is_widened_exactly) {
    enum { VALUE_COUNT = 1 << 16 };
    for (size_t i = 0; i < COUNT_OF(halves); i++) {
        tl_tensor *weight = zeros(halves[i], SHAPE(VALUE_COUNT, 1));
        tl_tensor *expected = zeros(TL_F64, SHAPE(VALUE_COUNT));
        for (int64_t bits = 0; bits < VALUE_COUNT; bits++) {
            *(uint16_t *)element_address(weight, bits) = (uint16_t)bits;
            set_element(expected, bits, element(weight, bits));
        }
        problem p = {weight, .x = tensor_of(TL_F32, SHAPE(1), VALUES(1))};
        assert_everywhere(forward_alone, &p, expected, 0, 0);
    }
}

TEST(linear_half, operands_of_any_strides_give_the_same_bits_in_blocks) {
    /* Several blocks of rows that start inside every axis, and then several blocks of columns. */
    assert_as_f32((problem){rounded_random(TL_BF16, SHAPE(5, 450), 1),
                            .x = scrambled(rounded_random(TL_F16, SHAPE(3, 11, 7, 450), 2), 3),
                            .residual = rounded_random(TL_F16, SHAPE(11, 1, 5), 4)});
    for (size_t i = 0; i < 2; i++) {
        tl_dtype dtype = i == 0 ? TL_BF16 : TL_F32;
        assert_as_f32((problem){
            rounded_random(TL_F16, SHAPE(900, 3), 5), random_tensor(TL_F32, SHAPE(900), 6),
            rounded_random(dtype, SHAPE(2, 77, 3), 7),
            scrambled(rounded_random(dtype, SHAPE(2, 77, 900), 8), 9), TL_ACTIVATION_RELU});
    }
}

TEST(linear_half, a_layer_is_no_larger_than_its_weights_at_any_time_and_reopens) {
    enum { SIDE = 512, WEIGHT_BYTES = 2 * SIDE * SIDE };
    for (size_t i = 0; i < COUNT_OF(halves); i++) {
        tl_linear *layer, *reopened;
        assert_ok(tl_linear_create(ctx, random_tensor(halves[i], SHAPE(SIDE, SIDE), i), NULL, NULL,
                                   &layer));
        assert_ok(tl_linear_from_packed(ctx, RESULT(tl_linear_packed, layer), &reopened));
        tl_tensor *x = random_tensor(TL_F32, SHAPE(SIDE), 2);
        assert_same_bits(RESULT(tl_linear_forward, reopened, x, NULL),
                         RESULT(tl_linear_forward, layer, x, NULL));
        tl_linear_destroy(layer);
        tl_linear_destroy(reopened);
        drop_kept();
    }
    cr_assert_lt(live_counts(runtime).peak_bytes, WEIGHT_BYTES + WEIGHT_BYTES / 4);
}

TEST(linear_half, neither_a_tall_nor_a_wide_operand_is_widened_whole) {
    static const int64_t shapes[][3] = {{16384, 32, 32}, {64, 8192, 2}};
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        int64_t m = shapes[i][0], n = shapes[i][1], k = shapes[i][2];
        problem p = {zeros(TL_F16, SHAPE(n, k)), NULL, zeros(TL_F16, SHAPE(m, k)),
                     .residual = zeros(TL_F16, SHAPE(m, n))};
        tl_tensor *y = zeros(TL_F16, SHAPE(m, n));
        assert_ok(forward(ctx, &p, &y));
    }
    cr_assert_lt(live_counts(runtime).peak_bytes, 3 << 19, "each result has 2 MiB as f32");
}
