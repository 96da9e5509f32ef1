/* Softmax and the normalisation layers, a row at a time. */
#include "kernels/normalize.h"

#include "kernels/simd/finish.h"
#include "kernels/simd/math.h"

#define CHAINS ((size_t)4)
#define BLOCK (32 * CHAINS * LANES) /* elements summed in vectors before the total goes to f64 */

/* Each pass ends in a long wait for one number. Running it over a few rows before the next pass
 * starts lets those waits overlap. */
#define GROUP ((size_t)4)

enum { X, Y };

/* In bytes. The exponentials keep the core busy while the rows after them are fetched. */
enum { AHEAD = 4096 };

/* OFFSETS_BEFORE_WRITING also fetches the result's row, while the arithmetic keeps the core busy.
 */
typedef enum { OFFSETS, OFFSETS_BEFORE_WRITING, EXPONENTIALS, STORED_EXPONENTIALS } summing;

/* Of x - centre, or of its exponential. */
typedef struct sums {
    double plain, squares;
} sums;

TL_INLINE void add_terms(summing kind, const real *x, real *y, size_t count, real centre,
                         vreal *plain, vreal *squares) {
    vreal v = v_load_up_to(x, count) - centre;
    if (kind == EXPONENTIALS || kind == STORED_EXPONENTIALS) {
        v = v_exp_negative(v);
    }
    if (kind == STORED_EXPONENTIALS) {
        v_store_up_to(y, v, count);
    }
    if (count < LANES) {
        v = v_select(v_first(count), v, v_zero());
    }
    *plain += v;
    *squares = v_fma(v, v, *squares);
}

/* `y` is written only for STORED_EXPONENTIALS. The compiler drops a sum that nothing reads. */
TL_INLINE sums sum_row(summing kind, const real *x, real *y, size_t length, real centre) {
    sums total = {0, 0};
    for (size_t i = 0; i < length;) {
        vreal plain[CHAINS] = {{0}}, squares[CHAINS] = {{0}};
        size_t end = tl_min_size(i + BLOCK, length);
        for (; i + CHAINS * LANES <= end; i += CHAINS * LANES) {
            TL_UNROLL
            for (size_t chain = 0; chain < CHAINS; chain++) {
                size_t at = i + chain * LANES;
                if (kind == OFFSETS_BEFORE_WRITING && chain * sizeof(vreal) % 64 == 0) {
                    __builtin_prefetch(y + at, 1);
                }
                if (kind >= EXPONENTIALS && chain * sizeof(vreal) % 64 == 0) {
                    tl_fetch((uintptr_t)(x + at) + AHEAD);
                    tl_fetch((uintptr_t)(y + at) + AHEAD);
                }
                add_terms(kind, x + at, y + at, LANES, centre, &plain[chain], &squares[chain]);
            }
        }
        for (; i < end; i += LANES) {
            add_terms(kind, x + i, y + i, end - i, centre, &plain[0], &squares[0]);
        }
        total.plain += v_sum((plain[0] + plain[2]) + (plain[1] + plain[3]));
        total.squares += v_sum((squares[0] + squares[2]) + (squares[1] + squares[3]));
    }
    return total;
}

/* Passes over NaN, which reaches the result through the sum. */
TL_INLINE real largest_of(const real *x, size_t length) {
    const vreal none = v_splat(-REAL_INFINITY);
    vreal largest[CHAINS] = {none, none, none, none};
    size_t i = 0;
    for (; i + CHAINS * LANES <= length; i += CHAINS * LANES) {
        TL_UNROLL
        for (size_t chain = 0; chain < CHAINS; chain++) {
            largest[chain] = v_max(v_load(x + i + chain * LANES), largest[chain]);
        }
    }
    for (; i < length; i += LANES) {
        vreal rest = v_load_or(x + i, tl_min_size(length - i, LANES), -REAL_INFINITY);
        largest[0] = v_max(rest, largest[0]);
    }
    return v_largest(v_max(v_max(largest[0], largest[1]), v_max(largest[2], largest[3])));
}

/* y = ((x - centre) - offset) * scale * weight + bias. The two subtractions hold a large mean more
 * exactly than one could. */
typedef struct mapping {
    real centre, offset, scale;
    const real *weight, *bias; /* each may be NULL */
} mapping;

TL_INLINE void map_vector(const mapping *map, const real *x, real *y, size_t i, size_t count) {
    vreal v = (v_load_up_to(x + i, count) - map->centre - map->offset) * map->scale;
    if (map->weight != NULL && map->bias != NULL) {
        v = v_fma(v, v_load_up_to(map->weight + i, count), v_load_up_to(map->bias + i, count));
    } else if (map->weight != NULL) {
        v *= v_load_up_to(map->weight + i, count);
    } else if (map->bias != NULL) {
        v += v_load_up_to(map->bias + i, count);
    }
    v_store_up_to(y + i, v, count);
}

