/* ONNX's norms, losses, recurrent layers and attention, against examples worked out by hand, their
 * formulas in plain C, or graphs that spell them out. */
#include "support/onnx.h"

#include <math.h>

#define assert_near(expected, ...) assert_gives_close(TENSOR(expected), 1e-5, 1e-6, __VA_ARGS__)

/* Two graphs agree on the same inputs. */
#define assert_agree(spelled, text, ...) \
    assert_gives_close(RUN(spelled, __VA_ARGS__), 1e-4, 1e-5, text, __VA_ARGS__)

#define MS "com.microsoft."
#define PAIRS TENSOR("f32[2,2]{1, 3, -2, 6}")

TEST(onnx_norm, older_softmax_flattens) {
    const tl_tensor *x = TENSOR("f32[1,2,2]{0}");
    assert_near("f32[1,2,2]{0.25}", "opset 11; Softmax(x)", x);
    assert_near("f32[1,2,2]{-0.69314718}", "LogSoftmax<axis=1>(x)", x);
}

TEST(onnx_norm, layer_and_rms) {
    tl_tensor **out =
        RUN_ALL("y, m, r = LayerNormalization<epsilon=0.0>(x, [1.0, 2], [5.0, 5])", PAIRS);
    assert_close(out[0], TENSOR("f32[2,2]{4, 7, 4, 7}"), 1e-6, 0);
    assert_close(out[1], TENSOR("f32[2,1]{2, 2}"), 1e-6, 0);
    assert_close(out[2], TENSOR("f32[2,1]{1, 0.25}"), 1e-6, 0);
    assert_near("f32[2,2]{4, 6, 3, 7}", "LayerNormalization<epsilon=0.0>(x, f32[2,1]{1, 2}, 5.0)",
                PAIRS);
    assert_near("f32[2]{0.2, 2.8}", "RMSNormalization<epsilon=0.0>(x, [1.0, 2])",
                TENSOR("f16[2]{1, 7}"));
    assert_near("f32[1]{0.2}",
                "y, r = SimplifiedLayerNormalization<epsilon=0.0>(x, [1.0, 2]); output r",
                TENSOR("[1.0, 7]"));
}

TEST(onnx_norm, over_channels) {
    assert_near("f32[2,2]{1, 3, -2, 4.5}",
                "BatchNormalization<epsilon=0.0>(x, [1.0, 1], [0.0, 2], [0.0, 1], [1.0, 4])",
                PAIRS);
    assert_near("[3.0, 5]", "BatchNormalization<epsilon=0.0>(x, [2.0], [1.0], [0.0], [1.0])",
                TENSOR("[1.0, 2]"));
    tl_tensor **out =
        RUN_ALL("y, m, v = BatchNormalization<training_mode=1, epsilon=0.0, momentum=0.5>"
                "(x, [1.0, 1], [0.0, 0], [0.5, 0.5], [0.75, 1.75])",
                PAIRS);
    assert_close(out[0], TENSOR("f32[2,2]{1, -1, -1, 1}"), 1e-6, 0);
    assert_values(out[1], SHAPE(2), VALUES(0, 2.5));
    assert_values(out[2], SHAPE(2), VALUES(1.5, 2));
    assert_load_fails(TL_ERR_UNSUPPORTED, "training_mode",
                      "opset 9; y, m, v = BatchNormalization(x, x, x, x, x)", PAIRS);
    const tl_tensor *x = TENSOR("f32[1,4,1]{1, 3, -2, 6}");
    assert_near("f32[1,4,1]{-1, 1, 3, 7}",
                "opset 18; GroupNormalization<num_groups=2, epsilon=0.0>(x, [1.0, 2], [0.0, 5])",
                x);
    assert_near("f32[1,2,2]{-1, 1, 3, 7}",
                "InstanceNormalization<epsilon=0.0>(x, [1.0, 2], [0.0, 5])",
                TENSOR("f32[1,2,2]{1, 3, -2, 6}"));
    assert_near("f32[2,2]{-1, 1, -1, 1}", "MeanVarianceNormalization<axes=[-1]>(x)", PAIRS);
    assert_near("f32[2,2]{0.25, -0.75, 0, 0}", "LpNormalization<p=1>(x)",
                TENSOR("f32[2,2]{1, -3, 0, 0}"));
}

