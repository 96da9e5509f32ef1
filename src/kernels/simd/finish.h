/* An epilogue, up to its clamp, on one vector of sums. */
#ifndef TL_KERNELS_SIMD_FINISH_H
#define TL_KERNELS_SIMD_FINISH_H

#include "kernels/epilogue.h"
#include "kernels/simd/vector.h"

/* Keeps NaN. */
TL_INLINE vreal v_rectify(vreal x, real ceiling) {
    return v_min(v_splat(ceiling), v_max(v_zero(), x));
}

/* For the `count` or LANES sums from `column` of `row`. */
TL_INLINE vreal v_finish(const tl_epilogue *epilogue, vreal sums, size_t row, size_t column,
                         size_t count) {
    if (epilogue->bias != NULL) {
        sums += v_load_up_to((const real *)epilogue->bias + column, count);
    }
    if (epilogue->residual != NULL) {
        const real *residual = epilogue->residual;
        sums += v_load_up_to(residual + (int64_t)row * epilogue->residual_row + column, count);
    }
    return epilogue->clamps ? v_rectify(sums, epilogue->ceiling) : sums;
}

#endif
