/* Layer, RMS, L2, batch and group normalisation, a row at a time. */
#include "kernels/nn/normalize.h"

#include "kernels/nn/standardize.h"

/* The slow path of layer norm and RMS norm, which is right for any magnitude. */
COLD void standardize_rescaled(const real *x, real *y, size_t length, bool centred,
                               const tl_norm_parameters *norm) {
    affine_map map = {.weight = norm->weight, .bias = norm->bias};
    find_rescaled(x, y, length, centred, norm->eps, &map);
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
        const row_norm found = find_norm(x, y, length, norm->eps);
        const real divisor = (real)(found.size < found.eps ? found.eps : found.size);
        x = found.row;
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
