/* Softmax and log-softmax in three passes (maximum, sum, scale), a few rows at a time. */
#include "kernels/nn/softmax.h"

#include "kernels/nn/passes.h"

/* The longest row whose sum is one block of SHORT_CHAINS. */
#define SHORT_ROW (SHORT_SUM / 2 * SHORT_CHAINS)

/* Ignores NaN, which reaches the result through the sum. The order makes no difference. */
TL_INLINE real largest_of(const real *x, size_t length) {
    enum { CHAINS = 4 };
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
    return v_reduce_max(v_max(v_max(largest[0], largest[1]), v_max(largest[2], largest[3])));
}

TL_INLINE void softmax_rows(const tl_rows *rows, bool logarithm) {
    const size_t length = rows->length;
    for (size_t first = 0; first < rows->count; first += ROW_GROUP) {
        size_t count = tl_min_size(rows->count - first, ROW_GROUP);
        real largest[ROW_GROUP], normalizer[ROW_GROUP];
        for (size_t r = 0; r < count; r++) {
            largest[r] = largest_of(tl_row_element(rows, X, first + r, 0), length);
        }
        for (size_t r = 0; r < count; r++) {
            double sum = sum_row(logarithm ? EXPONENTIALS : STORED_EXPONENTIALS,
                                 tl_row_element(rows, X, first + r, 0),
                                 tl_row_element(rows, Y, first + r, 0), length, largest[r])
                             .terms;
            normalizer[r] = logarithm ? v_log(v_splat((real)sum))[0] : 1 / (real)sum;
        }
        for (size_t r = 0; r < count; r++) {
            real *y = tl_row_element(rows, Y, first + r, 0);
            if (logarithm) {
                map_row((affine_map){largest[r], normalizer[r], .scale = 1},
                        tl_row_element(rows, X, first + r, 0), y, length);
            } else {
                map_row((affine_map){.scale = normalizer[r]}, y, y, length);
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

/* Writes the exponentials that go to one vector of each row's chains, and sets `totals` to it. */
TL_INLINE void sum_exponentials(size_t count, const real *const *x, real *const *y, size_t start,
                                size_t length, const vreal *largest, vreal *totals) {
    EACH(r, count) {
        totals[r] = v_zero();
    }
    size_t i = start;
    for (; i + LANES <= length; i += SHORT_CHAINS) {
        EACH(r, count) {
            if (r * sizeof(vreal) % TL_CACHE_LINE == 0) {
                tl_prefetch((uintptr_t)(x[0] + count * i + r * LANES) + PREFETCH_DISTANCE);
                tl_prefetch((uintptr_t)(y[0] + count * i + r * LANES) + PREFETCH_DISTANCE);
            }
        }
        add_exponentials(count, x, y, i, LANES, largest, totals);
    }
    if (i < length) {
        add_exponentials(count, x, y, i, length - i, largest, totals);
    }
}

/* Processing several short rows in lockstep shares the loop overhead. Taking one vector of their
 * chains at a time leaves the registers to the exponentials. */
TL_INLINE void softmax_short_rows(const tl_rows *rows, size_t first, size_t count) {
    const size_t length = rows->length, whole = length - length % LANES;
    const real *x[ROW_GROUP];
    real *y[ROW_GROUP];
    vreal largest[ROW_GROUP], totals[ROW_GROUP];
    EACH(r, count) {
        x[r] = tl_row_element(rows, X, first + r, 0);
        y[r] = tl_row_element(rows, Y, first + r, 0);
        largest[r] = v_splat(-REAL_INFINITY);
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
        largest[r] = v_splat(v_reduce_max(largest[r]));
    }
    vreal chains[ROW_GROUP][SHORT_VECTORS];
#pragma GCC unroll 1
    for (size_t v = 0; v < SHORT_VECTORS; v++) {
        sum_exponentials(count, x, y, v * LANES, length, largest, totals);
        EACH(r, count) {
            chains[r][v] = totals[r];
        }
    }
    EACH(r, count) {
        totals[r] = v_splat(1 / v_sum_chains(chains[r], SHORT_VECTORS));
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
    if (rows->length > SHORT_ROW) {
        softmax_rows(rows, false);
        return;
    }
    size_t row = 0;
    for (; row + ROW_GROUP <= rows->count; row += ROW_GROUP) {
        softmax_short_rows(rows, row, ROW_GROUP);
    }
    for (; row < rows->count; row++) {
        softmax_short_rows(rows, row, 1);
    }
}

static void log_softmax(const tl_rows *rows, const void *parameters) {
    (void)parameters;
    softmax_rows(rows, true);
}

TL_DEFINE_BY_WIDTH(tl_softmax_kernels) = {.softmax = softmax, .log_softmax = log_softmax};
