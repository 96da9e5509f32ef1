/* The normalisation layers, a row at a time. */
#include "kernels/normalize.h"

#include "kernels/simd/passes.h"

/* Rounding can take a variance below zero. */
static inline double inverse_deviation(double variance, double eps) {
    return 1 / __builtin_sqrt((variance < 0 ? 0 : variance) + eps);
}

/* Out of line, so that its many sums have the registers to themselves. */
static __attribute__((noinline)) sums moments_of(const real *x, real *y, size_t length,
                                                 real centre) {
    return sum_row(OFFSETS_BEFORE_WRITING, x, y, length, centre);
}

static void layer_norm(const tl_rows *rows, const void *parameters) {
    const tl_norm_parameters *norm = parameters;
    const size_t length = rows->length;
    for (size_t first = 0; first < rows->count; first += GROUP) {
        size_t count = tl_min_size(rows->count - first, GROUP);
        const real *x[GROUP];
        real *y[GROUP], centre[GROUP], offset[GROUP], scale[GROUP];
        for (size_t r = 0; r < count; r++) {
            x[r] = tl_row_element(rows, X, first + r, 0);
            y[r] = tl_row_element(rows, Y, first + r, 0);
            centre[r] = (real)(sum_row(OFFSETS, x[r], y[r], length, 0).plain / (double)length);
        }
        for (size_t r = 0; r < count; r++) {
            sums about = moments_of(x[r], y[r], length, centre[r]);
            double mean = about.plain / (double)length;
            offset[r] = (real)mean;
            scale[r] =
                (real)inverse_deviation(about.squares / (double)length - mean * mean, norm->eps);
        }
        for (size_t r = 0; r < count; r++) {
            map_row((mapping){centre[r], offset[r], scale[r], norm->weight, norm->bias}, x[r], y[r],
                    length);
        }
    }
}

static void rms_norm(const tl_rows *rows, const void *parameters) {
    const tl_norm_parameters *norm = parameters;
    const size_t length = rows->length;
    for (size_t row = 0; row < rows->count; row++) {
        const real *x = tl_row_element(rows, X, row, 0);
        real *y = tl_row_element(rows, Y, row, 0);
        double mean_square = moments_of(x, y, length, 0).squares / (double)length;
        real scale = (real)inverse_deviation(mean_square, norm->eps);
        map_row((mapping){.scale = scale, .weight = norm->weight}, x, y, length);
    }
}

static void l2_normalize(const tl_rows *rows, const void *parameters) {
    const tl_norm_parameters *norm = parameters;
    const size_t length = rows->length;
    for (size_t row = 0; row < rows->count; row++) {
        const real *x = tl_row_element(rows, X, row, 0);
        real *y = tl_row_element(rows, Y, row, 0);
        double size = __builtin_sqrt(moments_of(x, y, length, 0).squares);
        real divisor = (real)(size < norm->eps ? norm->eps : size);
        for (size_t i = 0; i < length; i += LANES) {
            v_store_up_to(y + i, v_load_up_to(x + i, length - i) / divisor, length - i);
        }
    }
}

TL_INLINE vreal load_factor(const real *factors, bool shared, size_t i, size_t count) {
    if (factors == NULL) {
        return v_zero();
    }
    return shared ? v_splat(*factors) : v_load_up_to(factors + i, count);
}

TL_INLINE void affine_rows(const tl_rows *rows, bool shared) {
    const size_t length = rows->length;
    for (size_t row = 0; row < rows->count; row++) {
        const real *x = tl_row_element(rows, X, row, 0), *centre = tl_row_element(rows, 2, row, 0);
        const real *scale = tl_row_element(rows, 3, row, 0), *shift = tl_row(rows, 4, row);
        real *y = tl_row_element(rows, Y, row, 0);
        for (size_t i = 0; i < length; i += LANES) {
            size_t count = length - i;
            vreal centred = v_load_up_to(x + i, count) - load_factor(centre, shared, i, count);
            vreal v = v_fma(centred, load_factor(scale, shared, i, count),
                            load_factor(shift, shared, i, count));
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
        const real *centres = tl_row_element(rows, 0, row, 0);
        const real *weight = tl_row(rows, 3, row), *bias = tl_row(rows, 4, row);
        real *squares = tl_row_element(rows, 1, row, 0), *offsets = tl_row_element(rows, 2, row, 0);
        /* The mean is measured from the first centre, so that its size costs no precision. */
        double mean = 0, spread = 0;
        for (size_t i = 0; i < rows->length; i++) {
            mean += offsets[i] + n * ((double)centres[i] - centres[0]);
        }
        mean /= total;
        for (size_t i = 0; i < rows->length; i++) {
            double distance = (double)centres[i] - centres[0] - mean;
            spread += squares[i] + distance * (2.0 * offsets[i] + n * distance);
        }
        double inverse = inverse_deviation(spread / total, norm->eps);
        for (size_t i = 0; i < rows->length; i++) {
            double distance = (double)centres[i] - centres[0] - mean;
            double scale = weight ? inverse * weight[i] : inverse;
            squares[i] = (real)scale;
            offsets[i] = (real)(distance * scale + (bias ? bias[i] : 0));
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
};
