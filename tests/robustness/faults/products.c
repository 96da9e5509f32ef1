/* Matrix products, and linear and recurrent layers, under faults: on plain tensors, and their
 * gradients. */
#include "robustness/faults/script.h"

#define GELU OPTIONS(tl_linear_options, .activation = TL_ACTIVATION_GELU)

SHM_TEST(faults, product_gradients) {
    GRADIENTS(tl_matmul, X(2, 1, 3, 4), X(3, 4, 5));
    GRADIENTS(tl_gemm, 2, X(4), X(4, 5), 0.5, X(5));
}

SHM_TEST(faults, linear_gradients) {
    EACH(tl_linear_apply, X(2, 3, 4), X(5, 4), X(5), GELU, Y);
    GRADIENTS(tl_linear_apply, X(2, 3, 4), X(5, 4), X(5), GELU);
    for (int is_gated = 0; is_gated < 2; is_gated++) {
        SCRIPT {
            tl_linear *layer;
            tl_tensor **y;
            const tl_tensor *weight = T(TL_F16, 9, 4);
            if (is_gated) {
                CALL(tl_linear_create_gated, weight, NULL, weight, NULL, GELU, OUT(layer));
            } else {
                CALL(tl_linear_create, weight, NULL, GELU, OUT(layer));
            }
            tl_tape *tape = begin_recording();
            CALL(tl_linear_forward, layer, W(TL_F32, 3, 4), is_gated ? NULL : W(TL_F32, 9),
                 NEW_RESULT(y));
            take_gradients(tape, *y);
        }
    }
}

SHM_TEST(faults, recurrent_gradients) {
    SCRIPT {
        const tl_tensor *weights[] = {T(TL_F64, 6, 3), T(TL_F64, 6, 2), NULL, NULL};
        CALL(tl_rnn_apply, T(TL_F64, 4, 3), weights, 4, NULL, NULL, NULL, TL_CELL_GRU, NULL, Y, Y,
             NULL);
    }
    SCRIPT {
        tl_tensor *lengths = T(TL_I32, 2), **y;
        CALL(tl_fill_int, 2, lengths);
        tl_tape *tape = begin_recording();
        const tl_tensor *weight = X(8, 2);
        const tl_tensor *weights[] = {weight, weight, X(8), NULL, weight, weight, NULL, NULL};
        CALL(tl_rnn_apply, X(3, 2, 2), weights, 8, lengths, X(2, 2, 2), NULL, TL_CELL_LSTM, NULL,
             NEW_RESULT(y), NULL, NULL);
        take_gradients(tape, *y);
    }
    SCRIPT {
        tl_rnn *layer;
        tl_tensor **y;
        const tl_tensor *weights[] = {X(6, 3), X(6, 2), NULL, NULL};
        CALL(tl_rnn_create, TL_CELL_GRU, weights, 4, NULL, OUT(layer));
        tl_tape *tape = begin_recording();
        CALL(tl_rnn_forward, layer, W(TL_F32, 4, 3), NULL, W(TL_F32, 1, 2), NULL, NEW_RESULT(y),
             NULL, NULL);
        take_gradients(tape, *y);
    }
}
