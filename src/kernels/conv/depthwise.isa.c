/* Depthwise convolution over a span of NHWC pixels. */
#include "kernels/conv/span.h"
#include "kernels/gemm/epilogue_simd.h"

enum { TILE_SUMS = 8, TILE_PIXELS = 4, SLIDE = 8 };

/* A register tile of `rows` pixels by `vectors` vectors of channels. `lanes` is less than LANES
 * only for the last channels. */
TL_INLINE void tile(const tl_depthwise_job *job, size_t pixel, size_t rows, size_t channel,
                    size_t vectors, size_t lanes) {
    const tl_span *span = job->span;
    const float *top = (const float *)span->x + (int64_t)pixel * span->x_pixel + channel;
    float *y = (float *)span->y + (int64_t)pixel * span->y_pixel + channel;
    vreal sums[TILE_SUMS];
    EACH_SUM(i, v) {
        sums[i * vectors + v] = v_zero();
    }
    for (size_t column = 0; column < span->columns; column++, top += span->x_column) {
        const float *x = top;
        const float *weights = job->weights + column * span->channels + channel;
        for (size_t left = span->rows; left > 0;
             left--, x += span->x_row, weights += job->weight_row) {
            TL_OPAQUE(x);
            EACH(v, vectors) {
                vreal weight = v_load_up_to(weights + v * LANES, lanes);
                EACH(i, rows) {
                    vreal value = v_load_up_to(x + (int64_t)i * span->x_pixel + v * LANES, lanes);
                    sums[i * vectors + v] = v_fma(value, weight, sums[i * vectors + v]);
                }
            }
        }
    }
    if (vectors > 1) {
        v_epilogue_tile(&job->epilogue, sums, rows, vectors, LANES, pixel, channel);
        v_store_tile(sums, rows, vectors, LANES, y, span->y_pixel);
        return;
    }
    EACH(i, rows) {
        v_store_up_to(y + (int64_t)i * span->y_pixel,
                      v_epilogue(&job->epilogue, sums[i], pixel + i, channel, lanes), lanes);
    }
}

/* The last tile overlaps the one before it, where there are enough channels to fill it. */
TL_INLINE void tiles(const tl_depthwise_job *job, size_t pixel, size_t rows, size_t vectors) {
    size_t channels = job->span->channels;
    for (size_t channel = 0; channel < channels; channel += vectors * LANES) {
        if (vectors > 1) {
            tile(job, pixel, rows, tl_min_size(channel, channels - vectors * LANES), vectors,
                 LANES);
        } else {
            tile(job, pixel, rows, channel, 1, channels - channel);
        }
    }
}

static void activate(const tl_depthwise_job *job) {
    const tl_span *span = job->span;
    tl_activate(&job->epilogue, span->pixels, span->channels, span->y, span->y_pixel, sizeof(real));
}

static void convolve(const tl_depthwise_job *job) {
    size_t vectors = job->span->channels / LANES;
    size_t pixel = 0;
    for (; pixel + TILE_PIXELS <= job->span->pixels; pixel += TILE_PIXELS) {
        vectors >= 2 ? tiles(job, pixel, TILE_PIXELS, 2) : tiles(job, pixel, TILE_PIXELS, 1);
    }
    for (; pixel < job->span->pixels; pixel++) {
        vectors >= 4   ? tiles(job, pixel, 1, 4)
        : vectors >= 2 ? tiles(job, pixel, 1, 2)
                       : tiles(job, pixel, 1, 1);
    }
    activate(job);
}

/* The bias and the clamp of one vector of channels. */
typedef struct bias_and_clamp {
    vreal bias, low, high;
} bias_and_clamp;

TL_INLINE bias_and_clamp bias_and_clamp_of(const tl_epilogue *epilogue, size_t channel,
                                           size_t lanes) {
    return (bias_and_clamp){v_load_in_row((const float *)epilogue->bias + channel, 0, 1, lanes),
                            v_splat(epilogue->clamps ? 0 : -__builtin_inff()),
                            v_splat(epilogue->ceiling)};
}

TL_INLINE void store_output(float *y, vreal sum, bias_and_clamp end, size_t lanes) {
    v_store_up_to(y, v_min(end.high, v_max(end.low, sum + end.bias)), lanes);
}

