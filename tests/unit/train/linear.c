/* The gradients of linear layers: on plain tensors, and frozen in each weight format. */
#include "support/activation.h"
#include "support/gradient.h"

static tl_status apply(tl_context *context, const tl_tensor *const *inputs, const void *user,
                       tl_tensor **result) {
    return tl_linear_apply(context, inputs[0], inputs[1], inputs[2], user, result);
}

static tl_status apply_without_bias(tl_context *context, const tl_tensor *const *inputs,
                                    const void *user, tl_tensor **result) {
    return tl_linear_apply(context, inputs[0], inputs[1], NULL, user, result);
}

/* One past the last activation is a leaky ReLU whose result hides the sign of its input. */
static tl_linear_options options_for(tl_activation activation) {
    tl_linear_options options = {sizeof options, .activation = activation};
    if (activation == ACTIVATION_COUNT) {
        options.activation = TL_ACTIVATION_LEAKY_RELU;
        options.negative_slope = -0.5;
    }
    return options;
}

static tl_tensor *wide(tl_tensor *x) {
    return RESULT(tl_binary, TL_BINARY_MULTIPLY, x, tensor_of(TL_F64, SCALAR, VALUES(5)));
}

TEST(linear_gradient, passes_through_every_activation) {
    for (tl_activation activation = 0; activation <= ACTIVATION_COUNT; activation++) {
        const tl_linear_options options = options_for(activation);
        assert_gradients(apply, &options, wide(random_tensor(TL_F64, SHAPE(2, 3, 5), 1)),
                         random_tensor(TL_F64, SHAPE(9, 5), 2), random_tensor(TL_F64, SHAPE(9), 3));
        drop_kept();
    }
}

TEST(linear_gradient, covers_vectors_single_outputs_and_empty_tensors) {
    static const int64_t sizes[][3] = {{30, 1, 7}, {1, 20, 18}, {0, 3, 2}, {2, 0, 3}, {2, 3, 0}};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        const int64_t m = sizes[i][0], n = sizes[i][1], k = sizes[i][2];
        assert_gradients(apply, NULL, random_tensor(TL_F64, SHAPE(m, k), 1),
                         random_tensor(TL_F64, SHAPE(n, k), 2), random_tensor(TL_F64, SHAPE(n), 3));
    }
    tl_tensor *x = random_tensor(TL_F64, SHAPE(4), 1);
    tl_tensor *weight = random_tensor(TL_F64, SHAPE(3, 4), 2);
    assert_gradients(apply, NULL, x, weight, random_tensor(TL_F64, SHAPE(3), 3));
    assert_gradients(apply_without_bias, NULL, x, weight);
}

/* The addition gives one gradient to both of its operands, so the activation's derivative must not
 * overwrite it. */
static tl_status apply_and_add(tl_context *context, const tl_tensor *const *inputs,
                               const void *user, tl_tensor **result) {
    tl_tensor *y = NULL;
    tl_status status = apply(context, inputs, user, &y);
    status = status == TL_OK ? tl_binary(context, TL_BINARY_ADD, inputs[0], y, result) : status;
    tl_tensor_destroy(y);
    return status;
}

TEST(linear_gradient, leaves_a_shared_gradient_alone) {
    const tl_linear_options options = options_for(TL_ACTIVATION_TANH);
    assert_gradients(apply_and_add, &options, random_tensor(TL_F64, SHAPE(2, 3), 1),
                     random_tensor(TL_F64, SHAPE(3, 3), 2), random_tensor(TL_F64, SHAPE(3), 3));
}

