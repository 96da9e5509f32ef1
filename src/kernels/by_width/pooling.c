/* Pooling over a span of channels-last pixels. */
#include "kernels/span.h"

#include "kernels/simd/finish.h"

enum { POOL_VECTORS = 4, SUM_BLOCK = 256 };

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

TL_INLINE void average_of(const tl_span *s, const real *x, real *y, size_t vectors, size_t lanes,
                          real divisor) {
    vreal total[POOL_VECTORS] = {{0}};
    for (int64_t row = 0; row < (int64_t)s->rows; row++) {
        for (size_t start = 0; start < s->columns; start += SUM_BLOCK) {
            vreal part[POOL_VECTORS] = {{0}};
            int64_t end = (int64_t)tl_min_size(start + SUM_BLOCK, s->columns);
            for (int64_t column = (int64_t)start; column < end; column++) {
                EACH(v, vectors) {
                    part[v] +=
                        v_load_up_to(x + row * s->x_row + column * s->x_column + v * LANES, lanes);
                }
            }
            EACH(v, vectors) {
                total[v] += part[v];
            }
        }
    }
    EACH(v, vectors) {
        v_store_up_to(y + v * LANES, total[v] / divisor, lanes);
    }
}

TL_INLINE void pool(const tl_span *s, bool averages, real divisor) {
    for (int64_t pixel = 0; pixel < (int64_t)s->pixels; pixel++) {
        const real *x = (const real *)s->x + pixel * s->x_pixel;
        real *y = (real *)s->y + pixel * s->y_pixel;
        size_t c = 0;
        for (; c + POOL_VECTORS * LANES <= s->channels; c += POOL_VECTORS * LANES) {
            averages ? average_of(s, x + c, y + c, POOL_VECTORS, LANES, divisor)
                     : maximum_of(s, x + c, y + c, POOL_VECTORS, LANES);
        }
        for (; c < s->channels; c += LANES) {
            averages ? average_of(s, x + c, y + c, 1, s->channels - c, divisor)
                     : maximum_of(s, x + c, y + c, 1, s->channels - c);
        }
    }
}

static void maximum(const tl_span *span) {
    pool(span, false, 1);
}

static void average(const tl_span *span, double divisor) {
    pool(span, true, (real)divisor);
}

TL_DEFINE_BY_WIDTH(tl_pooling_kernels) = {.maximum = maximum, .average = average};
