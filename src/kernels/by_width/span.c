/* Pooling and depthwise convolution over a span of channels-last pixels. */
#include "kernels/span.h"

#include "kernels/simd/finish.h"

enum { POOL_VECTORS = 4, SUM_BLOCK = 256 };

#define EACH(index, count) TL_UNROLL for (size_t index = 0; index < (count); index++)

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

typedef struct depthwise_job {
    tl_span span;
    const real *weights;
    size_t weight_row;
    tl_epilogue epilogue;
} depthwise_job;

TL_INLINE void convolve(const depthwise_job *job, size_t pixel, size_t pixels, size_t channel,
                        size_t vectors, size_t lanes) {
    const tl_span *s = &job->span;
    const real *x = (const real *)s->x + (int64_t)pixel * s->x_pixel + channel;
    vreal sums[8] = {{0}};
    for (size_t row = 0; row < s->rows; row++) {
        const real *tap = x + (int64_t)row * s->x_row;
        const real *weights = job->weights + row * job->weight_row + channel;
        for (size_t column = 0; column < s->columns;
             column++, tap += s->x_column, weights += s->channels) {
            EACH(v, vectors) {
                vreal weight = v_load_up_to(weights + v * LANES, lanes);
                EACH(i, pixels) {
                    vreal value = v_load_up_to(tap + (int64_t)i * s->x_pixel + v * LANES, lanes);
                    sums[i * vectors + v] = v_fma(value, weight, sums[i * vectors + v]);
                }
            }
        }
    }
    EACH(i, pixels) {
        real *y = (real *)s->y + (int64_t)(pixel + i) * s->y_pixel;
        EACH(v, vectors) {
            size_t at = channel + v * LANES;
            v_store_up_to(y + at,
                          v_finish(&job->epilogue, sums[i * vectors + v], pixel + i, at, lanes),
                          lanes);
        }
    }
}

TL_INLINE void convolve_pixels(const depthwise_job *job, size_t pixel, size_t pixels,
                               size_t vectors) {
    size_t channels = job->span.channels;
    size_t c = 0;
    for (; c + vectors * LANES <= channels; c += vectors * LANES) {
        convolve(job, pixel, pixels, c, vectors, LANES);
    }
    for (; c < channels; c += LANES) {
        convolve(job, pixel, pixels, c, 1, channels - c);
    }
}

static void depthwise(const tl_span *span, const void *weights, size_t weight_row,
                      const tl_epilogue *epilogue) {
    /* A copy, so that the compiler knows that no store changes it. */
    const depthwise_job job = {*span, weights, weight_row, *epilogue};
    size_t pixel = 0;
    for (; pixel + 4 <= span->pixels; pixel += 4) {
        convolve_pixels(&job, pixel, 4, 2);
    }
    for (; pixel < span->pixels; pixel++) {
        convolve_pixels(&job, pixel, 1, 4);
    }
    if (epilogue->activate != NULL) {
        epilogue->activate(span->pixels, span->channels, span->y, span->y_pixel, epilogue->slope);
    }
}

TL_DEFINE_BY_WIDTH(tl_span_kernels) = {
    .maximum = maximum, .average = average, .depthwise = depthwise};
