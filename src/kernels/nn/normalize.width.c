/* Layer, RMS, L2, batch and group normalisation, a row at a time. */
#include "kernels/nn/normalize.h"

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

/* The slow path of layer norm and RMS norm, which is right for any magnitude. */
COLD void standardize_rescaled(const real *x, real *y, size_t length, bool centred,
                               const tl_norm_parameters *norm) {
    double scale = rescale_row(x, y, length, __builtin_sqrt(norm->eps));
    affine_map map = {.weight = norm->weight, .bias = norm->bias};
    if (centred) {
        find_centre(y, y, length, &map);
    }
    find_scale(y, y, length, centred, kept_positive(norm->eps * scale * scale, norm->eps), &map);
    map_row(map, y, y, length);
}

static void layer_norm(const tl_rows *rows, const void *parameters) {
    const tl_norm_parameters *norm = parameters;
    const size_t length = rows->length;
    for (size_t first = 0; first < rows->count; first += ROW_GROUP) {
        size_t count = tl_min_size(rows->count - first, ROW_GROUP);
        const real *x[ROW_GROUP];
        real *y[ROW_GROUP];
        affine_map maps[ROW_GROUP];
        bool safe[ROW_GROUP];
        for (size_t r = 0; r < count; r++) {
            x[r] = tl_row_element(rows, X, first + r, 0);
            y[r] = tl_row_element(rows, Y, first + r, 0);
            find_centre(x[r], y[r], length, &maps[r]);
        }
        for (size_t r = 0; r < count; r++) {
            safe[r] = find_scale(x[r], y[r], length, true, norm->eps, &maps[r]);
        }
        for (size_t r = 0; r < count; r++) {
            maps[r].weight = norm->weight;
            maps[r].bias = norm->bias;
            if (safe[r]) {
                map_row(maps[r], x[r], y[r], length);
            } else {
                standardize_rescaled(x[r], y[r], length, true, norm);
            }
        }
    }
}

static void rms_norm(const tl_rows *rows, const void *parameters) {
    const tl_norm_parameters *norm = parameters;
    const size_t length = rows->length;
    for (size_t row = 0; row < rows->count; row++) {
        const real *x = tl_row_element(rows, X, row, 0);
        real *y = tl_row_element(rows, Y, row, 0);
        affine_map map = {.weight = norm->weight};
        if (find_scale(x, y, length, false, norm->eps, &map)) {
            map_row(map, x, y, length);
        } else {
            standardize_rescaled(x, y, length, false, norm);
        }
    }
}

static void l2_normalize(const tl_rows *rows, const void *parameters) {
    const tl_norm_parameters *norm = parameters;
    const size_t length = rows->length;
    for (size_t row = 0; row < rows->count; row++) {
        const real *x = tl_row_element(rows, X, row, 0);
        real *y = tl_row_element(rows, Y, row, 0);
        double eps = norm->eps, squares = moments_of(x, y, length, 0).squares;
        if (!squares_are_safe(squares + eps * eps)) {
            eps = kept_positive(eps * rescale_row(x, y, length, eps), eps);
            x = y;
            squares = moments_of(x, y, length, 0).squares;
        }
        double size = __builtin_sqrt(squares);
        real divisor = (real)(size < eps ? eps : size);
        for (size_t i = 0; i < length; i += LANES) {
            v_store_up_to(y + i, v_load_up_to(x + i, length - i) / divisor, length - i);
        }
    }
}

TL_INLINE vreal load_factor(const real *factors, bool broadcast, size_t i, size_t count) {
    if (factors == NULL) {
        return v_zero();
    }
    return broadcast ? v_splat(*factors) : v_load_up_to(factors + i, count);
}

