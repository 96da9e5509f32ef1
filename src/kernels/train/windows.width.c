/* Gradients of sliding windows. The lanes are channels, so no sum follows the vector width. */
#include "kernels/train/windows.h"

#include "kernels/simd/unroll.h"

static void copy_rows(size_t count, size_t length, const void *from, int64_t from_stride, void *to,
                      int64_t to_stride) {
    for (int64_t row = 0; row < (int64_t)count; row++) {
        real *target = (real *)to + row * to_stride;
        if (from == NULL) {
            memset(target, 0, length * sizeof(real));
            continue;
        }
        const real *source = (const real *)from + row * from_stride;
        if (length < LANES) {
            v_store_part(target, v_load_part(source, length), length);
            continue;
        }
        /* The last vector overlaps the one before it. */
        for (size_t i = 0; i < length - LANES; i += LANES) {
            TL_OPAQUE(i); /* or the loop becomes a call of memcpy, which is slow for short rows */
            v_store(target + i, v_load(source + i));
        }
        v_store(target + length - LANES, v_load(source + length - LANES));
    }
}

static void add(size_t count, const void *x, void *sums) {
    for (size_t i = 0; i < count; i += LANES) {
        real *sum = (real *)sums + i;
        v_store_up_to(sum,
                      v_load_up_to(sum, count - i) + v_load_up_to((const real *)x + i, count - i),
                      count - i);
    }
}

enum { TILE_TAPS = 3, TILE_VECTORS = 4 };

/* A register tile of `taps` by `vectors` sums, each with `lanes` lanes in use. */
TL_INLINE void depthwise_tile(const tl_depthwise_patch *patch, size_t tap, size_t taps,
                              size_t channel, size_t vectors, size_t lanes) {
    vreal sums[TILE_TAPS][TILE_VECTORS];
    EACH(t, taps) {
        EACH(v, vectors) {
            sums[t][v] = v_zero();
        }
    }
    for (int64_t row = 0; row < (int64_t)patch->rows; row++) {
        const real *xs =
            (const real *)patch->x + row * patch->x_row + (int64_t)tap * patch->x_tap + channel;
        const real *gradients = (const real *)patch->gradient + row * patch->gradient_row + channel;
        for (int64_t column = 0; column < (int64_t)patch->columns; column++) {
            const real *x = xs + column * patch->x_column;
            EACH(v, vectors) {
                const vreal gradient =
                    v_load_up_to(gradients + column * patch->gradient_column + v * LANES, lanes);
                EACH(t, taps) {
                    sums[t][v] =
                        v_fma(v_load_up_to(x + (int64_t)t * patch->x_tap + v * LANES, lanes),
                              gradient, sums[t][v]);
                }
            }
        }
    }
    EACH(t, taps) {
        EACH(v, vectors) {
            real *sum = (real *)patch->sums + (tap + t) * patch->channels + channel + v * LANES;
            v_store_up_to(sum, v_load_up_to(sum, lanes) + sums[t][v], lanes);
        }
    }
}

TL_INLINE void depthwise_taps(const tl_depthwise_patch *patch, size_t tap, size_t taps) {
    size_t channel = 0;
    for (; channel + TILE_VECTORS * LANES <= patch->channels; channel += TILE_VECTORS * LANES) {
        depthwise_tile(patch, tap, taps, channel, TILE_VECTORS, LANES);
    }
    for (; channel < patch->channels; channel += LANES) {
        depthwise_tile(patch, tap, taps, channel, 1, patch->channels - channel);
    }
}

static void depthwise(const tl_depthwise_patch *patch) {
    size_t tap = 0;
    for (; tap + TILE_TAPS <= patch->taps; tap += TILE_TAPS) {
        depthwise_taps(patch, tap, TILE_TAPS);
    }
    if (patch->taps - tap == 2) {
        depthwise_taps(patch, tap, 2);
    } else if (patch->taps - tap == 1) {
        depthwise_taps(patch, tap, 1);
    }
}

/* For the window whose first tap is `at` elements into `x` and `sums`. */
TL_INLINE void route(const tl_span *span, int64_t at, const real *gradient, real *sums,
                     size_t vectors, size_t lanes) {
    vreal largest[TILE_VECTORS], chosen[TILE_VECTORS]; /* the bits of `chosen` number a tap */
    EACH(v, vectors) {
        largest[v] = v_splat(-(real)__builtin_inf());
        chosen[v] = v_zero();
    }
    vuint tap = {0};
    for (int64_t row = 0; row < (int64_t)span->rows; row++) {
        for (int64_t column = 0; column < (int64_t)span->columns; column++, tap += 1) {
            const real *x =
                (const real *)span->x + at + row * span->x_row + column * span->x_column;
            EACH(v, vectors) {
                const vreal value = v_load_up_to(x + v * LANES, lanes);
                const vint wins = (value > largest[v]) | v_is_nan(value);
                largest[v] = v_select(wins, value, largest[v]);
                chosen[v] = v_select(wins, (vreal)tap, chosen[v]);
            }
        }
    }
    tap = (vuint){0};
    for (int64_t row = 0; row < (int64_t)span->rows; row++) {
        for (int64_t column = 0; column < (int64_t)span->columns; column++, tap += 1) {
            real *sum = sums + at + row * span->x_row + column * span->x_column;
            EACH(v, vectors) {
                const vint share =
                    (vint)v_load_up_to(gradient + v * LANES, lanes) & ((vuint)chosen[v] == tap);
                v_store_up_to(sum + v * LANES, v_load_up_to(sum + v * LANES, lanes) + (vreal)share,
                              lanes);
            }
        }
    }
}

static void route_to_maximum(const tl_span *given, void *sums) {
    const tl_span span = *given; /* which no store can alias */
    for (int64_t pixel = 0; pixel < (int64_t)span.pixels; pixel++) {
        const real *gradient = (const real *)span.y + pixel * span.y_pixel;
        const int64_t at = pixel * span.x_pixel;
        size_t c = 0;
        for (; c + TILE_VECTORS * LANES <= span.channels; c += TILE_VECTORS * LANES) {
            route(&span, at + (int64_t)c, gradient + c, sums, TILE_VECTORS, LANES);
        }
        for (; c < span.channels; c += LANES) {
            route(&span, at + (int64_t)c, gradient + c, sums, 1, span.channels - c);
        }
    }
}

TL_DEFINE_BY_WIDTH(tl_window_gradient_kernels) = {
    .copy_rows = copy_rows,
    .add = add,
    .depthwise = depthwise,
    .route_to_maximum = route_to_maximum,
};
