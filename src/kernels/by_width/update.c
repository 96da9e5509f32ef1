/* The arithmetic of SGD, Adam and gradient scaling. */
#include "kernels/update.h"
#include "kernels/simd/loop.h"

/* No decay adds nothing, even to an infinite parameter's gradient. */
TL_INLINE vreal v_with_decay(vreal gradient, vreal parameter, real decay) {
    return decay != 0 ? v_fma(parameter, v_splat(decay), gradient) : gradient;
}

MAP_KERNEL(sgd) {
    const tl_sgd_factors factors = *(const tl_sgd_factors *)parameters;
    real *values = operands[0], *velocities = factors.momentum != 0 ? operands[2] : NULL;
    const real *gradients = operands[1];
    vreal momentum = v_splat((real)factors.momentum), rate = v_splat((real)-factors.rate);
    for (size_t i = 0; i < count; i += LANES) {
        size_t left = count - i;
        vreal value = v_load_up_to(values + i, left);
        vreal change =
            v_with_decay(v_load_up_to(gradients + i, left), value, (real)factors.weight_decay);
        if (velocities != NULL) {
            vreal velocity = v_fma(v_load_up_to(velocities + i, left), momentum,
                                   change * (real)(1 - factors.dampening));
            v_store_up_to(velocities + i, velocity, left);
            change = factors.nesterov ? v_fma(velocity, momentum, change) : velocity;
        }
        v_store_up_to(values + i, v_fma(change, rate, value), left);
    }
}

MAP_KERNEL(adam) {
    const tl_adam_factors factors = *(const tl_adam_factors *)parameters;
    real *values = operands[0], *firsts = operands[2], *seconds = operands[3];
    const real *gradients = operands[1];
    for (size_t i = 0; i < count; i += LANES) {
        size_t left = count - i;
        vreal value = v_load_up_to(values + i, left);
        vreal gradient =
            v_with_decay(v_load_up_to(gradients + i, left), value, (real)factors.weight_decay);
        vreal first = v_fma(gradient, v_splat((real)(1 - factors.beta1)),
                            v_load_up_to(firsts + i, left) * (real)factors.beta1);
        vreal second = v_fma(gradient * (real)(1 - factors.beta2), gradient,
                             v_load_up_to(seconds + i, left) * (real)factors.beta2);
        vreal root = v_sqrt(second) * (real)factors.root_scale + (real)factors.eps;
        value = v_fma(first / root, v_splat((real)-factors.rate), value * (real)factors.kept);
        v_store_up_to(firsts + i, first, left);
        v_store_up_to(seconds + i, second, left);
        v_store_up_to(values + i, value, left);
    }
}

MAP_KERNEL(scale) {
    const double *factors = parameters;
    real *values = operands[0], first = (real)factors[0], second = (real)factors[1];
    for (size_t i = 0; i < count; i += LANES) {
        v_store_up_to(values + i, v_load_up_to(values + i, count - i) * first * second, count - i);
    }
}

/* The squares of f32 fit f64 as they are, so they are scaled once, as a sum. */
TL_INLINE double square_of(real x, double scale) {
    double scaled = TL_WIDTH == 64 ? x * scale : x;
    return scaled * scaled;
}

/* The compiler vectorises this. */
static double sum_of_squares(size_t count, const void *from, double scale) {
    enum { SUMS = 16 };
    const real *x = from;
    double sums[SUMS] = {0}, total = 0;
    for (; count >= SUMS; count -= SUMS, x += SUMS) {
        for (size_t i = 0; i < SUMS; i++) {
            sums[i] += square_of(x[i], scale);
        }
    }
    for (size_t i = 0; i < SUMS; i++) {
        total += sums[i] + (i < count ? square_of(x[i], scale) : 0);
    }
    return TL_WIDTH == 64 ? total : total * scale * scale;
}

TL_DEFINE_BY_WIDTH(tl_update_kernels) = {sgd, adam, scale, sum_of_squares};
