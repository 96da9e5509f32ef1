/* Depthwise convolution over a span of channels-last pixels. A tile is a few pixels, its rows, by a
 * few vectors of channels. Every tile adds its taps in the same order. */
#include "kernels/simd/finish.h"
#include "kernels/span.h"

enum { TILE_PIXELS = 4, TILE_SUMS = 8 };

typedef struct job {
    tl_span span;
    const float *weights;
    size_t weight_row;
    tl_epilogue epilogue;
} job;

/* One row of taps. `lanes` is less than LANES only for the last channels. */
TL_INLINE void add_taps(const tl_span *s, const float *x, const float *weights, size_t rows,
                        size_t vectors, size_t lanes, vreal *sums) {
    for (size_t left = s->columns; left > 0; left--, x += s->x_column, weights += s->channels) {
        EACH(v, vectors) {
            vreal weight = v_load_up_to(weights + v * LANES, lanes);
            EACH(i, rows) {
                vreal value = v_load_up_to(x + (int64_t)i * s->x_pixel + v * LANES, lanes);
                sums[i * vectors + v] = v_fma(value, weight, sums[i * vectors + v]);
            }
        }
    }
}

/* The same for three taps, where windows are `step` taps apart: an input is then loaded once for
 * all the windows that hold it. */
TL_INLINE void add_three_taps(const tl_span *s, const float *x, const float *weights, size_t step,
                              size_t rows, size_t vectors, vreal *sums) {
    EACH(v, vectors) {
        vreal taps[3];
        EACH(tap, 3) {
            taps[tap] = v_load(weights + tap * s->channels + v * LANES);
        }
        EACH(input, (rows - 1) * step + 3) {
            vreal value = v_load(x + (int64_t)input * s->x_column + v * LANES);
            EACH(i, rows) {
                if (input >= i * step && input - i * step < 3) {
                    sums[i * vectors + v] =
                        v_fma(value, taps[input - i * step], sums[i * vectors + v]);
                }
            }
        }
    }
}

/* `step` is 0 for a window that add_three_taps does not fit. */
TL_INLINE void tile(const job *j, size_t step, size_t pixel, size_t rows, size_t channel,
                    size_t vectors, size_t lanes) {
    const tl_span *s = &j->span;
    const float *x = (const float *)s->x + (int64_t)pixel * s->x_pixel + channel;
    const float *weights = j->weights + channel;
    float *y = (float *)s->y + (int64_t)pixel * s->y_pixel + channel;
    vreal sums[TILE_SUMS];
    EACH_SUM(i, v) {
        sums[i * vectors + v] = v_zero();
    }
    for (size_t left = s->rows; left > 0; left--, x += s->x_row, weights += j->weight_row) {
        if (step != 0) {
            add_three_taps(s, x, weights, step, rows, vectors, sums);
        } else {
            add_taps(s, x, weights, rows, vectors, lanes, sums);
        }
    }
    if (vectors > 1) {
        v_finish_tile(&j->epilogue, sums, rows, vectors, pixel, channel);
        v_store_tile(sums, rows, vectors, y, s->y_pixel);
        return;
    }
    EACH(i, rows) {
        v_store_up_to(y + (int64_t)i * s->y_pixel,
                      v_finish(&j->epilogue, sums[i], pixel + i, channel, lanes), lanes);
    }
}

TL_INLINE void all_channels(const job *j, size_t step, size_t pixel, size_t rows, size_t vectors) {
    size_t channels = j->span.channels;
    size_t c = 0;
    for (; c + vectors * LANES <= channels; c += vectors * LANES) {
        tile(j, step, pixel, rows, c, vectors, LANES);
    }
    for (; c < channels; c += LANES) {
        tile(j, 0, pixel, rows, c, 1, channels - c);
    }
}

/* Returns the pixels done. A last tile goes back over some, where that beats doing the rest singly.
 */
TL_INLINE size_t whole_tiles(const job *j, size_t step) {
    size_t pixels = j->span.pixels;
    size_t done = 0;
    while (pixels >= TILE_PIXELS && pixels - done >= TILE_PIXELS / 2) {
        done = tl_min_size(done + TILE_PIXELS, pixels);
        all_channels(j, step, done - TILE_PIXELS, TILE_PIXELS, TILE_SUMS / TILE_PIXELS);
    }
    return done;
}

static void convolve(const tl_span *span, const float *weights, size_t weight_row,
                     const tl_epilogue *epilogue) {
    /* A copy, so that the compiler knows that no store changes it. */
    const job j = {*span, weights, weight_row, *epilogue};
    bool three = span->columns == 3;
    size_t pixel = three && span->x_pixel == span->x_column       ? whole_tiles(&j, 1)
                   : three && span->x_pixel == 2 * span->x_column ? whole_tiles(&j, 2)
                                                                  : whole_tiles(&j, 0);
    for (; pixel < span->pixels; pixel++) {
        all_channels(&j, 0, pixel, 1, 4);
    }
    if (epilogue->activate != NULL) {
        epilogue->activate(span->pixels, span->channels, span->y, span->y_pixel, epilogue->slope);
    }
}

TL_DEFINE_BY_ISA(tl_depthwise_kernels) = {.convolve = convolve};
