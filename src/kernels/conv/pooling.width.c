/* Max and average pooling over a span of NHWC pixels. */
#include "kernels/conv/span.h"

#include "kernels/simd/sums.h"
#include "kernels/simd/unroll.h"
#if TL_WIDTH == 32
#include "kernels/simd/widen.h"
#endif

enum { POOL_VECTORS = 4 };

/* A window of up to FEW_ROWS rows, each of up to SHORT_SUM taps, needs no Kahan summation. */
enum { FEW_ROWS = 16 };

typedef enum { MAXIMUM, SMALL_AVERAGE, LARGE_AVERAGE } pooling_kind;

/* Throughout, `half` is NULL if the taps are contiguous channels of `real`. */
TL_INLINE const void *tap_at(const tl_half_taps *half, const void *x, int64_t offset,
                             size_t channel) {
    if (half != NULL) {
        return (const uint16_t *)x + offset + (int64_t)channel * half->x_channel;
    }
    return (const real *)x + offset + channel;
}

TL_INLINE vreal load_tap(const tl_half_taps *half, const void *tap, size_t lanes) {
#if TL_WIDTH == 32
    if (half != NULL) {
        return v_gather_halves(half->dtype, tap, half->x_channel, lanes);
    }
#else
    (void)half;
#endif
    return v_load_up_to(tap, lanes);
}

/* Pools `vectors` vectors of channels of one pixel, each with `lanes` lanes in use. */
TL_INLINE void maximum_of(const tl_span *span, const tl_half_taps *half, const void *x, real *y,
                          size_t vectors, size_t lanes) {
    vreal largest[POOL_VECTORS];
    vint nan[POOL_VECTORS];
    EACH(v, vectors) {
        largest[v] = v_splat(-(real)__builtin_inf());
        nan[v] = (vint){0};
    }
    for (int64_t row = 0; row < (int64_t)span->rows; row++) {
        for (int64_t column = 0; column < (int64_t)span->columns; column++) {
            EACH(v, vectors) {
                int64_t offset = row * span->x_row + column * span->x_column;
                vreal tap = load_tap(half, tap_at(half, x, offset, v * LANES), lanes);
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

TL_INLINE void sum_taps(const tl_span *span, const tl_half_taps *half, const void *x,
                        size_t vectors, size_t lanes, bool large, real scale, vtotal *totals) {
    for (int64_t row = 0; row < (int64_t)span->rows; row++) {
        for (size_t start = 0; start < span->columns; start += SHORT_SUM) {
            vreal part[POOL_VECTORS] = {{0}};
            int64_t end = (int64_t)tl_min_size(start + SHORT_SUM, span->columns);
            for (int64_t column = (int64_t)start; column < end; column++) {
                int64_t offset = row * span->x_row + column * span->x_column;
                EACH(v, vectors) {
                    part[v] += load_tap(half, tap_at(half, x, offset, v * LANES), lanes) * scale;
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
static __attribute__((noinline, cold)) void redo_averages(const tl_span *span,
                                                          const tl_half_taps *half, const void *x,
                                                          real *y, size_t count, real divisor) {
    const real scale = (real)0x1p-64;
    for (size_t c = 0; c < count; c += LANES) {
        vtotal total = {0};
        sum_taps(span, half, tap_at(half, x, 0, c), 1, count - c, true, scale, &total);
        vreal first = v_load_up_to(y + c, count - c);
        vreal second = v_unscaled_mean(total.sum / divisor, v_splat(scale));
        v_store_up_to(y + c, v_select(v_is_finite(first), first, second), count - c);
    }
}

TL_INLINE void average_of(const tl_span *span, const tl_half_taps *half, const void *x, real *y,
                          size_t vectors, size_t lanes, bool large, real divisor) {
    vtotal totals[POOL_VECTORS] = {0};
    sum_taps(span, half, x, vectors, lanes, large, 1, totals);
    vint finite = ~(vint){0};
    EACH(v, vectors) {
        finite &= v_is_finite(totals[v].sum);
        v_store_up_to(y + v * LANES, totals[v].sum / divisor, lanes);
    }
    if (v_any(~finite)) {
        redo_averages(span, half, x, y, vectors * tl_min_size(lanes, LANES), divisor);
    }
}

TL_INLINE void pool(const tl_span *span, const tl_half_taps *half, pooling_kind kind,
                    real divisor) {
    const bool averages = kind != MAXIMUM, large = kind == LARGE_AVERAGE;
    /* Adjacent channels take several vectors at once, with a stride that the compiler knows. */
    const bool adjacent = half == NULL || half->x_channel == 1;
    const tl_half_taps *dense = half != NULL ? &(tl_half_taps){half->dtype, 1} : NULL;
    for (int64_t pixel = 0; pixel < (int64_t)span->pixels; pixel++) {
        const void *x = tap_at(half, span->x, pixel * span->x_pixel, 0);
        real *y = (real *)span->y + pixel * span->y_pixel;
        size_t c = 0;
        for (; adjacent && c + POOL_VECTORS * LANES <= span->channels; c += POOL_VECTORS * LANES) {
            const void *taps = tap_at(dense, x, 0, c);
            averages ? average_of(span, dense, taps, y + c, POOL_VECTORS, LANES, large, divisor)
                     : maximum_of(span, dense, taps, y + c, POOL_VECTORS, LANES);
        }
        for (; c < span->channels; c += LANES) {
            averages ? average_of(span, half, tap_at(half, x, 0, c), y + c, 1, span->channels - c,
                                  large, divisor)
                     : maximum_of(span, half, tap_at(half, x, 0, c), y + c, 1, span->channels - c);
        }
    }
}

TL_INLINE void pool_average(const tl_span *span, const tl_half_taps *half, double divisor) {
    if (span->rows <= FEW_ROWS && span->columns <= SHORT_SUM) {
        pool(span, half, SMALL_AVERAGE, (real)divisor);
    } else {
        pool(span, half, LARGE_AVERAGE, (real)divisor);
    }
}

static void maximum(const tl_span *span) {
    pool(span, NULL, MAXIMUM, 1);
}

static void average(const tl_span *span, double divisor) {
    pool_average(span, NULL, divisor);
}

#if TL_WIDTH == 32
/* The copies tell the compiler that `half` is not NULL, and that no store changes it. */
static void half_maximum(const tl_span *span, const tl_half_taps *half) {
    const tl_half_taps copy = *half;
    pool(span, &copy, MAXIMUM, 1);
}

static void half_average(const tl_span *span, const tl_half_taps *half, double divisor) {
    const tl_half_taps copy = *half;
    pool_average(span, &copy, divisor);
}
#endif

TL_DEFINE_BY_WIDTH(tl_pooling_kernels) = {
    .maximum = maximum,
    .average = average,
#if TL_WIDTH == 32
    .half_maximum = half_maximum,
    .half_average = half_average,
#endif
};