TEST(linear_gradient, each_retained_pass_goes_through_the_activation) {
    const tl_linear_options options = options_for(TL_ACTIVATION_RELU);
    const tl_tensor *weight = tensor_of(TL_F32, SHAPE(2, 1), VALUES(3, -5));
    tl_tape *tape;
    assert_ok(tl_tape_create(ctx, &tape));
    const tl_tensor *x = RESULT(tl_tape_watch, tape, tensor_of(TL_F32, SHAPE(1), VALUES(2)));
    const tl_tensor *y = RESULT(tl_linear_apply, x, weight, NULL, &options);
    for (int pass = 0; pass < 2; pass++) {
        assert_ok(tl_tape_backward(ctx, tape, y, tensor_of(TL_F32, SHAPE(2), VALUES(1, 1)),
                                   OPTIONS(tl_backward_options, .flags = TL_BACKWARD_RETAIN)));
        assert_values(RESULT(tl_tape_gradients, tape, &x, 1), SHAPE(1), VALUES(3));
    }
    tl_tape_destroy(tape);
}

typedef struct frozen {
    const tl_tensor *weight, *up, *bias;
    tl_linear_options options;
    bool has_residual;
} frozen;

static tl_status create(tl_context *context, const frozen *given, tl_linear **layer) {
    return given->up != NULL
               ? tl_linear_create_gated(context, given->weight, given->bias, given->up, given->bias,
                                        &given->options, layer)
               : tl_linear_create(context, given->weight, given->bias, &given->options, layer);
}

/* The layer is gone before backward runs. */
static tl_status forward(tl_context *context, const tl_tensor *const *inputs, const void *user,
                         tl_tensor **result) {
    const frozen *given = user;
    tl_linear *layer;
    tl_status status = create(context, given, &layer);
    if (status == TL_OK) {
        status = tl_linear_forward(context, layer, inputs[0],
                                   given->has_residual ? inputs[1] : NULL, result);
    }
    tl_linear_destroy(layer);
    return status;
}

TEST(linear_gradient, a_frozen_layer_passes_them_to_its_input_and_residual) {
    for (tl_activation activation = 0; activation <= ACTIVATION_COUNT; activation++) {
        tl_tensor *x = wide(random_tensor(TL_F64, SHAPE(2, 3, 5), 1));
        frozen given = {random_tensor(TL_F64, SHAPE(9, 5), 2), NULL,
                        random_tensor(TL_F64, SHAPE(9), 3), options_for(activation), true};
        assert_f64_gradients(forward, &given, x, random_tensor(TL_F64, SHAPE(3, 1), 4));
        given.up = random_tensor(TL_F64, SHAPE(9, 5), 5);
        given.has_residual = false;
        assert_f64_gradients(forward, &given, x);
        drop_kept();
    }
}

typedef struct backward_problem {
    frozen layer;
    const tl_tensor *x, *seed;
} backward_problem;

static tl_status recorded(tl_context *context, const backward_problem *p, tl_tensor **y,
                          tl_tensor **gradient) {
    tl_tape *tape;
    tl_tensor *x;
    cr_assert(tl_tape_create(context, &tape) == TL_OK);
    cr_assert(tl_tape_watch(context, tape, p->x, &x) == TL_OK);
    tl_status status = forward(context, (const tl_tensor *[]){x, NULL}, &p->layer, y);
    status = status == TL_OK ? tl_tape_backward(context, tape, *y, p->seed, NULL) : status;
    status = status == TL_OK ? tl_tape_gradients(context, tape, &p->x, 1, gradient) : status;
    tl_tensor_destroy(x);
    tl_tape_destroy(tape);
    return status;
}

static tl_status input_gradient(tl_context *context, const void *user, tl_tensor **result) {
    tl_tensor *y = NULL;
    tl_status status = recorded(context, user, &y, result);
    tl_tensor_destroy(y);
    return status;
}

/* The layer's own rows, which tests/unit/ops/linear_embedding.c holds to the weight's. */
static tl_tensor *held_weight(const frozen *given, int64_t outputs) {
    tl_linear *layer;
    assert_ok(create(ctx, given, &layer));
    tl_tensor *rows = RESULT(tl_tensor_arange_int, TL_I64, 0, outputs, 1);
    tl_tensor *weight = RESULT(tl_linear_embedding, layer, rows, TL_F64);
    tl_linear_destroy(layer);
    return weight;
}

