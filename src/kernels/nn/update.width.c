/* The arithmetic of SGD, Adam and gradient scaling. */
#include "kernels/nn/update.h"
#include "kernels/nn/subnormal.h"
#include "kernels/simd/loop.h"

/* With zero decay the gradient is unchanged, even if the parameter is infinite. */
TL_INLINE vreal v_with_decay(vreal gradient, vreal parameter, real decay) {
    return decay != 0 ? v_fma(parameter, v_splat(decay), gradient) : gradient;
}

/* A finite state saturates instead of overflowing its dtype: no step could recover from
 * infinity. */
TL_INLINE vreal v_saturated(vreal x, const tl_state_range *range) {
    return v_select(v_is_finite(x), v_clamp(x, (real)-range->max, (real)range->max), x);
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
            vreal stored = v_flushed(velocity, v_splat(REAL_MIN));
            stored = plain ? stored : v_saturated(stored, &factors.range);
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
    if (factors->range.ulp == 0 && !factors->marks_zeros) {
        sgd_steps(count, operands, *factors, true);
    } else {
        sgd_steps(count, operands, *factors, false);
    }
}

/* Stochastic rounding of a moment that is stored in f16 or bf16. A step often changes it by less
 * than half a ULP, which round-to-nearest would drop every time. So after a small change it is
 * rounded here, up or down according to `dither`. With a zero `beta` nothing accumulates, so there
 * is no need. */
TL_INLINE vreal v_dithered(vreal x, vreal before, double beta, const tl_state_range *range,
                           real dither) {
    const real small_change = beta > 0 ? 4 : 0; /* in ULPs */
    if (range->ulp == 0) {
        return x;
    }
    vreal power = (vreal)((vint)x & (vint)v_splat(REAL_INFINITY));
    vreal ulp = v_max(power * (real)range->ulp, v_splat((real)range->min));
    vreal units = x / ulp, whole = v_floor(units);
    vreal rounded = (whole + v_one_where(units - whole > dither)) * ulp;
    return v_saturated(v_select(v_abs(x - before) < ulp * small_change, rounded, x), range);
}

typedef struct moments {
    vreal first, second;
} moments;

/* Masks of the lanes whose second moment may have underflowed its dtype, or overflowed it. One that
 * has saturated stays near the top of the range for many steps. */
TL_INLINE vint v_too_small(const tl_adam_factors *factors, moments old, moments new) {
    return (v_max(old.second, new.second) < (real)factors->second_range.min) & (new.first != 0);
}

TL_INLINE vint v_too_large(const tl_adam_factors *factors, moments new) {
    double max = factors->second_range.max;
    return (new.second > (real)(max / 2)) | (v_abs(new.first) > (real)__builtin_sqrt(max));
}

/* A cheap superset of both masks, and of the lanes with a subnormal moment. Subtracting one from
 * the bits of zero gives NaN, which v_min passes over. */
TL_INLINE vint v_unusual(moments new) {
    vreal size = v_abs(new.first), least = v_min((vreal)((vuint)size - 1), new.second);
    vint is_small = (least < REAL_MIN) & (((vint)size | (vint) new.second) != 0);
    return is_small | ~(v_max(size, new.second) <= BY_WIDTH(0x1p63, 0x1p511));
}

/* The bias-corrected square root of a second moment that may be out of its dtype's range. Roots
 * have the magnitude of gradients, so they are in range. The earlier gradients' contribution is
 * estimated from the first moment. The estimate is exact for a constant gradient, and never lets a
 * step exceed the learning rate. */
TL_INLINE vreal v_estimated_root(const tl_adam_factors *factors, vreal gradient, moments old,
                                 moments new) {
    /* A gradient this many times smaller than the mean says nothing about the earlier ones. */
    enum { NEGLIGIBLE_RATIO = 16 };
    const real root_scale = (real)factors->root_scale;
    const real min_root = (real)__builtin_sqrt(factors->second_range.min);
    const real gradient_weight = (real)__builtin_sqrt(1 - factors->beta2);
    vint small = v_too_small(factors, old, new), large = v_too_large(factors, new);
    vreal root = v_sqrt(v_min(v_splat(REAL_MAX), new.second)) * root_scale;
    root = v_select(small | large, v_max(v_abs(gradient) * (gradient_weight * root_scale), root),
                    root);

    vreal mean = v_abs(new.first) * (real)factors->first_scale;
    vreal oldest = v_abs(new.first) * (real)factors->oldest_ratio;
    oldest = v_select(small, v_min(oldest, v_splat(min_root * root_scale)), oldest);
    vreal estimate = v_max(
        mean, v_select(v_abs(gradient) * (real)NEGLIGIBLE_RATIO < mean, oldest, v_abs(gradient)));
    vint lost =
        (old.first != 0) & (large | (small & (v_abs(old.first) * gradient_weight <= min_root)));
    return factors->beta2 > 0 ? v_select(lost, v_max(estimate, root), root) : root;
}

/* The operands, and loop-invariant factors that the compiler would convert for each vector. */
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

/* One Adam step on up to a vector of elements from `i`. The fast path gives up on a moment
 * that may be out of range, and returns false with nothing written. */
TL_INLINE bool adam_step(const tl_adam_factors *factors, const adam_loop *loop, size_t i,
                         size_t left, bool slow_path) {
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
    if (!slow_path && v_any(v_unusual(new))) {
        return false;
    }
    if (slow_path && v_any(v_too_small(factors, old, new) | v_too_large(factors, new))) {
        root = v_estimated_root(factors, gradient, old, new);
        new.second =
            v_select(v_is_finite(gradient), v_min(v_splat(REAL_MAX), new.second), new.second);
    }
    value = v_fma(new.first / (root + loop->eps), loop->descent, value * loop->kept);
    if (slow_path) {
        real dither = (real)factors->dither;
        new.first = v_dithered(new.first, old.first, factors->beta1, &factors->first_range, dither);
        new.second =
            v_dithered(new.second, old.second, factors->beta2, &factors->second_range, dither);
        const vreal limit = v_flush_limit(factors->eps);
        new = (moments){v_flushed(new.first, limit), v_flushed(new.second, limit)};
    }
    v_store_up_to(firsts, new.first, left);
    v_store_up_to(seconds, new.second, left);
    v_store_up_to(values, value, left);
    return true;
}

/* Not inlined, so that the fast path has the registers to itself. */
static __attribute__((noinline)) void
adam_slow_path(const tl_adam_factors *given, void *const *operands, size_t begin, size_t end) {
    const tl_adam_factors factors = *given;
    const adam_loop loop = adam_loop_of(&factors, operands);
    for (size_t i = begin; i < end; i += LANES) {
        adam_step(&factors, &loop, i, end - i, true);
    }
}

MAP_KERNEL(adam) {
    enum { SLOW_PATH_ELEMENTS = 256 }; /* out-of-range elements tend to be clustered */
    const tl_adam_factors factors = *(const tl_adam_factors *)parameters;
    const bool narrow = factors.first_range.ulp != 0 || factors.second_range.ulp != 0;
    const adam_loop loop = adam_loop_of(&factors, operands);
    for (size_t i = 0; i < count;) {
        while (!narrow && i + LANES <= count && adam_step(&factors, &loop, i, LANES, false)) {
            i += LANES;
        }
        size_t end = narrow ? count : tl_min_size(i + SLOW_PATH_ELEMENTS, count);
        if (i < end) {
            adam_slow_path(parameters, operands, i, end);
        }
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

/* The square of an f32 cannot overflow f64, so f32 applies the scale once, to the sum. */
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