TL_INLINE void affine_rows(const tl_rows *rows, bool broadcast) {
    const size_t length = rows->length;
    for (size_t row = 0; row < rows->count; row++) {
        const real *x = tl_row_element(rows, X, row, 0), *centre = tl_row_element(rows, 2, row, 0);
        const real *scale = tl_row_element(rows, 3, row, 0), *shift = tl_row(rows, 4, row);
        real *y = tl_row_element(rows, Y, row, 0);
        for (size_t i = 0; i < length; i += LANES) {
            size_t count = length - i;
            vreal centred = v_load_up_to(x + i, count) - load_factor(centre, broadcast, i, count);
            vreal v = v_fma(centred, load_factor(scale, broadcast, i, count),
                            load_factor(shift, broadcast, i, count));
            v_store_up_to(y + i, v, count);
        }
    }
}

static void affine(const tl_rows *rows, const void *parameters) {
    (void)parameters;
    if (rows->operands[2].step == 0) {
        affine_rows(rows, true);
    } else {
        affine_rows(rows, false);
    }
}

static void batch_factors(const tl_rows *rows, const void *parameters) {
    const tl_norm_parameters *norm = parameters;
    for (size_t row = 0; row < rows->count; row++) {
        const real *variance = tl_row_element(rows, 0, row, 0), *weight = tl_row(rows, 2, row);
        real *scale = tl_row_element(rows, 1, row, 0);
        for (size_t i = 0; i < rows->length; i++) {
            scale[i] = (real)((weight ? weight[i] : 1) / __builtin_sqrt(variance[i] + norm->eps));
        }
    }
}

static void group_factors(const tl_rows *rows, const void *parameters) {
    const tl_norm_parameters *norm = parameters;
    const double n = norm->channel_length, total = n * (double)rows->length;
    for (size_t row = 0; row < rows->count; row++) {
        const real *weight = tl_row(rows, 3, row), *bias = tl_row(rows, 4, row);
        real *centres = tl_row_element(rows, 0, row, 0);
        real *squares = tl_row_element(rows, 1, row, 0), *offsets = tl_row_element(rows, 2, row, 0);
        /* The mean is relative to the first centre, so that a large mean loses no precision. */
        tl_total sum = {0}, deviations = {0};
        for (size_t i = 0; i < rows->length; i++) {
            add_to(&sum, offsets[i] + n * ((double)centres[i] - centres[0]));
        }
        double mean = sum.sum / total;
        for (size_t i = 0; i < rows->length; i++) {
            double distance = (double)centres[i] - centres[0] - mean;
            add_to(&deviations, squares[i] + distance * (2.0 * offsets[i] + n * distance));
        }
        double variance = with_eps(deviations.sum / total, norm->eps);
        bool safe = squares_are_safe(variance);
        double inverse = safe ? inverse_root(variance) : 1;
        for (size_t i = 0; i < rows->length; i++) {
            double distance = safe ? (double)centres[i] - centres[0] - mean : 0;
            double scale = weight ? inverse * weight[i] : inverse;
            squares[i] = (real)scale;
            offsets[i] = (real)(distance * scale + (bias ? bias[i] : 0));
        }
        if (!safe) {
            centres[0] = NAN;
            atomic_store_explicit(norm->marked, true, memory_order_relaxed);
        }
    }
}

static void standardize_marked(const tl_rows *rows, const void *parameters) {
    const tl_norm_parameters *norm = parameters;
    const size_t channels = rows->length / (size_t)norm->channel_length;
    for (size_t row = 0; row < rows->count; row++) {
        real *x = tl_row_element(rows, 0, row, 0), *centres = tl_row_element(rows, 1, row, 0);
        if (isnan(centres[0])) {
            standardize_rescaled(x, x, rows->length, true, norm);
            memset(centres, 0, channels * sizeof *centres);
        }
    }
}

TL_DEFINE_BY_WIDTH(tl_normalize_kernels) = {
    .layer_norm = layer_norm,
    .rms_norm = rms_norm,
    .l2_normalize = l2_normalize,
    .affine = affine,
    .batch_factors = batch_factors,
    .group_factors = group_factors,
    .standardize_marked = standardize_marked,
};