/* 400 outputs take two blocks, and 5 the kernel for few outputs. Recording changes no bit of the
 * result, although a gated layer then runs in stages. */
TEST(linear_gradient, every_weight_format_passes_them_through_the_weights_that_it_holds) {
    static const struct {
        tl_dtype dtype;
        tl_quantization quantization;
        uint32_t flags;
    } formats[] = {{TL_F32, 0, 0},
                   {TL_F16, 0, 0},
                   {TL_BF16, 0, 0},
                   {TL_F32, 0, TL_LINEAR_BF16_DOT},
                   {TL_F32, TL_QUANTIZATION_INT8, 0},
                   {TL_F32, TL_QUANTIZATION_INT8_ROTATED, 0},
                   {TL_F32, TL_QUANTIZATION_Q8_0, TL_LINEAR_INT16_INPUTS},
                   {TL_F32, TL_QUANTIZATION_Q4_0, 0}};
    for (size_t i = 0; i < 2 * COUNT_OF(formats); i++) {
        const int64_t outputs = i % 2 == 0 ? 5 : 400, inputs = 37;
        backward_problem p = {{random_tensor(formats[i / 2].dtype, SHAPE(outputs, inputs), i),
                               .options = {sizeof p.layer.options, .flags = formats[i / 2].flags,
                                           .quantization = formats[i / 2].quantization}},
                              random_tensor(TL_F32, SHAPE(7, inputs), 1),
                              random_tensor(TL_F32, SHAPE(7, outputs), 2)};
        const tl_tensor *expected =
            RESULT(tl_matmul, RESULT(tl_cast, p.seed, TL_F64), held_weight(&p.layer, outputs));
        assert_everywhere(input_gradient, &p, expected, 1e-6, 2e-5);

        p.layer.up = random_tensor(formats[i / 2].dtype, SHAPE(outputs, inputs), 99);
        p.layer.options.activation = i % 2 == 0 ? TL_ACTIVATION_RELU : TL_ACTIVATION_SILU;
        tl_tensor **y = slot();
        assert_ok(recorded(ctx, &p, y, slot()));
        assert_same_bits(*y, RESULT(forward, ((const tl_tensor *[]){p.x, NULL}), &p.layer));
        drop_kept();
    }
}

/* The result, its gradient and that of the input each have 4 MiB. */
TEST(linear_gradient, frees_an_activated_result_before_the_inputs_gradient_is_made) {
    const tl_linear_options relu = options_for(TL_ACTIVATION_RELU);
    tl_tape *tape;
    tl_tensor *y = NULL, *loss = NULL;
    assert_ok(tl_tape_create(ctx, &tape));
    const tl_tensor *x = RESULT(tl_tape_watch, tape, zeros(TL_F32, SHAPE(16384, 64)));
    assert_ok(tl_linear_apply(ctx, x, zeros(TL_F32, SHAPE(64, 64)), NULL, &relu, &y));
    assert_ok(tl_reduce_all(ctx, TL_REDUCE_SUM, y, &loss));
    tl_tensor_destroy(y);
    assert_ok(tl_context_empty_cache(ctx));
    assert_ok(tl_tape_backward(ctx, tape, loss, NULL, NULL));
    tl_tensor_destroy(loss);
    tl_tape_destroy(tape);

    cr_assert_lt(live_counts(runtime).peak_bytes, 10 << 20);
}

/* The weight has 2 MB, and would have 16 MB in f32. */
TEST(linear_gradient, a_quantised_weight_is_never_expanded_whole) {
    const backward_problem p = {{zeros(TL_U8, SHAPE(16384, 144)),
                                 .options = {sizeof p.layer.options, .blocks = TL_BLOCK_Q4_K}},
                                zeros(TL_F32, SHAPE(256)),
                                zeros(TL_F32, SHAPE(16384))};
    RESULT(input_gradient, &p);

    cr_assert_lt(live_counts(runtime).peak_bytes, 6 << 20);
}
