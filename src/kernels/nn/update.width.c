/* The arithmetic of SGD, Adam and gradient scaling. */
#include "kernels/nn/update.h"
#include "kernels/simd/loop.h"
#include "kernels/simd/math.h"

/* No decay adds nothing, even to an infinite parameter's gradient. */
TL_INLINE vreal v_with_decay(vreal gradient, vreal parameter, real decay) {
    return decay != 0 ? v_fma(parameter, v_splat(decay), gradient) : gradient;
}

/* A finite state that is too large for its dtype stays finite, or no step could bring it back. */
TL_INLINE vreal v_saturated(vreal x, const tl_state_range *range) {
    return v_select(v_is_finite(x), v_clamp(x, (real)-range->most, (real)range->most), x);
}

TL_INLINE void sgd_steps(size_t count, void *const *operands, const tl_sgd_factors factors,
                         bool plain) {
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
            vreal stored = plain ? velocity : v_saturated(velocity, &factors.range);
            if (!plain && factors.marks_zeros) {
                stored = v_select(stored == 0, v_splat((real)-0.0), stored);
            }
            v_store_up_to(velocities + i, stored, left);
            change = factors.nesterov ? v_fma(velocity, momentum, change) : velocity;
        }
        v_store_up_to(values + i, v_fma(change, rate, value), left);
    }
}

MAP_KERNEL(sgd) {
    const tl_sgd_factors *factors = parameters;
    if (factors->range.spacing == 0 && !factors->marks_zeros) {
        sgd_steps(count, operands, *factors, true);
    } else {
        sgd_steps(count, operands, *factors, false);
    }
}

/* Readies a moment for a narrow dtype. A step often changes it by less than half the spacing of
 * that dtype's numbers, which rounding to the nearest would drop every time. So after a small
 * change it is rounded here, up or down as `dither` says, unless the next step keeps none of it. */
TL_INLINE vreal v_dithered(vreal x, vreal before, double beta, const tl_state_range *range,
                           real dither) {
    const real small_change = beta > 0 ? 4 : 0; /* in spacings */
    if (range->spacing == 0) {
        return x;
    }
    vreal power = (vreal)((vint)x & (vint)v_splat(REAL_INFINITY));
    vreal spacing = v_max(power * (real)range->spacing, v_splat((real)range->least));
    vreal units = x / spacing, whole = v_floor(units);
    vreal rounded = (whole + v_one_where(units - whole > dither)) * spacing;
    return v_saturated(v_select(v_abs(x - before) < spacing * small_change, rounded, x), range);
}

typedef struct moments {
    vreal first, second;
} moments;

/* Where the second moment may have underflowed its dtype, and where it may have overflowed. One
 * that has saturated stays near the top of the range for long after. */
TL_INLINE vint v_too_small(const tl_adam_factors *factors, moments old, moments new) {
    return (v_max(old.second, new.second) < (real)factors->second_range.least) & (new.first != 0);
}

TL_INLINE vint v_too_large(const tl_adam_factors *factors, moments new) {
    double most = factors->second_range.most;
    return (new.second > (real)(most / 2)) | (v_abs(new.first) > (real)__builtin_sqrt(most));
}

/* The corrected root of the second moment, where that may be out of its dtype's range. Roots have
 * the size of gradients, so they are in range, and what the earlier gradients would have left is
 * estimated from the first moment. The estimate is exact for a constant gradient, and never lets a
 * step pass the learning rate. */
TL_INLINE vreal v_estimated_root(const tl_adam_factors *factors, vreal gradient, moments old,
                                 moments new) {
    /* A gradient this many times smaller than the mean says nothing of the earlier ones. */
    enum { FADED = 16 };
    const real root_scale = (real)factors->root_scale;
    const real least_root = (real)__builtin_sqrt(factors->second_range.least);
    const real share = (real)__builtin_sqrt(1 - factors->beta2);
    vint small = v_too_small(factors, old, new), large = v_too_large(factors, new);
    vreal root = v_sqrt(v_min(v_splat(REAL_MOST), new.second)) * root_scale;
    root = v_select(small | large, v_max(v_abs(gradient) * (share * root_scale), root), root);

    vreal mean = v_abs(new.first) * (real)factors->first_scale;
    vreal oldest = v_abs(new.first) * (real)factors->oldest_ratio;
    oldest = v_select(small, v_min(oldest, v_splat(least_root * root_scale)), oldest);
    vreal estimate =
        v_max(mean, v_select(v_abs(gradient) * (real)FADED < mean, oldest, v_abs(gradient)));
    vint lost = (old.first != 0) & (large | (small & (v_abs(old.first) * share <= least_root)));
    return factors->beta2 > 0 ? v_select(lost, v_max(estimate, root), root) : root;
}