TEST(onnx_norm, after_a_sum) {
    tl_tensor **out = RUN_ALL("y, , , s = " MS
                              "SkipLayerNormalization(x, [1.0, 0], [1.0, 2], [5.0, 5], [0.0, 9])",
                              PAIRS);
    assert_close(out[0], TENSOR("f32[2,2]{4, 7, 4, 7}"), 1e-6, 0);
    assert_values(out[1], SHAPE(2, 2), VALUES(2, 12, -1, 15));
    assert_near("[0.2, 2.8]", MS "SkipSimplifiedLayerNormalization(x, [1.0, 3], [1.0, 2])",
                TENSOR("[0.0, 4]"));
    const char *embed = "y, n, s = " MS "EmbedLayerNormalization(i, i, f32[2,2]{0, 1, 0, 2}, "
                        "f32[2,2]{10, 0, 0, 20}, f32[2,2]{1, 1, 2, 2}, [1.0, 1], [0.0, 0], i)";
    out = RUN_ALL(embed, TENSOR("i32[1,2]{1, 0}"));
    assert_close(out[0], TENSOR("f32[1,2,2]{1, -1, -1, 1}"), 1e-6, 0);
    assert_values(out[1], SHAPE(1), VALUES(1));
    assert_values(out[2], SHAPE(1, 2, 2), VALUES(12, 4, 1, 22));
    assert_run_fails(TL_ERR_INDEX, "Embed", embed, TENSOR("i32[1,2]{2, 0}"));
}

TEST(onnx_loss, weighs_and_ignores_targets) {
    const tl_tensor *x = TENSOR("f32[3,2]{-1, -2, -inf, nan, -5, -6}");
    static const char text[] =
        "NegativeLogLikelihoodLoss<ignore_index=-7, reduction=\"%s\">(x, t, [1.0, 3])";
    assert_near("[6.0, 0, 5]", formatted(text, "none"), x, TENSOR("[1, -7, 0]"));
    assert_near("2.75", formatted(text, "mean"), x, TENSOR("[1, -7, 0]"));
    assert_run_fails(TL_ERR_INDEX, "2", formatted(text, "sum"), x, TENSOR("[1, 2, 0]"));
    assert_near("2.7725887", "SoftmaxCrossEntropyLoss<reduction=\"sum\">(x, i32[1,2]{3, 0})",
                TENSOR("f32[1,4,2]{7}"));
}

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

/* One unit, with a weight of `(gate + 1) / 4` for the input and its negative for the state. */
#define WEIGHTS_4 "f32[1,4,1]{0.25, 0.5, 0.75, 1}, f32[1,4,1]{-0.25, -0.5, -0.75, -1}"
#define WEIGHTS_3 "f32[1,3,1]{0.25, 0.5, 0.75}, f32[1,3,1]{-0.25, -0.5, -0.75}"
#define STEPS TENSOR("f32[3,1,1]{1, -2, 3}")

static const double inputs[] = {1, -2, 3};

static tl_tensor *lstm_outputs(double peephole, double clip, bool couples) {
    double y[3], h = 0.5, c = 2;
    for (size_t t = 0; t < 3; t++) {
        const double u = inputs[t] - h, i = sigmoid(fmin(0.25 * u + peephole * c, clip));
        c = (couples ? 1 - i : sigmoid(fmin(0.75 * u + peephole * c, clip))) * c +
            i * tanh(fmin(fmax(u, -clip), clip));
        y[t] = h = sigmoid(fmin(0.5 * u + peephole * c, clip)) * tanh(c);
    }
    return tensor_of(TL_F64, SHAPE(3, 1, 1, 1), y, 3);
}

TEST(onnx_rnn, lstm_follows_its_equations) {
    static const char text[] =
        "LSTM<hidden_size=1%s>(x, " WEIGHTS_4 ", , , f32[1,1,1]{0.5}, f32[1,1,1]{2}%s)";
    assert_gives_close(lstm_outputs(0, INFINITY, false), 1e-5, 1e-6, formatted(text, "", ""),
                       STEPS);
    assert_gives_close(lstm_outputs(0.5, 2, false), 1e-5, 1e-6,
                       formatted(text, ", clip=2.0", ", f32[1,3]{0.5}"), STEPS);
    assert_gives_close(lstm_outputs(0, INFINITY, true), 1e-5, 1e-6,
                       formatted(text, ", input_forget=1", ""), STEPS);
}

TEST(onnx_rnn, gru_resets_before_or_after) {
    for (int after = 0; after < 2; after++) {
        double y[3], h = 0;
        for (size_t t = 0; t < 3; t++) {
            const double z = sigmoid(0.25 * (inputs[t] - h)), r = sigmoid(0.5 * (inputs[t] - h));
            y[t] = h = z * h + (1 - z) * tanh(0.75 * (inputs[t] - r * h) + (after ? r : 1));
        }
        assert_gives_close(tensor_of(TL_F64, SHAPE(3, 1, 1, 1), y, 3), 1e-5, 1e-6,
                           formatted("GRU<linear_before_reset=%d>(x, " WEIGHTS_3 ", b)", after),
                           STEPS, TENSOR("f32[1,6]{0, 0, 0, 0, 0, 1}"));
    }
}

