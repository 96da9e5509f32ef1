/* The operations that select by value, and their gradients, under faults. */
#include "robustness/faults/script.h"

SHM_TEST(faults, selecting) {
    EACH(tl_masked_fill, X(2, 3), T(TL_BOOL, 3), X(1), Y);
    EACH(tl_masked_select, X(4, 30), T(TL_BOOL, 30), Y);
    EACH(tl_nonzero, T(TL_I16, 4, 30), Y);
    EACH(tl_unique, X(4, 30), Y, Y, Y);
    EACH(tl_unique, T(TL_I32, 4, 30), Y, Y, Y);
    EACH(tl_unique_along, T(TL_U8, 3, 30), 1, Y, Y, Y);
    EACH(tl_searchsorted, X(2, 1), X(2, 5), true, Y);
    EACH(tl_one_hot, T(TL_I32, 2, 3), 4, TL_F32, Y);
    EACH(tl_bincount, T(TL_I32, 30), X(30), 4, Y);
    EACH(tl_repeat_interleave, X(2, 30), T(TL_I8, 30), 1, Y);
    SCRIPT {
        tl_tensor *x = T(TL_BOOL, 30);
        CALL(tl_masked_fill, x, x, x, &x);
    }
}

SHM_TEST(faults, gradients_of_selecting) {
    GRADIENTS(tl_masked_fill, X(2, 3), T(TL_BOOL, 3), X(1));
    GRADIENTS(tl_masked_select, X(4, 1), T(TL_BOOL, 30));
    GRADIENTS(tl_bincount, T(TL_I32, 30), X(30), 4);
    GRADIENTS(tl_repeat_interleave, X(2, 30), T(TL_I8, 30), 1);
}
