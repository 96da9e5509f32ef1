/* Separable resampling. In the horizontal pass, the lanes are channels (NHWC) or, for a single
 * channel, different rows. */
#include "kernels/conv/resize.h"

#include "kernels/simd/sums.h"
#if TL_WIDTH == 32
#include "kernels/simd/widen.h"
#endif

TL_INLINE vreal blend_few(const real *x, size_t stride, const real *weights, size_t count,
                          size_t lanes) {
    vreal sum = v_zero();
    for (size_t tap = 0; tap < count; tap++) {
        sum = v_fma(v_load_up_to(x + tap * stride, lanes), v_splat(weights[tap]), sum);
    }
    return sum;
}

static __attribute__((noinline)) vreal blend_many(const real *x, size_t stride, const real *weights,
                                                  size_t count, size_t lanes) {
    vtotal total = {0};
    for (size_t tap = 0; tap < count; tap += SHORT_SUM) {
        size_t few = tl_min_size(count - tap, SHORT_SUM);
        v_add_to(&total, blend_few(x + tap * stride, stride, weights + tap, few, lanes));
    }
    return total.sum;
}

/* `lanes` consecutive weighted sums, whose taps are `stride` elements apart. */
TL_INLINE vreal blend(const real *x, size_t stride, const tl_taps *taps, size_t lanes) {
    const real *weights = taps->weights;
    x += taps->first * stride;
    if (__builtin_expect(taps->count == 2, true)) {
        return blend_few(x, stride, weights, 2, lanes);
    }
    return taps->count <= SHORT_SUM ? blend_few(x, stride, weights, taps->count, lanes)
                                    : blend_many(x, stride, weights, taps->count, lanes);
}

TL_INLINE void blend_run(const real *x, size_t count, tl_taps taps, real *y) {
    size_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        v_store(y + i, blend(x + i, count, &taps, LANES));
    }
    if (i < count) {
        v_store_part(y + i, blend(x + i, count, &taps, count - i), count - i);
    }
}

static void resample_channels(const tl_resize_band *band) {
    real *y = band->y;
    for (size_t row = 0; row < band->rows; row++) {
        blend_run(band->x, band->x_width * band->channels, band->vertical[row], band->scratch);
        for (size_t column = 0; column < band->y_width; column++, y += band->channels) {
            blend_run(band->scratch, band->channels, band->horizontal[column], y);
        }
    }
}

/* Up to LANES rows from `first`, kept transposed between the two passes. */
static void resample_rows(const tl_resize_band *band, size_t first, size_t rows) {
    const real *x = band->x;
    real *columns = band->scratch, *y = (real *)band->y + first * band->y_width;
    vreal block[LANES] = {{0}};
    for (size_t i = 0; i < band->x_width; i += LANES) {
        for (size_t row = 0; row < rows; row++) {
            block[row] =
                blend(x + i, band->x_width, &band->vertical[first + row], band->x_width - i);
        }
        v_transpose(block);
        memcpy(columns + i * LANES, block, sizeof block);
    }
    for (size_t i = 0; i < band->y_width; i += LANES) {
        size_t count = tl_min_size(band->y_width - i, LANES);
        for (size_t column = 0; column < count; column++) {
            block[column] = blend(columns, LANES, &band->horizontal[i + column], LANES);
        }
        v_transpose(block);
        for (size_t row = 0; row < rows; row++) {
            v_store_up_to(y + row * band->y_width + i, block[row], count);
        }
    }
}

static void resample(const tl_resize_band *band) {
    if (band->channels > 1) {
        resample_channels(band);
        return;
    }
    for (size_t first = 0; first < band->rows; first += LANES) {
        resample_rows(band, first, tl_min_size(band->rows - first, LANES));
    }
}

#if TL_WIDTH == 32
/* The sums are in the order of `blend`. */
static void blend_halves(const tl_half_columns *given, const tl_taps *taps, float *y) {
    const tl_half_columns columns = *given;
    const size_t count = taps->count;
    const real *weights = taps->weights;
    const uint16_t *first = columns.x + (int64_t)taps->first * columns.row_stride;
    for (size_t i = 0; i < columns.count; i += LANES) {
        vtotal total = {0};
        vreal sum = v_zero();
        for (size_t start = 0; start < count; start += SHORT_SUM) {
            sum = v_zero();
            for (size_t tap = start; tap < tl_min_size(start + SHORT_SUM, count); tap++) {
                const uint16_t *x =
                    first + (int64_t)tap * columns.row_stride + (int64_t)i * columns.step;
                vreal term = v_gather_halves(columns.dtype, x, columns.step, columns.count - i);
                sum = v_fma(term, v_splat(weights[tap]), sum);
            }
            if (count > SHORT_SUM) {
                v_add_to(&total, sum);
                sum = total.sum;
            }
        }
        v_store_up_to(y + i, sum, columns.count - i);
    }
}
#endif

TL_DEFINE_BY_WIDTH(tl_resize_kernels) = {
    .resample = resample,
#if TL_WIDTH == 32
    .blend_halves = blend_halves,
#endif
};