TEST(onnx_rnn, directions_lengths_and_layout) {
    static const char text[] =
        "y, h = RNN<direction=\"bidirectional\", layout=1, activations=[\"Relu\", \"Relu\"]>"
        "(x, f32[2,1,1]{1}, f32[2,1,1]{10}, , n)";
    const tl_tensor *x = TENSOR("f32[2,3,1]{1, 2, 3, 4, 5, nan}");
    tl_tensor **out = RUN_ALL(text, x, TENSOR("i32[2]{3, 2}"));
    assert_values(out[0], SHAPE(2, 3, 2, 1), VALUES(1, 321, 12, 32, 123, 3, 4, 54, 45, 5, 0, 0));
    assert_values(out[1], SHAPE(2, 2, 1), VALUES(123, 321, 45, 54));
    assert_run_fails(TL_ERR_ARGUMENT, "sequence_lens", text, x, TENSOR("i32[2]{3, 4}"));
    /* A clip that never acts takes the general path, which the packed layer must match. */
    static const char lstm[] = "y, h, c = LSTM<direction=\"bidirectional\", layout=1%s>"
                               "(x, f32[2,12,2]~1, f32[2,12,3]~2, f32[2,24]~3, i32[2]{2, 4}); "
                               "Concat<axis=1>(Flatten(y), Flatten(h), Flatten(c))";
    assert_agree(formatted(lstm, ", clip=1000.0"), formatted(lstm, ""), TENSOR("f32[2,4,2]~4"));
}

TEST(onnx_rnn, has_every_activation) {
    const char *names[] = {"Affine",      "LeakyRelu", "ThresholdedRelu", "ScaledTanh",
                           "HardSigmoid", "Elu",       "Softsign",        "softplus"};
    const double expected[][2] = {{-0.25, 1.75}, {-0.5, 3},
                                  {0, 3},        {0.5 * tanh(-0.25), 0.5 * tanh(0.75)},
                                  {0, 1},        {0.5 * expm1(-1), 3},
                                  {-0.5, 0.75},  {log1p(exp(-1)), log1p(exp(3))}};
    static const char text[] =
        "RNN<activations=[\"%s\"], activation_alpha=[0.5], activation_beta=[0.25]>"
        "(x, f32[1,1,1]{1}, f32[1,1,1]{0})";
    const tl_tensor *x = TENSOR("f32[2,1,1]{-1, 3}");
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        assert_gives_close(tensor_of(TL_F64, SHAPE(2, 1, 1, 1), expected[i], 2), 1e-5, 1e-6,
                           formatted(text, names[i]), x);
    }
    assert_load_fails(TL_ERR_UNSUPPORTED, "Swish", formatted(text, "Swish"), x);
}

/* With keys of zero, attention is the mean of the values that a query may see. */
#define ZEROS "f32[1,1,2,1]{0}"
#define PAST_VALUES "f32[1,1,2,1]{1, 3}"
#define NEW_VALUES TENSOR("f32[1,1,2,1]{5, 11}")

TEST(onnx_attention, masks_and_the_past) {
    static const char text[] = "opset 24; y, k, v = Attention<is_causal=1, softcap=%s>(" ZEROS
                               ", " ZEROS ", x, %s, " ZEROS ", " PAST_VALUES ")";
    for (size_t capped = 0; capped < 2; capped++) {
        const char *cap = capped ? "9.0" : "0.0";
        assert_near("f32[1,1,2,1]{3, 5}", formatted(text, cap, ""), NEW_VALUES);
        assert_near("f32[1,1,2,1]{0, 4}", formatted(text, cap, "bool[2,3]{0, 0, 0, 0, 1, 1}"),
                    NEW_VALUES);
        assert_near("f32[1,1,2,1]{3, 7}", formatted(text, cap, "[0.0, -inf, 0, 0]"),
                    TENSOR("f32[1,1,2,1]{5, 15}"));
    }
    assert_values(RUN_ALL(formatted(text, "0.0", ""), NEW_VALUES)[2], SHAPE(1, 1, 4, 1),
                  VALUES(1, 3, 5, 11));
    assert_near("f32[1,1,2,1]{5}",
                "opset 24; Attention<softmax_precision=11>(" ZEROS ", " ZEROS ", x, , , , [1])",
                NEW_VALUES);
}

