/* What attention's two sets of kernels do alike to their scores. */
#ifndef TL_KERNELS_NN_SCORES_H
#define TL_KERNELS_NN_SCORES_H

#include "kernels/simd/math.h"

/* The value with which a mask hides a key. */
TL_INLINE real hiding_value(bool mask_is_bool) {
    return mask_is_bool ? 0 : -REAL_INFINITY;
}

/* A hidden score becomes minus infinity even if it was NaN. */
TL_INLINE vreal v_masked(vreal score, vreal mask, bool mask_is_bool) {
    return v_select(mask != hiding_value(mask_is_bool), mask_is_bool ? score : score + mask,
                    v_splat(-REAL_INFINITY));
}

/* What to subtract from the scores. While every key is hidden, each weight is exp(-inf - 0). */
TL_INLINE vreal v_shift_for(vreal largest) {
    return v_select(largest == -REAL_INFINITY, v_zero(), largest);
}

#endif