/* The operands, and the factors that the compiler would otherwise convert again for each vector. */
typedef struct adam_loop {
    vreal root_scale, eps, descent, kept;
    real *values, *gradients, *firsts, *seconds;
} adam_loop;

TL_INLINE adam_loop adam_loop_of(const tl_adam_factors *factors, void *const *operands) {
    return (adam_loop){.root_scale = v_splat((real)factors->root_scale),
                       .eps = v_splat((real)factors->eps),
                       .descent = v_splat((real)-factors->rate),
                       .kept = v_splat((real)factors->kept),
                       .values = operands[0],
                       .gradients = operands[1],
                       .firsts = operands[2],
                       .seconds = operands[3]};
}

/* Steps up to a vector of elements from `i`. Unless it is `careful`, it gives up on a second moment
 * that may be out of range, and returns false with nothing written. */
TL_INLINE bool adam_step(const tl_adam_factors *factors, const adam_loop *loop, size_t i,
                         size_t left, bool careful) {
    real *values = loop->values + i, *firsts = loop->firsts + i, *seconds = loop->seconds + i;
    vreal value = v_load_up_to(values, left);
    vreal gradient =
        v_with_decay(v_load_up_to(loop->gradients + i, left), value, (real)factors->weight_decay);
    moments old = {v_load_up_to(firsts, left), v_load_up_to(seconds, left)};
    moments new = {
        v_fma(gradient, v_splat((real)(1 - factors->beta1)), old.first * (real)factors->beta1),
        v_fma(gradient * (real)(1 - factors->beta2), gradient, old.second * (real)factors->beta2),
    };
    vreal root = v_sqrt(new.second) * loop->root_scale;
    if (v_any(v_too_small(factors, old, new) | v_too_large(factors, new))) {
        if (!careful) {
            return false;
        }
        root = v_estimated_root(factors, gradient, old, new);
        new.second =
            v_select(v_is_finite(gradient), v_min(v_splat(REAL_MOST), new.second), new.second);
    }
    value = v_fma(new.first / (root + loop->eps), loop->descent, value * loop->kept);
    if (careful) {
        real dither = (real)factors->dither;
        new.first = v_dithered(new.first, old.first, factors->beta1, &factors->first_range, dither);
        new.second =
            v_dithered(new.second, old.second, factors->beta2, &factors->second_range, dither);
    }
    v_store_up_to(firsts, new.first, left);
    v_store_up_to(seconds, new.second, left);
    v_store_up_to(values, value, left);
    return true;
}

/* Out of line, so that the usual loop has the registers to itself. */
static __attribute__((noinline)) void
careful_adam(const tl_adam_factors *given, void *const *operands, size_t begin, size_t end) {
    const tl_adam_factors factors = *given;
    const adam_loop loop = adam_loop_of(&factors, operands);
    for (size_t i = begin; i < end; i += LANES) {
        adam_step(&factors, &loop, i, end - i, true);
    }
}

MAP_KERNEL(adam) {
    enum { CAREFUL_RUN = 256 }; /* elements, since those out of range tend to lie together */
    const tl_adam_factors factors = *(const tl_adam_factors *)parameters;
    const bool narrow = factors.first_range.spacing != 0 || factors.second_range.spacing != 0;
    const adam_loop loop = adam_loop_of(&factors, operands);
    for (size_t i = 0; i < count;) {
        while (!narrow && i + LANES <= count && adam_step(&factors, &loop, i, LANES, false)) {
            i += LANES;
        }
        size_t end = narrow ? count : tl_min_size(i + CAREFUL_RUN, count);
        careful_adam(parameters, operands, i, end);
        i = end;
    }
}

/* Relaxed is enough: the flag is read after the parallel loop has ended. */
MAP_KERNEL(find_bits) {
    atomic_bool *found = *(atomic_bool *const *)parameters;
    const real *x = operands[0];
    for (size_t i = 0; i < count && !atomic_load_explicit(found, memory_order_relaxed);
         i += LANES) {
        if (v_any((vint)v_load_up_to(x + i, count - i) != 0)) {
            atomic_store_explicit(found, true, memory_order_relaxed);
        }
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

TL_DEFINE_BY_WIDTH(tl_update_kernels) = {sgd, adam, find_bits, scale, sum_of_squares};
