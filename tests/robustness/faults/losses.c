/* The losses, dropout and the training-only optimiser steps under faults. */
#include "robustness/faults/script.h"

SHM_TEST(faults, losses) {
    EACH(tl_cross_entropy, X(2, 600, 2), T(TL_I32, 2, 2), X(600), TL_REDUCTION_MEAN, NULL, Y);
    EACH(tl_cross_entropy, X(2, 3), X(2, 3), NULL, TL_REDUCTION_NONE, NULL, Y);
    EACH(tl_binary_cross_entropy_with_logits, X(2, 3), X(2, 3), X(3), X(3), TL_REDUCTION_SUM, Y);
    EACH(tl_mse_loss, X(2, 3), X(2, 3), TL_REDUCTION_MEAN, Y);
    EACH(tl_huber_loss, X(2, 3), X(2, 3), 0.25, TL_REDUCTION_NONE, Y);
    EACH(tl_kl_divergence, X(2, 3), X(2, 3), true, TL_REDUCTION_BATCH_MEAN, Y);
    EACH(tl_dropout, X(2, 3), 0.5, Y);
}

SHM_TEST(faults, gradients_of_losses) {
    GRADIENTS(tl_cross_entropy, X(2, 3, 2), X(2, 3, 2), CONSTANT(3), TL_REDUCTION_MEAN, NULL);
    GRADIENTS(tl_binary_cross_entropy_with_logits, X(2, 3), X(2, 3), CONSTANT(3), NULL,
              TL_REDUCTION_NONE);
    GRADIENTS(tl_dropout, X(2, 3), 0.5);
}

SHM_TEST(faults, steps_over_a_set) {
    EACH(tl_rmsprop_step, T(TL_F16, 3), T(TL_F16, 3), T(TL_F32, 3), NULL, NULL, 0.1, NULL);
    SCRIPT {
        tl_sgd_update sgd[2];
        tl_adam_update adam[2];
        tl_rmsprop_update rmsprop[2];
        for (size_t i = 0; i < 2; i++) {
            tl_tensor *p = T(TL_F32, 3), *g = T(TL_F32, 3), *m = T(TL_F32, 3), *v = T(TL_F32, 3);
            sgd[i] = (tl_sgd_update){p, p, .learning_rate = 0.1};
            adam[i] = (tl_adam_update){p, g, m, v, T(TL_I64, 1), .learning_rate = 0.1};
            rmsprop[i] = (tl_rmsprop_update){p, g, v, .learning_rate = 0.1};
        }
        CALL(tl_sgd_step_all, sgd, 2);
        CALL(tl_adam_step_all, adam, 2);
        CALL(tl_rmsprop_step_all, rmsprop, 2);
    }
}

SHM_TEST(faults, sparse_gradients) {
    EACH(tl_sparse_embedding, X(3, 4), T(TL_I32, 5), -1, Y);
    GRADIENTS(tl_sparse_embedding, X(3, 4), T(TL_I32, 2, 3), 0);
    SCRIPT {
        tl_tape *tape = begin_recording();
        tl_tensor *table = X(3, 4), **first, **second, **sum;
        CALL(tl_sparse_embedding, table, T(TL_I64, 3), -1, NEW_RESULT(first));
        CALL(tl_sparse_embedding, table, T(TL_I32, 3), -1, NEW_RESULT(second));
        CALL(tl_binary, TL_BINARY_ADD, *first, *second, NEW_RESULT(sum));
        CALL(tl_tape_backward, tape, *sum, CONSTANT(3, 4), NULL);
        CALL(tl_tape_sparse_gradients, tape, (const tl_tensor *[]){table}, 1, NEW(tl_tensor),
             NEW(tl_tensor));
    }
    EACH(tl_coalesce, T(TL_I32, 5), X(5, 2), Y, Y);
    EACH(tl_sparse_sgd_step, X(3, 2), T(TL_I32, 5), X(5, 2), 0.1);
    EACH(tl_sparse_adam_step, X(3, 2), T(TL_I64, 5), X(5, 2), X(3, 2), X(3, 2), T(TL_I64, 1), 0.1,
         NULL);
}
