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