TL_INLINE void map_row(mapping map, const real *x, real *y, size_t length) {
    size_t i = 0;
#pragma GCC unroll 2
    for (; i + LANES <= length; i += LANES) {
        map_vector(&map, x, y, i, LANES);
    }
    if (i < length) {
        map_vector(&map, x, y, i, length - i);
    }
}

TL_INLINE void softmax_rows(const tl_rows *rows, bool logarithm) {
    const size_t length = rows->length;
    for (size_t first = 0; first < rows->count; first += GROUP) {
        size_t count = tl_min_size(rows->count - first, GROUP);
        real largest[GROUP], factor[GROUP];
        for (size_t r = 0; r < count; r++) {
            largest[r] = largest_of(tl_row_element(rows, X, first + r, 0), length);
        }
        for (size_t r = 0; r < count; r++) {
            double sum = sum_row(logarithm ? EXPONENTIALS : STORED_EXPONENTIALS,
                                 tl_row_element(rows, X, first + r, 0),
                                 tl_row_element(rows, Y, first + r, 0), length, largest[r])
                             .plain;
            factor[r] = logarithm ? v_log(v_splat((real)sum))[0] : 1 / (real)sum;
        }
        for (size_t r = 0; r < count; r++) {
            real *y = tl_row_element(rows, Y, first + r, 0);
            if (logarithm) {
                map_row((mapping){largest[r], factor[r], .scale = 1},
                        tl_row_element(rows, X, first + r, 0), y, length);
            } else {
                map_row((mapping){.scale = factor[r]}, y, y, length);
            }
        }
    }
}

TL_INLINE void add_exponentials(size_t count, const real *const *x, real *const *y, size_t at,
                                size_t lanes, const vreal *largest, vreal *totals) {
    EACH(r, count) {
        vreal e = v_exp_negative(v_load_up_to(x[r] + at, lanes) - largest[r]);
        v_store_up_to(y[r] + at, e, lanes);
        totals[r] += lanes < LANES ? v_select(v_first(lanes), e, v_zero()) : e;
    }
}

/* Rows so short that each needs only one chain. Going along several at once shares the loops. */
TL_INLINE void softmax_abreast(const tl_rows *rows, size_t first, size_t count) {
    const size_t length = rows->length, whole = length - length % LANES;
    const real *x[GROUP];
    real *y[GROUP];
    vreal largest[GROUP], totals[GROUP];
    EACH(r, count) {
        x[r] = tl_row_element(rows, X, first + r, 0);
        y[r] = tl_row_element(rows, Y, first + r, 0);
        largest[r] = v_splat(-REAL_INFINITY);
        totals[r] = v_zero();
        if (whole != length) {
            largest[r] = v_max(v_load_or(x[r] + whole, length - whole, -REAL_INFINITY), largest[r]);
        }
    }
    for (size_t i = 0; i < whole; i += LANES) {
        EACH(r, count) {
            largest[r] = v_max(v_load(x[r] + i), largest[r]);
        }
    }
    EACH(r, count) {
        largest[r] = v_splat(v_largest(largest[r]));
    }
    for (size_t i = 0; i < whole; i += LANES) {
        EACH(r, count) {
            if (r * sizeof(vreal) % 64 == 0) {
                tl_fetch((uintptr_t)(x[0] + count * i + r * LANES) + AHEAD);
                tl_fetch((uintptr_t)(y[0] + count * i + r * LANES) + AHEAD);
            }
        }
        add_exponentials(count, x, y, i, LANES, largest, totals);
    }
    if (whole != length) {
        add_exponentials(count, x, y, whole, length - whole, largest, totals);
    }
    EACH(r, count) {
        totals[r] = v_splat(1 / v_sum(totals[r]));
    }
    for (size_t i = 0; i < whole; i += LANES) {
        EACH(r, count) {
            v_store(y[r] + i, v_load(y[r] + i) * totals[r]);
        }
    }
    EACH(r, count) {
        if (whole != length) {
            v_store_part(y[r] + whole, v_load_part(y[r] + whole, length - whole) * totals[r],
                         length - whole);
        }
    }
}

static void softmax(const tl_rows *rows, const void *parameters) {
    (void)parameters;
    if (rows->length > BLOCK / CHAINS) {
        softmax_rows(rows, false);
        return;
    }
    size_t row = 0;
    for (; row + GROUP <= rows->count; row += GROUP) {
        softmax_abreast(rows, row, GROUP);
    }
    for (; row < rows->count; row++) {
        softmax_abreast(rows, row, 1);
    }
}

static void log_softmax(const tl_rows *rows, const void *parameters) {
    (void)parameters;
    softmax_rows(rows, true);
}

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
    .softmax = softmax,
    .log_softmax = log_softmax,
    .layer_norm = layer_norm,
    .rms_norm = rms_norm,
    .l2_normalize = l2_normalize,
    .affine = affine,
    .batch_factors = batch_factors,
    .group_factors = group_factors,
};