TEST(onnx_attention, gives_its_scores_at_each_stage) {
    const char *stages[] = {"s", "c", "m", "p"};
    static const char spelled[] =
        "s = Mul(MatMul(q, Transpose<perm=[0,1,3,2]>(k)), 0.5); c = Mul(Tanh(Div(s, 0.25)), 0.25); "
        "m = Add(c, f32[3,5]~3); p = Softmax(m); Concat<axis=3>(MatMul(p, k), %s)";
    static const char text[] =
        "y, , , s = Attention<softcap=0.25, qk_matmul_output_mode=%zu>(q, k, k, f32[3,5]~3); "
        "Concat<axis=3>(y, s)";
    for (size_t i = 0; i < COUNT_OF(stages); i++) {
        assert_agree(formatted(spelled, stages[i]), formatted(text, i), TENSOR("f32[2,2,3,4]~1"),
                     TENSOR("f32[2,1,5,4]~2"));
    }
    assert_run_fails(TL_ERR_SHAPE, "3 heads", "Attention<q_num_heads=3, kv_num_heads=1>(x, x, x)",
                     TENSOR("f32[1,2,4]~1"));
}

/* Position 0 turns by nothing, 1 by a quarter, and 2 by a half. */
#define TABLES "f32[3,1]{1, 0, -1}, f32[3,1]{0, 1, 0}"

TEST(onnx_attention, rotates_pairs) {
    const tl_tensor *x = TENSOR("f32[1,2,4]{1, 2, 3, 4, 5, 6, 7, 8}");
    assert_gives(
        "f32[1,2,4]{-2, 1, 3, 4, -5, -6, 7, 8}",
        "RotaryEmbedding<num_heads=1, rotary_embedding_dim=2>(x, " TABLES ", i64[1,2]{1, 2})", x);
    assert_gives(
        "f32[1,2,4]{-2, 1, 3, 4, -6, 5, 7, 8}",
        "RotaryEmbedding<num_heads=1, interleaved=1>(x, f32[1,2,2]{0,1,0,1}, f32[1,2,2]{1,0,1,0})",
        x);
    assert_gives("f32[1,2,4]{-2, 1, -4, 3, -5, -6, -7, -8}",
                 MS "RotaryEmbedding(x, [1], " TABLES ")", x);
    assert_run_fails(TL_ERR_INDEX, "Rotary", MS "RotaryEmbedding(x, [2], " TABLES ")", x);
}

TEST(onnx_attention, microsoft_pads_and_packs) {
    const tl_tensor *x = TENSOR("f32[1,3,1]{1, 2, 6}");
    static const char text[] = MS "Attention<num_heads=1%s>(x, f32[1,3]{0, 0, 1}, [0.0, 0, 1], %s)";
    assert_near("f32[1,3,1]{2.5}", formatted(text, "", "i32[1]{2}"), x);
    assert_near("f32[1,3,1]{5}", formatted(text, "", "i32[2]{3, 1}"), x);
    assert_near("f32[1,3,1]{2, 2, 4.5}", formatted(text, ", unidirectional=1", "i32[1,3]{1, 0, 1}"),
                x);
    tl_tensor **out =
        RUN_ALL(formatted("y, p = %s", formatted(text, "", ", f32[2,1,1,1,1]{0, 8}")), x);
    assert_close(out[0], TENSOR("f32[1,3,1]{5}"), 1e-6, 0);
    assert_values(out[1], SHAPE(2, 1, 1, 4, 1), VALUES(0, 0, 0, 0, 8, 2, 3, 7));
    assert_load_fails(TL_ERR_UNSUPPORTED, "do_rotary",
                      formatted(text, ", do_rotary=1", "i32[1]{2}"), x);
    const char *heads = MS "MultiHeadAttention<num_heads=2>";
    assert_agree("Attention<q_num_heads=2, kv_num_heads=2>(x, x, Add(x, 1.0), f32[1,2,3,3]~2)",
                 formatted("%s(x, x, x, [0.0,0,0,0, 0,0,0,0, 1,1,1,1], , f32[1,2,3,3]~2)", heads),
                 TENSOR("f32[2,3,4]~1"));
    assert_near("f32[1,2,2]{2, 5, 2, 5}", formatted("%s(x)", heads),
                TENSOR("f32[1,2,2,3,1]{0,0,1, 0,0,4, 0,0,3, 0,0,6}"));
}

