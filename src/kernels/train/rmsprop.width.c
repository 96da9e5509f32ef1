/* The arithmetic of RMSprop. */
#include "kernels/train/rmsprop.h"

#include "kernels/nn/subnormal.h"
#include "kernels/simd/loop.h"

MAP_KERNEL(step) {
    const tl_rmsprop_factors *factors = parameters;
    const real alpha = (real)factors->alpha, fresh = (real)(1 - factors->alpha);
    const real eps = (real)factors->eps, decay = (real)factors->weight_decay;
    const vreal momentum = v_splat((real)factors->momentum),
                descent = v_splat((real)-factors->rate);
    const vreal limit = v_flush_limit(factors->eps);
    /* A step adds alpha * fresh * (gradient - mean)² to the variance. Half of that is a floor
     * which only rounding reaches, or a racing step that overwrote one of the two means. */
    const vreal least_share = v_sqrt(v_splat(alpha * fresh / 2));
    real *values = operands[0], *squares = operands[2];
    const real *gradients = operands[1];
    real *means = factors->centered ? operands[3] : NULL;
    real *velocities = factors->momentum != 0 ? operands[3 + factors->centered] : NULL;
    for (size_t i = 0; i < count; i += LANES) {
        const size_t left = count - i;
        vreal value = v_load_up_to(values + i, left), gradient = v_load_up_to(gradients + i, left);
        gradient = decay != 0 ? v_fma(value, v_splat(decay), gradient) : gradient;
        vreal square = v_fma(gradient * fresh, gradient, v_load_up_to(squares + i, left) * alpha);
        v_store_up_to(squares + i, v_flushed(square, limit), left);
        vreal least = v_zero();
        if (means != NULL) {
            vreal mean = v_load_up_to(means + i, left);
            least = v_abs(gradient - mean) * least_share;
            mean = v_fma(gradient - mean, v_splat(fresh), mean);
            v_store_up_to(means + i, v_flushed(mean, limit), left);
            /* Rounding can take the variance of a steady gradient below zero. */
            square = v_max(v_zero(), v_fma(-mean, mean, square));
        }
        vreal change = gradient / (v_max(least, v_sqrt(square)) + eps);
        if (velocities != NULL) {
            change = v_fma(v_load_up_to(velocities + i, left), momentum, change);
            v_store_up_to(velocities + i, v_flushed(change, limit), left);
        }
        v_store_up_to(values + i, v_fma(change, descent, value), left);
    }
}

TL_DEFINE_BY_WIDTH(tl_rmsprop_kernels) = {step};
