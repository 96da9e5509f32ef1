/* The mean, variance and norm of a row of any magnitude, for the norms and their gradients. */
#ifndef TL_KERNELS_NN_STANDARDIZE_H
#define TL_KERNELS_NN_STANDARDIZE_H

#include "kernels/nn/passes.h"

#define COLD static __attribute__((noinline, cold))

/* Rounding can take a variance below zero. */
static inline double with_eps(double variance, double eps) {
    return (variance < 0 ? 0 : variance) + eps;
}

static inline double inverse_root(double x) {
    return 1 / __builtin_sqrt(x);
}

/* Not inlined, so that its many accumulators have the registers to themselves. */
static __attribute__((noinline)) sums moments_of(const real *x, real *y, size_t length,
                                                 real centre) {
    return sum_row(DEVIATIONS_BEFORE_WRITING, x, y, length, centre);
}

/* For a row whose sum of squares overflows or underflows. A norm does not change when the row and
 * sqrt(eps) are scaled alike, so this writes the row to `y`, scaled so that the larger of the two
 * is near 1. Returns the scale, which is 1 if either is infinite. */
COLD real rescale_row(const real *x, real *y, size_t length, double root_of_eps) {
    vreal largest = v_zero();
    for (size_t i = 0; i < length; i += LANES) {
        largest = v_max(v_abs(v_load_up_to(x + i, length - i)), largest);
    }
    double magnitude = v_reduce_max(largest) > root_of_eps ? v_reduce_max(largest) : root_of_eps;
    real scale = magnitude < REAL_INFINITY ? scale_for(magnitude) : 1;
    map_row((affine_map){.scale = scale}, x, y, length);
    return scale;
}

/* An `eps` that scaling has made tiny must still prevent 0 / 0. */
static inline double kept_positive(double scaled, double eps) {
    return eps > 0 && scaled < REAL_MIN ? REAL_MIN : scaled;
}

/* The first pass: sets the centre to the mean, up to rounding error. */
TL_INLINE void find_centre(const real *x, real *y, size_t length, affine_map *map) {
    map->centre = (real)(sum_row(DEVIATIONS, x, y, length, 0).terms / (double)length);
}

/* The second pass: sets the scale and, if the row is `centred`, the offset that corrects the
 * centre. Returns false if the variance may have overflowed or underflowed. */
TL_INLINE bool find_scale(const real *x, real *y, size_t length, bool centred, double eps,
                          affine_map *map) {
    sums about = moments_of(x, y, length, map->centre);
    double mean = centred ? about.terms / (double)length : 0;
    double variance = with_eps(about.squares / (double)length - mean * mean, eps);
    map->offset = (real)mean;
    map->scale = (real)inverse_root(variance);
    return squares_are_safe(variance);
}

/* Both passes, for any magnitude. The map applies to `y`, which is the row times what this returns.
 */
COLD double find_rescaled(const real *x, real *y, size_t length, bool centred, double eps,
                          affine_map *map) {
    double scale = rescale_row(x, y, length, __builtin_sqrt(eps));
    if (centred) {
        find_centre(y, y, length, map);
    }
    find_scale(y, y, length, centred, kept_positive(eps * scale * scale, eps), map);
    return scale;
}

/* The L2 norm of `row`, and the `eps` that goes with it. Both are `scale` times the original's. */
typedef struct row_norm {
    const real *row;
    double size, eps, scale;
} row_norm;

/* Writes `y` only if the row must be rescaled. */
TL_INLINE row_norm find_norm(const real *x, real *y, size_t length, double eps) {
    double squares = moments_of(x, y, length, 0).squares;
    if (squares_are_safe(squares + eps * eps)) {
        return (row_norm){x, __builtin_sqrt(squares), eps, 1};
    }
    const double scale = rescale_row(x, y, length, eps);
    squares = moments_of(y, y, length, 0).squares;
    return (row_norm){y, __builtin_sqrt(squares), kept_positive(eps * scale, eps), scale};
}

#endif
