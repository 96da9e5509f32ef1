/* Pooling over a span of channels-last pixels. */
#include "kernels/conv/span.h"

#include "kernels/simd/sums.h"
#include "kernels/simd/unroll.h"

enum { POOL_VECTORS = 4 };

/* A window of up to FEW_ROWS short rows is summed with no compensation. */
enum { FEW_ROWS = 16 };

typedef enum { MAXIMUM, SMALL_AVERAGE, LARGE_AVERAGE } pooling_kind;

/* `vectors` vectors of channels of one pixel, each of `lanes` lanes. */
TL_INLINE void maximum_of(const tl_span *s, const real *x, real *y, size_t vectors, size_t lanes) {
    vreal largest[POOL_VECTORS];
    vint nan[POOL_VECTORS];
    EACH(v, vectors) {
        largest[v] = v_splat(-(real)__builtin_inf());
        nan[v] = (vint){0};
    }
    for (int64_t row = 0; row < (int64_t)s->rows; row++) {
        for (int64_t column = 0; column < (int64_t)s->columns; column++) {
            EACH(v, vectors) {
                vreal tap =
                    v_load_up_to(x + row * s->x_row + column * s->x_column + v * LANES, lanes);
                largest[v] = v_max(tap, largest[v]);
                nan[v] |= v_is_nan(tap);
            }
        }
    }
    EACH(v, vectors) {
        /* A mask's set bits are a NaN. */
        v_store_up_to(y + v * LANES, (vreal)((vint)largest[v] | nan[v]), lanes);
    }
}

TL_INLINE void sum_taps(const tl_span *s, const real *x, size_t vectors, size_t lanes, bool large,
                        real scale, vtotal *totals) {
    for (int64_t row = 0; row < (int64_t)s->rows; row++) {
        for (size_t start = 0; start < s->columns; start += SHORT_SUM) {
            vreal part[POOL_VECTORS] = {{0}};
            int64_t end = (int64_t)tl_min_size(start + SHORT_SUM, s->columns);
            for (int64_t column = (int64_t)start; column < end; column++) {
                const real *tap = x + row * s->x_row + column * s->x_column;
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

/* Replaces the averages in `y` that are not finite, by summing taps too small to overflow. */
static __attribute__((noinline, cold)) void redo_averages(const tl_span *s, const real *x, real *y,
                                                          size_t count, real divisor) {
    const real scale = (real)0x1p-64;
    for (size_t c = 0; c < count; c += LANES) {
        vtotal total = {0};
        sum_taps(s, x + c, 1, count - c, true, scale, &total);
        vreal first = v_load_up_to(y + c, count - c);
        vreal second = v_unscaled_mean(total.sum / divisor, v_splat(scale));
        v_store_up_to(y + c, v_select(v_is_finite(first), first, second), count - c);
    }
}

TL_INLINE void average_of(const tl_span *s, const real *x, real *y, size_t vectors, size_t lanes,
                          bool large, real divisor) {
    vtotal totals[POOL_VECTORS] = {0};
    sum_taps(s, x, vectors, lanes, large, 1, totals);
    vint finite = ~(vint){0};
    EACH(v, vectors) {
        finite &= v_is_finite(totals[v].sum);
        v_store_up_to(y + v * LANES, totals[v].sum / divisor, lanes);
    }
    if (v_any(~finite)) {
        redo_averages(s, x, y, vectors * tl_min_size(lanes, LANES), divisor);
    }
}

TL_INLINE void pool(const tl_span *s, pooling_kind kind, real divisor) {
    const bool averages = kind != MAXIMUM, large = kind == LARGE_AVERAGE;
    for (int64_t pixel = 0; pixel < (int64_t)s->pixels; pixel++) {
        const real *x = (const real *)s->x + pixel * s->x_pixel;
        real *y = (real *)s->y + pixel * s->y_pixel;
        size_t c = 0;
        for (; c + POOL_VECTORS * LANES <= s->channels; c += POOL_VECTORS * LANES) {
            averages ? average_of(s, x + c, y + c, POOL_VECTORS, LANES, large, divisor)
                     : maximum_of(s, x + c, y + c, POOL_VECTORS, LANES);
        }
        for (; c < s->channels; c += LANES) {
            averages ? average_of(s, x + c, y + c, 1, s->channels - c, large, divisor)
                     : maximum_of(s, x + c, y + c, 1, s->channels - c);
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
