/* Prepared layers under faults: making, running, packing and opening each. */
#include "robustness/faults/script.h"

#define F32(...) T(TL_F32, __VA_ARGS__)
#define CONV(...) OPTIONS(tl_conv_options, __VA_ARGS__)

/* A layer uses its packed tensor in place, and copies any other. */
static tl_tensor *copy_of(const tl_tensor *packed) {
    tl_tensor *copy;
    CALL(tl_contiguous, packed, OUT(copy));
    return copy;
}

SHM_TEST(faults, linear_layers) {
    SCRIPT {
        tl_linear *layer;
        tl_tensor *packed;
        CALL(tl_linear_create, X(5, 4), X(5), NULL, OUT(layer));
        CALL(tl_linear_packed, layer, OUT(packed));
        CALL(tl_linear_from_packed, packed, NEW(tl_linear));
        packed = copy_of(packed);
        CALL(tl_linear_from_packed, packed, OUT(layer));
        CALL(tl_linear_forward, layer, X(2, 3, 4), X(3, 5), Y);
    }
    SCRIPT {
        tl_linear *layer;
        CALL(tl_linear_create, T(TL_BF16, 17, 4), NULL, NULL, OUT(layer));
        CALL(tl_linear_forward, layer, T(TL_F16, 25, 4), T(TL_F16, 17), Y);
        tl_tensor *indices = T(TL_I32, 3);
        CALL(tl_fill_int, 16, indices);
        CALL(tl_linear_embedding, layer, indices, TL_F32, Y);
        CALL(tl_linear_create_gated, X(5, 4), X(5), X(5, 4), X(5), NULL, OUT(layer));
        CALL(tl_linear_forward, layer, X(2, 3, 4), NULL, Y);
        CALL(tl_linear_create, F32(5, 4), NULL,
             OPTIONS(tl_linear_options, .flags = TL_LINEAR_BF16_DOT), NEW(tl_linear));
    }
}

SHM_TEST(faults, quantised_layers) {
    SCRIPT {
        tl_linear *layer;
        CALL(tl_linear_create, T(TL_BF16, 17, 4), NULL,
             OPTIONS(tl_linear_options, .quantization = TL_QUANTIZATION_Q4_0), OUT(layer));
        CALL(tl_linear_forward, layer, T(TL_F16, 5, 4), NULL, Y);
        CALL(tl_linear_create, T(TL_U8, 3, 34), NULL,
             OPTIONS(tl_linear_options, .blocks = TL_BLOCK_Q8_0), NEW(tl_linear));
    }
    SCRIPT {
        tl_rnn *layer;
        const tl_tensor *weights[] = {X(6, 3), X(6, 2), NULL, NULL};
        CALL(tl_rnn_create, TL_CELL_GRU, weights, 4,
             OPTIONS(tl_rnn_options, .quantization = TL_QUANTIZATION_INT8), OUT(layer));
        CALL(tl_rnn_forward, layer, T(TL_F32, 2, 2, 3), NULL, NULL, NULL, Y, NULL, NULL);
    }
}

SHM_TEST(faults, convolutions) {
    const struct {
        int64_t weight[4], image[4], groups, stride;
        uint32_t flags;
    } methods[] = {
        {{8, 3, 3, 3}, {2, 3, 6, 6}, 1, 2, 0},                  /* direct */
        {{8, 4, 1, 1}, {1, 4, 3, 3}, 1, 1, 0},                  /* pointwise */
        {{2, 4, 3, 3}, {1, 4, 5, 5}, 1, 1, 0},                  /* few outputs */
        {{16, 16, 3, 3}, {1, 16, 6, 6}, 1, 1, 0},               /* Winograd */
        {{6, 1, 3, 3}, {1, 6, 5, 5}, 6, 1, 0},                  /* depthwise */
        {{8, 4, 3, 3}, {1, 8, 5, 5}, 2, 1, 0},                  /* narrow groups */
        {{4, 3, 3, 3}, {1, 4, 3, 3}, 2, 2, TL_CONV_TRANSPOSED}, /* transposed */
    };
    for (size_t index = 0; index < COUNT_OF(methods); index++) {
        int64_t stride = methods[index].stride;
        SCRIPT {
            tl_conv *layer;
            CALL(tl_conv_create, watch_tensor(0, methods[index].weight, 4), NULL,
                 CONV(.stride = {stride, stride}, .groups = methods[index].groups,
                      .flags = methods[index].flags),
                 OUT(layer));
            CALL(tl_conv_forward, layer, watch_tensor(TL_F32, methods[index].image, 4), F32(1), Y);
        }
    }
    SCRIPT {
        tl_conv *layer;
        tl_tensor *packed;
        CALL(tl_conv_create, X(5, 2, 3), X(5),
             CONV(.padding_before = {1}, .norm_mean = X(5), .norm_variance = X(5),
                  .norm_weight = X(5), .norm_bias = X(5)),
             OUT(layer));
        CALL(tl_conv_packed, layer, OUT(packed));
        packed = copy_of(packed);
        CALL(tl_conv_from_packed, packed, OUT(layer));
        CALL(tl_conv_forward, layer, F32(2, 7), NULL, Y);
    }
}

SHM_TEST(faults, recurrent_layers) {
    SCRIPT {
        const tl_tensor *weights[16];
        for (size_t pass = 0; pass < 4; pass++) {
            weights[4 * pass] = X(8, pass < 2 ? 3 : 4);
            weights[4 * pass + 1] = X(8, 2);
            weights[4 * pass + 2] = weights[4 * pass + 3] = X(8);
        }
        tl_rnn *layer;
        tl_tensor *lengths = T(TL_I32, 2), *hidden = F32(4, 2, 2);
        CALL(tl_fill_int, 2, lengths);
        CALL(tl_rnn_create, TL_CELL_LSTM, weights, 16,
             OPTIONS(tl_rnn_options, .flags = TL_RNN_BIDIRECTIONAL), OUT(layer));
        CALL(tl_rnn_forward, layer, F32(3, 2, 3), lengths, hidden, F32(4, 2, 2), Y, &hidden, Y);
    }
    SCRIPT {
        tl_bundle *bundle;
        tl_rnn *layer;
        tl_tensor *packed;
        CALL(tl_bundle_create, OUT(bundle));
        CALL(tl_bundle_add, bundle, "gru.weight_ih_l0", T(TL_F16, 6, 3));
        CALL(tl_bundle_add, bundle, "gru.weight_hh_l0", T(TL_F16, 6, 2));
        CALL(tl_rnn_from_bundle, TL_CELL_GRU, bundle, "gru.", NULL, OUT(layer));
        CALL(tl_rnn_packed, layer, OUT(packed));
        packed = copy_of(packed);
        CALL(tl_rnn_from_packed, TL_CELL_GRU, packed, OUT(layer));
        CALL(tl_rnn_forward, layer, F32(4, 3), NULL, NULL, NULL, Y, Y, NULL);
    }
}
