/* Depthwise convolution over a span of channels-last pixels. Every way here adds the taps in the
 * same order, a column at a time. */
#include "kernels/simd/finish.h"
#include "kernels/span.h"

enum { TILE_SUMS = 8, TILE_PIXELS = 4 };

typedef struct job {
    const tl_span *span;
    const float *weights;
    size_t weight_row;
    const tl_epilogue *epilogue;
} job;

/* A few pixels, the tile's rows, by a few vectors of channels. `lanes` is less than LANES only for
 * the last channels. */
TL_INLINE void tile(const job *j, size_t pixel, size_t rows, size_t channel, size_t vectors,
                    size_t lanes) {
    const tl_span *s = j->span;
    const float *top = (const float *)s->x + (int64_t)pixel * s->x_pixel + channel;
    float *y = (float *)s->y + (int64_t)pixel * s->y_pixel + channel;
    vreal sums[TILE_SUMS];
    EACH_SUM(i, v) {
        sums[i * vectors + v] = v_zero();
    }
    for (size_t column = 0; column < s->columns; column++, top += s->x_column) {
        const float *x = top;
        const float *weights = j->weights + column * s->channels + channel;
        for (size_t left = s->rows; left > 0; left--, x += s->x_row, weights += j->weight_row) {
            TL_OPAQUE(x);
            EACH(v, vectors) {
                vreal weight = v_load_up_to(weights + v * LANES, lanes);
                EACH(i, rows) {
                    vreal value = v_load_up_to(x + (int64_t)i * s->x_pixel + v * LANES, lanes);
                    sums[i * vectors + v] = v_fma(value, weight, sums[i * vectors + v]);
                }
            }
        }
    }
    if (vectors > 1) {
        v_finish_tile(j->epilogue, sums, rows, vectors, pixel, channel);
        v_store_tile(sums, rows, vectors, y, s->y_pixel);
        return;
    }
    EACH(i, rows) {
        v_store_up_to(y + (int64_t)i * s->y_pixel,
                      v_finish(j->epilogue, sums[i], pixel + i, channel, lanes), lanes);
    }
}

/* The last tile goes back over some channels, where there are enough to fill it. */
TL_INLINE void tiles(const job *j, size_t pixel, size_t rows, size_t vectors) {
    size_t channels = j->span->channels;
    for (size_t channel = 0; channel < channels; channel += vectors * LANES) {
        if (vectors > 1) {
            tile(j, pixel, rows, tl_min_size(channel, channels - vectors * LANES), vectors, LANES);
        } else {
            tile(j, pixel, rows, channel, 1, channels - channel);
        }
    }
}

/* For any window. */
static __attribute__((noinline)) void by_tiles(const job *j) {
    size_t vectors = j->span->channels / LANES;
    size_t pixel = 0;
    for (; pixel + TILE_PIXELS <= j->span->pixels; pixel += TILE_PIXELS) {
        vectors >= 2 ? tiles(j, pixel, TILE_PIXELS, 2) : tiles(j, pixel, TILE_PIXELS, 1);
    }
    for (; pixel < j->span->pixels; pixel++) {
        vectors >= 4   ? tiles(j, pixel, 1, 4)
        : vectors >= 2 ? tiles(j, pixel, 1, 2)
                       : tiles(j, pixel, 1, 1);
    }
}

/* Adds the column of inputs at `*x` to the three windows that hold it, as the first, second and
 * third column of their taps, and steps on. Sums that no one reads cost nothing. */
TL_INLINE void add_column(const tl_span *s, size_t rows, const vreal weights[9], const float **x,
                          vreal sums[3]) {
    TL_OPAQUE(*x);
    sums[2] = sums[1];
    sums[1] = sums[0];
    sums[0] = v_zero();
    EACH(row, rows) {
        vreal value = v_load(*x + (int64_t)row * s->x_row);
        EACH(column, 3) {
            sums[column] = v_fma(value, weights[row * 3 + column], sums[column]);
        }
    }
    *x += s->x_column;
}

/* A window of three columns and of two or three rows slides along one vector of channels, `step`
 * taps at a time. Its weights stay in registers, and each input is loaded once. */
TL_INLINE void slide(const job *j, size_t rows, size_t step, size_t channel) {
    const tl_span s = *j->span;
    const float *x = (const float *)s.x + channel;
    float *y = (float *)s.y + channel;
    vreal bias = v_load((const float *)j->epilogue->bias + channel);
    vreal low = v_splat(j->epilogue->clamps ? 0 : -__builtin_inff());
    vreal high = v_splat(j->epilogue->ceiling);
    vreal weights[9];
    EACH(tap, rows * 3) {
        weights[tap] =
            v_load(j->weights + tap / 3 * j->weight_row + tap % 3 * s.channels + channel);
    }
    vreal sums[3] = {{0}};
    EACH(column, 3 - step) {
        add_column(&s, rows, weights, &x, sums);
    }
    /* The channels share out fetching the next row's inputs and outputs, in order of address. */
    uintptr_t next_x =
        (uintptr_t)s.x + (rows * (size_t)s.x_row + channel * s.pixels * step) * sizeof(float);
    uintptr_t next_y =
        (uintptr_t)s.y + (s.pixels * (size_t)s.y_pixel + channel * s.pixels) * sizeof(float);
    for (size_t left = s.pixels; left > 0; left--, y += s.y_pixel) {
        tl_fetch(next_y);
        next_y += sizeof(vreal);
        next_x += step * sizeof(vreal);
        EACH(column, step) {
            tl_fetch(next_x + column * (size_t)s.x_row * sizeof(float));
            add_column(&s, rows, weights, &x, sums);
        }
        v_store(y, v_min(high, v_max(low, sums[2] + bias)));
    }
}

static bool can_slide(const tl_span *s) {
    return s->columns == 3 && (s->rows == 2 || s->rows == 3) && s->pixels >= 3 &&
           s->channels >= LANES && (s->x_pixel == s->x_column || s->x_pixel == 2 * s->x_column);
}

static void by_sliding(const job *j) {
    const tl_span *s = j->span;
    bool by_one = s->x_pixel == s->x_column;
    for (size_t start = 0; start < s->channels; start += LANES) {
        size_t channel = tl_min_size(start, s->channels - LANES);
        if (s->rows == 3) {
            by_one ? slide(j, 3, 1, channel) : slide(j, 3, 2, channel);
        } else {
            by_one ? slide(j, 2, 1, channel) : slide(j, 2, 2, channel);
        }
    }
}

static void convolve(const tl_span *span, const float *weights, size_t weight_row,
                     const tl_epilogue *epilogue) {
    const job j = {span, weights, weight_row, epilogue};
    if (can_slide(span) && epilogue->residual == NULL) {
        by_sliding(&j);
    } else {
        by_tiles(&j);
    }
    if (epilogue->activate != NULL) {
        epilogue->activate(span->pixels, span->channels, span->y, span->y_pixel, epilogue->slope);
    }
}

TL_DEFINE_BY_ISA(tl_depthwise_kernels) = {.convolve = convolve};