/* A place in a row of inputs, which may be outside the image. */
typedef struct cursor {
    uintptr_t x;
    uint64_t column, width; /* inside if `column` is less than `width` */
} cursor;

TL_INLINE cursor cursor_at(const tl_span *span, int64_t column, int64_t width, size_t channel) {
    size_t offset = (size_t)column * (size_t)span->x_column + channel;
    return (cursor){(uintptr_t)span->x + offset * sizeof(float), (uint64_t)column, (uint64_t)width};
}

TL_INLINE vreal load_input(uintptr_t x, size_t lanes) {
    return v_load_in_row((const float *)x, 0, 1, lanes); /* NOLINT(performance-no-int-to-ptr) */
}

/* Adds a column of inputs to the three windows that hold it, as the first, second and third column
 * of their taps, and advances. The compiler removes the sums that a stride of 2 never stores. */
TL_INLINE void roll_column(const tl_span *span, size_t rows, size_t lanes, const vreal weights[9],
                           cursor *at, vreal sums[3]) {
    TL_OPAQUE(at->x);
    sums[2] = sums[1];
    sums[1] = sums[0];
    sums[0] = v_zero();
    if (__builtin_expect(at->column++ < at->width, 1)) {
        EACH(row, rows) {
            vreal value = load_input(at->x + row * (size_t)span->x_row * sizeof(float), lanes);
            EACH(column, 3) {
                sums[column] = v_fma(value, weights[row * 3 + column], sums[column]);
            }
        }
    }
    at->x += (size_t)span->x_column * sizeof(float);
}

/* Slides a window of three columns and two or three rows along one vector of channels. All its
 * weights stay in registers, and each input is loaded once. */
TL_INLINE void roll(const tl_depthwise_job *job, cursor at, size_t rows, size_t stride,
                    size_t channel, size_t lanes) {
    const tl_span span = *job->span;
    const bias_and_clamp end = bias_and_clamp_of(&job->epilogue, channel, lanes);
    float *y = (float *)span.y + channel;
    vreal weights[9];
    EACH(tap, rows * 3) {
        weights[tap] = v_load_in_row(job->weights + tap * span.channels + channel, 0, 1, lanes);
    }
    vreal sums[3] = {v_zero(), v_zero(), v_zero()};
    EACH(column, 3 - stride) {
        roll_column(&span, rows, lanes, weights, &at, sums);
    }
    /* Each vector of channels prefetches its share of the next row's inputs and outputs, in address
     * order. */
    size_t share = channel * span.pixels;
    uintptr_t next_x =
        at.x + (rows * (size_t)span.x_row + share * stride - channel) * sizeof(float);
    uintptr_t next_y =
        (uintptr_t)span.y + (span.pixels * (size_t)span.y_pixel + share) * sizeof(float);
    for (size_t left = span.pixels; left > 0; left--, y += span.y_pixel) {
        EACH(column, stride) {
            if (__builtin_constant_p(lanes)) {
                tl_prefetch(column == 0 ? next_y : next_x + (size_t)span.x_row * sizeof(float));
                tl_prefetch(next_x + column * sizeof(vreal));
            }
            roll_column(&span, rows, lanes, weights, &at, sums);
        }
        next_y += sizeof(vreal);
        next_x += stride * sizeof(vreal);
        store_output(y, sums[2], end, lanes);
    }
}