TEST(onnx_attention, grouped_queries_have_their_own_lengths) {
    static const char text[] = "y, k, v = " MS "GroupQueryAttention<num_heads=2, kv_num_heads=1%s>"
                               "(x, , , f32[2,1,2,1]{0}, f32[2,1,2,1]{1, 2, 4, nan}, n, i32[]{3})";
    const tl_tensor *x = TENSOR("f32[2,1,4]{0,0,0,6, 0,0,0,8}"), *last = TENSOR("i32[2]{2, 1}");
    assert_near("f32[2,1,2]{3, 3, 6, 6}", formatted(text, ""), x, last);
    assert_near("f32[2,1,2]{4, 4, 6, 6}", formatted(text, ", local_window_size=2"), x, last);
    assert_near("f32[2,1,2]{2.6666667, 2.6666667, 4, 4}",
                formatted(text, ", local_window_size=2, smooth_softmax=1"), x, last);
    assert_values(RUN_ALL(formatted(text, ""), x, last)[2], SHAPE(2, 1, 3, 1),
                  VALUES(1, 2, 6, 4, 8, 0));
    assert_run_fails(TL_ERR_INDEX, "seqlens_k", formatted(text, ""), x, TENSOR("i32[2]{3, 1}"));
    assert_agree("r = " MS "RotaryEmbedding(x, [0], " TABLES "); "
                 "Attention<q_num_heads=2, kv_num_heads=2, is_causal=1>(r, r, x, f32[1,1,3,3]~2)",
                 MS "GroupQueryAttention<num_heads=2, kv_num_heads=2, do_rotary=1>"
                    "(x, x, x, , , i32[1]{2}, i32[]{3}, " TABLES ", , f32[1,1,3,3]~2, f32[2]{-99})",
                 TENSOR("f32[1,3,4]~1"));
}

TEST(onnx_attention, a_first_prompt_reads_one_position) {
    static const char text[] =
        "y, k = " MS "GroupQueryAttention<num_heads=1, kv_num_heads=1, do_rotary=1>"
        "(x, x, x, , , i32[1]{1}, i32[]{2}, " TABLES ", p); output k";
    const tl_tensor *x = TENSOR("f32[1,2,2]{1, 2, 3, 4}");
    assert_gives("f32[1,1,2,2]{-2, 1, -3, -4}", text, x, TENSOR("i64[1,1]{1}"));
    assert_gives("f32[1,1,2,2]{-2, 1, -3, -4}", text, x, TENSOR("i64[1,2]{1, 0}"));
}

TEST(onnx_attention, linear_updates_its_state) {
    static const char text[] =
        "opset 27; y, s = LinearAttention<q_num_heads=2, kv_num_heads=1, scale=1.0, "
        "update_rule=\"%s\">(f32[1,2,2]{1, 2, 1, 2}, f32[1,2,1]{1}, x, f32[1,1,1,1]{8}%s)";
    const tl_tensor *x = TENSOR("f32[1,2,1]{2, 6}");
    assert_near("f32[1,2,2]{10, 20, 16, 32}", formatted(text, "linear", ""), x);
    /* The state halves, and then moves halfway to the value. */
    assert_gives_everywhere(
        TENSOR("f32[1,2,2]{3, 6, 3.75, 7.5}"), 1e-6, 0,
        formatted(text, "gated_delta", ", f32[1,2,1]{-0.69314718}, f32[1,2,1]{0.5}"), x);
    assert_load_fails(TL_ERR_ARGUMENT, "decay", formatted(text, "gated", ""), x);
    static const char other[] =
        MS "LinearAttention<q_num_heads=1, kv_num_heads=%d, update_rule=\"linear\">(x, x, x)";
    assert_near("f32[1,2,1]{8, 240}", formatted(other, 1), x);
    assert_load_fails(TL_ERR_UNSUPPORTED, "multiple", formatted(other, 2), x);
}

TEST(onnx_microsoft, activations_and_products) {
    const tl_tensor *x = TENSOR("f32[2,3,4]~1");
    assert_agree("Gelu(Add(x, f32[4]~2))", MS "BiasGelu(x, f32[4]~2)", x);
    assert_agree("Gelu<approximate=\"tanh\">(x)", MS "FastGelu(x)", x);
    assert_agree("Mul(x, Sigmoid(Mul(x, 1.702)))", MS "QuickGelu(x)", x);
    assert_agree("Mul(MatMul(Transpose<perm=[1,2,0]>(x), f32[2,5]~2), 0.5)",
                 MS "FusedMatMul<alpha=0.5, transA=1, transBatchA=1>(x, f32[2,5]~2)", x);
}
