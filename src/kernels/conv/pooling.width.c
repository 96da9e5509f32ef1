/* Max and average pooling over a span of NHWC pixels. */
#include "kernels/conv/span.h"

#include "kernels/simd/sums.h"
#include "kernels/simd/unroll.h"

enum { POOL_VECTORS = 4 };

/* A window of up to FEW_ROWS rows, each of up to SHORT_SUM taps, needs no Kahan summation. */
enum { FEW_ROWS = 16 };

typedef enum { MAXIMUM, SMALL_AVERAGE, LARGE_AVERAGE } pooling_kind;

/* Pools `vectors` vectors of channels of one pixel, each with `lanes` lanes in use. */
TL_INLINE void maximum_of(const tl_span *span, const real *x, real *y, size_t vectors,
                          size_t lanes) {
    vreal largest[POOL_VECTORS];
    vint nan[POOL_VECTORS];
    EACH(v, vectors) {
        largest[v] = v_splat(-(real)__builtin_inf());
        nan[v] = (vint){0};
    }
    for (int64_t row = 0; row < (int64_t)span->rows; row++) {
        for (int64_t column = 0; column < (int64_t)span->columns; column++) {
            EACH(v, vectors) {
                vreal tap = v_load_up_to(
                    x + row * span->x_row + column * span->x_column + v * LANES, lanes);
                largest[v] = v_max(tap, largest[v]);
                nan[v] |= v_is_nan(tap);
            }
        }
    }
    EACH(v, vectors) {
        /* An all-ones mask is a NaN. */
        v_store_up_to(y + v * LANES, (vreal)((vint)largest[v] | nan[v]), lanes);
    }
}

TL_INLINE void sum_taps(const tl_span *span, const real *x, size_t vectors, size_t lanes,
                        bool large, real scale, vtotal *totals) {
    for (int64_t row = 0; row < (int64_t)span->rows; row++) {
        for (size_t start = 0; start < span->columns; start += SHORT_SUM) {
            vreal part[POOL_VECTORS] = {{0}};
            int64_t end = (int64_t)tl_min_size(start + SHORT_SUM, span->columns);
            for (int64_t column = (int64_t)start; column < end; column++) {
                const real *tap = x + row * span->x_row + column * span->x_column;
                EACH(v, vectors) {
                    part[v] += v_load_up_to(tap + v * LANES, lanes) * scale;
                }
            }
            EACH(v, vectors) {
                if (large) {
                    v_add_to(&totals[v], part[v]);
                } else {
                    totals[v].sum += part[v];
                }
            }
        }
    }
}

/* Recomputes the averages in `y` that are not finite, with the taps scaled down so that their sum
 * cannot overflow. */
static __attribute__((noinline, cold)) void redo_averages(const tl_span *span, const real *x,
                                                          real *y, size_t count, real divisor) {
    const real scale = (real)0x1p-64;
    for (size_t c = 0; c < count; c += LANES) {
        vtotal total = {0};
        sum_taps(span, x + c, 1, count - c, true, scale, &total);
        vreal first = v_load_up_to(y + c, count - c);
        vreal second = v_unscaled_mean(total.sum / divisor, v_splat(scale));
        v_store_up_to(y + c, v_select(v_is_finite(first), first, second), count - c);
    }
}

TL_INLINE void average_of(const tl_span *span, const real *x, real *y, size_t vectors, size_t lanes,
                          bool large, real divisor) {
    vtotal totals[POOL_VECTORS] = {0};
    sum_taps(span, x, vectors, lanes, large, 1, totals);
    vint finite = ~(vint){0};
    EACH(v, vectors) {
        finite &= v_is_finite(totals[v].sum);
        v_store_up_to(y + v * LANES, totals[v].sum / divisor, lanes);
    }
    if (v_any(~finite)) {
        redo_averages(span, x, y, vectors * tl_min_size(lanes, LANES), divisor);
    }
}

TL_INLINE void pool(const tl_span *span, pooling_kind kind, real divisor) {
    const bool averages = kind != MAXIMUM, large = kind == LARGE_AVERAGE;
    for (int64_t pixel = 0; pixel < (int64_t)span->pixels; pixel++) {
        const real *x = (const real *)span->x + pixel * span->x_pixel;
        real *y = (real *)span->y + pixel * span->y_pixel;
        size_t c = 0;
        for (; c + POOL_VECTORS * LANES <= span->channels; c += POOL_VECTORS * LANES) {
            averages ? average_of(span, x + c, y + c, POOL_VECTORS, LANES, large, divisor)
                     : maximum_of(span, x + c, y + c, POOL_VECTORS, LANES);
        }
        for (; c < span->channels; c += LANES) {
            averages ? average_of(span, x + c, y + c, 1, span->channels - c, large, divisor)
                     : maximum_of(span, x + c, y + c, 1, span->channels - c);
        }
    }
}

static void maximum(const tl_span *span) {
    pool(span, MAXIMUM, 1);
}

static void average(const tl_span *span, double divisor) {
    if (span->rows <= FEW_ROWS && span->columns <= SHORT_SUM) {
        pool(span, SMALL_AVERAGE, (real)divisor);
    } else {
        pool(span, LARGE_AVERAGE, (real)divisor);
    }
}

TL_DEFINE_BY_WIDTH(tl_pooling_kernels) = {.maximum = maximum, .average = average};