/* Up to SLIDE outputs of one vector of channels. One row of weights at a time is in registers. */
TL_INLINE void slide(const tl_depthwise_job *job, cursor at, size_t columns, size_t stride,
                     size_t pixel, size_t channel, size_t lanes) {
    const tl_span *span = job->span;
    const size_t x_column = (size_t)span->x_column * sizeof(float), channels = span->channels;
    const float *weights = job->weights + channel;
    vreal sums[SLIDE];
    EACH(i, SLIDE) {
        sums[i] = v_zero();
    }
    for (size_t left = span->rows; left > 0; left--, at.x += (size_t)span->x_row * sizeof(float)) {
        vreal taps[TL_MAX_SLIDING_COLUMNS];
        EACH(column, columns) {
            TL_OPAQUE(weights);
            taps[column] = v_load_in_row(weights, 0, 1, lanes);
            weights += channels;
        }
        cursor along = at;
        EACH(input, (SLIDE - 1) * stride + columns) {
            TL_OPAQUE(along.x);
            TL_OPAQUE(along.column);
            if (__builtin_expect(along.column++ < along.width, 1)) {
                vreal value = load_input(along.x, lanes);
                EACH(i, SLIDE) {
                    if (input - i * stride < columns) {
                        sums[i] = v_fma(value, taps[input - i * stride], sums[i]);
                    }
                }
            }
            along.x += x_column;
        }
    }
    const bias_and_clamp end = bias_and_clamp_of(&job->epilogue, channel, lanes);
    const int64_t y_pixel = span->y_pixel;
    const size_t pixels = span->pixels - pixel;
    float *y = (float *)span->y + (int64_t)pixel * y_pixel + channel;
    EACH(i, SLIDE) {
        TL_OPAQUE(y);
        store_output(y, sums[i], end, lanes);
        if (i + 1 == pixels) {
            break;
        }
        y += y_pixel;
    }
}

/* Here and below, the last vector overlaps the one before it, where there are enough channels. */
TL_INLINE void roll_channels(const tl_depthwise_job *job, int64_t left, int64_t width, size_t rows,
                             size_t stride) {
    const size_t channels = job->span->channels;
    if (channels < LANES) {
        roll(job, cursor_at(job->span, left, width, 0), rows, stride, 0, channels);
    }
    for (size_t start = 0; channels >= LANES && start < channels; start += LANES) {
        size_t channel = tl_min_size(start, channels - LANES);
        roll(job, cursor_at(job->span, left, width, channel), rows, stride, channel, LANES);
    }
}

TL_INLINE void slide_channels(const tl_depthwise_job *job, int64_t left, int64_t width,
                              size_t columns, size_t stride) {
    const tl_span *span = job->span;
    const size_t channels = span->channels;
    for (size_t pixel = 0; pixel < span->pixels;
         pixel += SLIDE, left += (int64_t)(SLIDE * stride)) {
        if (channels < LANES) {
            slide(job, cursor_at(span, left, width, 0), columns, stride, pixel, 0, channels);
        }
        uintptr_t next_x = cursor_at(span, left, width, span->rows * (size_t)span->x_row).x;
        for (size_t start = 0; channels >= LANES && start < channels; start += LANES) {
            size_t channel = tl_min_size(start, channels - LANES);
            EACH(line, SLIDE * stride * sizeof(vreal) / 64) {
                tl_prefetch(next_x);
                next_x += 64;
            }
            slide(job, cursor_at(span, left, width, channel), columns, stride, pixel, channel,
                  LANES);
        }
    }
}

#define SLIDING(name, columns, stride)                                           \
    static void name(const tl_depthwise_job *job, int64_t left, int64_t width) { \
        if ((columns) == 3 && job->span->rows == 3) {                            \
            roll_channels(job, left, width, 3, stride);                          \
        } else if ((columns) == 3 && job->span->rows == 2) {                     \
            roll_channels(job, left, width, 2, stride);                          \
        } else {                                                                 \
            slide_channels(job, left, width, columns, stride);                   \
        }                                                                        \
        activate(job);                                                           \
    }

SLIDING(slide_3_by_1, 3, 1)
SLIDING(slide_3_by_2, 3, 2)

/* Few CPUs need the portable table, but every program carries it, and these are large there. */
#if TL_TARGET_ISA != TL_ISA_PORTABLE
SLIDING(slide_5_by_1, 5, 1)
SLIDING(slide_5_by_2, 5, 2)
SLIDING(slide_7_by_1, 7, 1)
SLIDING(slide_7_by_2, 7, 2)
#endif

TL_DEFINE_BY_ISA(tl_depthwise_kernels) = {
    .convolve = convolve,
    .aliasing_channels = TL_TARGET_ISA == TL_ISA_AVX2 ? 128 : 0,
    .slide[3] = {NULL, slide_3_by_1, slide_3_by_2},
#if TL_TARGET_ISA != TL_ISA_PORTABLE
    .slide[5] = {NULL, slide_5_by_1, slide_5_by_2},
    .slide[7] = {NULL, slide_7_by_1, slide_7_by_2},
#endif
};
