/* The gradients of softmax, the norms and attention under faults, and batch norm in training. */
#include "robustness/faults/script.h"

SHM_TEST(faults, norm_gradients) {
    GRADIENTS(tl_softmax, X(3, 4), 0);
    GRADIENTS(tl_log_softmax, X(3, 4), 1);
    GRADIENTS(tl_l2_normalize, X(3, 4), 1, 1e-12);
    GRADIENTS(tl_layer_norm, X(9, 4), X(4), X(4), 1, 1e-5);
    GRADIENTS(tl_rms_norm, X(9, 4), X(4), 1, 1e-5);
    GRADIENTS(tl_group_norm, X(2, 4, 3), X(4), X(4), 2, 1e-5);
    GRADIENTS(tl_batch_norm, X(2, 4, 3), CONSTANT(4), CONSTANT(4), X(4), X(4), 1e-5);
    GRADIENTS(tl_batch_norm_train, X(2, 4, 3), CONSTANT(4), CONSTANT(4), X(4), X(4), 0.1, 1e-5);
    EACH(tl_batch_norm_train, T(TL_F32, 2, 4, 3), T(TL_F32, 4), T(TL_F32, 4), NULL, NULL, 0.1, 1e-5,
         Y);
}

SHM_TEST(faults, attention_gradients) {
    GRADIENTS(tl_attention, X(6, 5, 8), X(2, 6, 8), X(3, 6, 3), X(5, 6),
              OPTIONS(tl_attention_options, .dropout = 0.5));
    GRADIENTS(tl_attention, X(2, 8), X(6, 8), X(6, 3), NULL, NULL);
}
